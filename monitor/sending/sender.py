"""Sends rows of live traffic to shiftwatch in the background.

This file needs only the standard library, so that it can be copied into an application.
"""

import atexit
import json
import logging
import os
import random
import re
import threading
import time
import urllib.request
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

DEFAULT_URL = "http://127.0.0.1:9464"
MAX_ROW_BYTES, BATCH_BYTES, BATCH_ROWS = 1 << 20, 1 << 20, 500
FIRST_WAIT, LONGEST_WAIT, EXIT_SECONDS, QUIET_SECONDS = 0.5, 30.0, 5.0, 60.0
SAMPLING = {name: name for name in ("temperature", "top_p", "top_k", "max_tokens", "stop")}
SAMPLING |= {"max_completion_tokens": "max_tokens", "max_output_tokens": "max_tokens"}
SAMPLING |= {"stop_sequences": "stop"}
_BARE = ("id", "side", "at", "unit", "tags")
_ASKED = ("prompt", "messages", "tools", "tool_choice", "response_format", "generation")
_LOOPBACK = re.compile(r"\w+://(localhost|127\.[\d.]+|\[::1\])([:/]|$)")
_QUOTED = re.compile(r"""(?<!\w)'.*'|"[^"]*'.*\"""")

log = logging.getLogger("shiftwatch")


class Answer(NamedTuple):
    """`status` is 0 if none came. `row` is the one that was refused, counted from 1, or else 0."""

    status: int
    problem: str = ""
    row: int = 0
    retry_after: float = 0.0
    duplicates: int = 0

    def wait(self, failures: int) -> float:
        backoff = min(FIRST_WAIT * 2 ** min(failures, 10), LONGEST_WAIT)
        return max(self.retry_after, backoff * random.uniform(0.5, 1))


def post(url: str, policy: str, token: str, lines: Sequence[bytes]) -> Answer:
    """One request to the traffic route. It raises nothing."""
    try:
        target = f"{url.rstrip('/')}/api/v1/policies/{quote(policy, safe='')}/traffic"
        headers = {"authorization": f"Bearer {token}", "content-type": "application/x-ndjson"}
        request = urllib.request.Request(target, b"\n".join(lines), headers)
        # Without the usual handlers no redirect is followed, so the token goes nowhere else.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({} if _LOOPBACK.match(url) else None))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler())
        with opener.open(request, timeout=30) as got:
            status, body, after = got.status, got.read(4096), got.headers.get("retry-after", "")
    except Exception as error:  # only the system's own messages are sure not to quote the token
        cause = getattr(error, "reason", error)
        known = isinstance(cause, OSError) and (cause.strerror or type(cause).__name__)
        return Answer(0, known or f"{type(error).__name__}; check the URL and the token")
    wait = min(float(after), 3600) if after.isdecimal() else 0.0
    with suppress(Exception):
        said = json.loads(body)
        if status == 202:
            return Answer(202, duplicates=int(said["duplicates"]))
        problem = str(said["error"])
        if len(token) > 7:  # a shorter one may be part of any word
            problem = problem.replace(token, "***")
        if (row := re.match(r"row (\d+): ", problem)) and 0 < int(row[1]) <= len(lines):
            return Answer(status, problem[row.end() :], int(row[1]))
        return Answer(status, problem, 0, wait)
    return Answer(0 if status == 202 else status, "the answer is not shiftwatch's", 0, wait)


def as_error(row: Mapping[str, Any], why: str) -> dict[str, Any] | None:
    """What to send for a row that cannot go as it is, since leaving it out could favor a side.
    First its request with an error, then the error alone, and then nothing."""
    for names in (_BARE + _ASKED, _BARE):
        if (lesser := {name: row[name] for name in names if name in row} | {"error": why}) != row:
            return lesser
    return None


def encoded(row: Mapping[str, Any]) -> tuple[bytes, bool]:
    """The row's line, and whether an error had to stand in for it. Raises ValueError."""
    own: Mapping[str, Any] | None = row
    while own is not None:
        why = "the row is over the limit of 1 MiB"
        try:
            text = json.dumps(own, ensure_ascii=False, separators=(",", ":"), default=_plain)
            if len(line := text.encode(errors="backslashreplace")) <= MAX_ROW_BYTES:
                return line, own is not row
        except Exception:
            why = "the row cannot be written as JSON"
        own = as_error(own, why)
    raise ValueError("its id, side, at, unit or tags cannot be sent")


