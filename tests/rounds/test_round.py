"""These tests cover a round from its draw to its commit, and the alerts that it raises."""

import asyncio
import time
from dataclasses import replace

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from monitor.domain.messages import Failure, Pair, Prompt, Reply
from monitor.endpoints.http.limits import Account
from monitor.policy.loaded import load_policy
from monitor.policy.tolerances import new_test
from monitor.rounds.scoring import score_pairs
from monitor.rounds.sides import NOT_ASKED, Sides, admit, ask_pairs
from monitor.scorers.base import Scorer
from monitor.store import epochs, outbox, rounds, schema, views
from monitor.store.conclusion import Conclusion
from tests.support import BROKEN, asked, dead_endpoint, play, status_of, write_policy

pytestmark = pytest.mark.both_stores

HOOK = [{"type": "webhook", "url": "http://127.0.0.1:1/hook"}]


@pytest.fixture
def shifted(server, tmp_path):
    sides = server(lambda body: "a long reply to " + asked(body)), server(lambda _: "no")
    return lambda **keys: load_policy(write_policy(tmp_path, *sides, alerts=HOOK, **keys))


def read(database, query, *arguments):
    with database.read() as connection:
        return query(connection, *arguments)


class Timed:
    """A `Timed` endpoint answers a prompt after as many seconds as the prompt's text says."""

    def __init__(self, name, calls, concurrency=8):
        self.name, self.calls, self.concurrency = name, calls, concurrency

    async def turn(self):
        pass

    async def ask(self, prompt):
        self.calls.append(self.name)
        await asyncio.sleep(float(prompt.text))
        return Reply(prompt.text)


def ask_timed(delays, deadline, concurrency):
    calls = []
    sides = Sides(Timed("x", calls, concurrency), Timed("y", calls, concurrency))
    prompts = [Prompt.of(str(delay)) for delay in delays]
    return asyncio.run(ask_pairs(sides, prompts, np.random.default_rng(0), deadline)), calls


def test_pairs_keep_the_order_drawn():
    pairs, _ = ask_timed([0.05, 0.02, 0], 30, 3)
    assert [pair.candidate.text for pair in pairs] == ["0.05", "0.02", "0"]


def test_a_coin_picks_the_side_asked_first():
    _, calls = ask_timed([0] * 100, 30, 1)
    assert 35 < calls[::2].count("x") < 65


def test_prompts_are_drawn_at_random_and_with_replacement(database, server, tmp_path):
    prompts, fake = [f"q{number}" for number in range(32)], server()
    play(database, load_policy(write_policy(tmp_path, fake, fake, prompts=prompts)), 8)
    drawn = [
        int(row.pair.prompt.text[1:]) for row in read(database, views.latest_pairs, "bot", 1, 128)
    ]
    assert len(set(drawn[:16])) < 16 and drawn[:16] != drawn[16:32] and len(set(drawn)) > 28
    assert abs(np.corrcoef(drawn[:-1], drawn[1:])[0, 1]) < 0.3


def test_both_sides_are_scored_in_one_shuffled_batch():
    class Drifting(Scorer):
        def score(self, samples):
            return np.arange(len(samples))

    pairs = [Pair(Prompt.of("q"), Reply("a"), Reply("a"))] * 200
    scored = asyncio.run(score_pairs({"b": Drifting()}, pairs, np.random.default_rng(0)))
    x, y = scored.scores["b"].T
    assert sorted([*x, *y]) == list(range(400)) and 0.4 < np.mean(y > x) < 0.6


def test_pairs_hoard_no_turns_at_a_rate_limit():
    async def run():
        account, turns, used = Account(), [], []
        account.join(6000)

        class Metered(Timed):
            async def turn(self):
                await account.turn()
                turns.append(None)

            async def ask(self, prompt):
                used.append(len(turns) - len(used))
                return Reply("")

        for _ in range(100):  # These turns use up the rate limit's burst.
            await account.turn()
        sides = Sides(Metered("x", [], 32), Metered("y", [], 32))
        await ask_pairs(sides, [Prompt.of("q")] * 32, np.random.default_rng(0), 60)
        return used[0]

    assert asyncio.run(run()) < 32  # `run` counts the turns given out before the first request.


def test_the_deadline_loses_started_pairs_and_drops_the_rest():
    (done, unfinished, never), _ = ask_timed([0, 60, 0], 0.5, 1)
    assert done.complete and unfinished.candidate.kind == "lost" and never.candidate == NOT_ASKED


def test_admission():
    prompt, reply = Prompt.of("q"), Reply("a")
    whole = Pair(prompt, reply, reply)
    lost = Pair(prompt, reply, Failure("lost", "timeout"))
    dropped = Pair(prompt, Failure("dropped", "connection"), reply)
    pairs = [lost, dropped, whole, lost, whole]
    assert admit(pairs, first=False, resting=False) == [lost, whole, lost, whole]
    assert admit(pairs, first=True, resting=True) == [whole, lost, whole]
    assert admit(pairs, first=False, resting=True) == [lost, whole]


