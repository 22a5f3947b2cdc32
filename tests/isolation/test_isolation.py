"""The daemon runs users' scorers and endpoints where it can end them."""

import asyncio
import itertools
import json
import math
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor import InputError, Prompt, Reply, ToolCall, WorkError
from monitor.endpoints.factory import open_endpoint
from monitor.isolation import host
from monitor.isolation.proxies import Hosts
from monitor.policy.fingerprint import fingerprint, is_unchanged
from monitor.policy.loaded import load_policies, load_policy
from monitor.rounds.scoring import score_samples
from monitor.scorers.base import Sample
from monitor.scorers.registry import scorer_from_flags
from tests.support import DaemonProcess, DaemonThread, alerts_of, play, wait_for, write_policy
from tests.support.services import RayCluster, descendants

HI = Prompt.of("Hi?")
TRAP, BAIT = r"^(a|a)+$", "a" * 60 + "!"
CHECKS = """
import ctypes, os, pathlib, re, subprocess, sys, time
from monitor import Scorer

HERE = pathlib.Path(__file__).parent

def note(event):
    with open(HERE / "events", "a") as file:
        print(event, os.getpid(), file=file)

note("import")
if (HERE / "crash on import").exists():
    os._exit(7)

def wait_for_go():
    while not (HERE / "go").exists():
        time.sleep(0.01)

ACTS = {
    "regex": lambda: re.match(r"^(a|a)+$", "a" * 60 + "!"),
    "sleep": lambda: time.sleep(3600),
    "crash": lambda: ctypes.string_at(0),
    "_exit": lambda: os._exit(3),
    "exit": sys.exit,
    "wait": wait_for_go,
    "hold": lambda: ctypes.PyDLL(None).sleep(2),
    "print": lambda: (print("said"), subprocess.run("echo echoed >&2", shell=True)),
    "spawn": lambda: subprocess.Popen(["sleep", "3600"]),
}

def act(text):
    for word in text.split():
        if word in ACTS:
            note(word)
            ACTS[word]()
    return text

def score(prompt, reply):
    return len(act(reply.text))

def answer(prompt):
    return act(prompt.text)

class Model(Scorer):
    weight: float = 1
    _loaded: bool = False

    def load(self):
        if not self._loaded:
            note("load")
            self._loaded = True

    def score_one(self, prompt, reply):
        assert self._loaded
        return self.weight * score(prompt, reply)

class Picky(Model):
    flags_faults = True
    scoring_version = 4

    def yes_no(self):
        return True

    def applies_to(self, prompt):
        return "skip" not in prompt.text

    def score_one(self, prompt, reply):
        return "x" in reply.text

    def extracted_from(self, prompt, reply):
        return act(reply.text)[:2]

    def can_read(self, prompt, reply):
        return bool(act(reply.text))

class Judged(Scorer):
    url: str

    def helper(self):
        from monitor.config.endpoint import OpenAISpec
        return OpenAISpec(api="openai", url=self.url, model="judge")

    async def score_async(self, samples, helper):
        await helper.turn()
        return [len((await helper.ask(prompt)).text) for prompt, _ in samples]
"""


