"""These tests cover when `gate` passes, finds a shift, or stays undecided."""

import asyncio
import itertools
import math
import random
import re
from zlib import crc32

import pytest

from monitor.policy.loaded import load_policy
from monitor.store import outbox
from monitor.workflows.gate.rounds import private_policy, run_rounds
from tests.support import (
    BROKEN,
    REJECTED,
    Answer,
    asked,
    dead_endpoint,
    play,
    sometimes,
    status_of,
    write_policy,
)

FAILED = {"scorer": "failed", "epsilon": 0.02, "direction": "up"}
LENGTH = {"scorer": "length", "epsilon": 0.2}
TEXT = {"scorer": "text", "epsilon": 0.1}


@pytest.fixture
def gate(cli, server, tmp_path):
    def run(*flags, candidate=None, behaviors=(LENGTH,), **keys):
        sides = server(), candidate or server()
        return cli(
            "gate", write_policy(tmp_path, *sides, behaviors=list(behaviors), **keys), *flags
        )

    return run


def test_an_unchanged_candidate_passes_on_as_many_pairs_as_its_alpha_takes(gate):
    # No bet can multiply wealth by over 1 / (1 - epsilon) a pair, so fewer would prove nothing.
    for alpha, most in ((0.01, 150), (1e-12, 400)):
        done = gate("--max-pairs", 500, "--json", alpha=alpha)
        assert (done.status, done.json["verdict"]) == (0, "pass")
        assert math.log(alpha) / math.log(1 - LENGTH["epsilon"]) < done.json["pairs"] < most


def test_a_gate_that_finds_a_shift_owes_no_alert_and_leaves_the_daemons_test(
    database, server, tmp_path
):
    alerts = [{"type": "webhook", "url": server().url}]
    path = write_policy(tmp_path, server(), server(lambda _: "changed"), alerts=alerts)
    loaded, owed = load_policy(path), []
    before = play(database, loaded, 0)

    def look(_):
        with database.read() as connection:
            owed.extend(outbox.next_deliveries(connection))

    async def run():
        async with private_policy(database, loaded) as private:
            return await run_rounds(database, private, 500, None, look)

    assert asyncio.run(run()).verdict == "shift"
    assert not owed and status_of(database) == before


def on_a_share_of_prompts(share, answer):
    return lambda body: answer if crc32(asked(body).encode()) % 100 < 100 * share else "ok"


@pytest.mark.parametrize("status", [400, 401, 403, 404, 413, 429])
def test_a_candidate_that_turns_away_30_percent_never_passes(gate, server, status):
    candidate = server(sometimes(0.3, Answer({}, status))).endpoint(retries=0)
    done = gate("--max-pairs", 160, "--json", candidate=candidate)
    assert done.status == 3 and "there can be no pass while" in done.json["reason"]
    ((kind, reasons),) = done.json["failures"]["candidate"].items()
    assert len(done.json["failures"]) == 1 and 30 < sum(reasons.values()) < 70
    assert done.json["not_cleared"] == ["length"] * (kind == "lost")


def test_an_undecided_gate_says_what_held_it_up(gate, server):
    out = gate("--max-pairs", 160, candidate=server(sometimes(0.3, REJECTED))).out
    assert "before these were shown to be within tolerance: length" in out and "with losses)" in out
    assert re.search(
        r"\| candidate \| rejected \| lost \(counted at their worst\) \| \d+ of 160 \|", out
    )


def test_a_candidate_that_filters_30_percent_is_a_shift(gate, server):
    blocked = Answer({"error": {"code": "data_inspection_failed"}}, 400)
    refusal = {"scorer": "refusal", "epsilon": 0.05, "direction": "up"}
    candidate = server(sometimes(0.3, blocked))
    assert gate("--max-pairs", 500, candidate=candidate, behaviors=[refusal]).status == 1


@pytest.mark.parametrize("code", ["context_length_exceeded", "content_filter"])
def test_a_candidate_that_turns_prompts_down_unseen_by_any_scorer_does_not_pass(gate, server, code):
    candidate = server(sometimes(0.3, Answer({"error": {"code": code}}, 400)))
    blind = {"scorer": "regex", "pattern": "rude", "epsilon": 0.2}
    done = gate("--max-pairs", 128, "--json", candidate=candidate, behaviors=[blind])
    assert (done.status, done.json["not_cleared"]) == (3, [])
    assert "the candidate alone turns down" in done.json["withheld"]


def test_a_side_that_has_answered_gets_more_tries(gate, server):
    calls = itertools.count()
    candidate = server(lambda _: Answer({}, 429) if 16 <= next(calls) < 40 else "ok")
    done = gate("--max-pairs", 500, "--json", candidate=candidate.endpoint(retries=0))
    assert done.status == 0 and done.json["drawn"] == done.json["pairs"] + 16 + 8 + 1