def _plain(value: Any) -> Any:
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return {"type": "json_schema", "name": value.__name__, "schema": value.model_json_schema()}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, Mapping | set | frozenset | deque):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return value.tolist()  # numpy's; whatever else it is, such as a stream, is no reply


def _row(fields: Mapping[str, Any]) -> dict[str, Any]:
    unset = ("NoneType", "NotGiven", "Omit")
    row = {name: own for name, own in fields.items() if type(own).__name__ not in unset}
    if isinstance(error := row.get("error"), BaseException):
        row["error"] = type(error).__name__  # its message may quote a key or a prompt
    if row.get("system") and isinstance(row.get("messages"), list):  # as Anthropic's API has it
        row["messages"] = [{"role": "system", "content": row.pop("system")}, *row["messages"]]
    if sampling := {key: row.pop(name) for name, key in SAMPLING.items() if name in row}:
        row["generation"] = sampling | dict(row.get("generation", {}))
    return row if row.get("id", "") != "" else row | {"id": uuid.uuid4().hex}


class _Buffer:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.lines, self.counts = deque[bytes](), Counter[str]()
        self.size, self.running, self.flushing = 0, False, 0

    def is_due(self) -> bool:
        ready = len(self.lines) >= BATCH_ROWS or self.size >= BATCH_BYTES
        return ready or self.flushing > 0 or not self.lines

    def remove(self, count: int, fate: str) -> None:
        self.size -= sum(len(self.lines.popleft()) for _ in range(count))
        self.counts[fate] += count
        self.changed.notify_all()


