"""These tests cover `shiftwatch send`."""

import gzip
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from monitor.sending import sender, tail, traffic_file
from monitor.sending.bookmarks import Bookmark
from tests import ROOT
from tests.support import DaemonThread, completion, free_port, wait_for, wires
from tests.support.sending import Inbox, inbox_fixture  # noqa: F401
from tests.support.traffic import both, row, rows, traffic_policy

LOGS = ROOT / "tests/fixtures/logs"
BODY = {"messages": [{"role": "user", "content": "Why?"}], "temperature": 0.5, "user": "ann"}


def text(*items):
    return "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in items)


def said(*replies):
    """Return the lines of rows that have these replies and no ids."""
    return text(*({"side": "reference", "prompt": "Q", "reply": reply} for reply in replies))


def add(path, content):
    with path.open("a") as file:
        file.write(content)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "app.log"


@pytest.fixture
def send(cli, inbox, log, monkeypatch):
    monkeypatch.setattr(sender, "FIRST_WAIT", 0.001)

    def run(*flags, path=log, status=0):
        done = cli("send", "bot", path, "--json", *flags)
        assert done.status == status, done.err
        return done.err if status else {key: count for key, count in done.json.items() if count}

    return run


def test_a_file_reaches_a_daemon_once(cli, send, database, log, tmp_path):
    log.write_text(text(*both(600)))
    (token := tmp_path / "token").write_text("t\n")
    with DaemonThread(database, traffic_policy(tmp_path, "canary"), token="t") as daemon:
        flags = "--url", daemon.url, "--token-file", token
        assert cli("send", "bot", log, *flags).out == "bot: 1,200 accepted, 0 sent before.\n"
        assert "has no new rows" in cli("send", "bot", log, *flags).out
        assert send(*flags, "--from-start") == {"duplicates": 1200}
        assert "there is no policy 'but'" in cli("send", "but", log, *flags).err
        assert "--token-file" in send("--url", daemon.url, status=2)
        assert daemon.policy()["traffic"]["received"] == 1200


def test_equal_lines_are_two_requests_and_a_copy_adds_none(send, log, tmp_path):
    log.write_text(said("a", "a"))
    assert send() == {"accepted": 2}
    add(log, said("a"))
    assert send() == {"accepted": 1}
    copies = {
        "a.gz": gzip.compress(log.read_bytes()),
        "b.json": log.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "c.txt": log.read_text().encode("utf-16"),
    }
    for name, content in copies.items():
        (tmp_path / name).write_bytes(content)
        assert send(path=tmp_path / name) == {"duplicates": 3}
        assert send(path=tmp_path / name) == {}