def alive(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")


class Folder:
    """A `Folder` has policies beside `checks.py`, and reads them as the daemon does."""

    def __init__(self, path, fake):
        self.path, self.fake, self.hosts = path, fake, Hosts()
        (path / "checks.py").write_text(CHECKS)

    def write(self, name="bot", scorer="checks:score", candidate=None, options=(), **keys):
        behaviors = [{"name": "mine", "scorer": scorer, "epsilon": 0.4, **dict(options)}]
        sides = self.fake, candidate or self.fake
        return write_policy(self.path, *sides, name, behaviors=behaviors, **keys)

    def load(self, *given, **keys):
        return load_policy(self.write(*given, **keys), hosts=self.hosts)

    def pids(self, event):
        lines = (self.path / "events").read_text().splitlines()
        return [int(line.split()[1]) for line in lines if line.split()[0] == event]


@pytest.fixture
def folder(tmp_path, server, monkeypatch):
    monkeypatch.setattr(host, "STUCK_SECONDS", 0.5)
    yield (made := Folder(tmp_path, server()))
    asyncio.run(made.hosts.keep([]))


def score(loaded, text, deadline=60, calls=None):
    samples, calls = [Sample(HI, Reply(text))], [] if calls is None else calls
    work = score_samples("mine", loaded.scorers["mine"], samples, calls, deadline)
    return asyncio.run(work)[0]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_daemon_outlasts_a_regex_and_no_child_outlasts_it(folder, server, stop):
    receiver = server()
    keys = {"alerts": [{"type": "webhook", "url": receiver.url}], "health": {"no_data_rounds": 1}}
    schedule = {"every": 1, "pairs": 2, "deadline": 4}
    folder.write("bad", candidate=server(lambda _: "spawn regex"), schedule=schedule, **keys)
    folder.write("good", candidate=server(lambda _: "print"), schedule=schedule)
    with DaemonProcess(folder.path, folder.path / "state") as daemon:
        (alert, *_) = wait_for(lambda: receiver.bodies, 40)
        assert alert["kind"] == "no_data" and "the scorer of mine did not end" in alert["summary"]
        hangs, pairs = len(folder.pids("regex")), daemon.policy("good")["pairs"]
        wait_for(lambda: daemon.policy("good")["pairs"] > pairs)
        wait_for(lambda: len(folder.pids("regex")) > hangs)
        assert daemon.client.get("/-/healthy").status_code == 200
        assert (daemon.verdict("bad"), daemon.policy("good")["last_error"]) == ("undecided", None)
        children = descendants(daemon.process.pid)
        assert folder.pids("regex")[-1] in children and "sleep 3600" in children.values()
        daemon.process.send_signal(stop)
        assert daemon.process.wait(30) == (0 if stop == signal.SIGTERM else -stop)
    wait_for(lambda: not any(map(alive, children)), 10)
    events = [json.loads(line) for line in daemon.log.read_text().splitlines()]
    printed = {line for event in events for line in event.get("text", "").splitlines()}
    assert {"said", "echoed"} <= printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "deadline", "cause"),
    [
        ("regex", 60, "held Python's interpreter lock for 3 s"),
        ("regex", 1, "did not end within schedule.deadline"),
        ("sleep", 1, "did not end within schedule.deadline"),
        ("crash", 60, "lost its process to signal 11"),
        ("_exit", 60, "ended its process with exit status 3"),
    ],
)
def test_a_fault_is_named_and_the_next_call_works(folder, monkeypatch, fault, deadline, cause):
    loaded = folder.load(scorer="checks:Model")
    monkeypatch.setattr(host, "FROZEN_SECONDS", 3 if "lock" in cause else 60)
    with pytest.raises(WorkError, match=f"the scorer of mine {cause}"):
        score(loaded, fault, deadline)
    wait_for(lambda: not alive(folder.pids(fault)[0]))
    monkeypatch.setattr(host, "FROZEN_SECONDS", 60)
    assert score(loaded, "fine") == 4 and len(folder.pids("load")) == 2


@pytest.mark.slow
def test_replies_that_crash_a_scorer_take_their_worst_case(folder, database, server):
    loaded = folder.load(candidate=(candidate := server()))
    assert play(database, loaded, 4).verdict() == "pass"
    numbers = itertools.count(1)
    candidate.respond = lambda _: "crash" if next(numbers) == 9 else "ok"
    status = play(database, loaded)
    assert status.epoch.behaviors[0].evidence.pairs == 80 and status.verdict() == "undecided"
    candidate.respond = lambda _: "crash"
    assert "no_data" in play(database, loaded, 2).firing
    assert any("the scorer of mine lost its process" in a.summary for a in alerts_of(database))
    candidate.respond = lambda _: "ok"
    assert "no_data" not in play(database, loaded).firing


def test_policies_share_one_process_through_rounds_errors_and_reloads(folder):
    paths = [folder.write(f"p{n}", "checks:Model", options={"weight": n}) for n in range(5)]
    first = load_policies(paths, folder.hosts)
    assert [score(loaded, "ok") for loaded in first] == [0, 2, 4, 6, 8]
    with pytest.raises(WorkError, match=r"the scorer of mine failed.*SystemExit"):
        score(first[0], "exit")
    again = load_policies(paths, folder.hosts)
    asyncio.run(folder.hosts.keep([proxy for policy in again for proxy in policy.proxies]))
    assert (
        all(map(is_unchanged, first, again)) and score(again[1], "ok") == score(first[1], "ok") == 2
    )
    assert (len(folder.pids("import")), len(folder.pids("load"))) == (1, 5)
    assert os.getpid() not in folder.pids("import")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["regex", "crash"])
