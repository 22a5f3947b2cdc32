"""These tests run shadow, mirrored and canary traffic through real rounds."""

import asyncio
import random
from collections import Counter
from copy import deepcopy
from unittest import mock

import pytest

from monitor.domain import traffic_problems
from monitor.domain.errors import WorkError
from monitor.domain.messages import WITHHELD, Failure, Reply
from monitor.rounds import run as rounds
from monitor.rounds.executor import LocalExecutor
from monitor.store import epochs
from monitor.traffic import choosing, turns
from tests.support import alerts_of
from tests.support.traffic import LENGTH, THUMBS, both, row, rows, twins

pytestmark = pytest.mark.both_stores

YOUNG_ROUNDS = 11
"""A new stream's rows wait this long, if they say when they began."""
MODES = ("shadow", "mirrored", "canary")
FAILED = {"scorer": "failed", "epsilon": 0.1, "direction": "up"}
GROUPED = THUMBS | {"by": "tag", "group_epsilon": 0.1, "groups": ["a", "b"]}


def some(mode, count, **fields):
    """Return the rows for that many pairs."""
    return {"shadow": rows, "mirrored": twins, "canary": both}[mode](count, **fields)


def ids(pairs):
    return [(side, prompt.id) for pair in pairs for side, prompt in enumerate(pair.prompts)]


@pytest.mark.parametrize("mode", MODES)
def test_rows_wait_until_they_have_settled_and_are_used_once(fed, mode):
    feed, posted = fed(mode), some(mode, 20)
    assert feed.post(posted) == (len(posted), 0)
    status = feed.rounds(1)
    assert (status.epoch.pairs, status.empty_rounds) == (0, 0)
    assert feed.rounds(1).state == "watching"
    assert feed.post(posted) == (0, len(posted))
    assert feed.rounds().epoch.pairs == len(set(ids(feed.pairs()))) / 2 == 20
    assert feed.count("received", "used", "duplicate") == (len(posted),) * 3
    for pair in feed.pairs():
        texts = [outcome.text for outcome in pair.outcomes]
        assert texts == [f"reference on {pair.prompt.id}", f"candidate on {pair.prompts[1].id}"]
    assert feed.status.spend.calls == feed.calls == (20 if mode == "shadow" else 0)


@pytest.mark.parametrize("mode", MODES)
def test_a_round_that_dies_leaves_its_rows_to_the_next(fed, mode):
    feed = fed(mode)
    feed.post(some(mode, 10))
    feed.now += 60
    with mock.patch.object(rounds, "commit", side_effect=WorkError), pytest.raises(WorkError):
        feed.rounds(1)
    assert feed.count("used", "left_over") == (0, 0)
    assert fed(mode).rounds().epoch.pairs == 10


@pytest.mark.parametrize("mode", MODES)
def test_when_traffic_stops_there_is_no_data_until_it_is_back(fed, mode):
    feed = fed(mode)
    feed.post(some(mode, 10))
    status = feed.rounds(5)
    assert (status.state, status.firing, status.verdict()) == ("no_data", {"no_data"}, "undecided")
    assert traffic_problems.NO_TRAFFIC in alerts_of(feed.database)[0].summary
    feed.post(some(mode, 10))
    status = feed.rounds()
    assert (status.state, status.firing, status.epoch.pairs) == ("watching", set(), 20)


@pytest.mark.parametrize("mode", ["mirrored", "canary"])
def test_a_fall_in_provided_scores_fires_and_equal_ones_pass(fed, mode):
    feed, rng = fed(mode, [THUMBS | {"epsilon": 0.1}]), random.Random(0)

    def send(rate):
        posted = some(mode, 300)
        for fields in posted:
            fields["scores"]["thumbs"] = rng.random() < (
                rate if fields["side"] == "candidate" else 0.9
            )
        feed.post(posted)
        return feed.rounds()

    assert [send(0.9) for _ in range(3)][-1].verdict() == "pass"
    assert [send(0.4) for _ in range(2)][-1].verdict() == "shift"
    example = alerts_of(feed.database)[0].evidence["examples"][0]
    asked = example.get("candidate_prompt", example["prompt"])
    assert example["candidate"] == f"candidate on {asked[2:]}"
    assert example["candidate_extracted"] == "thumbs 0"
    assert ("candidate_prompt" in example) == (mode == "canary")