@pytest.mark.parametrize("how", ["rename", "copy and cut", "compress", "remove"])
def test_a_rotated_file_is_finished_first(send, inbox, log, how):
    log.write_text(said("a", "b"))
    send()
    add(log, said("c"))
    if how == "compress":
        log.with_name("app.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    elif how == "rename":
        log.rename(log.with_name("app-2025.log"))
    elif how != "remove":
        log.with_name("app.log.1").write_bytes(log.read_bytes())
    log.write_text(said("d", "b", "e"))
    assert send().keys() == {"accepted"}
    assert "".join(inbox.column("reply")) == ("abdbe" if how == "remove" else "abcdbe")


def test_a_writer_may_go_on_with_a_file_that_was_moved_away(log):
    def read():
        return [json.loads(line.text)["reply"] for line in reader.read()]

    log.touch()
    with closing(tail.Tail(log, Bookmark(), print, print)) as reader, log.open("a", 1) as old:
        assert read() == []
        old.write(said("a"))
        log.unlink()
        assert (read(), read()) == (["a"], [])
        log.touch()
        assert read() == []
        old.write(said("b"))
        add(log, said("c"))
        assert (read(), read(), read()) == (["b"], ["c"], [])


def test_a_line_that_is_being_written_is_left_for_later(cli, send, inbox, log):
    log.write_text(said("a") + said("b")[:30])
    assert "app.log:2: is not whole" in cli("send", "bot", log, "--skip-bad").err
    add(log, said("b")[30:-1])
    assert send() == {"accepted": 1}
    add(log, "\noops\n")
    assert "app.log:3: " in send(status=2) and inbox.column("reply") == ["a", "b"]


BAD = {
    said("long")[:-4]: "is not valid JSON",
    json.dumps(row(at="noon")): "at is no time",
    json.dumps(row(prompt=None, reply=None, scores=None)): "has no request",
    '{"side": "reference", "prompt": "Q"}': "has no reply",
    '{"side": "reference", "prompt": "Q", "reply": "A", "tag": "x", "unitt": 1}': "did you mean",
    "[1]": "is not an object",
}


@pytest.mark.parametrize("line", BAD, ids=BAD.values())
def test_a_bad_line_is_named_and_nothing_is_lost(send, inbox, log, line):
    log.write_text(said("a") + text(line) + said("c"))
    for _ in range(2):
        assert "app.log:2: " in (error := send(status=2)) and BAD[line] in error
    assert inbox.column("reply") == ["a"]
    log.write_text(said("a", "b", "c"))
    assert send() == {"accepted": 2}


def test_what_is_left_of_a_bad_line_counts_as_an_error(send, inbox, log, monkeypatch):
    log.write_text(text(*BAD) + said("z"))
    assert send("--skip-bad") == {"accepted": 5, "errors": 4, "skipped": 2}
    for module in (traffic_file, tail):
        monkeypatch.setattr(module, "MAX_ROW_CHARS", 2 << 20)
    add(log, said("x" * (1 << 20), "x" * (5 << 20), "z"))
    assert send() == {"accepted": 3, "errors": 2} and inbox.rows[-3]["prompt"] == "Q"


def test_the_place_moves_only_past_rows_that_were_taken(send, inbox, log):
    log.write_text(text(*rows(700)))
    inbox.refuse = lambda body: bool(inbox.rows) and (429, {"retry-after": "600"})
    assert "answers 429" in send(status=4)
    troubles = iter([503, 429])
    inbox.refuse = lambda body: next(troubles, None) or (len(body) > 9000 and 413)
    assert send() == {"accepted": 200}


def test_what_keeps_it_from_starting_is_told(send, inbox, log, monkeypatch, tmp_path):
    assert "--follow" in send(status=2)
    log.write_text(text(*rows(3, side=None)))
    assert "cannot reach" in send("--url", f"http://127.0.0.1:{free_port()}", status=4)
    assert "private" not in send("--url", inbox.url.replace("//", "//a:private@"), status=2)
    assert "--side" in send("--follow", status=2)
    assert "did you mean 'reply'" in send("--column", "replay=x", status=2)
    assert "holds no position" in send("--position", log, status=2)
    assert "remove --follow" in send("--follow", path=LOGS / "langfuse.csv", status=2)
    assert send("--side", "candidate", "--position", log / "nowhere") == {"accepted": 3}
    monkeypatch.delenv("SHIFTWATCH_TRAFFIC_TOKEN")
    monkeypatch.delenv("SHIFTWATCH_TOKEN", raising=False)
    assert "there is no token" in send(status=2)


@pytest.mark.parametrize("path", sorted(LOGS.glob("l*.*")), ids=lambda path: path.name)
def test_a_gateways_log_gives_replies_failures_ids_and_times(send, inbox, path):
    inbox.sides, failures = ("reference",), int("spend" not in path.name)
    assert send(path=path)["accepted"] == 2 + failures
    call, words, *failed = inbox.posted.values()
    assert (call.outcome.tool_calls[0].name, words.outcome.text) == ("weather", "こんにちは")
    assert [failure.outcome.kind for failure in failed] == ["lost"] * failures
    for arrived in inbox.posted.values():
        assert arrived.id in path.read_text() and arrived.prompt.tags == ("support",)
        assert arrived.prompt.generation == {"temperature": 0.2} and arrived.prompt.tools
        assert len(arrived.prompt.messages) == 3 and arrived.at // 10 in (179853401, 179853402)


def test_requests_beside_responses(send, inbox, log):
    hidden = {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}
    log.write_text(
        text(
            {"request": BODY, "response": completion("So", "length"), "arm": "a"},
            {"request": BODY, "response": {"error": {"message": "no"}, "id": 1}, "arm": "b"},
            {"request": BODY, "response": completion("redacted-by-litellm"), "arm": "b"},
            {"request": BODY, "response": None, "arm": "b"},
            {"request": BODY, "status": 500, "arm": "b"},
            {"request": BODY, "response": "So", "arm": "c"},
            {"request": BODY, "response": "So", "arm": "a", "cache_hit": True},
            {"request": hidden, "response": "So", "arm": "a"},
            {"request": hidden, "status": 500, "arm": "a"},
        )
    )
    totals = send("--column", "side=arm", "--reference", "a", "--candidate", "b")
    assert (totals["accepted"], totals["errors"]) == (5, 4)
    assert inbox.column("side") == ["reference"] + 4 * ["candidate"]
    assert inbox.column("unit") == 5 * ["ann"] and inbox.rows[0]["finish"] == "length"


def test_a_table_and_a_list_go_on_where_they_stopped(send, inbox, tmp_path):
    (table := tmp_path / "a.csv").write_text("Q;Answer;liked;error\nWhy?;So;TRUE;\nWhy?;;;late\n")
    flags = ["--side", "candidate"]
    flags += [
        f"--column={column}" for column in ("prompt=q", "reply=answer", "scores.thumbs=liked")
    ]
    assert send(*flags, path=table) == {"accepted": 2, "errors": 1}
    add(table, "Why?;So;TRUE;\n")
    assert send(*flags, path=table) == {"accepted": 1}
    assert inbox.column("scores") == [{"thumbs": True}, {"thumbs": None}, {"thumbs": True}]
    for wrap in (list, lambda listed: {"data": listed}):
        (tmp_path / "a.json").write_text(json.dumps(wrap(rows(3))))
        assert send(path=tmp_path / "a.json") == {"accepted": 3}


def test_a_column_that_no_row_has_is_warned_of(cli, inbox, log):
    log.write_text(text(row(side=" Candidate", user="ann")))
    error = cli("send", "bot", log, "--column", "unit=usr", "--column", "id=user").err
    assert "has 'usr'; check --column" in error and error.count("warning") == 1
    assert list(inbox.posted) == [("candidate", "ann")]


@contextmanager
def following(log, url):
    command = [sys.executable, "-m", "monitor", "send", "bot", log, "-f", "--json", "--url", url]
    errors = log.with_name("errors")
    with (
        errors.open("w") as file,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file) as process,
    ):
        try:
            yield process, errors.read_text
        finally:
            process.kill()