def test_those_who_share_a_scorer_lose_nothing_to_anothers_fault(folder, fault):
    *others, bad = (folder.load(n, schedule={"every": 1, "deadline": 4}) for n in ("a", "c", "b"))
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(score, loaded, "wait") for loaded in others]
        wait_for(lambda: len(folder.pids("wait")) == 2)
        failing = pool.submit(score, bad, fault, 10)
        wait_for(lambda: folder.pids(fault))
        (folder.path / "go").touch()
        assert [call.result() for call in waiting] == [4, 4]
        assert isinstance(failing.exception(), WorkError)
    for _ in range(2):  # It may take one more fault to part them all.
        assert [score(loaded, "ok") for loaded in others] == [2, 2]
        imports = len(folder.pids("import"))
        with pytest.raises(WorkError):
            score(bad, "crash")
    assert [score(loaded, "ok") for loaded in others] == [2, 2]
    assert len(folder.pids("import")) == imports + 1


@pytest.mark.slow
def test_a_slow_scorer_that_holds_the_lock_is_left_to_finish(folder):
    slow, other = (folder.load(name, schedule={"every": 1, "deadline": 4}) for name in "ab")
    with ThreadPoolExecutor() as pool:
        holding = pool.submit(score, slow, "hold")
        wait_for(lambda: folder.pids("hold"))
        assert (score(other, "ok"), holding.result()) == (2, 4)
    assert score(slow, "hold") == 4 and folder.pids("hold") == folder.pids("import")[:1] * 2


@pytest.mark.slow
def test_a_reload_goes_past_a_frozen_scorer_and_ends_its_old_process(folder, database, server):
    folder.write(candidate=server(lambda _: "regex"), schedule={"every": 1, "deadline": 40})
    with DaemonThread(database, folder.path) as daemon:
        (frozen,) = wait_for(lambda: folder.pids("regex"))
        (folder.path / "checks.py").write_text(CHECKS.replace("(a|a)+", "a+"))
        wait_for(lambda: daemon.metric("score_mean", side="candidate") == 5)
        wait_for(lambda: not alive(frozen))
        assert daemon.policy()["epoch"] == 1
    assert not any(map(alive, folder.pids("import")))


@pytest.mark.slow
def test_a_stand_in_has_all_that_its_scorer_has(folder, database, server):
    keys = {"prompts": ["Hi?", "skip this"], "candidate": server(lambda _: "xyz")}
    hosted = folder.load(scorer="checks:Picky", **keys)
    here = load_policy(hosted.document.path)
    scorer = hosted.scorers["mine"]
    assert fingerprint(hosted) == fingerprint(here)
    assert (scorer.yes_no(), scorer.flags_faults, scorer.scoring_version) == (True, True, 4)
    assert [scorer.applies_to(p) for p in (*hosted.prompts, Prompt.of("skip"))] == [1, 0, 0]
    assert scorer.extracted_from(HI, Reply("xyz")) == "xy" and not scorer.can_read(HI, Reply(""))
    seen = play(database, hosted).epoch.behaviors[0]
    keys["candidate"].respond = lambda _: "_exit"  # This harms all but the scoring.
    after = play(database, hosted).epoch.behaviors[0]
    assert after.sight.unread == after.evidence.pairs - seen.evidence.pairs > 0


def test_a_scorers_judge_is_asked_through_the_daemon(folder, server):
    calls, judge = [], server(lambda _: "seven")
    loaded = folder.load(scorer="checks:Judged", options={"url": f"{judge.url}/v1"})
    assert score(loaded, "ok", calls=calls) == 5 and len(calls) == 1


