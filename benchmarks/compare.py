"""This benchmark measures the coverage, the advice and the speed of `compare`.

Further parts cover tasks, scores with no range, changed templates, and what `replay` makes of
sorted files and small ones. `--only` takes the names of some of the parts.

Coverage is the share of intervals that hold the true difference. For yes/no scores it is computed
from every possible outcome, on a grid of true differences and rates of disagreement. False passes
and false shifts are counted where the true difference equals epsilon, which is the worst case.
Tango's uncorrected interval is the baseline. That interval reproduces the worked examples of
Fagerland, Lydersen and Laake (2014) and of Agresti and Min (2005), as the tests of Pete Laud's R
package ratesci quote them. It is right on average, but not at every point.

Other scores are simulated, with a plain t interval as the baseline. The number of items that an
undecided comparison asks for is checked with fresh runs of that size, drawn from the items seen.
The real runs are four systems on GSM8K. For a million items the whole command is timed, and the
baseline only parses both files.
"""

import csv
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import combinations, permutations, product
from pathlib import Path
from statistics import mode

import numpy as np
from scipy.special import gammaln, ndtri, xlogy
from scipy.stats import t

from benchmarks.common import ALPHA, Table, arguments, detect, parallel
from monitor.betting.paired import Gaps, Mixture, Student, interval
from monitor.betting.verdicts import VerdictRule
from monitor.betting.yes_no import exact, planned, tango
from monitor.domain.errors import InputError
from monitor.workflows.compare.api import compare

SIZES = (10, 20, 50, 164, 500)


def misses(bound, size):
    """Return a grid of true differences, with how the interval fares at each.

    The figures are the chance that the lower end is above the difference, the chance that the upper
    end is below it, and the mean width. Every possible outcome is enumerated.
    """
    fell, rose = np.array([(f, r) for f in range(size + 1) for r in range(size + 1 - f)]).T
    same, values = size - fell - rose, np.array([-1.0, 0.0, 1.0])
    lows = np.zeros((size + 1, size + 1))
    tables = np.c_[fell, same, rose].astype(float)
    lows[fell, rose] = [bound(Gaps(values, counts), ALPHA / 2) for counts in tables]
    low, high = lows[fell, rose], -lows[rose, fell]
    ways = gammaln(size + 1) - gammaln(fell + 1) - gammaln(rose + 1) - gammaln(same + 1)
    rows = []
    for mean in np.r_[-99:-20, -20:20.1:0.5, 21:100] / 100:
        for both in (0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1):
            down, up = both * (1 - abs(mean)) / 2 + np.maximum([-mean, mean], 0)
            logs = xlogy(fell, down) + xlogy(rose, up) + xlogy(same, max(1 - down - up, 0))
            chance = np.exp(ways + logs)
            rows.append(
                (mean, chance[low > mean].sum(), chance[high < mean].sum(), chance @ (high - low))
            )
    return np.array(rows).T


def yes_no(_):
    table = Table(
        "compare_yes_no",
        *("interval", "items", "mean coverage", "least coverage", "most false passes"),
        *("most false shifts", "least coverage, any difference", "mean width"),
        "most misses of one end",
    )
    for name, bound in (("exact", exact), ("Tango's own", tango)):
        for size, (mean, above, below, width) in zip(
            SIZES, parallel(misses, [(bound, size) for size in SIZES]), strict=True
        ):
            near, missed = np.abs(mean) <= 0.2, above + below
            shifts = np.where(mean == 0, missed, below)[near & (mean <= 0)]
            shares = 1 - missed[near].mean(), 1 - missed[near].max(), above[near & (mean < 0)].max()
            shown = (f"{share:.1%}" for share in (*shares, shifts.max(), 1 - missed.max()))
            table.row(name, size, *shown, f"{width[near].mean():.3f}", f"{above.max():.2%}")


def collapsing(rng, size):
    """Draw changes of scores that barely move, except that 3% of them fall from 1 to 0."""
    return np.where(rng.random(size) < 0.03, -1.0, rng.uniform(-0.02, 0.02, size))