def test_following_outlasts_the_daemon_bad_lines_and_a_kill(inbox, log):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with following(log, url) as (process, errors):
        wait_for(lambda: "cannot reach" in errors())
        with Inbox(port) as late:
            wait_for(lambda: "not there yet" in errors())
            log.write_text("starting\n" + said("a") + said("b")[:30])
            wait_for(lambda: late.rows)
            troubles = iter([429])
            late.refuse = lambda body: next(troubles, None)
            add(log, said("b")[30:])
            wait_for(lambda: len(late.rows) == 2)
            late.refuse = lambda body: process.kill()
            add(log, said("c"))
            process.wait(60)
            wait_for(lambda: len(late.rows) == 3)
            assert "app.log:1: " in errors()
            late.refuse = lambda body: None
            with following(log, url) as (again, _):
                add(log, said("d"))
                wait_for(lambda: len(late.rows) == 4)
                again.terminate()
                assert json.loads(again.stdout.read())["skipped"] == again.wait() == 0
    assert late.column("reply") == list("abcd") and b"".join(late.requests).count(b'"a"') == 1


def test_a_pipe_is_sent_while_it_is_still_open(send, inbox, tmp_path):
    """An application's output, piped into `send`, may never end."""
    os.mkfifo(pipe := tmp_path / "pipe")

    def write():
        with pipe.open("w") as file:
            file.write(text(*both(3000)))
            file.flush()
            return wait_for(lambda: inbox.rows)

    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(write)
        assert send(path=pipe) == {"accepted": 6000} and early.result()


def test_a_log_of_streams_is_sent_as_replies(send, inbox, log):
    stream = b"".join(wires.events("openai", wires.Turn("Grüße", cut_off=True))).decode()
    log.write_text(text({"side": "reference", "prompt": "Q", "response": stream}))
    assert send() == {"accepted": 1}
    ((_, posted),) = inbox.posted.items()
    assert (posted.outcome.text, posted.outcome.finish) == ("Grüße", "length")


def test_rows_that_cannot_be_read_are_left_out_and_most_rows_so_are_an_error(send, log):
    odd = text({"side": "reference", "input": {"dialog": ["Hi?"]}, "output": "A"})
    log.write_text(said("a") + odd + said("b"))
    assert send() == {"accepted": 2, "left_out": {"a request that cannot be read": 1}}
    add(log, odd * 2 + said("c"))
    assert re.search(r"(?s)app.log:4: .*dialog.*most rows cannot be read", send(status=2))


def test_a_reply_in_no_dialect_is_sent_as_lost_and_named(send, log, monkeypatch):
    log.write_text(text({"side": "reference", "input": "Hi?", "output": {"utterance": "A"}}))
    warnings = []
    monkeypatch.setattr("monitor.cli.send.say", lambda text, *_: warnings.append(text))
    assert send() == {"accepted": 1, "errors": 1}
    assert re.search("app.log:1: .*no known format.*--column reply=", warnings[0])
