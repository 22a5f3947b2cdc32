"""These tests cover follow-ups, the extra rounds that are sent when recent replies look worse."""

import asyncio
import json
from itertools import groupby

import pytest

from monitor.domain.messages import Prompt, Reply
from monitor.policy.grouping import PromptSets, in_order
from monitor.rounds import run as rounds
from monitor.scorers.registry import find_scorer
from monitor.store import epochs
from tests.support.scripted import BY_TAG, CORRECT, MIDNIGHT, UNUSED, answering, never

pytestmark = pytest.mark.both_stores

FAILED = {"scorer": "failed", "epsilon": 0.02, "direction": "up"}
WARY = {"alpha": 1e-30}
"""At this alpha, a test stays suspect for many follow-ups before it fires."""


def followed(stage):
    return int(stage.status.totals.get("follow_up_pairs", 0))


def with_broken_tag(staged, **keys):
    stage = staged(script=answering(1.0), **{"follow_up": 256, **keys})
    stage.candidate.script = answering(1.0, t3=0.0)
    return stage


def test_a_pair_feeds_the_tests_whose_prompts_all_lie_within_its_draw(tmp_path):
    tags = {"0": ("a", "b", "c"), "1": ("a",), "2": ("b",), "3": ()}
    prompts = in_order(Prompt.of(text, tags=prompt_tags) for text, prompt_tags in tags.items())
    groups = {g: [i for i, p in enumerate(prompts) if g in p.tags] for g in "abc"}
    length, failed = (find_scorer(name, tmp_path) for name in ("length", "failed"))
    scorers = {"x": length(), "only_a": length(tags=("a",)), "failed": failed()}
    sets, first = PromptSets(prompts, scorers, {"x": groups}), prompts[groups["c"][0]]

    def fed(drawn_from):
        found = sets.fed(first, drawn_from)
        return [found.get(name, (None,)) for name in scorers]

    assert fed(None) == [(None, "a", "b", "c"), (None,), (None,)]
    assert fed("*") == [(None, "a", "b", "c"), (None,), ()]
    assert fed("x/a") == fed("only_a") == [("a", "c"), (None,), ()]
    assert fed("x/b") == [("b", "c"), (), ()]


def test_they_are_drawn_from_the_suspect_and_stop_when_it_fires(staged):
    stage = with_broken_tag(staged, behaviors=[BY_TAG | {"epsilon": 0.2}, FAILED])
    assert stage.play(4).alerts[0].evidence["group"] == "t3"
    extra = [pair for pair in stage.pairs() if pair.drawn_from]
    assert {(pair.drawn_from, *pair.prompt.tags) for pair in extra} == {("correct/t3", "t3")}
    assert len({pair.prompt.text for pair in extra}) > 5
    correct, failed = stage.status.epoch.behaviors
    assert correct.whole.pairs == stage.status.epoch.pairs - len(extra) == 32 * failed.whole.pairs
    stage.play(3, until=never)
    assert followed(stage) == len(extra)


def test_a_quiet_policy_spends_little_on_them(staged):
    stage = staged(follow_up=256)
    assert not stage.play(60).alerts and followed(stage) <= 0.04 * 60 * 32


def test_no_more_than_follow_up_pairs_come_between_two_rounds(staged):
    stage = with_broken_tag(staged, follow_up=20, **WARY)
    stage.play(6)
    runs = groupby(stage.pairs(), lambda pair: bool(pair.drawn_from))
    assert max(len(list(pairs)) for extra, pairs in runs if extra) == 20


def test_they_leave_the_budget_that_the_days_rounds_need(staged):
    schedule = {"every": "2h", "pairs": 32, "follow_up": 256}
    stage = with_broken_tag(staged, schedule=schedule, budget={"calls": 2 * (12 * 32 + 60)}, **WARY)
    stage.play(12)
    assert stage.now == MIDNIGHT + 86400 and 0 < followed(stage) <= 60
    assert stage.behavior.whole.pairs == 12 * 32 and stage.calls <= 2 * (12 * 32 + 60)


def test_a_pause_stops_them(staged):
    stage = with_broken_tag(staged, **WARY)
    stage.play(9, until=lambda result: result.health.follow_up)
    assert stage.runner.planner.follow_up(stage.now)
    with stage.database.write("bot") as connection:
        epochs.pause(connection, "bot", 60, stage.now)
    assert not stage.runner.planner.follow_up(stage.now)


def test_one_that_dies_has_not_happened_and_the_next_process_goes_on(staged, monkeypatch):
    stage = with_broken_tag(staged, **WARY)
    stage.play(9, until=lambda result: result.health.follow_up)
    before = stage.status
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(rounds, "commit", lambda *_: 1 / 0)
        asyncio.run(stage.runner.follow_up())
    stage = with_broken_tag(staged, **WARY)
    assert stage.status.epoch == before.epoch
    asyncio.run(stage.runner.follow_up())
    assert stage.status.vitals.followed > before.vitals.followed


@pytest.mark.parametrize("ids", [None, "the same for all"])
def test_they_need_ids_or_the_word_that_there_is_no_cache(cli, staged, ids):
    def run(candidate):
        stage = staged(candidate=candidate, follow_up=256, **WARY)
        stage.candidate.script = lambda *given: Reply(answering(t3=0.0)(*given), id=ids)
        stage.play(6)
        return followed(stage), cli("status", "bot", "--state", stage.database.location).out

    count, shown = run(UNUSED)
    assert not count and "cache: none" in shown
    count, shown = run(UNUSED | {"cache": "none"})
    assert count and "cache: none" not in shown


def test_against_the_past_they_take_banked_replies_over_all_prompts(staged):
    stage = staged({"api": "past", "lag": "3h"}, [CORRECT], follow_up=256, alpha=1e-6)
    stage.play(7)
    stage.candidate.script = answering(0.5)
    played = stage.play(4)
    assert played.alerts and {pair.drawn_from for pair in stage.pairs()} == {None, "*"}
    references = [pair.reference.id for pair in stage.pairs()]
    assert len(set(references)) == len(references)


def test_dashboards_and_replay_leave_out_the_pairs_of_a_narrow_draw(cli, staged, tmp_path):
    stage = with_broken_tag(staged, behaviors=[BY_TAG | {"epsilon": 0.2}], **WARY)
    stage.play(5)
    state, whole = ("--state", stage.database.location), stage.behavior.whole
    assert followed(stage) > whole.pairs / 2
    cli("export", "bot", "--behavior", "correct", "--out", tmp_path / "pairs.jsonl", *state)
    rows = list(map(json.loads, (tmp_path / "pairs.jsonl").read_text().splitlines()))
    assert [row.get("drawn_from") for row in rows].count("correct/t3") == followed(stage)
    flags = "--epsilon", 0.2, "--direction", "down", "--alpha", 1e-30, "--json"
    replayed = cli("replay", tmp_path / "pairs.jsonl", *flags).json
    assert replayed["pairs"] == whole.pairs
    assert replayed["log_wealth"] == pytest.approx(whole.log_wealth)
    assert stage.status.recent["correct"]["candidate"][0] > 0.8
