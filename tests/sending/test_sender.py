"""These tests cover the sender for Python applications."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime

import numpy as np
import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion

from monitor import Sender
from monitor.sending import sender as module
from monitor.traffic import posted
from tests.support import DaemonThread, completion, free_port, wait_for
from tests.support.sending import TOKEN, Inbox, inbox_fixture  # noqa: F401
from tests.support.traffic import both, row, rows, traffic_policy

ASKED = {"side": "candidate", "prompt": "Why?"}


@pytest.fixture
def make(monkeypatch):
    monkeypatch.setattr(module, "FIRST_WAIT", 0.001)
    made = []
    yield lambda *args, **keys: made.append(Sender("bot", *args, **keys)) or made[-1]
    for sender in made:
        sender.close(0)


def sent(sender, *posted_rows):
    for fields in posted_rows:
        sender.send(fields)
    assert sender.flush(60)
    return {fate: count for fate, count in sender.counts.items() if count}


def test_rows_reach_a_daemon_and_bad_ones_come_as_errors(database, tmp_path, make):
    with DaemonThread(database, traffic_policy(tmp_path, "canary"), token="t") as daemon:
        odd = [row(scores=7), row(reply="é" * (1 << 19)), row(side="left")]
        counts = sent(make(daemon.url, "t"), *both(300), *odd, *both(300))
        assert counts == {"sent": 1202, "as_errors": 3, "refused": 1}
        assert daemon.policy()["traffic"]["received"] == 1202


def test_batches_go_by_themselves_and_keep_within_the_limits(inbox, make):
    assert module.MAX_ROW_BYTES == posted.MAX_ROW_BYTES
    sender = make(interval=0.01)
    sender.send(row())
    wait_for(lambda: inbox.rows)
    assert sent(make(interval=60), *rows(1200), *rows(5, reply="x" * 900_000)) == {"sent": 1205}
    assert len(inbox.requests) < 12 and max(map(len, inbox.requests)) < 2 << 20
    assert max(body.count(b"\n") for body in inbox.requests) == module.BATCH_ROWS - 1


def test_the_sdks_objects_are_read_and_later_changes_are_not(inbox, make):
    class Verdict(pydantic.BaseModel):
        ok: bool

    answer = ChatCompletion.construct(**completion("Because.", "length", role="assistant"))
    messages = [answer.choices[0].message, {"role": "user", "content": "Why? \ud800"}]
    sender, user = make(interval=60), uuid.uuid4()
    fields = {"tools": openai.omit, "temperature": 0.5, "response_format": Verdict, "unit": user}
    fields |= {"at": datetime(2025, 1, 1, tzinfo=UTC), "scores": {"x": np.float32(0.5)}}
    sender.send(side="candidate", messages=messages, reply=answer, system="Be brief.", **fields)
    messages.clear()
    assert sent(sender) == {"sent": 1}
    (arrived,) = inbox.posted.values()
    assert (arrived.outcome.text, arrived.outcome.finish, arrived.at) == (
        "Because.",
        "length",
        1735689600,
    )
    assert (len(arrived.prompt.messages), arrived.prompt.generation) == (3, {"temperature": 0.5})
    assert arrived.prompt.response_format["json_schema"]["name"] == "Verdict"
    assert (arrived.unit, arrived.outcome.provided) == (str(user), {"x": 0.5})


def test_an_id_is_made_up_and_a_time_is_not(inbox, make):
    sent(make(), *[ASKED | {"reply": "So."}] * 2)
    assert len(set(inbox.column("id"))) == 2 and inbox.column("at") == [None, None]


def looped():
    (value := []).append(value)
    return value


@pytest.mark.parametrize(
    "fields",
    [
        {"reply": iter("stream")},
        {"reply": looped()},
        {"reply": "x" * (1 << 20)},
        {"reply": None},
        {"reply": "So.", "scores": {"x": math.nan}},
    ],
)
def test_a_reply_that_cannot_go_is_an_error_with_its_request(inbox, make, fields):
    assert sent(make(), row(), ASKED | fields, row()) == {"sent": 3, "as_errors": 1}
    assert inbox.rows[1].keys() == {"id", "side", "prompt", "error"}


@pytest.mark.parametrize("prompt", [b"bytes", "x" * (1 << 20)], ids=["b", "x"])
def test_a_request_that_cannot_go_is_an_error_alone(inbox, make, prompt):
    assert sent(make(), row(prompt=prompt, unit="ann")) == {"sent": 1, "as_errors": 1}
    assert inbox.rows[0].keys() == {"id", "side", "unit", "error"}


def test_nonsense_raises_nothing(inbox, make):
    assert sent(make(), 7, row(id=object()), row(generation=1, stop="x")) == {"refused": 3}
    for sender in (make("no url"), make(token="two\nlines"), make(inbox.url + "\0")):
        sender.send(row())
        assert not sender.close(0.05) and sender.counts["dropped"] == 1


def test_a_request_is_timed_from_its_start_and_its_exception_goes_on(inbox, make):
    sender, messages = make(), [{"role": "user", "content": "Why?"}]
    with sender.request(side="candidate", messages=messages) as fields:
        inside, fields["reply"] = time.time(), "So."
        messages.append({"role": "assistant", "content": "So."})
    with pytest.raises(KeyboardInterrupt), sender.request(**ASKED):
        raise KeyboardInterrupt(TOKEN)
    with sender.request(side="candidate", messages=messages):
        pass
    sent(sender)
    assert inbox.rows[0]["at"] <= inside and len(inbox.rows[0]["messages"]) == 1
    assert inbox.column("error") == [None, "KeyboardInterrupt", "no reply was recorded"]


@pytest.mark.parametrize("limit", [{"max_rows": 2}, {"max_bytes": 1000}])
def test_a_full_buffer_drops_rows_whatever_their_size(inbox, make, caplog, limit):
    inbox.open.clear()
    sender = make(interval=0, **limit)
    for size in (1, 5000, 1, 5000):
        sender.send(row(reply="x" * size))
    assert not sender.flush(0.01)
    inbox.open.set()
    assert sent(sender) == {"sent": 2, "dropped": 2}
    assert list(map(len, inbox.column("reply"))) == [1, 5000]
    assert caplog.text.count("the buffer is full") == 1


def test_it_outlasts_a_daemon_that_is_down_or_unwell(make, caplog):
    sender = make(f"http://127.0.0.1:{(port := free_port())}", TOKEN, interval=0)
    sender.send(row())
    wait_for(lambda: "refused" in caplog.text)
    with Inbox(port) as inbox:
        troubles = iter([429, 503, 404, 400, 202])
        inbox.refuse = lambda body: next(troubles, None)
        assert sent(sender, row()) == {"sent": 2} and inbox.column("error") == [None, None]


def test_it_keeps_to_retry_after(inbox, make):
    inbox.refuse = lambda body: (429, {"retry-after": "600"})
    sender = make()
    sender.send(row())
    assert not sender.flush(0.01)
    wait_for(lambda: inbox.requests)
    assert not sender.flush(0.3) and len(inbox.requests) == 1


def test_batches_shrink_for_a_proxy_that_takes_less(inbox, make):
    inbox.refuse = lambda body: len(body) > 1000 and 413
    assert sent(make(), *rows(40), row(reply="x" * 2000)) == {"sent": 41, "as_errors": 1}


def test_no_redirect_is_followed_and_no_proxy_is_used_for_loopback(inbox, make, monkeypatch):
    with Inbox() as other:
        monkeypatch.setenv("http_proxy", other.url)
        monkeypatch.setenv("no_proxy", "")
        codes = iter([301, 302, 303, 307, 308])
        inbox.refuse = lambda body: (code := next(codes, None)) and (code, {"location": other.url})
        assert sent(make(), row()) == {"sent": 1} and not other.requests


def test_warnings_have_no_token_and_no_text(inbox, make, caplog):
    sent(make(), *rows(5, prompt=None, messages=[{"role": "private", "content": "private"}]))
    for token in ("private", "private\nline"):
        caplog.records.append(None)
        (sender := make(token=token, interval=0)).send(row())
        wait_for(lambda: caplog.records[-1])
        sender.close(0)
    assert caplog.text.count("the daemon refuses rows: turn 1 is from") == 1
    assert "401" in caplog.text and "private" not in caplog.text


def test_rows_are_dropped_after_close(inbox, make):
    (sender := make()).send(row())
    assert sender.close(60)
    assert sent(sender, row()) == {"sent": 1, "dropped": 1}


FORKING = """
import os, sys
from sender import Sender
sender = Sender("bot", interval=60)
sender.send(id="parent", side="reference", reply="")
with sender._buffer.changed:
    child = os.fork()
if child:
    os.waitpid(child, 0)
else:
    sender.send(id="child", side="reference", reply="")
"""


def test_the_file_alone_works_across_a_fork_and_flushes_at_exit(inbox, tmp_path):
    shutil.copy(module.__file__, tmp_path)
    command = [sys.executable, "-S", "-c", FORKING]
    subprocess.run(command, cwd=tmp_path, env=os.environ, check=True, timeout=60)
    assert [json.loads(body)["id"] for body in inbox.requests] == ["child", "parent"]