class Sender:
    """Posts a policy's rows in batches, from a thread. Only `flush` and `close` wait.

    `url` and `token` default to SHIFTWATCH_URL, and to SHIFTWATCH_TRAFFIC_TOKEN or
    SHIFTWATCH_TOKEN. A row waits up to `interval` seconds for others. While `max_rows` or
    `max_bytes` are waiting, new rows are dropped.
    """

    def __init__(
        self,
        policy: str,
        url: str | None = None,
        token: str | None = None,
        *,
        interval: float = 1.0,
        max_rows: int = 50_000,
        max_bytes: int = 64 << 20,
    ) -> None:
        self.policy, self.url = policy, url or os.getenv("SHIFTWATCH_URL") or DEFAULT_URL
        token = token or os.getenv("SHIFTWATCH_TRAFFIC_TOKEN") or os.getenv("SHIFTWATCH_TOKEN")
        self._token, self._closed = (token or "").strip(), False
        self._interval, self._max_rows, self._max_bytes = interval, max_rows, max_bytes
        self._buffers: dict[int, _Buffer] = {}
        self._warned: dict[str, float] = {}
        _SENDERS.add(self)

    @property
    def _buffer(self) -> _Buffer:
        """A forked process has its own: the parent's lock may be held, and its thread is gone."""
        return self._buffers.get(pid := os.getpid()) or self._buffers.setdefault(pid, _Buffer())

    @property
    def counts(self) -> dict[str, int]:
        """Each row of this process is `sent`, `waiting`, `dropped` or `refused`."""
        with (buffer := self._buffer).changed:
            fates = ("sent", "dropped", "refused", "as_errors")
            return {fate: buffer.counts[fate] for fate in fates} | {"waiting": len(buffer.lines)}

    def send(self, row: Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Takes a copy of the row. Give `at`, the time at which its request began."""
        buffer = self._buffer
        try:
            line, replaced = encoded(_row({**(row or {}), **fields}))
        except Exception:
            line, replaced = b"", False
        with buffer.changed:
            # The row's own size plays no part, or long replies would be the first to go.
            full = len(buffer.lines) >= self._max_rows or buffer.size >= self._max_bytes
            if not line or full or self._closed:
                buffer.counts["dropped" if line else "refused"] += 1
                why = "the buffer is full" if full else "the sender is closed"
                problem = f"rows are dropped, as {why if line else 'their fields cannot be read'}"
            else:
                buffer.lines.append(line)
                buffer.size += len(line)
                buffer.counts["as_errors"] += replaced
                problem = "rows that are too large or not JSON are sent as errors" * replaced
                if not buffer.running:
                    with suppress(RuntimeError):  # no thread is to be had; the next row tries again
                        threading.Thread(None, self._run, "shiftwatch", daemon=True).start()
                        buffer.running = True
                elif buffer.is_due():
                    buffer.changed.notify_all()
        if problem:
            self._warn(problem)

    @contextmanager
    def request(self, **fields: Any) -> Iterator[dict[str, Any]]:
        """Yields a row, for the block to put its `reply` or `scores` in, and then sends it. An
        exception is sent as `error`, by its type alone, and goes on its way."""
        row = {"at": time.time(), **fields}
        for name in fields.keys() & _ASKED:  # the block may well add the reply to its messages
            with suppress(Exception):
                row[name] = json.loads(json.dumps(row[name], default=_plain))
        try:
            yield row
        except BaseException as error:
            row["error"] = error
            raise
        finally:
            if all(row.get(name) is None for name in ("reply", "scores", "error")):
                row["error"] = "no reply was recorded"
            self.send(row)

    def flush(self, timeout: float = EXIT_SECONDS) -> bool:
        """Waits until no row is waiting. Returns whether that happened in time."""
        with (buffer := self._buffer).changed:
            buffer.flushing += 1
            buffer.changed.notify_all()
            try:
                return buffer.changed.wait_for(lambda: not buffer.lines, timeout)
            finally:
                buffer.flushing -= 1

    def close(self, timeout: float = EXIT_SECONDS) -> bool:
        """Flushes, and drops the rest."""
        done = self.flush(timeout)
        with (buffer := self._buffer).changed:
            self._closed, left = True, len(buffer.lines)
            buffer.remove(left, "dropped")
        if left:
            self._warn("rows were still waiting at the end", f"{left:,} are dropped")
        return done

    def _run(self) -> None:
        buffer, limit, failures = self._buffer, BATCH_ROWS, 0
        while batch := self._batch(buffer, limit, linger=limit == BATCH_ROWS and not failures):
            answer = post(self.url, self.policy, self._token, batch)
            if answer.status == 202:
                limit, failures = min(2 * limit, BATCH_ROWS), 0
                with buffer.changed:
                    buffer.remove(0 if self._closed else len(batch), "sent")
            elif answer.row or (answer.status == 413 and len(batch) == 1):
                limit = answer.row or 1  # if all rows are bad, each then costs a small request
                self._replace(buffer, limit - 1, batch[limit - 1])
                self._warn("the daemon refuses rows", _QUOTED.sub("…", answer.problem))
            elif answer.status == 413:
                limit = len(batch) // 2
            else:
                self._warn(f"rows wait ({answer.status or 'no answer'})", answer.problem)
                with buffer.changed:
                    buffer.changed.wait_for(lambda: self._closed, answer.wait(failures))
                failures += 1

    def _batch(self, buffer: _Buffer, limit: int, *, linger: bool) -> list[bytes]:
        with buffer.changed:
            buffer.changed.wait_for(buffer.is_due, self._interval * linger)
            size, lines = 0, islice(buffer.lines, limit)
            batch = [line for line in lines if (size := size + len(line)) <= BATCH_BYTES]
            buffer.running = bool(batch)
            return batch

    def _replace(self, buffer: _Buffer, index: int, line: bytes) -> None:
        row, other = {}, b""
        with suppress(Exception):
            row = json.loads(line)
            if lesser := as_error(row, "the daemon refused the row"):
                other = encoded(lesser)[0]
        with buffer.changed:
            if self._closed:
                return
            buffer.size += len(other) - len(line)
            if other:
                buffer.lines[index] = other
                buffer.counts["as_errors"] += "error" not in row
            else:
                del buffer.lines[index]
                buffer.counts["refused"] += 1
                buffer.changed.notify_all()

    def _warn(self, problem: str, detail: str = "") -> None:
        if time.monotonic() >= self._warned.get(problem, 0):
            self._warned[problem] = time.monotonic() + QUIET_SECONDS
            with suppress(Exception):
                log.warning("%s: %s%s", self.policy, problem, detail and f": {detail:.300}")


_SENDERS: weakref.WeakSet[Sender] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    for sender in list(_SENDERS):
        sender.close(max(deadline - time.monotonic(), 0))