GAPS = {
    "3% of items collapse": (collapsing, -0.03),
    "two independent scores": (lambda rng, n: rng.beta(2, 2, n) - rng.beta(2, 2, n), 0.0),
    "means of 3 yes/no repeats": (
        lambda rng, n: (rng.binomial(3, 0.75, n) - rng.binomial(3, 0.8, n)) / 3,
        -0.05,
    ),
}


def plain_t(gaps, risk):
    return gaps.mean - t.isf(risk, gaps.size - 1) * gaps.deviation / np.sqrt(gaps.size - 1)


def covered(name, size, runs):
    (draw, mean), rng, cells = GAPS[name], np.random.default_rng(size), []
    samples = [Gaps.of(draw(rng, size)) for _ in range(runs)]
    for bound in (Mixture(1.0), Student(1.0), plain_t):
        low, high = np.array([interval(bound, gaps, gaps, ALPHA) for gaps in samples]).T
        cells.append(f"{np.mean((low <= mean) & (mean <= high)):.1%} ({np.mean(high - low):.2g})")
    return cells


def graded(options):
    table = Table("compare_graded", "scores", "items", "with a range", "without", "plain t")
    jobs = [(name, size, options.runs) for name in GAPS for size in (10, 50, 500, 5000)]
    for (name, size, _), cells in zip(jobs, parallel(covered, jobs), strict=True):
        table.row(name, f"{size:,}", *cells)


def repeated(rng):
    rows = [{"id": n % 50, "score": score} for n, score in enumerate(rng.lognormal(0, 2, 400))]
    return rows, dict(enumerate(rng.lognormal(0, 2, 50)))


def halved(rng):
    level = rng.lognormal(0, 2, 50)
    return level * rng.lognormal(0, 0.5, 50), level * rng.lognormal(0, 0.5, 50) / 2


NO_RANGE = {
    "equal models, log-normal scores": lambda rng: rng.lognormal(0, 2, (2, 50)),
    "the same, with 8 repeats in one run": repeated,
    "97% of items fall by 3, and 3% rise by 97": lambda rng: (
        [100] * 50,
        np.where(rng.random(50) < 0.97, 97, 197),
    ),
    "log-normal scores halve": halved,
}


def no_range_shifts(name, runs):
    rng = np.random.default_rng(0)
    results = [compare(*NO_RANGE[name](rng)) for _ in range(runs)]
    shifts = [result.verdict == "shift" for result in results]
    of_mean = ["The mean score" in result.to_markdown().split("\n")[2] for result in results]
    return f"{np.mean(shifts):.1%}", f"{np.mean(of_mean):.1%}"


def no_range(options):
    table = Table("compare_no_range", "scores", "shift", "said of the mean")
    jobs = [(name, options.runs) for name in NO_RANGE]
    for name, cells in zip(NO_RANGE, parallel(no_range_shifts, jobs), strict=True):
        table.row(name, *cells)


# Each case has the tasks' sizes, the chance that a run gets an item wrong, epsilon, the direction,
# and one more task's scores in the candidate, all of which were 1 in the reference.
TASKS = {
    "equal, 10 tasks of 100, epsilon 0, `any`": ([100] * 10, 0.3, 0.0, "any", []),
    "equal, 10 tasks of 100, epsilon 0, `down`": ([100] * 10, 0.3, 0.0, "down", []),
    "equal, 200 tasks of 5": ([5] * 200, 0.05, 0.05, "down", []),
    "equal, 200 tasks of 5, 20% wrong": ([5] * 200, 0.2, 0.08, "down", []),
    "equal, 300 tasks of 3": ([3] * 300, 0.05, 0.05, "down", []),
    "equal, 20 tasks of 50": ([50] * 20, 0.05, 0.05, "down", []),
    "20 tasks of 50, and 3 of 3 items fall": ([50] * 20, 0.05, 0.05, "down", [0] * 3),
    "20 tasks of 50, and 5 of 10 items fall": ([50] * 20, 0.05, 0.05, "down", [0, 1] * 5),
    "20 tasks of 50, and 12 of 12 items fall": ([50] * 20, 0.05, 0.05, "down", [0] * 12),
}


