"""This benchmark replays real replies through policies that remember each prompt.

Every case has the behaviors `unusual` and `text` with their defaults, or else `match`, at alpha
0.01. A run takes its prompts and the order within each day at random. The baseline is the best test
that has no memory: `text` against week-old replies, or `match` against a history with no forecast.
"""

import asyncio
import json
import random
import statistics
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import Table, arguments
from monitor.betting.memory.witness import MemoryWitness
from monitor.config.document import Document
from monitor.config.load import policy_in
from monitor.domain.messages import NO_REFERENCE, Pair, Prompt, Reply
from monitor.policy import tolerances
from monitor.workflows.replay.fitting import fit
from monitor.workflows.replay.policy import PolicyReplay, temporary_state
from monitor.workflows.replay.recordings import Recorded, Recording

UNUSED = {"api": "openai", "url": "http://127.0.0.1:1", "model": "m"}
MEMORY, MATCH = (
    [{"scorer": "unusual"}, {"scorer": "text"}],
    [{"scorer": "match", "direction": "down"}],
)
CHANGED = {"swap": "2026-01-30", "frequencies": "2026-02-04", "steady": "never"}
PROMPTS, WEEK = 20, 1400
QUESTIONS, WARM_UP, AFTER = 100, 6000, 8000
VARYING, NOISE = 0.2, 0.3
"""As in `repeats-gpt4o.jsonl`, a fifth of the prompts vary. They give another letter so often."""


def first_alert(pairs, behaviors, seed, size=200):
    """Return the row of the first shift alert, or None."""
    reference = {"api": "history"} if pairs[0].alone else UNUSED
    data = {"name": "p", "reference": reference, "candidate": UNUSED, "prompts": ["Q"]}
    data |= {"schedule": {"every": "1d", "pairs": size}, "behaviors": behaviors, "alpha": 0.01}
    rows = [Recorded(number, float("nan"), pair) for number, pair in enumerate(pairs, 1)]
    recording = Recording(Path("rows"), "stream" if pairs[0].alone else "pairs", rows)
    fitted = fit(policy_in(Document(Path("p.yaml"), data)), recording, seed)

    class Fired(Exception):
        pass

    def stop_at_alert(_):
        if any(alert["kind"] == "shift" for alert in replay.alerts):
            raise Fired

    with temporary_state() as database:
        replay = PolicyReplay(fitted, database, stop_at_alert)
        try:
            asyncio.run(replay.run())
        except Fired:
            return min(alert["row"] for alert in replay.alerts if alert["kind"] == "shift")
    return None


def alone(prompt, text):
    return Pair(prompt, NO_REFERENCE, Reply(text))


def provider(data, name, rng, rerouted=None):
    """Return a host's replies in order, and how many precede its change. With `rerouted`, only that
    share comes from the new model, and the rest from the old model's last week."""
    rows = list(map(json.loads, (data / f"provider-{name}.jsonl").read_text().splitlines()))
    prompts = {
        text: Prompt.of(text)
        for text in rng.sample(sorted({row["prompt"] for row in rows}), PROMPTS)
    }
    days, before, after = defaultdict(list), [], []
    for row in (row for row in rows if row["prompt"] in prompts):
        days[row["day"]] += [alone(prompts[row["prompt"]], text) for text in row["replies"]]
    for day, pairs in sorted(days.items()):
        (before if day < CHANGED[name] else after).extend(rng.sample(pairs, len(pairs)))
    if rerouted:
        after = [new if rng.random() < rerouted else rng.choice(before[-WEEK:]) for new in after]
    return before + after, len(before)


def with_past(pairs):
    """Pair each reply with an unused one to its prompt that is a week older, as `past` does. Return
    the pairs, and the row of each."""
    unused, made, rows = defaultdict(list), [], []
    for row, pair in enumerate(pairs[WEEK:], WEEK):
        unused[pairs[row - WEEK].prompt.key].append(pairs[row - WEEK].candidate)
        if earlier := unused[pair.prompt.key]:
            made.append(Pair(pair.prompt, earlier.pop(), pair.candidate))
            rows.append(row + 1)
    return made, rows


def llama(data, rng, share, questions):
    """Return answers of Llama 3.1 70B, of which the 8B model later gives that share."""
    rows = list(map(json.loads, (data / "answers-llama.jsonl").read_text().splitlines()))
    asked = []
    for row in rng.sample(rows, questions):
        prompt = Prompt.of(f"Question {row['id']}", expected=(row["expected"],))
        other = rng.choice([*row["answers"].values(), row["expected"], rng.choice("ABCDEFGHIJ")])
        other = other if other != row["answers"]["3.1-70b-instruct"] else rng.choice("ABCDEFGHIJ")
        asked.append((prompt, row["answers"], other if rng.random() < VARYING else None))

    def answer(small):
        prompt, answers, other = rng.choice(asked)
        letter = answers["3.1-8b-instruct" if small else "3.1-70b-instruct"]
        return alone(
            prompt, f"The answer is ({other if other and rng.random() < NOISE else letter})."
        )

    return [answer(n >= WARM_UP and rng.random() < share) for n in range(WARM_UP + AFTER)], WARM_UP


