"""This benchmark measures what batching across policies gains for scorers and networks.

The benchmark times 32 policies that are due at once, one by one and then together. The daemon
batches scorers across policies, but not networks: a batched training step would make policies wait
for each other, and would save very little.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import torch
from torch.nn import functional

from benchmarks.common import Table, arguments
from monitor.betting.policy_test import PolicyTest
from monitor.betting.witnesses.device import pick_device
from monitor.betting.witnesses.grid import FEATURES
from monitor.betting.witnesses.network import HIDDEN, Head
from monitor.domain.evidence import Tolerance
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Sample
from monitor.scorers.neural import Embedding

POLICIES, CELLS = 32, 64


def seconds(work):
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def scorers(options, table):
    rows = map(json.loads, (options.data / "opinions-gpt4.jsonl").read_text().splitlines())
    samples = [Sample(Prompt.of(""), Reply(r[s])) for r in rows for s in ("reference", "candidate")]
    rounds, scorer = [samples[16 * n : 16 * n + 16] for n in range(POLICIES)], Embedding()
    scorer.score(rounds[0])
    with ThreadPoolExecutor(POLICIES) as threads:
        times = [seconds(lambda: list(each(scorer.score, rounds))) for each in (map, threads.map)]  # noqa: B023
    table.row("embedding 16 replies", *(f"{1000 * elapsed / POLICIES:.1f}" for elapsed in times))


def networks(table):
    """Time a training step on stacked weights, in which no policy's gradient touches another's."""
    rng, device = np.random.default_rng(0), pick_device("auto")
    heads = [Head(FEATURES, rng, device) for _ in range(POLICIES)]
    inputs, counts = (
        rng.normal(size=(POLICIES, CELLS, FEATURES)),
        rng.poisson(0.5, (POLICIES, CELLS, CELLS)),
    )

    def one_by_one():
        for head, features, count in zip(heads, inputs, counts, strict=True):
            head.fit(features, np.argwhere(count), count[count > 0], 1)

    def together():
        stack = Head(FEATURES, rng, device)
        stack.weights = torch.nn.Parameter(torch.stack([head.weights.detach() for head in heads]))
        stack._moments = torch.stack([head._moments for head in heads], dim=1)
        weight, bias, output = stack.weights.split([HIDDEN * FEATURES, HIDDEN, HIDDEN], dim=1)
        hidden = stack.tensor(inputs) @ weight.view(-1, HIDDEN, FEATURES).mT + bias[:, None]
        f = (functional.gelu(hidden) * output[:, None]).sum(dim=2)
        shares = stack.tensor(counts / counts.sum(axis=(1, 2), keepdims=True))
        stack.descend((functional.softplus(f[:, :, None] - f[:, None]) * shares).sum())
        for head, weights, moments in zip(
            heads, stack.weights, stack._moments.unbind(1), strict=True
        ):
            head.weights.detach().copy_(weights.detach())
            head._moments.copy_(moments)

    times = [min(seconds(work) for _ in range(10)) for work in (one_by_one, together)]
    table.row("one network step", *(f"{1000 * elapsed / POLICIES:.2f}" for elapsed in times))


def share_of_training():
    """Print training's share of the time to load, bet and save an old test, at 8 pairs a round."""
    rng, fit, spent = np.random.default_rng(0), Head.fit, []

    def one_round(state, pairs):
        test = PolicyTest({"x": Tolerance(0.05)}, 0.01, 0)
        test.load(state) if state else None
        test.update({"x": tuple(rng.normal(size=(2, pairs)))})
        return test.save()

    def run(state):
        for _ in range(160):
            state = one_round(state, 8)

    state = one_round(None, 4096)
    with patch.object(Head, "fit", lambda *a: spent.append(seconds(lambda: fit(*a)))):
        total = seconds(lambda: run(state))
    print(
        f"Betting takes {total / 0.16:.1f} ms a round, {sum(spent) / total:.1%} of it in training."
    )


def main():
    options = arguments(__doc__)
    table = Table("batching", f"ms per policy, of {POLICIES} due at once", "one by one", "together")
    scorers(options, table)
    networks(table)
    share_of_training()


if __name__ == "__main__":
    main()
