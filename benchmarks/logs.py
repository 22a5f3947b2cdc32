"""Gates on a log without labels, with the policy that `init --from-logs` writes."""

import json
import random
import tempfile
from pathlib import Path

import numpy as np

import monitor
from benchmarks.common import ALPHA, Table, arguments, parallel, rate
from monitor.cli.from_logs import draft
from tests.helpdesk import KINDS, conversations, model, write_rows

BLIND = [
    {"scorer": "tool_called", "epsilon": 0.05},
    {"scorer": "tool_arguments", "epsilon": 0.05, "direction": "down"},
]
LOGS = {"only calls": KINDS[:-1], "a fifth in words": KINDS}


def run(number, log, noise, broken, blind):
    """The logged model, the reference and the candidate all make wrong calls at the rate `noise`.
    A broken candidate also spoils the calls of that share of all its replies."""
    with tempfile.TemporaryDirectory() as name:
        rows = conversations(400, LOGS[log], noise, number)
        policy, file = Path(name) / "policy.yaml", write_rows(Path(name) / "log.jsonl", rows)
        policy.write_text(draft(policy, [file], {}, None).text)
        wrong = noise + (1 - noise) * broken * len(LOGS[log]) / len(KINDS[:-1])
        keys = {"reference": model(noise, f"x{number}"), "candidate": model(wrong, f"y{number}")}
        keys |= {"behaviors": BLIND} if blind else {}
        verdict = monitor.gate(policy, max_pairs=2000, seed=number, **keys)
    return verdict.verdict, verdict.drawn


def judged(number, losses):
    """The judge sees a worse reply in that share of pairs, and otherwise always names the first."""
    rng = random.Random(number)

    async def judge(prompt):
        record = json.loads(prompt.text.splitlines()[-3])
        return "Winner: B" if record["A"].startswith("bad") else "Winner: A"

    async def reference(_):
        return f"good {rng.random()}"

    async def candidate(_):
        return f"{'bad' if rng.random() < losses else 'good'} {rng.random()}"

    behavior = {"scorer": "preference", "endpoint": judge, "epsilon": 0.1, "direction": "down"}
    keys = {"reference": reference, "candidate": candidate, "prompts": "builtin:starter"}
    keys |= {"behaviors": [behavior], "alpha": ALPHA, "schedule": {"pairs": 64}}
    verdict = monitor.gate(**keys, max_pairs=2000, seed=number)
    return verdict.verdict, verdict.drawn


def outcome(results, wanted):
    pairs = [drawn if verdict == wanted else np.inf for verdict, drawn in results]
    median, most = (f"{n:,.0f}" if n < np.inf else "none" for n in (np.median(pairs), max(pairs)))
    return f"{np.isfinite(pairs).sum()} of {len(pairs)}", median, most


def main():
    options = arguments(__doc__, runs=30)
    numbers, counts = range(options.runs), ("runs", "median pairs", "most pairs")
    table = Table(
        "logs", "log", "noise", "candidate", "behaviors", "verdict", *counts, "within 200"
    )
    for log, noise in (("only calls", 0.0), ("only calls", 0.05), ("a fifth in words", 0.05)):
        for broken, blind in ((0.3, False), (0.0, False), (0.3, True))[: 2 + (not noise)]:
            results = parallel(run, [(k, log, noise, broken, blind) for k in numbers])
            wanted = "shift" if broken and not blind else "pass"
            soon = sum(verdict == wanted and drawn <= 200 for verdict, drawn in results)
            about = "30% wrong" if broken else "unchanged", "without the log" if blind else "init's"
            table.row(log, f"{noise:.0%}", *about, wanted, *outcome(results, wanted), soon)
    table = Table("preference", "net losses", "shift", "pass", "median pairs")
    for losses in (0.0, 0.1, 0.3):
        results = parallel(judged, [(k, losses) for k in range(2 * options.runs)])
        shares = (rate([verdict == own for verdict, _ in results]) for own in ("shift", "pass"))
        table.row(losses, *shares, f"{np.median([drawn for _, drawn in results]):,.0f}")


if __name__ == "__main__":
    main()