def free_text(data, rng, count):
    """Return long replies of an unchanged model, each a walk through real texts' word pairs."""
    rows = map(json.loads, (data / "opinions-gpt4.jsonl").read_text().splitlines())
    texts, following = [row["reference"].split() for row in rows], defaultdict(list)
    for words in texts:
        for word, after in zip(words, [*words[1:], words[0]], strict=True):
            following[word].append(after)

    def reply(number):
        words = [texts[number][0]]
        while len(words) < 80:
            words.append(rng.choice(following[words[-1]]))
        return " ".join(words)

    prompts = [Prompt.of(f"Opinion {number}") for number in range(PROMPTS)]
    return [
        alone(prompts[number], reply(number)) for number in rng.choices(range(PROMPTS), k=count)
    ]


def without_network():
    learners = MemoryWitness._learners
    return patch.object(MemoryWitness, "_learners", lambda *given: learners(*given)[:-1])


def only_network():
    learners = MemoryWitness._learners
    return patch.object(MemoryWitness, "_learners", lambda *given: learners(*given)[-1:])


def without_forecast():
    return patch.object(tolerances, "memory_key", lambda *_: None)


def summary(results):
    """Return the median calls from the onset, with the runs that fired too early or never."""
    early = sum(bool(row) and row <= onset for row, onset in results)
    delays = [
        row - onset if row else float("inf") for row, onset in results if not row or row > onset
    ]
    missed, median = delays.count(float("inf")), statistics.median(delays or [0])
    notes = [f"{missed} missed"] * bool(missed) + [f"{early} early"] * bool(early)
    shown = "never" if median == float("inf") else f"{median:,.0f}"
    return shown + f" ({', '.join(notes)})" * bool(notes)


def measure(make, runs, behaviors, change=ExitStack, past=False, size=200):
    results = []
    for seed in range(runs):
        pairs, onset = make(random.Random(seed))
        pairs, rows = with_past(pairs) if past else (pairs, range(1, len(pairs) + 1))
        with change():
            row = first_alert(pairs, behaviors, seed, size)
        results.append((row and rows[row - 1], onset))
    return results


def main():
    options = arguments(__doc__, runs=20, only="")
    data, runs, text = options.data, options.runs, MEMORY[1:]
    table = Table(
        "watch", "case", "with a memory", "baseline", "without the network", "the network alone"
    )

    def hosts(title, name, rerouted=None, ablate=False):
        def make(rng):
            return provider(data, name, rng, rerouted)

        cells = [measure(make, runs, MEMORY), measure(make, runs // 2, text, past=True)]
        cells += [
            measure(make, runs, MEMORY, change)
            for change in (without_network, only_network)
            if ablate
        ]
        if name == "steady":
            return table.row(
                title,
                *(f"quiet in {sum(not row for row, _ in one)} of {len(one)}" for one in cells),
                "",
                "",
            )
        return table.row(title, *[*map(summary, cells), "", ""][:4])

    def answers(title, share, behaviors, questions):
        def make(rng):
            return llama(data, rng, share, questions)

        cells = measure(make, runs, behaviors), measure(make, runs // 2, MATCH, without_forecast)
        table.row(title, *map(summary, cells), "", "")

    def long_texts(title):
        def make(rng):
            return free_text(data, rng, 6000), 6000

        results = measure(make, runs, [{"scorer": "text", "epsilon": 0.001}])
        table.row(title, f"quiet in {sum(not row for row, _ in results)} of {runs}", "", "", "")

    cases = {
        "swap": lambda: hosts("a host swaps the model", "swap"),
        "rerouted": lambda: hosts("it reroutes 10% of requests", "swap", 0.1),
        "unlabelled": lambda: answers("70B to 8B for 16%, no labels", 0.16, MEMORY, QUESTIONS),
        "match": lambda: answers("70B to 8B for half, by match", 0.5, MATCH, 1000),
        "frequencies": lambda: hosts("other frequencies", "frequencies", ablate=True),
        "steady": lambda: hosts("an unchanged host", "steady"),
        "long": lambda: long_texts("long free text, unchanged, epsilon 0.001"),
    }
    for name, case in cases.items():
        if name in (options.only.split(",") if options.only else cases):
            case()


if __name__ == "__main__":
    main()
