"""These tests follow a sender's rows when its process ends. They use a lone copy of its file."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from monitor.sending import sender as module
from tests.support import free_port
from tests.support.sending import inbox_fixture  # noqa: F401
from tests.support.traffic import row, rows

START = """
import multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
from sender import Sender

sender = Sender("bot", interval=60)

def send(number, sender=sender):
    sender.send(id=number, side="reference", reply="")

def send_many(count=200):
    for number in range(count):
        send(number)

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(30)
"""


@pytest.fixture
def run(inbox, tmp_path):
    def run(*lines, start=START, **env):
        shutil.copy(module.__file__, tmp_path)
        main = "".join(f"\n    {line}" for line in lines)
        (tmp_path / "app.py").write_text(f"{start}\nif __name__ == '__main__':{main}\n")
        options = {"cwd": tmp_path, "env": os.environ | env, "text": True, "timeout": 50}
        return subprocess.run([sys.executable, "app.py"], capture_output=True, **options)

    return run


POOLS = {
    "executor": ["with ProcessPoolExecutor(2, how) as pool: list(pool.map(send, range(200)))"],
    "terminated": ["with how.Pool(2) as pool: pool.map(send, range(200))"],
    "passed on": [
        "send(0)",
        "with how.Pool(2, maxtasksperchild=4) as pool:",
        "    pool.starmap(send, [(number, sender) for number in range(1, 200)])",
    ],
}


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_all_rows_arrive_from_workers(run, inbox, method, pool):
    done = run(f"how = multiprocessing.get_context({method!r})", *POOLS[pool])
    assert (done.returncode, sorted(inbox.column("id"))) == (0, list(range(200))), done.stderr


@pytest.mark.parametrize(
    "how", ["send_many()", "(thread := threading.Thread(target=send_many)).start(); thread.join()"]
)
def test_sigterm_flushes_and_still_kills(run, inbox, how):
    done = run(how, "terminate()")
    assert (done.returncode, len(inbox.rows)) == (-signal.SIGTERM, 200)


def test_sigterm_in_the_middle_of_a_send_does_not_hang(run, inbox):
    done = run("send_many()", "with sender._buffer.changed: terminate()")
    assert (done.returncode, len(inbox.rows)) == (-signal.SIGTERM, 200)


def test_a_child_that_is_terminated_as_it_starts_dies(run):
    done = run(
        "for _ in range(30):",
        "    child = multiprocessing.get_context('fork').Process(target=time.sleep, args=[5])",
        "    child.start(), child.terminate(), child.join()",
        "    assert child.exitcode == -signal.SIGTERM",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.slow
def test_a_worker_that_cannot_run_the_handler_still_flushes_and_dies(run, inbox, method):
    stuck = """
def stuck():
    send_many()
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
    os.system("exec sleep 5 >&- 2>&-")  # no handler runs until this returns
"""
    done = run(
        f"child = multiprocessing.get_context({method!r}).Process(target=stuck)",
        "child.start(), child.join(), print(child.exitcode)",
        start=START + stuck,
    )
    assert (done.stdout, len(inbox.rows)) == (f"{128 + signal.SIGTERM}\n", 200)


def test_an_applications_handler_decides_even_if_it_calls_the_one_before(run, inbox):
    done = run(
        "def handler(*arguments): before(*arguments); send(200); sys.exit(7)",
        "before = signal.signal(signal.SIGTERM, handler)",
        "send_many(), Sender('other')",
        "assert signal.getsignal(signal.SIGTERM) is handler",
        "terminate()",
    )
    assert (done.returncode, len(inbox.rows)) == (7, 201)


def test_a_row_from_a_later_exit_hook_arrives(run, inbox):
    run("send(0)", start=f"import atexit\natexit.register(lambda: send(1))\n{START}")
    assert inbox.column("id") == [0, 1]


PROXY = """
import asyncio, json, os, signal, sys, uvicorn

