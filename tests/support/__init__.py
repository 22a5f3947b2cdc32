"""This package has loopback servers, policy files and daemons for tests and benchmarks."""

import asyncio
import json
import random
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter

from monitor.config.endpoint import Generation, LiveSpec
from monitor.daemon.service import Daemon, DaemonOptions, load_runnable
from monitor.domain.messages import Prompt
from monitor.endpoints.factory import open_endpoint
from monitor.rounds.executor import LocalExecutor, open_local_executor
from monitor.rounds.registration import register
from monitor.rounds.run import Rounds
from monitor.rounds.sides import Sides
from monitor.store import outbox, views

_LIVE = TypeAdapter(LiveSpec)
_MAX_RESERVED_PORTS = 100
_reservations = deque()


@dataclass
class Answer:
    """An `Answer` is a raw HTTP response. With `drip`, each byte of the body takes that many
    seconds. With no `status`, the server hangs up. A `body` that is an iterator of bytes is sent in
    chunks."""

    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    drip: float = 0.0


def completion(content, finish="stop", **message):
    return {
        "model": "fake",
        "choices": [{"message": {"content": content, **message}, "finish_reason": finish}],
        "usage": {"prompt_tokens": 10, "completion_tokens": len((content or "").split())},
    }


BROKEN = Answer({"error": {"message": "boom"}}, 500, {"retry-after": 0})
REJECTED = Answer({"error": {"code": "E1042", "message": "not accepted"}}, 400)


def sometimes(rate, answer, otherwise="ok", seed=0):
    """Return a `respond` for a `FakeServer` that gives `answer` at this rate."""
    rng = random.Random(seed)
    return lambda _: answer if rng.random() < rate else otherwise


