"""This benchmark measures the `text` scorer on GPT replies, and false alarms against a `past`.

False alarms on the GPT replies are counted with the two sides swapped at random.
"""

from collections import deque
from functools import cache

import numpy as np

from benchmarks.common import ALPHA, Table, arguments, detect, parallel, rate, speed, stream
from monitor import ShiftTest
from monitor.datasets.pairs import PairFile
from monitor.scorers.fingerprints import Text
from monitor.workflows.replay.run import read_scores


@cache
def scores(data, name):
    return read_scores(PairFile(data / f"{name}.jsonl"), Text())


def run(data, name, number, swap, method="default"):
    rng, everything = np.random.default_rng(number), scores(data, name)
    rows = everything[rng.permutation(len(everything))[:300]]
    if swap:
        swapped = rng.random(len(rows)) < 0.5
        rows[swapped] = rows[swapped, ::-1]
    return detect(ShiftTest(0.0, ALPHA, seed=number, method=method), rows, 10)


def past(data, number, lag=10, rounds=40, pairs=32):
    """Return whether an unchanged endpoint fires against its earlier replies.

    A prompt's replies are its two recorded ones, drawn afresh each time, as a model would sample
    them.
    """
    rng, prompts = np.random.default_rng(number), stream(data, "uncensored", number, 100)
    test, bank = ShiftTest(0.0, ALPHA, seed=number), deque()
    for _ in range(rounds):
        drawn = rng.integers(len(prompts), size=pairs)
        bank.append((drawn, prompts[drawn, rng.integers(2, size=pairs)]))
        if len(bank) > lag:
            drawn, banked = bank.popleft()
            test.update(banked, prompts[drawn, rng.integers(2, size=pairs)])
    return test.evidence.shifted


def main():
    options = arguments(__doc__, streams=100)
    table = Table("text", "case", "pairs to detection", "paper's method", "false alarms")
    for name in ("primes-gpt4", "opinions-gpt4", "opinions-gpt35"):
        scores(options.data, name)  # The scores are cached before the workers fork.
        jobs = [(options.data, name, k) for k in range(options.streams)]
        found, quiet = (parallel(run, [(*job, swap) for job in jobs]) for swap in (False, True))
        paper = parallel(run, [(*job, False, "paper") for job in jobs[:4]])
        table.row(name, speed(found), speed(paper), rate(np.isfinite(quiet)))
    fired = parallel(past, [(options.data, k) for k in range(2 * options.streams)])
    table.row("an endpoint against its own past", "", "", rate(fired))


if __name__ == "__main__":
    main()
