"""These tests cover `monitor.gate`, and endpoints that are Python functions."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

import monitor
from monitor import InputError, Prompt, Reply, ToolCall, WorkError
from monitor.config.endpoint import Generation, LiveSpec
from monitor.endpoints.factory import open_endpoint
from monitor.policy.fingerprint import fingerprint, is_unchanged
from monitor.policy.loaded import load_policy
from tests import ROOT
from tests.support import completion, write_policy
from tests.support.helpdesk import write_rows

KEYS = {"prompts": ["Hi?"], "behaviors": [{"scorer": "length", "epsilon": 0.3}], "seed": 0}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
CALLED = Reply("", tool_calls=(ToolCall("f", '{"a": 1}'),))
HI = Prompt.of("Hi?")


def ok(prompt):
    return "ok"


def outcome(function, prompt=HI, generation=None, **keys):
    data, context = {"api": "python", "call": "f", **keys}, {"given": {"f": function}}
    spec = TypeAdapter(LiveSpec).validate_python(data, context=context)
    return asyncio.run(open_endpoint(spec, generation).ask(prompt))


@pytest.mark.parametrize(
    ("said", "reply"),
    [
        ("<think>hm</think>ok\ud800", Reply("ok\ufffd")),
        ("", Reply("")),
        (Reply("", tool_calls=[("f", {"a": 1})]), CALLED),
        ({"role": "assistant", "content": None, "tool_calls": [CALL]}, CALLED),
        (completion(None, "tool_calls", tool_calls=[CALL]), CALLED),
        (SimpleNamespace(model_dump=lambda: completion("ok", "length")), Reply("ok", "length")),
        ({"type": "ai", "content": "ok", "tool_calls": []}, Reply("ok")),
    ],
)
def test_what_a_function_may_return(said, reply):
    async def later(_):
        return said

    for function in (lambda _: said, later, lambda prompt: later(prompt), partial(later)):
        got = outcome(function)
        assert (got.text, got.tool_calls, got.finish) == (
            reply.text,
            reply.tool_calls,
            reply.finish,
        )


@pytest.mark.parametrize(
    "said",
    [
        None,
        4,
        b"ok",
        ["ok"],
        {"answer": "ok"},
        Reply(None),
        Reply("", "odd"),
        iter("ok"),
        "x" * 2**22,
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_a_lost_reply(said):
    assert outcome(lambda _: said).kind == "lost"


@pytest.mark.parametrize("kind", [ValueError, TimeoutError, SystemExit, asyncio.CancelledError])
def test_an_exception_is_a_lost_reply_that_names_its_place_and_no_secret(kind):
    def plain(_):
        raise kind("sk-secret")

    async def waiting(prompt):
        plain(prompt)

    for lost in map(outcome, (plain, waiting)):
        assert (lost.kind, lost.reason) == ("lost", "exception")
        assert re.fullmatch(rf"f raised {kind.__name__} at test_python.py line \d+", lost.detail)


def test_a_function_that_hangs_is_lost_and_stopped():
    ended = [threading.Event(), threading.Event()]

    def plain(_):
        try:
            while True:
                time.sleep(0.01)
        finally:
            ended[0].set()

    async def waiting(_):
        try:
            await asyncio.Event().wait()
        finally:
            ended[1].set()

    assert [outcome(function, timeout=0.3).reason for function in (plain, waiting)] == [
        "timeout"
    ] * 2
    assert all(event.wait(30) for event in ended)


def test_a_function_gets_the_settings_and_a_copy_of_the_prompt():
    def agent(prompt, generation):
        prompt.messages[-1]["content"] += "!"
        return json.dumps([prompt.text, generation])

    prompt, generation = Prompt.of("Hi?"), Generation(system="Be brief.", temperature=0.5)
    said = json.loads(outcome(agent, prompt, generation).text)
    assert said == ["system: Be brief.\nuser: Hi?!", {"temperature": 0.5}] and prompt == HI


def test_a_policy_calls_a_file_beside_it_whose_edits_begin_no_epoch(cli, tmp_path):
    code = "def ask(prompt):\n    print('thinking')\n    return 'ok'\n"
    (tmp_path / "my_agent.py").write_text(code)
    side = {"api": "python", "call": "my_agent:ask"}
    path = write_policy(tmp_path, side, side, **KEYS, generation={"temperature": 1})
    assert cli("gate", path, "--max-pairs", 200, "--json").json["verdict"] == "pass"
    warnings = cli("check", path, "--probe", "--json").json["policies"][0]["warnings"]
    assert "is not told generation's temperature" in warnings[0]
    before = load_policy(path)
    assert is_unchanged(before, load_policy(path))
    (tmp_path / "my_agent.py").write_text(code.replace("ok", "no"))
    after = load_policy(path)
    assert fingerprint(before) == fingerprint(after) and not is_unchanged(before, after)
    assert after.policy.candidate.function(HI) == "no"


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("nowhere:f", "cannot import"),
        ("json", "module:name"),
        ("json:__name__", "no function of one argument"),
        ("os:getcwd", "no function of one argument"),
    ],
)
def test_a_call_that_cannot_work_is_refused_at_once(cli, server, tmp_path, call, problem):
    done = cli("check", write_policy(tmp_path, server(), {"api": "python", "call": call}))
    assert done.status == 2 and re.search(rf"bot\.yaml:\d+: candidate\.call: .*{problem}", done.err)


def test_a_verdict_is_true_only_for_a_pass():
    passed = monitor.gate(reference=ok, candidate=ok, **KEYS)
    failed = monitor.gate(reference=lambda _: "ok", candidate=lambda _: "longer", **KEYS)
    undecided = monitor.gate(reference=ok, candidate=ok, max_pairs=3, **KEYS)
    assert [bool(verdict) for verdict in (passed, failed, undecided)] == [True, False, False]
    assert isinstance(failed, monitor.GateVerdict) and "shifted: length" in repr(failed)
    assert failed.behaviors["length"].mean_candidate == 6
    assert json.loads(json.dumps(failed.to_json()))["calls"] == failed.calls


def test_a_candidate_that_raises_in_a_third_of_its_calls_never_passes():
    turns = iter(range(10**6))
    done = monitor.gate(
        reference=ok, candidate=lambda _: "ok" * (1 // (next(turns) % 3) or 1), max_pairs=96, **KEYS
    )
    assert done.verdict == "undecided" and done.failures["candidate"] == {"lost": {"exception": 32}}
    assert "ZeroDivisionError at test" in done.to_markdown()
    with pytest.raises(WorkError, match="KeyError") as caught:
        monitor.gate(reference=ok, candidate=lambda _: {}["missing"], **KEYS)
    assert isinstance(caught.value.__cause__, KeyError)


def test_it_works_while_a_loop_is_running_and_keeps_an_async_client_s_loop():
    loops = set()

    async def agent(_):
        loops.add(asyncio.get_running_loop())
        return "ok"

    async def cell():
        assert monitor.gate(reference=ok, candidate=agent, **KEYS)
        assert monitor.gate(reference=agent, candidate=ok, **KEYS)
        assert not loops.pop().is_closed() and not loops
        assert await monitor.gate_async(reference=ok, candidate=agent, **KEYS)
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(cell())


def test_an_interrupt_stops_the_spending_and_keeps_the_pairs(tmp_path, request):
    before, calls = signal.signal(signal.SIGINT, signal.default_int_handler), []
    # A background job starts with no handler.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))

    def candidate(prompt):
        calls.append(prompt)
        if len(calls) == 40:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return "ok"

    keys = KEYS | {"behaviors": [{"scorer": "length"}], "out": tmp_path / "pairs.jsonl"}
    with pytest.raises(KeyboardInterrupt):
        monitor.gate(reference=ok, candidate=candidate, **keys)
    assert len(calls) < 500 and len(keys["out"].read_text().splitlines()) >= 32


def test_keywords_take_the_place_of_a_file_s_keys(server, tmp_path, monkeypatch):
    (tmp_path / "policies").mkdir()
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "mine.jsonl", [{"prompt": "Mine?"}])
    path = write_policy(tmp_path / "policies", reference := server(), unused := server(), **KEYS)

    def shouts(prompt, reply):
        return reply.text.isupper()

    keys = {"prompts": "mine.jsonl", "behaviors": [{"scorer": shouts, "epsilon": 0.2}]}
    done = monitor.gate(path, candidate=lambda _: "OK", **keys)
    assert (done.policy, done.reason, unused.requests) == ("bot", "shifted: shouts", [])
    assert reference.bodies[0]["messages"][0]["content"] == "Mine?"


def test_prompts_may_be_objects_with_logged_replies():
    prompts = (Prompt.of(text, logged=CALLED) for text in "ab")
    keys = {"prompts": prompts, "behaviors": [{"scorer": "same_call", "epsilon": 0.2}]}
    done = monitor.gate(reference=lambda _: CALLED, candidate=ok, **keys)
    assert (done.verdict, done.behaviors["same_call"].mean_reference) == ("shift", 1)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"behaviours": []}, "monitor.gate: behaviours: unknown key; did you mean 'behaviors'"),
        ({"behaviors": [{"scorer": "length", "epsilon": 2}]}, r"behaviors\[0\].epsilon: "),
        ({"candidate": lambda: "ok"}, "candidate.call: .* no function of one argument"),
        ({"candidate": "gpt-4o"}, "candidate: must be a mapping"),
        ({"prompts": []}, "holds no prompts"),
        ({"markdown": True}, "markdown: must be the path"),
        ({"behaviors": [{"scorer": asyncio.sleep}]}, "is async"),
        ({"max_pairs": 0}, "max_pairs"),
    ],
)
def test_bad_arguments_say_what_to_do(keys, problem):
    with pytest.raises(InputError, match=problem):
        monitor.gate(**{"reference": ok, "candidate": ok, **KEYS, **keys})


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/reference/python.md"])
def test_the_examples_in_the_docs_run(tmp_path, page):
    """The examples run as one module under pytest. A comment on each `print` gives its output."""
    text = (ROOT / page).read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))
    (tmp_path / "test_docs.py").write_text(f"{code}\n\ndef test_import():\n    assert __name__\n")
    command = [sys.executable, "-m", "pytest", "-qs", "-p", "no:randomly"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    printed = re.findall(r"^print\(.*\)  # (.*)", code, re.M)
    assert done.returncode == 0, done.stdout + done.stderr
    assert printed and done.stdout.splitlines()[: len(printed)] == printed