def asked(body):
    return body["messages"][-1]["content"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        body = json.loads(raw)
        self.server.requests.append(
            {"path": self.path, "headers": self.headers, "body": body, "raw": raw}
        )
        answer = self.server.respond(body)
        if isinstance(answer, str):
            answer = completion(answer)
        if not isinstance(answer, Answer):
            answer = Answer(answer)
        if answer.status is None:
            self.close_connection = True
            return
        if isinstance(answer.body, Iterator):
            return self._send_chunks(answer)
        data = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"content-length": len(data), **answer.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        for piece in [data[i : i + 1] for i in range(len(data))] if answer.drip else [data]:
            time.sleep(answer.drip)
            self.wfile.write(piece)

    def _send_chunks(self, answer):
        self.send_response(answer.status)
        for name, value in {"transfer-encoding": "chunked", **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in chain(answer.body, [b""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def log_message(self, *_):
        pass


class FakeServer(ThreadingHTTPServer):
    """A `FakeServer` answers with `respond(body)`, which gives a reply's text, a JSON body or an
    `Answer`. A test may replace `respond` at any time."""

    request_queue_size = 1024

    def __init__(self, respond=lambda body: "ok", port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.respond = respond
        self.requests = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @property
    def bodies(self):
        return [request["body"] for request in self.requests]

    def endpoint(self, **keys):
        return {"api": "openai", "url": f"{self.url}/v1", "model": "m", **keys}

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError | json.JSONDecodeError):  # Clients may hang up.
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def free_port():
    """Return a port that refuses connections until a server is started on it.

    On Linux, a socket that is bound but does not listen keeps the port from being given to another
    test's server. A server that names the port can still bind it.
    """
    sock = socket.socket()
    sock.bind(("127.0.0.1", 0))
    port = sock.getsockname()[1]
    if sys.platform != "linux":
        sock.close()
        return port
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        sock.setsockopt(socket.SOL_SOCKET, option, 1)
    _reservations.append(sock)
    if len(_reservations) > _MAX_RESERVED_PORTS:
        _reservations.popleft().close()
    return port


def dead_endpoint(**keys):
    url = f"http://127.0.0.1:{free_port()}/v1"
    return {"api": "openai", "url": url, "model": "m", "retries": 0, **keys}


def endpoint_spec(keys):
    return _LIVE.validate_python(keys)


def ask(spec, *prompts, **generation):
    """Return the outcome of one prompt, or a list for several. A prompt may be plain text."""

    async def run():
        endpoint = open_endpoint(endpoint_spec(spec), Generation(**generation))
        await endpoint.prepare()
        asked = [Prompt.of(p) if isinstance(p, str) else p for p in prompts or ["hi"]]
        outcomes = await asyncio.gather(*map(endpoint.ask, asked))
        await endpoint.aclose()
        return outcomes if len(asked) > 1 else outcomes[0]

    return asyncio.run(run())


def write_policy(folder, reference, candidate, name="bot", **keys):
    def side(value):
        return value.endpoint() if isinstance(value, FakeServer) else value

    policy = {
        "name": name,
        "reference": side(reference),
        "candidate": side(candidate),
        "prompts": "builtin:starter",
        "schedule": {"every": "1s", "pairs": 16},
        "seed": 0,
        "behaviors": [{"scorer": "length", "epsilon": 0.05}],
        **keys,
    }
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(policy, sort_keys=False))
    return path


def play(database, loaded, rounds=1, until=lambda status: False):
    """Run rounds in this process, and return the policy's status after the last."""

    async def run():
        async with open_local_executor(loaded) as executor:
            runner = Rounds(database, loaded, executor)
            for _ in range(rounds):
                await runner.regular()
                if until(status_of(database, loaded.name)):
                    break

    register(database, loaded)
    asyncio.run(run())
    return status_of(database, loaded.name)


def planner_of(database, loaded):
    return Rounds(database, loaded, LocalExecutor(loaded, Sides(None, None))).planner


def status_of(database, name="bot"):
    with database.read() as connection:
        return views.status(connection, name)


def alerts_of(database, name="bot"):
    """Return the policy's recent alerts, newest first."""
    with database.read() as connection:
        return outbox.recent(connection, name)


def wait_for(condition, seconds=90):
    """Poll the condition, and return its first true value."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise AssertionError("timed out")


class _Client:
    """A `_Client` reads a daemon's API through `self.client`."""

    def policy(self, name="bot"):
        return self.client.get(f"/api/v1/policies/{name}").json()

    def verdict(self, name="bot"):
        return self.client.get(f"/api/v1/policies/{name}/verdict").json()["verdict"]

    def metric(self, name, **labels):
        """Return the sum of the series that have these labels, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.client.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"shiftwatch_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


class DaemonThread(_Client):
    """A `DaemonThread` runs in this process, so it starts at once and can be patched. With
    `max_rounds=0` it runs no round, and a test can run them with `play` or `Feed.beside`."""

    def __init__(self, database, *paths, **options):
        self._options = DaemonOptions(paths, **options)
        self.daemon = Daemon(database, self._options)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def reload(self):
        return asyncio.run_coroutine_threadsafe(self.daemon.reload(), self._loop).result(90)

    def __enter__(self):
        async def run():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            async with self.daemon.running(policies, self._socket):
                await self._stop.wait()

        policies = load_runnable(self._options)
        self._thread = threading.Thread(target=lambda: asyncio.run(run()), daemon=True)
        self._thread.start()
        wait_for(lambda: self.daemon.ready or not self._thread.is_alive())
        assert self.daemon.ready
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(60)
        self.client.close()
        self._socket.close()


class DaemonProcess(_Client):
    def __init__(self, policies, state, *flags, env=None, log=None):
        self.url = f"http://127.0.0.1:{free_port()}"
        self.command = [sys.executable, "-m", "monitor", "run", str(policies), *flags]
        self.command += ["--state", str(state), "--listen", self.url.removeprefix("http://")]
        self.log = log or state.with_suffix(".log")
        self.env = env
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env=self.env)

        def ready():
            assert self.process.poll() is None, self.log.read_text()
            return self.client.get("/-/ready").status_code == 200

        wait_for(ready)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.client.close()