def test_rows_with_scores_need_no_text_and_a_missing_score_is_lost(fed):
    feed = fed("canary", [THUMBS, THUMBS | {"name": "again", "score": "thumbs"}, LENGTH])
    bare = {"prompt": None, "reply": None}
    feed.post(both(10, **bare) + rows(5, **bare) + rows(5, "candidate", None, **bare))
    status = feed.rounds()
    assert Counter(pair.scores["again"] for pair in feed.pairs()) == {(1, 1): 10, (1, None): 5}
    assert {pair.scores["length"] for pair in feed.pairs()} == {(None, None)}
    assert "rows lack what the behavior length is scored by" in status.last_error
    assert status.withheld


def test_what_a_row_does_not_say_is_not_taken_for_fine(fed):
    scorers = [{"scorer": name, "epsilon": 0.1} for name in ("truncated", "reasoning_tokens")]
    feed = fed("mirrored", scorers)
    told = {"finish": "max_tokens", "usage": {"output_tokens_details": {"reasoning_tokens": 7}}}
    feed.post(twins(1) + twins(1, **told))
    feed.rounds()
    found = {tuple(scores[0] for scores in pair.scores.values()) for pair in feed.pairs()}
    assert found == {(None, None), (1, 7)}


def test_shadow_asks_a_sample_with_each_rows_own_settings(fed):
    seen = []
    feed = fed("shadow", script=lambda prompt, rng: seen.append(prompt) or "ok")
    tool = {"type": "function", "function": {"name": "f"}}
    posted = rows(400, tools=[tool], tool_choice="required", generation={"temperature": 0.3})
    feed.post(posted)
    feed.rounds(3)
    assert feed.count("used", "left_over") == (32, 368)
    assert {(len(p.tools), p.tool_choice, p.generation["temperature"]) for p in seen} == {
        (1, "required", 0.3)
    }
    places = [[fields["id"] for fields in posted].index(prompt.id) for prompt in seen]
    assert min(places) < 100 and max(places) > 300 and places != sorted(places)


def test_shadow_keeps_to_its_budget_and_the_queue_does_not_fill_meanwhile(fed):
    feed = fed("shadow", budget={"calls": 40})
    for _ in range(3):
        feed.post(rows(100))
        status = feed.rounds()
    assert (feed.calls, status.spend.calls, status.idle) == (40, 40, "budget_spent")
    assert feed.count("used", "queued") == (40, 0)


def test_a_shadows_outage_costs_one_call_a_round_and_ends_by_itself(fed):
    feed = fed("shadow")
    feed.post(rows(40))
    feed.rounds()
    well, feed.candidate.script = feed.candidate.script, lambda *_: Failure("lost", "timeout")
    for _ in range(4):
        feed.post(rows(40))
        status = feed.rounds()
    assert (status.state, feed.calls, feed.count("queued")) == ("no_data", 32 + 32 + 3, 0)
    feed.candidate.script = well
    feed.post(rows(40))
    assert feed.rounds().state == "watching"
    assert len(set(ids(feed.pairs()))) == 2 * feed.status.epoch.pairs == 2 * 96


def test_a_shadow_round_that_is_called_off_keeps_its_rows(fed):
    feed = fed("shadow")
    feed.post(rows(10))
    (stop := asyncio.Event()).set()
    feed.now += 60
    with mock.patch.object(rounds, "time", feed):
        asyncio.run(rounds.Rounds(feed.database, feed.loaded, feed.executor(), stop).regular())
    assert (feed.calls, feed.count("queued")) == (0, 10)


def test_a_failure_in_production_is_a_lost_reply_of_the_reference(fed):
    feed = fed("shadow")
    feed.post(rows(3))
    feed.rounds()
    feed.post([row(), row(error="timeout"), row(error={"message": "too big"}, prompt=None)])
    feed.rounds()
    kinds = Counter(tuple(type(outcome) for outcome in pair.outcomes) for pair in feed.pairs()[3:])
    assert kinds == {(Reply, Reply): 1, (Failure, Reply): 1, (Failure, Failure): 1}
    assert feed.calls == 5


