"""These tests run the callback in a real LiteLLM proxy. Run them with `make test-litellm`."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from monitor import sending
from tests.sending.test_litellm import CALL, CALLS, CASES, ROWS, SECRET, check
from tests.support import Answer, DaemonThread, FakeServer, completion, free_port, wait_for
from tests.support.sending import TOKEN, Inbox
from tests.support.traffic import LENGTH, traffic_policy

pytestmark = pytest.mark.skipif("LITELLM" not in os.environ, reason="run `make test-litellm`")

DOWNLOADS = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in DOWNLOADS.split()}
OFFLINE |= {"LITELLM_TELEMETRY": "False", "HF_HUB_OFFLINE": "1", "LITELLM_MODE": "PRODUCTION"}
JSON = {"content-type": "application/json"}


class Provider:
    """The model `new` fails as the prompt tells it to."""

    def __init__(self):
        self.failed, self.given_up = False, threading.Event()

    def __call__(self, body):
        text, new = str(body.get("messages") or body["input"]), body["model"] == "new"
        if new and ("fail" in text or ("flaky" in text and not self.failed)):
            self.failed |= "flaky" in text
            return Answer({"error": {"message": f"the key {SECRET} has run out"}}, 500, JSON)
        if body["model"] == "vectors":
            data = [{"object": "embedding", "index": 0, "embedding": [0.1]}]
            usage = {"prompt_tokens": 1, "total_tokens": 1}
            return Answer({"object": "list", "model": "m", "data": data, "usage": usage}, 200, JSON)
        if "input" in body:
            parts = [{"type": "output_text", "text": "Hello", "annotations": []}]
            item = {"type": "message", "id": "m", "role": "assistant", "content": parts}
            whole = {"id": "r", "object": "response", "created_at": 1, "model": "old"}
            whole |= {"status": "completed", "output": [item | {"status": "completed"}]}
            return Answer(whole, 200, JSON)
        if body.get("stream"):
            return Answer(self.stream(text, new), 200, {"content-type": "text/event-stream"})
        if "weather" in text:
            return Answer(completion(None, "tool_calls", tool_calls=[CALL]), 200, JSON)
        return Answer(completion("Hello" + " there" * 30 * new * ("long" in text)), 200, JSON)

    def stream(self, text, new):
        def event(delta, finish=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            chunk = {"id": "c", "object": "chat.completion.chunk", "choices": choices}
            return f"data: {json.dumps(chunk)}\n\n".encode()

        if "early" in text and new:
            yield b'data: {"error": {"message": "overloaded", "code": 500}}\n\n'
        if "weather" in text:
            yield event({"role": "assistant", "tool_calls": [CALL | {"index": 0}]})
            yield event({}, "tool_calls")
        else:
            yield event({"role": "assistant", "content": "Hel"})
            if "break" in text:
                raise OSError
            if "hang" in text:
                self.given_up.wait(60)
            yield from (event({"content": "lo"}), event({}, "stop"))
        yield b"data: [DONE]\n\n"


@contextmanager
def proxy(folder, provider, url, record=False):
    def deployment(name, model, side, **params):
        params |= {"model": f"hosted_vllm/{model}", "api_base": f"{provider.url}/v1"}
        info = {"shiftwatch_side": side} if side else {}
        params["api_key"] = SECRET
        return {"model_name": name, "litellm_params": params, "model_info": info}

    (folder / "shiftwatch").mkdir()
    for name in ("sender.py", "litellm_callback.py"):
        shutil.copy(Path(sending.__file__).with_name(name), folder / "shiftwatch")
    callbacks = ["shiftwatch.litellm_callback.callback"]
    if record:
        shutil.copy(CALLS.with_name("recorder.py"), folder)
        callbacks.append("recorder.recorder")
        CALLS.unlink(missing_ok=True)
    config = {
        "model_list": [
            deployment("old", "old", "reference"),
            deployment("new", "new", "candidate", temperature=0.7),
            deployment("backed", "new", "candidate"),
            deployment("mirrored", "old", "reference", silent_model="new"),
            deployment("split", "old", "reference"),
            deployment("split", "new", "candidate"),
            deployment("unwatched", "old", None),
            deployment("vectors", "vectors", "reference"),
        ],
        "router_settings": {"fallbacks": [{"backed": ["old"]}], "num_retries": 1},
        "general_settings": {"master_key": f"{SECRET}-master"},
        "litellm_settings": {"callbacks": callbacks, "telemetry": False, "cache": True},
    }
    config["router_settings"]["disable_cooldowns"] = True
    config["litellm_settings"]["cache_params"] = {"type": "local", "mode": "default_off"}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    env = OFFLINE | {"HOME": str(folder), "CALLS": str(CALLS), "SHIFTWATCH_POLICY": "bot"}
    env |= {"SHIFTWATCH_URL": url, "SHIFTWATCH_TRAFFIC_TOKEN": TOKEN}
    port, log = free_port(), folder / "proxy.log"
    command = [Path(os.environ["LITELLM"]).absolute(), "--config", folder / "config.yaml"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    headers = {"authorization": f"Bearer {SECRET}-master", "x-private": SECRET}
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=env, cwd=folder, stdout=file, stderr=file) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as client,
    ):

        def ready():
            assert process.poll() is None, log.read_text()
            return client.get("/health/liveliness").status_code == 200

        try:
            wait_for(ready)
            yield client
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    folder, respond = tmp_path_factory.mktemp("proxy"), Provider()
    with Inbox() as inbox, FakeServer(respond) as provider:
        with proxy(folder, provider, inbox.url, bool(os.environ.get("RECORD"))) as client:
            for name, (path, body, headers, _) in CASES.items():
                headers = headers | {"x-litellm-tags": name}
                with client.stream("POST", path, json=body, headers=headers) as answer:
                    next(answer.iter_bytes()) if name == "given up" else answer.read()
                if name == "cache filled":
                    wait_for(lambda: ["cache filled"] in inbox.column("tags"))
            client.get("/health?model=old")
            wait_for(lambda: len(inbox.rows) >= ROWS)
            respond.given_up.set()
        yield inbox


@pytest.mark.parametrize("name", CASES)
def test_a_request_gives_its_rows(inbox, name):
    check(inbox, name)


def test_a_worse_canary_is_caught_through_the_proxy(database, server, tmp_path):
    quick = {"schedule": {"every": "1s"}, "traffic": {"settle": 0}}
    policy = traffic_policy(tmp_path, "canary", [LENGTH], **quick)
    with (
        DaemonThread(database, policy, traffic_token=TOKEN) as daemon,
        proxy(tmp_path, server(Provider()), daemon.url) as client,
    ):

        def ask():
            body = {"model": "split", "messages": [{"role": "user", "content": "long"}]}
            client.post("/v1/chat/completions", json=body).raise_for_status()
            return daemon.verdict() == "shift"

        wait_for(ask)
        assert not daemon.metric("traffic_refused_total")
