"""This module holds the guarantee benchmark's cases for groups, follow-ups and histories.

No case exceeds its tolerance. Some cases feed the test alone, with groups or with a history whose
rate wanders. The others play real rounds with follow-ups. Where one rule protects a case, the case
also runs without that rule, to show that the rule is needed.
"""

import json
import random
from collections import Counter
from functools import cache, partial

from benchmarks.common import Table, parallel, rate
from monitor.domain.messages import Reply
from tests.support import provocations as cases
from tests.support.scripted import BY_TAG, HISTORY, MIDNIGHT, UNUSED

# Each case has a function, and says whether it needs whole rounds.
CASES = {
    "groups and the overall test exactly at their tolerances": (cases.groups_at_tolerance, False),
    "the same, with continuous scores": (partial(cases.groups_at_tolerance, yes_no=False), False),
    "the same, against a history": (partial(cases.groups_at_tolerance, history=True), False),
    "a history that wanders within epsilon": (cases.wandering_history, False),
    "the same, at a rate of 0.05%": (
        partial(cases.wandering_history, rate=0.0005, epsilon=0.002),
        False,
    ),
    "bursts of losses, against a history": (cases.bursts_of_losses, True),
    "the same, with two endpoints": (partial(cases.bursts_of_losses, history=False), True),
    "a cache whose replies have ids": (partial(cases.short_lived_cache, ids=True), True),
}
RULES = {
    "a harmless change flips a few prompts each way": cases.harmless_flips,
    "overlapping tags under follow-ups": cases.overlapping_tags,
    "a cache whose replies have no ids": cases.short_lived_cache,
    "a quota turns long prompts away": cases.token_quota,
}


@cache
def rows_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def real_noise(data, history, seed):
    """Return whether a test fires when each side gives the replies of one recorded run.

    A history goes through all five runs.
    """
    rows = rows_of(data / "repeats-gpt4o.jsonl")
    prompts = [
        {"prompt": str(n), "expected": r["expected"], "tags": r["tags"]} for n, r in enumerate(rows)
    ]
    runs = random.Random(seed).sample(range(5), 5)

    def recorded(run):
        return lambda prompt, _: rows[int(prompt.text)]["replies"][run]

    reference = HISTORY if history else UNUSED
    with cases.staged(seed, prompts, recorded(runs[0]), [BY_TAG], reference) as stage:
        for run in runs if history else runs[1:2]:
            stage.candidate.script = recorded(run)
            stage.play(30 if history else 100)
        return stage.status.epoch.shifted


def provider_swap(data, seed):
    """Return the day on which a `past` policy fires. No reply repeats until all are used."""
    rows, decks = rows_of(data / "provider-swap.jsonl"), {}
    replies = {(row["day"], row["prompt"]): row["replies"] for row in rows}
    days, prompts = (sorted(set(column)) for column in zip(*replies, strict=True))

    def today():
        return days[int((stage.now - MIDNIGHT) // 86400)]

    def host(prompt, rng):
        if not decks.get(key := (today(), prompt.text)):
            decks[key] = rng.sample(replies[key], len(replies[key]))
        return Reply(decks[key].pop())

    given = [{"prompt": text} for text in prompts], host, [{"scorer": "text", "epsilon": 0.15}]
    schedule = {"every": 3600, "pairs": 5}
    with cases.staged(seed, *given, {"api": "past", "lag": "24h"}, schedule=schedule) as stage:
        alerts = stage.play(24 * 20).alerts
        return days[int((alerts[0].fired_at - MIDNIGHT) // 86400)] if alerts else "never"


def report(options):
    streams, runs = ([(k,) for k in range(n)] for n in (options.streams, options.runs))
    table = Table("guarantee-rounds", "case", "false alarms", "without its rule")
    for title, (case, slow) in CASES.items():
        if options.only in title:
            table.row(title, rate(parallel(case, runs if slow else streams)), "")
    for title, case in RULES.items():
        if options.only in title:
            without = parallel(partial(case, rule=False), runs[: len(runs) // 2])
            table.row(title, rate(parallel(case, runs)), f"{sum(without)} of {len(without)}")
    for history, title in enumerate(
        ("GPT-4o's real noise, by tag", "the same noise, against a history")
    ):
        if options.only in title:
            table.row(title, rate(parallel(partial(real_noise, options.data, history), runs)), "")
    if options.only in "a real swap":
        table = Table("guarantee-swap", "the day of the first alert", "runs")
        days = Counter(parallel(partial(provider_swap, options.data), runs[:20]))
        for row in sorted(days.items()):
            table.row(*row)