@pytest.mark.parametrize("code", ["E1042", "context_length_exceeded", "content_filter"])
def test_two_sides_that_turn_everything_away_give_no_data(cli, server, tmp_path, code):
    both = server(lambda _: Answer({"error": {"code": code}}, 400))
    path = write_policy(tmp_path, both, both, behaviors=[LENGTH, FAILED])
    assert cli("gate", path, "--max-pairs", 500).status == 4 and len(both.requests) < 40
    probed = cli("check", path, "--probe", "--json")
    assert probed.status == 4 and probed.json["policies"][0]["probe"]["reference"]["error"]


@pytest.mark.parametrize(("share", "status"), [(0.04, 0), (0.4, 3)])
def test_a_few_bad_prompts_are_ties_and_many_rule_out_a_pass(cli, server, tmp_path, share, status):
    both = server(on_a_share_of_prompts(share, REJECTED))
    behaviors = [{**LENGTH, "epsilon": 0.05}]
    path = write_policy(tmp_path, both, both, behaviors=behaviors)
    done = cli("gate", path, "--max-pairs", 320, "--json")
    assert done.status == status and done.json["failures"]["reference"]["lost"]["rejected"]
    assert done.json["behaviors"][0]["tolerance_in_effect"] == 0.05 and not done.json["not_cleared"]


def test_a_gate_does_not_wait_for_failed_and_can_fail_by_it(gate, server):
    keys = {"behaviors": [LENGTH, FAILED]}
    assert gate("--max-pairs", 500, "--json", **keys).json["pairs"] < 150
    flaky = server(sometimes(0.5, BROKEN)).endpoint(retries=10)
    done = gate("--max-pairs", 800, "--json", candidate=flaky, **keys)
    assert (done.status, done.json["reason"]) == (1, "shifted: failed")
    assert done.json["shifts"][0]["mean_candidate"] == pytest.approx(0.5, abs=0.1)


def test_a_shift_fails_and_its_replies_stay_text_in_markdown(gate, server, tmp_path):
    hostile = server(lambda _: "```\n# heading\n<img src=x>")
    done = gate("--max-pairs", 500, "--markdown", tmp_path / "gate.md", candidate=hostile)
    lines = (tmp_path / "gate.md").read_text().splitlines()
    assert done.status == 1 and lines[0].endswith("for bot: shift")
    assert {line[:4] for line in lines if "heading" in line} == {"    "}


def test_too_few_pairs_or_too_small_a_budget_is_undecided(gate):
    few = gate("--max-pairs", 20, "--json")
    assert (few.status, few.json["pairs"]) == (3, 20)
    assert "the budget ran out" in gate("--max-pairs", 500, budget={"calls": 40}).out


def test_min_pairs_lets_a_behavior_that_cannot_be_cleared_fire(gate, server):
    rng = random.Random(0)
    subtle = server(lambda _: "no" if rng.random() < 0.25 else "ok")
    keys = {"candidate": subtle, "behaviors": [{**LENGTH, "epsilon": 0.6, "bins": [9]}, TEXT]}
    early = gate("--max-pairs", 600, "--min-pairs", 0, "--json", **keys)
    assert (early.status, early.json["cannot_be_cleared"]) == (0, ["text"])
    assert gate("--max-pairs", 600, "--min-pairs", 600, **keys).status == 1


@pytest.mark.parametrize("behavior", [TEXT, {"scorer": "length", "epsilon": 0}])
def test_nothing_to_clear_is_never_a_pass(gate, behavior):
    done = gate("--max-pairs", 100, behaviors=[behavior])
    assert done.status == 3 and "no behavior can be shown to be within tolerance" in done.out


def test_a_behavior_without_an_epsilon_is_waited_for(gate):
    keys = {"behaviors": [{**LENGTH, "epsilon": 0.5}, {"scorer": "empty"}]}
    assert gate("--max-pairs", 100, "--json", **keys).json["not_cleared"] == ["empty"]
    assert gate("--max-pairs", 2000, **keys).status == 0


def test_a_dead_endpoint_is_no_verdict(gate):
    done = gate("--max-pairs", 500, candidate=dead_endpoint())
    assert done.status == 4 and "candidate: connection" in done.err


def test_gates_use_up_a_baseline_and_leave_nothing_else(cli, server, tmp_path):
    path = write_policy(tmp_path, {"api": "recorded"}, server(), behaviors=[LENGTH])
    state = ["--state", tmp_path / "state"]
    cli("record", path, "--pairs", 100, *state)
    assert [cli("gate", path, "--max-pairs", 500, *state).status for _ in range(3)] == [0, 3, 4]
    assert cli("status", "--json", *state).json == []
