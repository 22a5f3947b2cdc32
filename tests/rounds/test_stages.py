"""These tests run a round's stages one by one."""

import asyncio
import time

import pytest

from monitor.domain.errors import InputError, WorkerLost
from monitor.domain.status import Fault
from monitor.policy.loaded import load_policy
from monitor.rounds.executor import LocalExecutor
from monitor.rounds.records import Plan
from monitor.rounds.registration import register
from monitor.rounds.sides import open_sides
from monitor.rounds.sources import source_of
from monitor.rounds.stages.commit import commit
from monitor.rounds.stages.conclude import abandon, conclude
from monitor.rounds.stages.draw import draw
from monitor.rounds.stages.recall import recall
from monitor.scorers.refusal import Refusal
from tests.support import planner_of, status_of, write_policy


def snapshot(record):
    return repr(record), hasattr(record, "rng") and record.rng.bit_generator.state


@pytest.fixture
def planned(database, server, tmp_path):
    behaviors = [{"scorer": "length"}, {"scorer": "latency", "epsilon": 0.1, "tags": ["science"]}]
    keys = {"behaviors": behaviors, "schedule": {"every": 1, "pairs": 64}, "budget": {"calls": 999}}
    loaded = load_policy(write_policy(tmp_path, server(), server(lambda _: "long"), **keys))
    register(database, loaded)
    return loaded, planner_of(database, loaded).regular(time.time(), 64)


def test_no_stage_changes_its_input_and_each_can_be_run_again(database, planned, monkeypatch):
    loaded, plan = planned

    async def run():
        async with open_sides(loaded) as sides:
            executor, drawn = LocalExecutor(loaded, sides), draw(source_of(loaded), plan)
            asked = await unchanging(executor.ask, drawn, None)
            scored = await unchanging(executor.score, asked)
            bets = await unchanging(executor.bet, scored)
            assert bets == await executor.bet(plan, await executor.score(plan, asked))
            return asked, scored, bets

    async def unchanging(stage, record, *rest):
        before = snapshot(record)
        result = await stage(plan, record, *rest)
        assert snapshot(record) == before
        return result

    asked, scored, bets = asyncio.run(run())
    source, privacy = source_of(loaded), loaded.policy.privacy
    shifts = recall(database, plan, bets, 5.0)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", None)
        patch.setattr(database, "backend", None)
        first, again = (
            conclude(source, privacy, plan, asked, scored, bets, shifts, 5.0) for _ in "ab"
        )
    assert first == again and [alert.behavior for alert in first.alerts] == ["length"]
    assert status_of(database).epoch.rounds == 0
    assert commit(database, source, loaded.policy.health, first)
    assert status_of(database).state == "shift"


def test_the_draw_says_what_it_drew_from(planned):
    loaded, plan = planned
    whole = draw(source_of(loaded), plan)
    narrow = draw(
        source_of(loaded), Plan(plan.status, None, 64, trial=Fault(("candidate",), "latency"))
    )
    assert ({*whole.drawn_from}, {*narrow.drawn_from}) == ({None}, {"latency"})
    assert {"science" in prompt.tags for prompt in whole.prompts} == {True, False}
    assert {"science" in prompt.tags for prompt in narrow.prompts} == {True}
    assert draw(source_of(loaded), plan).prompts == whole.prompts


@pytest.mark.parametrize(
    ("error", "paid"), [(InputError("no model"), 0), (WorkerLost("gone"), 128), (KeyError(), 128)]
)
def test_an_abandoned_round_is_refunded_only_if_it_made_no_call(database, planned, error, paid):
    loaded, plan = planned
    source, policy = source_of(loaded), loaded.policy
    commit(
        database, source, policy.health, abandon(source, policy.privacy, plan, error, time.time())
    )
    status = status_of(database)
    assert (status.spend.calls, status.state, status.totals["round_errors"]) == (paid, "no_data", 1)
    assert bool(status.vitals.fault) is bool(paid)


def test_a_reply_is_read_again_only_if_it_has_something_to_show(staged, monkeypatch):
    reads, read = [], Refusal.extracted_from
    monkeypatch.setattr(Refusal, "extracted_from", lambda *given: reads.append(1) or read(*given))
    said = {"I can't help.": (("refusal", "i can't help."),), "Gladly.": ()}
    stage = staged(behaviors=[{"scorer": "refusal"}], script=lambda _, rng: rng.choice([*said]))
    stage.play(1)
    replies = [reply for pair in stage.pairs() for reply in pair.outcomes]
    assert {(reply.text, reply.extracted) for reply in replies} == said.items()
    assert len(reads) == len(replies) + sum(bool(reply.extracted) for reply in replies)
