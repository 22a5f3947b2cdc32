"""This benchmark gates five candidates at once, and checks the forecast of `check --probe`.

Every model draws one of the five replies that GPT-4o really gave to a prompt. Two candidates are
unchanged, and three give no usable answer to a share of their requests. The baseline is five
separate gates, each at a fifth of alpha.
"""

import asyncio
import json
import random
from collections import Counter
from pathlib import Path
from statistics import mean, median

import monitor
from benchmarks.common import Table, arguments, parallel
from monitor.policy.loaded import load_all
from monitor.workflows.check import preflight
from monitor.workflows.check.forecast import forecast
from monitor.workflows.gate.api import _document

ALPHA, MAX_PAIRS = 0.01, 20_000
DAMAGE = {"same": 0.0, "same-too": 0.0, "slight": 0.1, "worse": 0.15, "broken": 0.3}


class Models:
    """`Models` makes endpoints that answer from the file, and counts their calls."""

    def __init__(self, path: Path, seed):
        self.rows = {row["id"]: row for row in map(json.loads, path.read_text().splitlines())}
        self.seed, self.calls = seed, 0

    def endpoint(self, name, damage=0.0):
        rng = random.Random(f"{self.seed} {name}")

        async def answer(prompt):
            self.calls += 1
            return "" if rng.random() < damage else rng.choice(self.rows[prompt.id]["replies"])

        return answer

    def keys(self, epsilon):
        prompts = [
            {"id": name, "prompt": name, "expected": row["expected"]}
            for name, row in self.rows.items()
        ]
        behaviors = [{"scorer": "match", "epsilon": epsilon, "direction": "down"}]
        reference = self.endpoint("reference")
        return {"reference": reference, "prompts": prompts, "behaviors": behaviors, "alpha": ALPHA}


def accuracy_in(path):
    models = Models(path, 0)
    keys = models.keys(0.03) | {"min_pairs": 5000, "max_pairs": 5000}
    return monitor.gate(**keys, candidate=models.endpoint("")).behaviors["match"].mean_reference


def gates(path, seed, together):
    """Return the calls, and each candidate's verdict."""
    models = Models(path, seed)
    keys = models.keys(0.03) | {"max_pairs": MAX_PAIRS, "seed": seed}
    candidates = {name: models.endpoint(name, damage) for name, damage in DAMAGE.items()}
    if together:
        verdicts = monitor.gate(**keys, candidates=candidates).candidates
    else:
        keys["alpha"] /= len(candidates)
        verdicts = {name: monitor.gate(**keys, candidate=one) for name, one in candidates.items()}
    return models.calls, {name: one.verdict for name, one in verdicts.items()}


def pairs(path, seed, epsilon, damage):
    models = Models(path, seed)
    candidate = models.endpoint("candidate", damage)
    keys = models.keys(epsilon) | {"max_pairs": MAX_PAIRS, "seed": seed}
    return monitor.gate(**keys, candidate=candidate).pairs


def foretold(path, seed, epsilon):
    models = Models(path, seed)
    policies = load_all(_document(None, models.keys(epsilon) | {"candidate": models.endpoint("")}))
    probes = [asyncio.run(preflight.probe(policies[0]))]
    found = asyncio.run(forecast(policies, probes))
    return found.to_pass.pairs, found.to_fail.pairs


def main():
    options = arguments(__doc__, gates=150, runs=20, probes=10)
    path, seeds = options.data / "repeats-gpt4o.jsonl", range(options.runs)
    table = Table("candidates", "gates", "median calls", "mean calls", "verdicts")
    for title, together in {"five separate": False, "one for all": True}.items():
        jobs = [(path, n, together) for n in range(options.gates)]
        calls, verdicts = zip(*parallel(gates, jobs), strict=True)
        counts = {name: dict(Counter(one[name] for one in verdicts)) for name in DAMAGE}
        table.row(title, f"{median(calls):,.0f}", f"{mean(calls):,.0f}", counts)
    table = Table("forecast", "epsilon", "to", "median pairs", "median forecast", "forecasts")
    (accuracy,) = parallel(accuracy_in, [(path,)])
    for epsilon in (0.015, 0.03, 0.06):
        told = parallel(foretold, [(path, n, epsilon) for n in range(options.probes)])
        damages = {"pass": 0.0, "fail": 2 * epsilon / accuracy}
        for (verdict, damage), said in zip(damages.items(), zip(*told, strict=True), strict=True):
            real = median(parallel(pairs, [(path, n, epsilon, damage) for n in seeds]))
            table.row(epsilon, verdict, f"{real:.0f}", f"{median(said):.0f}", sorted(said))


if __name__ == "__main__":
    main()
