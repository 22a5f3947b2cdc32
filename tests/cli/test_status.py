"""These tests cover the words that `status` and `ack` print."""

import re

import pytest

from monitor.policy.loaded import load_policy
from tests.support import play, write_policy


@pytest.fixture
def printed(cli, database):
    """Run a command on the policy `bot`, and return its output with single spaces."""

    def run(command, *flags):
        return " ".join(cli(command, "bot", *flags, "--state", database.location).out.split())

    return run


def test_status_says_in_words_that_nothing_has_shifted(printed, database, server, tmp_path):
    status = play(database, load_policy(write_policy(tmp_path, server(), server())))
    shown = printed("status")
    assert "16 pairs" in shown and "no sign of a shift" in shown and "wealth" not in shown
    assert status.to_json()["behaviors"][0]["log_wealth"] <= 0


def test_status_shows_evidence_growing_until_the_alert(printed, database, server, tmp_path):
    schedule = {"every": "1s", "pairs": 2}
    path = write_policy(tmp_path, server(), server(lambda _: "far longer"), schedule=schedule)
    loaded, shares = load_policy(path), []
    for _ in range(50):
        if play(database, loaded).state == "shift":
            break
        shares += re.findall(r"evidence (\d+)% of the way", printed("status"))
    assert shares and all(10 <= int(share) < 100 for share in shares)
    shown = printed("status")
    assert re.search(r"fired after \d+ pairs", shown) and "of the way" not in shown


def test_against_a_history_commands_count_replies(printed, database, server, tmp_path):
    play(database, load_policy(write_policy(tmp_path, {"api": "history"}, server())))
    shown = printed("status")
    assert "16 replies" in shown and "pairs" not in shown
    assert "warming up" in shown and "no sign" not in shown
    assert "Wrote 16 replies" in printed("export", "--out", tmp_path / "replies.jsonl")


def test_ack_with_restart_says_what_it_does(cli, printed, database, server, tmp_path):
    play(database, load_policy(write_policy(tmp_path, server(), server())))
    assert "Accept the model and restart the test" in " ".join(cli("ack", "--help").out.split())
    assert "Accepted the model and restarted the test" in printed("ack", "--restart")
    assert "nothing tested yet" in printed("status")
