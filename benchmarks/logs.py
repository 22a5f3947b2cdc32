"""This benchmark runs gates on an unlabelled log, with the policy that `init --from-logs` writes.

The first part simulates a help desk with four tools. A broken candidate calls another tool or
passes another order number, and every such call still fits its schema. Noise is the share of wrong
calls that the logged model and both sides make anyway.

The second part simulates a shop, whose requests of several kinds are made from templates. A faulty
candidate is broken for refunds alone, and a shift counts only if its headline names them. Steady
sides always give a prompt the same reply, as at temperature 0, so their differences do not average
out within a small group. Real requests vary more, so topics will follow real kinds less closely.

The third part gives `preference` a scripted judge. The judge sees that the candidate is worse in
some share of pairs, and gets its control pairs right. Otherwise it always names the first reply,
which is the most noise that a judge can add.
"""

import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import monitor
from benchmarks.common import ALPHA, Table, arguments, parallel, rate
from monitor.workflows.init.from_logs import draft
from tests.support import shop
from tests.support.helpdesk import KINDS, conversations, model, write_rows

BLIND = [
    {"scorer": "tool_called", "epsilon": 0.05},
    {"scorer": "tool_arguments", "epsilon": 0.05, "direction": "down"},
]
LOGS = {"only calls": KINDS[:-1], "a fifth in words": KINDS}
TWENTY, NINE, RARE = list(shop.KINDS), shop.NINE, {"refund": 0.04}
SHOPS = {
    "9 kinds, words": {},
    "9 kinds, calls": {"calling": NINE},
    "9 kinds, 4 by calls": {"calling": NINE[1:5]},
    "refunds are 0.5%": {"weights": RARE},
    "20 kinds, words": {"kinds": TWENTY},
    "20 kinds, calls": {"kinds": TWENTY, "calling": TWENTY},
    "20 kinds, 8 by calls": {"kinds": TWENTY, "calling": TWENTY[:8]},
}
CASES = [
    *(("9 kinds, words", column, "nonsense") for column in (None, "request_type")),
    *((log, None, "nonsense") for log in ("9 kinds, calls", "9 kinds, 4 by calls")),
    *(("9 kinds, words", "intent", fault) for fault in ("error", "refusal")),
    *(("refunds are 0.5%", "intent", fault) for fault in ("nonsense", "error", None)),
    ("20 kinds, words", "intent", "nonsense"),
    *((log, column, None) for log in list(SHOPS)[-3:] for column in ("intent", None)),
    *((log, "intent", "steady") for log in list(SHOPS)[-3:-1]),
]
COUNTS = "runs", "median pairs", "most pairs"
RANKS = {"good": 2, "bad": 1}
NOISE = 0.053
"""Two sides that are each wrong this often disagree in a tenth of their pairs."""


def run(number, log, noise, broken, blind):
    """Run a gate in which the logged model and both sides make wrong calls at the rate `noise`.

    The candidate also spoils the calls of the share `broken` of all its replies.
    """
    with tempfile.TemporaryDirectory() as name:
        rows = conversations(400, LOGS[log], noise, number)
        policy, file = Path(name) / "policy.yaml", write_rows(Path(name) / "log.jsonl", rows)
        policy.write_text(draft(policy, [file], {}, None).text)
        wrong = noise + (1 - noise) * broken * len(LOGS[log]) / len(KINDS[:-1])
        keys = {"reference": model(noise, f"x{number}"), "candidate": model(wrong, f"y{number}")}
        keys |= {"behaviors": BLIND} if blind else {}
        verdict = monitor.gate(policy, max_pairs=2000, seed=number, **keys)
    return verdict.verdict, verdict.drawn


def of_kinds(number, log, column, fault):
    """Run a gate whose candidate has the fault for refunds alone. A shift must name them."""
    steady, fault = fault == "steady", None if fault == "steady" else fault
    store = shop.Shop(**SHOPS[log], seed=number)
    with tempfile.TemporaryDirectory() as name:
        policy = Path(name) / "policy.yaml"
        file = write_rows(Path(name) / "log.jsonl", store.rows(column))
        policy.write_text(draft(policy, [file], {}, None).text)
        reference = store.model(f"x{number}", NOISE, steady=steady)
        candidate = store.model(f"y{number}", NOISE, fault, steady=steady)
        found = monitor.gate(policy, reference=reference, candidate=candidate, seed=number)
    named = "refund" in found.reason or "money" in found.reason
    return "unnamed" if found.verdict == "shift" and not named else found.verdict, found.drawn


def judged(number, losses):
    """Run a gate whose judge sees a worse reply in control pairs and a share of others.

    Otherwise the judge always names the first reply.
    """
    rng = random.Random(number)

    async def judge(prompt):
        record = json.loads(prompt.text.splitlines()[-3])
        first, second = (RANKS.get(record[place].split()[0], 0) for place in "AB")
        return "Winner: B" if first < second else "Winner: A"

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


def wrong_calls(numbers):
    table = Table(
        "logs", "log", "noise", "candidate", "behaviors", "verdict", *COUNTS, "within 200"
    )
    for log, noise in (("only calls", 0.0), ("only calls", 0.05), ("a fifth in words", 0.05)):
        for broken, blind in ((0.3, False), (0.0, False), (0.3, True))[: 2 + (not noise)]:
            results = parallel(run, [(k, log, noise, broken, blind) for k in numbers])
            wanted = "shift" if broken and not blind else "pass"
            soon = sum(verdict == wanted and drawn <= 200 for verdict, drawn in results)
            about = "30% wrong" if broken else "unchanged", "without the log" if blind else "init's"
            table.row(log, f"{noise:.0%}", *about, wanted, *outcome(results, wanted), soon)


def kinds(numbers):
    table = Table("kinds", "log", "column", "fault", "verdict", *COUNTS, "other verdicts")
    for log, column, fault in CASES:
        results = parallel(of_kinds, [(k, log, column, fault) for k in numbers])
        wanted = "pass" if fault in (None, "steady") else "shift"
        others = dict(Counter(verdict for verdict, _ in results if verdict != wanted))
        table.row(log, column or "none", fault or "none", wanted, *outcome(results, wanted), others)


def preference(numbers):
    table = Table("preference", "net losses", "shift", "pass", "median pairs")
    for losses in (0.0, 0.1, 0.3):
        results = parallel(judged, [(k, losses) for k in range(2 * len(numbers))])
        shares = (
            rate([verdict == wanted for verdict, _ in results]) for wanted in ("shift", "pass")
        )
        table.row(losses, *shares, f"{np.median([drawn for _, drawn in results]):,.0f}")


def main():
    options = arguments(__doc__, runs=30, only="")
    for part in (wrong_calls, kinds, preference):
        if options.only in ("", part.__name__):
            part(range(options.runs))


if __name__ == "__main__":
    main()