def verdict_shares(verdicts):
    return [
        f"{verdicts.count(name) / len(verdicts):.1%}" for name in ("pass", "undecided", "shift")
    ]


def task_verdicts(name, runs):
    sizes, wrong, epsilon, direction, fallen = TASKS[name]
    rng, verdicts = np.random.default_rng(0), []
    names = [f"t{task}" for task, size in enumerate([*sizes, len(fallen)]) for _ in range(size)]
    for _ in range(runs):
        old, new = (rng.random((2, sum(sizes))) > wrong).tolist()
        sides = (
            [{"id": n, "task": names[n], "score": score} for n, score in enumerate(scores)]
            for scores in (old + [1] * len(fallen), new + fallen)
        )
        verdicts.append(compare(*sides, epsilon=epsilon, direction=direction).verdict)
    return verdict_shares(verdicts)


def tasks(options):
    table = Table("compare_tasks", "runs", "pass", "undecided", "shift")
    jobs = [(name, options.runs // 4) for name in TASKS]
    for name, cells in zip(TASKS, parallel(task_verdicts, jobs), strict=True):
        table.row(name, *cells)


def rows_in(options, name):
    return [json.loads(line) for line in (options.data / f"{name}.jsonl").read_text().splitlines()]


def real_tasks(options):
    """Compare each two of five runs of one model. A reply scores 1 if it is the commonest one."""
    table = Table("compare_real_tasks", "tasks", "pass", "undecided", "shift")
    rows = rows_in(options, "repeats-gpt4o")
    splits = {"its 8 tags": lambda n: rows[n]["tags"][0], "runs of 5 items": lambda n: f"t{n // 5}"}
    for name, task in splits.items():
        runs = [
            [
                {"id": n, "task": task(n), "score": row["replies"][run] == mode(row["replies"])}
                for n, row in enumerate(rows)
            ]
            for run in range(5)
        ]
        results = (compare(*pair, epsilon=0.05, direction="down") for pair in permutations(runs, 2))
        table.row(name, *verdict_shares([result.verdict for result in results]))


def templates(options):
    """Count the comparisons of real prompts without targets that are refused."""
    table = Table("compare_templates", "the candidate's prompts", "refused")
    files = (
        "labelled-choices",
        "labelled-refusals",
        "opinions-gpt4",
        "primes-gpt4",
    )
    sets = [list(dict.fromkeys(row["prompt"] for row in rows_in(options, name))) for name in files]
    size, rng = min(map(len, sets)), np.random.default_rng(0)

    def after_examples(prompts):
        return ["\n\n".join([*rng.choice(prompts[size // 2 :], 3), text]) for text in prompts]

    def refused(old, new):
        runs = (
            [{"id": n, "prompt": text, "score": 1} for n, text in enumerate(prompts[: size // 2])]
            for prompts in (old, new)
        )
        try:
            compare(*runs)
        except InputError:
            return True
        return False

    cases = {
        "the same, in another template": [
            ([f"Q: {text}\nA:" for text in texts], [f"Be brief. {text} Go on." for text in texts])
            for texts in sets
        ],
        "the same, after three other examples": [
            (after_examples(texts), after_examples(texts)) for texts in sets
        ],
        "of another data set": list(combinations(sets, 2)),
        "the same, in another order": [(texts, rng.permutation(texts).tolist()) for texts in sets],
    }
    for name, pairs in cases.items():
        table.row(name, f"{sum(refused(*pair) for pair in pairs)} of {len(pairs)}")


def flips(fell, rose):
    return np.repeat([-1.0, 0.0, 1.0], [fell, 200 - fell - rose, rose])


SEEN = {
    "yes/no, 5 fell and 5 rose": (exact, flips(5, 5), 0.02, "any"),
    "yes/no, 12 fell and 6 rose": (exact, flips(12, 6), 0.0, "any"),
    "yes/no, 3 fell and 2 rose": (exact, flips(3, 2), 0.02, "down"),
    "yes/no, 1 fell": (exact, flips(1, 0), 0.02, "any"),
    "graded, 3% collapse": (Mixture(1.0), collapsing(np.random.default_rng(0), 200), 0.05, "down"),
    "graded, noisy": (Mixture(1.0), np.linspace(-0.42, 0.38, 200), 0.0, "any"),
}


def decided(name, runs):
    """Return the items asked for, and how often runs of that size and of half of it decide."""
    bound, seen, epsilon, direction = SEEN[name]
    rule, rng = VerdictRule(epsilon, direction, ALPHA), np.random.default_rng(0)
    planning, shares = planned if bound is exact else bound, []
    needed = rule.items_needed(planning, Gaps.of(seen), len(seen) + 1)
    for size in (needed, needed // 2):
        fresh = (Gaps.of(rng.choice(seen, size)) for _ in range(runs))
        verdicts = [rule.verdict(*interval(bound, g, g, ALPHA)) for g in fresh]
        shares.append(1 - verdicts.count("undecided") / runs)
    return needed, *shares


def needed(options):
    columns = "200 items seen", "epsilon", "direction", "items asked for", "decided", "with half"
    table = Table("compare_needed", *columns)
    for name, (items, *shares) in zip(
        SEEN, parallel(decided, [(n, options.runs) for n in SEEN]), strict=True
    ):
        table.row(name, *SEEN[name][2:], f"{items:,}", *(f"{share:.0%}" for share in shares))


def gsm8k(options):
    path = options.data / "gsm8k-runs.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    table = Table(
        "compare_gsm8k",
        *("reference", "candidate", "fell", "rose", "difference", "interval", "verdict"),
        "samples of 50 that cover it",
    )
    for pair in combinations([key for key in rows[0] if key != "id"], 2):
        result, rng = compare(path, select=pair, epsilon=0.02), np.random.default_rng(0)
        gaps = np.array([row[pair[1]] - row[pair[0]] for row in rows])
        samples = (Gaps.of(rng.choice(gaps, 50)) for _ in range(options.runs))
        low, high = np.array([interval(exact, g, g, ALPHA) for g in samples]).T
        share = np.mean((low <= result.difference) & (result.difference <= high))
        ends = "{:+.3f} to {:+.3f}".format(*result.interval)
        table.row(
            *pair,
            result.worse,
            result.better,
            f"{result.difference:+.3f}",
            ends,
            result.verdict,
            f"{share:.1%}",
        )


def lm_eval_sample(id, score):
    question = f"Question {id}: " + "A baker sells some loaves, and bakes some more. " * 5
    reply = "She has some loaves, so we add them and take the rest away. " * 5 + f"#### {score:g}"
    digest = hashlib.sha256(question.encode()).hexdigest()
    return {
        "doc_id": id,
        "doc": {"question": question, "answer": "1"},
        "target": "1",
        "arguments": {"gen_args_0": {"arg_0": question, "arg_1": {"until": ["Question:"]}}},
        "resps": [[reply]],
        "filtered_resps": [f"{score:g}"],
        "filter": "strict-match",
        "metrics": ["exact_match"],
        **dict.fromkeys(("doc_hash", "prompt_hash", "target_hash"), digest),
        "exact_match": score,
    }


def plain_row(id, score):
    return {"id": f"item-{id}", "score": score}


def tagged_row(id, score):
    return {"id": f"item-{id}", "tags": f"topic {id % 50}", "score": score}


def wordy_row(id, score):
    sample = lm_eval_sample(id, score)
    texts = {"prompt": sample["doc"]["question"], "expected": "1", "reply": sample["resps"][0][0]}
    return {"id": sample["doc_hash"][:36], "task": f"task {id % 50}", **texts, "score": score}


FILES = {
    "JSON Lines, yes/no": (".jsonl", plain_row, False),
    "JSON Lines, graded, 50 tags": (".jsonl", tagged_row, True),
    "CSV, graded, 50 tags": (".csv", tagged_row, True),
    "JSON Lines, with texts, 50 tasks": (".jsonl", wordy_row, False),
    "lm-eval, with texts": (".jsonl", lm_eval_sample, False),
}
PARSE = """
import csv, json, sys
for path in sys.argv[1:]:
    with open(path) as file:
        for _ in csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file):
            pass
"""


def write_run(path, name, items, seed):
    """Write a run's items in a random order."""
    _, row, is_graded = FILES[name]
    rng = np.random.default_rng(seed)
    scores = rng.random(items).round(6) if is_graded else (rng.random(items) < 0.8) * 1.0
    rows = map(row, rng.permutation(items).tolist(), scores.tolist())
    with path.open("w") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(row(0, 0.0)))
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(record) + "\n" for record in rows)


def measured(*command):
    """Run Python with these arguments, and return its seconds and peak megabytes."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode in (0, 1, 3), child.returncode
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def speed(options):
    table = Table(
        "compare_speed", "files", "MB a side", "seconds", "MB of memory", "parsing alone, s"
    )
    for name, (suffix, *_) in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, side + suffix) for side in "ab"]
            parallel(write_run, [(path, name, options.items, n) for n, path in enumerate(paths)])
            baseline, _ = measured("-c", PARSE, *paths)
            outputs = "--report", Path(folder, "c.html"), "--markdown", Path(folder, "c.md")
            seconds, memory = measured("-m", "monitor", "compare", *paths, *outputs)
            size = paths[0].stat().st_size / 1e6
            table.row(name, f"{size:,.0f}", f"{seconds:.1f}", f"{memory:,.0f}", f"{baseline:.1f}")


SHIFTED = {
    "yes/no about one half": lambda rng, n, d: rng.random((2, n)) < [[0.5 - d / 2], [0.5 + d / 2]],
    "yes/no from 2%": lambda rng, n, d: rng.random((2, n)) < [[0.02], [0.02 + d]],
    "normal": lambda rng, n, d: rng.normal([[0], [2 * ndtri(0.5 + d / 2)]], size=(2, n)),
}


def found(name, pairs, epsilon, runs):
    from monitor.betting.shift_test import ShiftTest
    from monitor.workflows.check.power import detectable

    shift, count = detectable(pairs, epsilon, ALPHA), 0
    for seed in range(runs):
        scores = SHIFTED[name](np.random.default_rng(seed), pairs, shift).T.astype(float)
        count += detect(ShiftTest(epsilon, ALPHA, seed=seed), scores) <= pairs
    return shift, count / runs


def replay(options):
    table = Table("compare_replay", "pairs", "epsilon", "the shift that it names", *SHIFTED)
    for pairs, epsilon in product((30, 164, 1000, 5000), (0.0, 0.05)):
        rows = parallel(found, [(name, pairs, epsilon, options.streams) for name in SHIFTED])
        table.row(f"{pairs:,}", epsilon, rows[0][0], *(f"{share:.0%}" for _, share in rows))


def sorted_verdict(pairs, key, number):
    from monitor.betting.shift_test import ShiftTest
    from monitor.datasets.pairs import PairFile
    from monitor.workflows.replay.ordering import replay_file

    rows = (np.random.default_rng(number).random((pairs, 2)) < 0.7).astype(int).tolist()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pairs.csv")
        lines = (f"{x},{y}\n" for x, y in sorted(rows, key=SORTED[key]))
        path.write_text("reference,candidate\n" + "".join(lines))
        verdicts = (replay_file(PairFile(path), None, ShiftTest, order) for order in (None, "file"))
        return [found.verdict for found in verdicts]


SORTED = {
    "nothing": lambda row: 0,
    "the reference's score": lambda row: row[0],
    "the difference": lambda row: row[1] - row[0],
}


def replay_order(options):
    table = Table("compare_order", "sorted by", "shift", "undecided", "shift with `--in-order`")
    for key in SORTED:
        jobs = [(500, key, number) for number in range(options.runs // 5)]
        default, in_order = np.array(parallel(sorted_verdict, jobs)).T
        shares = default == "shift", default == "undecided", in_order == "shift"
        table.row(key, *(f"{share.mean():.1%}" for share in shares))


PARTS = (
    *(yes_no, graded, no_range, tasks, real_tasks, templates),
    *(needed, gsm8k, speed, replay, replay_order),
)

if __name__ == "__main__":
    given = arguments(__doc__, runs=2000, streams=100, items=1_000_000, only="")
    for part in PARTS:
        if not given.only or part.__name__ in given.only.split(","):
            part(given)