async def app(scope, receive, send):
    await receive()
    from monitor.sending.litellm_callback import callback
    calls = list(map(json.loads, open(os.environ["CALLS"])))[:4]
    for hook, kwargs, others in calls[:2]:
        await getattr(callback, hook)(kwargs=kwargs, **others)
    await send({"type": "lifespan.startup.complete"})
    asyncio.get_running_loop().call_later(0.1, os.kill, os.getpid(), signal.SIGTERM)
    await receive()
    for hook, kwargs, others in calls[2:]:
        await getattr(callback, hook)(kwargs=kwargs, **others)
    await send({"type": "lifespan.shutdown.complete"})
"""


def test_the_callback_loses_no_row_when_its_server_is_stopped(run, inbox):
    root = Path(module.__file__).parents[2]
    env = {"CALLS": str(root / "tests/fixtures/litellm/calls.jsonl"), "PYTHONPATH": str(root)}
    serve = "uvicorn.run(app, host='127.0.0.1', port=0, lifespan='on')"
    done = run(serve, start=PROXY, SHIFTWATCH_POLICY="bot", **env)
    assert done.returncode == -signal.SIGTERM, done.stderr
    assert inbox.column("tags") == [["plain"], ["streamed"]]


@pytest.mark.parametrize("end", ["pass", "terminate()"])
def test_a_daemon_that_is_down_is_given_a_few_tries_and_the_loss_is_logged(run, inbox, end):
    inbox.refuse = lambda body: 502
    assert "200 are discarded" in run("send_many()", end).stderr
    assert len(inbox.requests) == module.FLUSH_TRIES
    down = f"http://127.0.0.1:{free_port()}"
    assert "200 are discarded" in run("send_many()", end, SHIFTWATCH_URL=down).stderr


def test_closing_goes_on_while_batches_are_taken(inbox, monkeypatch):
    monkeypatch.setattr(module, "ANSWER_SECONDS", 0)
    monkeypatch.setattr(module, "BATCH_ROWS", 2)
    troubles = iter([None, 503, 503, None, (429, {"retry-after": "1"})])
    inbox.refuse = lambda body: next(troubles, None)
    sender = module.Sender("bot", interval=60)
    sender.send(row())
    assert sender.flush(60)
    for fields in rows(40):
        sender.send(fields)
    assert sender.close() and len(inbox.rows) == 41


@pytest.mark.parametrize("trouble", ["silent", "full"])
def test_closing_gives_up_on_a_daemon_that_takes_nothing(inbox, monkeypatch, caplog, trouble):
    if trouble == "silent":
        monkeypatch.setattr(module, "ANSWER_SECONDS", 0.05)
        inbox.open.clear()
    else:
        monkeypatch.setattr(module, "ANSWER_SECONDS", 500)
        inbox.refuse = lambda body: (429, {"retry-after": "600"})
    (sender := module.Sender("bot")).send(row())
    assert not sender.close() and "1 are discarded" in caplog.text


def test_a_retry_is_the_same_row(inbox):
    troubles = iter([503])
    inbox.refuse = lambda body: next(troubles, None)
    sender = module.Sender("bot")
    with sender.request(side="reference", prompt="Q") as fields:
        fields["reply"] = "A"
    assert sender.close(60)
    first, second = inbox.requests
    assert first == second and json.loads(first)["at"] <= time.time()


@pytest.mark.slow
def test_a_full_buffer_is_sent_at_exit(run, inbox):
    inbox.refuse = lambda body: time.sleep(0.07)
    done = run("send_many(50_000)")
    assert (len(inbox.rows), done.stderr) == (50_000, "")


def test_a_request_that_sigterm_cuts_off_is_sent_as_an_error(run, inbox):
    done = run("with sender.request(side='reference', prompt='Q'): terminate()")
    assert (done.returncode, inbox.column("error")) == (-signal.SIGTERM, ["the process was ended"])