def test_a_plugin_has_one_process_for_all_folders(folder, tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[shiftwatch.scorers]\nplugged = checks:score\n")
    monkeypatch.setattr(sys, "path", [f"{tmp_path}{os.sep}", *sys.path])
    for name in "ab":
        (tmp_path / name).mkdir()
        path = folder.write(name, "plugged").rename(tmp_path / name / "bot.yaml")
        assert score(load_policy(path, hosts=folder.hosts), "ok") == 2
    assert len(folder.pids("import")) == 1


@pytest.mark.slow
def test_bad_code_is_refused_with_its_place(folder):
    with pytest.raises(InputError, match=r"bot.yaml:\d+: behaviors\[0\].wieght: .*'weight'"):
        folder.load(scorer="checks:Model", options={"wieght": 2})
    with pytest.raises(InputError, match=r"candidate.call: checks:HERE is no function"):
        folder.load(candidate={"api": "python", "call": "checks:HERE"})
    asyncio.run(folder.hosts.keep([]))
    (folder.path / "crash on import").touch()
    with pytest.raises(InputError, match=r"\.scorer: importing checks:score ended .* status 7"):
        folder.load()


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "reason"), [("regex", "timeout"), ("crash", "exception")])
def test_an_endpoints_fault_is_one_lost_reply(folder, fault, reason):
    async def ask(text):
        endpoint = open_endpoint(loaded.policy.candidate)
        await endpoint.prepare()
        return await endpoint.ask(Prompt.of(text))

    loaded = folder.load(candidate={"api": "python", "call": "checks:answer", "timeout": 2})
    lost = asyncio.run(ask(fault))
    assert (lost.kind, lost.reason) == ("lost", reason)
    assert asyncio.run(ask("ok")).text == "ok" and len(folder.pids(fault)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("json", {"additionalProperties": {"pattern": TRAP}}),
        ("json", {"patternProperties": {TRAP: {}}, "additionalProperties": False}),
        ("tool_arguments", {"additionalProperties": {"pattern": TRAP}}),
    ],
)
def test_a_schemas_pattern_that_backtracks_gives_no_score(name, schema):
    scorer = scorer_from_flags(name, {"schema": schema} if name == "json" else {})
    prompt = Prompt.of("Hi?", tools=({"function": {"name": "f", "parameters": schema}},))
    texts = (json.dumps({word: word}) for word in (BAIT, "aa", "b"))
    replies = (Reply(text, tool_calls=(ToolCall("f", text),)) for text in texts)
    hard, *rest = scorer.score([Sample(prompt, reply) for reply in replies])
    assert math.isnan(hard) and rest == [1, 0]


@pytest.mark.cluster
def test_a_ray_worker_outlasts_a_regex(folder, server):
    schedule = {"every": 1, "pairs": 2, "deadline": 4}
    folder.write("bad", candidate=(candidate := server(lambda _: "regex")), schedule=schedule)
    folder.write("good", "checks:Model", schedule=schedule)
    with (
        RayCluster({"num_cpus": 1}) as ray,
        DaemonProcess(folder.path, folder.path / "s", "--ray", ray.address, env=ray.env) as daemon,
    ):
        wait_for(
            lambda: "the scorer of mine did not end" in str(daemon.policy("bad")["last_error"])
        )
        workers, pairs = ray.workers(), daemon.policy("good")["pairs"]
        wait_for(lambda: daemon.policy("good")["pairs"] > pairs)
        candidate.respond = lambda _: "ok"
        wait_for(lambda: daemon.policy("bad")["pairs"])
        assert ray.workers() == workers and not daemon.policy("good")["last_error"]
        daemon.process.terminate()
        wait_for(lambda: not any(map(alive, folder.pids("load") + folder.pids("regex"))))


@pytest.mark.slow
def test_a_reload_that_keeps_failing_imports_an_edited_module_once(folder, database):
    folder.write(schedule={"every": "1h"})
    with DaemonThread(database, folder.path) as daemon:
        (bad := folder.path / "zzz.yaml").write_text("name: zzz")
        (folder.path / "checks.py").write_text(f"{CHECKS}# edited")
        assert "zzz.yaml" in daemon.reload() and "zzz.yaml" in daemon.reload()
        bad.unlink()
        assert daemon.reload() is None
        assert list(map(alive, folder.pids("import"))) == [False, True]
