"""Every source of pairs must pass these tests."""

import asyncio
import time
from collections import Counter
from itertools import count

import pytest
from pydantic import TypeAdapter

from monitor.config.endpoint import ReferenceSpec
from monitor.policy.loaded import load_policy
from monitor.rounds.executor import open_local_executor
from monitor.rounds.run import Rounds
from monitor.rounds.sources import SOURCES, source_of
from monitor.rounds.sources.live import LiveSource
from monitor.rounds.sources.traffic import TrafficSource
from monitor.store import bank, views
from monitor.workflows import record
from tests.support import BROKEN, asked, planner_of, play, status_of, write_policy

pytestmark = pytest.mark.both_stores

# Each `api` has the keys that its source needs. Live sources differ only in their endpoints.
REFERENCES = {"recorded": {}, "past": {"lag": "2ms"}, "history": {}}
# Traffic draws no prompts, and traffic/test_modes.py holds it to the same rules.
KINDS = [
    "openai",
    *(api for api, source in SOURCES.items() if source not in (LiveSource, TrafficSource)),
]


def test_every_kind_of_reference_has_a_source():
    assert set(TypeAdapter(ReferenceSpec).json_schema()["discriminator"]["mapping"]) == set(SOURCES)


@pytest.fixture(params=KINDS)
def ready(request, database, server, tmp_path):
    """Give a server whose every reply is unique, and a policy that has just begun to watch."""
    numbers, api = count(10_000), request.param
    fake = server(lambda body: f"{next(numbers)} {asked(body)}")
    candidate = fake.endpoint(retries=0)
    reference = candidate if api == "openai" else {"api": api, **REFERENCES[api]}
    behaviors = [{"scorer": "length", "epsilon": 0.05}, {"scorer": "failed", "epsilon": 0.5}]
    path = write_policy(tmp_path, reference, candidate, behaviors=behaviors, budget={"calls": 9999})
    loaded = load_policy(path)
    if api == "recorded":
        asyncio.run(record.record(database, loaded, "candidate", 120, lambda _: None))
    play(database, loaded, 8, until=lambda status: status.state == "watching")
    return fake, loaded


def stored(database):
    with database.read() as connection:
        return [row.pair for row in views.all_pairs(connection, "bot", 1)]


def banked(database, loaded):
    with database.read() as connection:
        return bank.remaining(connection, source_of(loaded).bank or "")


def test_both_replies_answer_the_pairs_prompt_and_none_is_used_twice(database, ready):
    before = len(stored(database))
    assert before == 16 or not ready[1].policy.paired, "only a history needs more than one round"
    status = play(database, ready[1], 3)
    pairs = stored(database)
    assert (status.state, status.empty_rounds, len(pairs)) == ("watching", 0, before + 48)
    sides = range(2) if ready[1].policy.paired else [1]
    assert all(p.outcomes[i].text.endswith(f" {p.prompt.text}") for p in pairs for i in sides)
    assert max(Counter(pair.outcomes[sides[0]].text for pair in pairs).values()) == 1
    assert all(pair.alone or pair.reference.text != pair.candidate.text for pair in pairs)


def test_a_round_costs_what_its_source_says(database, ready):
    fake, loaded = ready
    sent, before = len(fake.requests), status_of(database).spend.calls
    paid = play(database, loaded).spend.calls - before
    assert paid == len(fake.requests) - sent == 16 * source_of(loaded).calls_per_pair


def test_no_more_is_taken_than_was_asked_for_and_a_crash_returns_nothing(database, ready):
    plans = [planner_of(database, ready[1]).regular(time.time(), 3) for _ in range(2)]
    assert all(max(plan.fresh, len(plan.claimed)) == 3 for plan in plans)
    first, second = ({entry.id for entry in plan.claimed} for plan in plans)
    assert not first & second


def test_a_round_that_is_called_off_changes_nothing(database, ready):
    fake, loaded = ready

    def state():
        status = status_of(database)
        return len(fake.requests), banked(database, loaded), status.spend, status.epoch.pairs

    async def run():
        (stop := asyncio.Event()).set()
        async with open_local_executor(loaded) as executor:
            assert await Rounds(database, loaded, executor, stop).regular()

    before = state()
    asyncio.run(run())
    assert state() == before and status_of(database).state == "watching"


def test_an_outage_is_no_data_and_leaves_no_trace_in_the_bank(database, ready):
    fake, loaded = ready
    well, fake.respond = fake.respond, lambda _: BROKEN
    status = play(database, loaded, 4)
    assert (status.state, status.verdict(), status.firing) == ("no_data", "undecided", {"no_data"})
    fake.respond, seen = well, status.epoch.pairs
    status = play(database, loaded, 3)
    assert (status.state, status.epoch.number) == ("watching", 1)
    assert (later := stored(database)[seen:]) and all(pair.complete for pair in later)