def test_a_missing_twin_is_lost_and_left_over_if_it_comes_later(fed):
    feed = fed("mirrored", [THUMBS, FAILED])
    feed.post(twins(5))
    feed.rounds()
    slow, never = twins(1), twins(1)
    feed.post([*twins(3), slow[0], never[0]])
    feed.rounds(1)
    feed.post([slow[1]])  # This row has a different `at`, which did not settle with its twin's.
    feed.rounds(1)
    lost = [pair for pair in feed.pairs() if not pair.complete]
    assert [(p.prompt.id, p.scores["thumbs"]) for p in lost] == [(never[0]["id"], (1, None))]
    assert [p.scores["failed"] for p in feed.pairs() if "failed" in p.scores][-1] == (0, 0.2)
    feed.post([never[1]])
    assert feed.rounds().epoch.pairs == 10
    assert feed.count("late", "left_over") == (1, 1)


def test_a_side_that_has_gone_silent_is_no_data_and_costs_the_test_one_round(fed):
    feed = fed("mirrored")
    feed.post(twins(10))
    feed.rounds(1)
    for _ in range(5):
        feed.post(rows(10))
        status = feed.rounds(1)
    assert (status.epoch.pairs, status.firing) == (20, {"no_data"})
    assert status.last_error == traffic_problems.no_twins(1)


@pytest.mark.parametrize("mode", ["shadow", "mirrored"])
def test_a_unit_has_one_first_row_and_one_later_row_however_many_blocks_it_is_in(fed, mode):
    feed = fed(mode)
    with mock.patch.object(turns, "uniform_hash", lambda _: 1 / 25.5):
        for expected in ((6, 0), (11, 1), (16, 1)):
            feed.post(some(mode, 20, unit="busy") + some(mode, 5))
            assert feed.rounds().epoch.pairs == sum(expected)
            assert (feed.behavior.whole.pairs, feed.behavior.later.standing.pairs) == expected


def test_a_canary_spends_a_unit_by_its_first_row_paired_or_not(fed, monkeypatch):
    monkeypatch.setattr(turns, "uniform_hash", lambda _: 0.001)  # No later turn is drawn.
    feed = fed("canary")
    users = [("reference", "r1"), ("reference", "r2"), ("reference", "r3"), ("candidate", "c1")]
    first = [row(side, unit=unit, at=feed.now - 2) for side, unit in users]
    feed.post([row(side, unit=unit, at=feed.now - 1) for side, unit in users] + first)
    assert feed.rounds(YOUNG_ROUNDS).epoch.pairs == 1
    assert {name for _, name in ids(feed.pairs())} < {fields["id"] for fields in first}
    feed = fed("canary")
    for number in range(5):
        feed.post([*(row(side, unit=u) for side, u in users), row("candidate", unit=number)])
        status = feed.rounds(1)
    assert (status.epoch.pairs, status.state) == (1, "no_data")
    assert traffic_problems.NO_UNITS in alerts_of(feed.database)[0].summary
    feed.accept()
    feed.post([row(side, unit=unit) for side, unit in users])
    assert feed.rounds().epoch.pairs == 1


def test_a_canary_pairs_within_blocks_and_leaves_the_rest_over(fed):
    feed = fed("canary")
    for minute, (x, y) in enumerate([(30, 3), (2, 8), (5, 0)], 1):
        at = {"at": feed.now - 3600 * minute, "tags": [f"m{minute}"]}
        feed.post(rows(x, **at) + rows(y, "candidate", **at))
    feed.rounds()
    assert [tuple(p.tags for p in pair.prompts) for pair in feed.pairs()] == [
        (("m2",), ("m2",))
    ] * 2 + [(("m1",), ("m1",))] * 3
    assert feed.count("used", "left_over", "late") == (10, 38, 0)


def test_a_block_with_one_side_waits_while_it_is_open_and_then_says_so(fed):
    feed = fed("canary", schedule={"every": "10s"}, traffic={"settle": 0})
    feed.post(rows(3))
    assert feed.rounds(3).empty_rounds == 0
    feed.post(rows(1, "candidate"))
    assert feed.rounds(1).epoch.pairs == 1
    feed.post(rows(3))
    status = feed.rounds(3)
    assert status.state == "no_data" and "no row of the candidate" in status.last_error


