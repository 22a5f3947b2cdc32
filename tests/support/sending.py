"""This module stands in for the traffic route. It reads rows as the daemon does, and keeps them."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monitor.domain.errors import InputError
from monitor.domain.traffic import TooLarge
from monitor.traffic.posted import read_posted

TOKEN = "sesame-123"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(body)
        self.server.open.wait()
        status, answer, headers = self.server.answer(self.headers["authorization"], body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Inbox(ThreadingHTTPServer):
    """An `Inbox` takes rows, unless `refuse(body)` gives a status, or a status with headers. It
    hangs while the event `open` is not set."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url, self.sides = f"http://127.0.0.1:{self.server_port}", ("reference", "candidate")
        self.requests, self.rows, self.posted = [], [], {}
        self.refuse, self.open = lambda body: None, threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def answer(self, authorization, body):
        if authorization != f"Bearer {TOKEN}":
            return 401, {"error": "this needs a token"}, {}
        if refusal := self.refuse(body):
            status, headers = refusal if isinstance(refusal, tuple) else (refusal, {})
            return status, {"error": "not now"}, headers
        try:
            posted = read_posted(body, self.sides, time.time(), left_out := [])
        except InputError as error:
            return 413 if isinstance(error, TooLarge) else 400, {"error": str(error)}, {}
        before = len(self.rows)
        gone = {int(re.match(r"row (\d+)", reason)[1]) for reason in left_out}
        taken = [line for number, line in enumerate(body.splitlines(), 1) if number not in gone]
        for parsed, line in zip(posted, taken, strict=True):
            if self.posted.setdefault((parsed.side, parsed.id), parsed) is parsed:
                self.rows.append(json.loads(line))
        accepted = len(self.rows) - before
        return 202, {"accepted": accepted, "duplicates": len(posted) - accepted}, {}

    def column(self, name):
        return [row.get(name) for row in self.rows]

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()


@pytest.fixture(name="inbox")
def inbox_fixture(monkeypatch, tmp_path):
    with Inbox() as server:
        monkeypatch.setenv("SHIFTWATCH_URL", server.url)
        monkeypatch.setenv("SHIFTWATCH_TRAFFIC_TOKEN", TOKEN)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
        yield server