def test_an_alert_says_what_moved(database, shifted):
    status = play(database, shifted(), 4)
    (alert,) = read(database, outbox.firing)
    body = alert.to_json()
    assert status.state == "shift" and body["detected_at"] <= 64
    assert (body["behavior"], body["moved"], body["mean_candidate"]) == ("length", "down", 2)
    assert "length went down" in body["summary"]
    gaps = [e["reference_score"] - e["candidate_score"] for e in body["examples"]]
    assert len(gaps) == 3 and gaps == sorted(gaps, reverse=True)


def test_stored_pairs_reproduce_the_evidence(database, shifted):
    loaded = shifted()
    status = play(database, loaded, 3)
    stored = read(database, views.latest_pairs, "bot", 1, 100)
    x, y = np.array([row.pair.scores["length"] for row in stored]).T
    evidence = new_test(loaded, 0).update({"length": (x, y)})
    assert evidence["length"] == status.epoch.behaviors[0].evidence
    assert stored[0].pair.reference.text.endswith(stored[0].pair.prompt.text)
    assert [point["pairs"] for point in read(database, views.history, "bot", 1)] == [16, 32, 48]


@pytest.mark.parametrize("reason", ["connection", "server_error"])
def test_a_dead_endpoint_is_never_scored(database, server, tmp_path, reason):
    dead = dead_endpoint() if reason == "connection" else server(lambda _: BROKEN)
    status = play(database, load_policy(write_policy(tmp_path, server(), dead)), 2)
    assert (status.state, status.epoch.pairs, status.empty_rounds) == ("no_data", 0, 2)
    assert status.last_error.startswith(f"candidate: {reason}")


def test_an_outage_costs_one_round_of_worst_cases(database, server, tmp_path):
    candidate = server()
    loaded = load_policy(write_policy(tmp_path, server(), candidate))
    play(database, loaded)
    candidate.respond = lambda _: BROKEN
    status = play(database, loaded, 3)
    assert (status.state, status.epoch.pairs) == ("no_data", 32)
    candidate.respond = lambda _: "ok"
    assert play(database, loaded).state == "watching"


def test_a_round_commits_once_and_only_in_its_epoch(database, shifted):
    play(database, shifted())
    late = Conclusion("bot", 1, 2, time.time())
    with database.write() as connection:
        assert not rounds.commit(connection, replace(late, number=1))
        epochs.begin_again(connection, "bot", "test", time.time())
        assert not rounds.commit(connection, late)


def test_a_round_that_dies_in_its_commit_leaves_nothing(database, shifted, monkeypatch):
    loaded = shifted(schedule={"every": "1s", "pairs": 64})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(outbox, "fire", lambda *_: 1 / 0)
        play(database, loaded)
    assert status_of(database).epoch.pairs == 0
    assert read(database, rounds.read_test_state, "bot") is None
    assert play(database, loaded).state == "shift"


def test_a_changed_policy_begins_an_epoch_and_resolves_the_alert(database, shifted):
    play(database, shifted(), 4)
    status = play(database, shifted(alpha=0.02), 0)
    assert (status.epoch.number, status.epoch.pairs) == (2, 0)
    (alert,) = read(database, outbox.recent, "bot")
    assert alert.reason == status.epoch.start_reason == "the policy changed: test settings"
    assert len(read(database, views.latest_pairs, "bot", 1, 100)) == 64


def test_ack_silences_and_keeps_the_state(database, shifted, cli):
    loaded = shifted()
    play(database, loaded, 4)
    state = ["--state", database.location]
    assert len(cli("ack", "bot", "--json", *state).json["resolved"]) == 1
    assert play(database, loaded, 2).state == "shift"
    assert read(database, outbox.firing) == []
    shown = cli("status", *state)
    assert shown.status == 1 and "acknowledged" in shown.out.replace("\n", "")
    assert cli("ack", "bot", "--restart", *state).status == 0
    fresh = cli("status", "bot", "--json", *state)
    assert (fresh.status, fresh.json["epoch"], fresh.json["pairs"]) == (0, 2, 0)
    assert "did you mean 'bot'" in cli("ack", "bott", *state).err


def test_migrations_build_the_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_rollback_resolves_the_alert_and_begins_an_epoch(database, server, tmp_path):
    candidate = server(lambda _: "a longer reply")
    behaviors = [{"scorer": "length", "epsilon": 0.2, "bins": [5]}]
    loaded = load_policy(write_policy(tmp_path, server(), candidate, behaviors=behaviors))
    assert play(database, loaded, 5).state == "shift"
    candidate.respond = lambda _: "ok"
    status = play(database, loaded, 30, until=lambda status: status.epoch.number == 2)
    assert (status.epoch.number, status.epoch.start_reason) == (2, "recovered")
    assert [alert.reason for alert in read(database, outbox.recent, "bot")] == ["recovered"]


def test_the_paper_method_runs_in_a_policy(database, shifted):
    loaded = shifted(method="paper", schedule={"every": "1s", "pairs": 60})
    assert 100 < play(database, loaded, 3).epoch.behaviors[0].evidence.detected_at < 180