@pytest.mark.parametrize("mode", ["shadow", "canary"])
def test_a_late_row_joins_the_next_open_block(fed, mode):
    feed = fed(mode)
    began = feed.now - 1
    feed.post(some(mode, 5))
    feed.rounds()
    feed.post([late := row(at=began)])
    feed.rounds(1)
    feed.post(rows(1, "candidate") if mode == "canary" else rows(1))
    feed.rounds()
    assert (0, late["id"]) in ids(feed.pairs())
    assert feed.count("late", "left_over") == (1, 0)


def test_a_sender_that_catches_up_is_not_compared_with_the_present(fed):
    feed = fed("canary")
    hard_hour = {"at": feed.now - 1800, "thumbs": 0}
    feed.post(rows(90, **hard_hour))
    assert "come; before that, a block of time has no row of the cand" in feed.rounds(5).last_error
    feed.post(both(50))
    feed.rounds()
    feed.post(rows(600) + rows(30, "candidate") + rows(90, "candidate", **hard_hour))
    status = feed.rounds()
    assert (status.state, status.epoch.pairs, feed.count("late")) == ("watching", 80, 90)


def test_each_group_and_each_tagged_behavior_of_a_canary_pairs_its_own_rows(fed):
    feed = fed("canary", [GROUPED, THUMBS | {"name": "c", "score": "thumbs", "tags": ["c"]}])
    feed.post(both(40, tags=["a"]) + both(20, tags=["b", "c"]) + rows(9, tags=["z"]))
    status = feed.rounds()
    grouped, tagged = status.epoch.behaviors
    assert [evidence.pairs for evidence in (grouped.whole, tagged.evidence)] == [60, 20]
    assert [group.standing.pairs for group in grouped.groups] == [40, 20]
    for test in [("thumbs", None), ("thumbs", "a"), ("thumbs", "b"), ("c", None)]:
        mine = [pair for pair in feed.pairs() if pair.counts_for(*test)]
        assert len(set(ids(mine))) == 2 * len(mine)
        tag = test[1] or (test[0] == "c" and "c")
        assert not tag or all(tag in prompt.tags for pair in mine for prompt in pair.prompts)
    assert status.recent.keys() == {"thumbs", "c"}


@pytest.mark.parametrize("mode", ["mirrored", "canary"])
def test_a_shift_in_one_group_is_named(fed, mode):
    feed = fed(mode, [GROUPED | {"epsilon": 0.3}])
    bad = some(mode, 60, tags=["b"])
    for fields in bad[60:]:
        fields["scores"]["thumbs"] = 0
    feed.post(some(mode, 300, tags=["a"]) + bad)
    feed.rounds()
    assert [alert.evidence["group"] for alert in alerts_of(feed.database)] == ["b"]


def test_shadow_pays_for_no_row_that_no_behavior_looks_at(fed):
    feed = fed("shadow", [LENGTH | {"tags": ["a"]}])
    feed.post(rows(50, tags=["b"]))
    assert feed.rounds().last_error.startswith("no row has had the tag 'a'")
    feed.post(rows(50, tags=["b"]) + rows(4, tags="a"))
    assert feed.rounds().epoch.pairs == feed.calls == 4


def test_a_reply_is_scored_against_its_own_prompt(fed):
    feed = fed("canary", [{"scorer": "foreign_script", "epsilon": 0.1}])
    feed.post([row(prompt="hi", reply="hi"), row("candidate", prompt="привет", reply="привет")])
    feed.rounds()
    assert feed.pairs()[0].scores == {"foreign_script": (0, 0)}


def test_free_pairs_beyond_a_round_wait_for_the_next_unless_they_are_too_many(fed):
    feed = fed("canary", schedule={"every": "1m", "pairs": 10})
    feed.post(both(30))
    assert [feed.rounds(1).epoch.pairs for _ in range(4)] == [0, 10, 20, 30]
    feed.post(both(31))
    assert feed.rounds(3).epoch.pairs == 40 == len(set(ids(feed.pairs()))) / 2
    assert feed.count("left_over", "late") == (42, 0)


def test_a_round_ends_after_the_pair_that_fills_its_bytes(fed):
    feed = fed("mirrored")
    feed.post(twins(9, reply="x" * 1000))
    with mock.patch.object(choosing, "ROUND_BYTES", 5000):
        assert [feed.rounds(1).epoch.pairs for _ in range(4)] == [0, 3, 6, 9]


def test_a_pause_lets_rows_go_by_and_a_restart_drops_those_from_before(fed):
    feed = fed("canary")
    with feed.database.write("bot") as connection:
        epochs.pause(connection, "bot", 100, feed.now)
    feed.post(both(5))
    status = feed.rounds()
    assert (status.empty_rounds, status.idle, feed.count("left_over")) == (0, "paused", 10)
    feed.post(both(5))
    feed.accept()
    assert feed.rounds().epoch.pairs == 0 and feed.count("left_over", "queued") == (20, 0)


def test_only_what_defines_the_pairs_begins_an_epoch(fed):
    assert fed("canary").status.epoch.number == 1
    assert fed("canary", traffic={"settle": "9m", "block": "5m"}).status.epoch.number == 1
    assert fed("mirrored").status.epoch.number == 2
    assert fed("mirrored", [GROUPED]).status.epoch.number == 3
    assert fed("mirrored", [GROUPED | {"groups": ["b", "a"]}]).status.epoch.number == 3
    feed = fed("mirrored", [GROUPED | {"groups": ["a", "c"]}])
    assert [group.name for group in feed.behavior.groups] == ["a", "c"]
    feed.post(twins(4))
    feed = fed("shadow")
    assert feed.rounds().epoch.pairs == 4 and feed.count("queued") == 0


def test_the_spans_of_another_model_begin_an_epoch_and_so_inherit_no_pass(fed):
    def epoch(**keys):
        return fed("canary", traffic={"otlp": {"reference": "old", **keys}}).status.epoch.number

    assert epoch(candidate="new") == epoch(candidate="new", tags="topic") == 1
    assert epoch(candidate="newer") == 2


def test_the_choice_of_rows_does_not_depend_on_what_they_say(fed):
    chosen = []
    for name, reply in (("one", "short"), ("two", "long " * 99)):
        feed = fed("canary", name=name, schedule={"every": "5m", "pairs": 7})
        sides = ["reference", "candidate", "reference"] * 20
        feed.post([row(side, n % 2, id=n, reply=reply[: n + 1]) for n, side in enumerate(sides)])
        chosen.append(ids(feed.runner.planner.regular(feed.now + 60, 7).selection.pairs))
    assert chosen[0] == chosen[1] and len(chosen[0]) == 14


@pytest.mark.parametrize("mode", MODES)
def test_private_text_is_in_neither_the_pairs_nor_the_alert(fed, mode):
    feed = fed(mode, [LENGTH], lambda *_: "secret " * 9, privacy={"text_in_store": False})
    posted = some(mode, 200, prompt="secret", reply="secret")
    for fields in posted[200:]:
        fields["reply"] *= 9
    for part in range(4):
        feed.post(posted[part::4])
        feed.rounds()
    (alert,) = alerts_of(feed.database)
    assert alert.kind == "shift" and "secret" not in repr([alert, feed.pairs()])
    assert {prompt.text for pair in feed.pairs() for prompt in pair.prompts} == {WITHHELD}


class Elsewhere:
    """This executor runs the costly stages on copies, with no more of the plan than a Ray worker
    gets."""

    guards = ()

    def __init__(self, feed):
        self._local = LocalExecutor(feed.loaded, feed.sides)

    async def ask(self, plan, drawn, stop):
        return await self._local.ask(*deepcopy((plan.light(), drawn)), stop)

    async def score(self, plan, asked):
        return await self._local.score(*deepcopy((plan.light(), asked)))

    async def bet(self, plan, scored):
        return await self._local.bet(*deepcopy((plan.light(state=True), scored)))


@pytest.mark.parametrize("mode", MODES)
def test_a_worker_needs_no_part_of_the_queue(fed, mode):
    feed = fed(mode)
    feed.executor = lambda: Elsewhere(feed)
    feed.post(some(mode, 10))
    assert feed.rounds(3).last_error == traffic_problems.NO_TRAFFIC
    assert (feed.status.epoch.pairs, feed.count("left_over")) == (10, 0)
