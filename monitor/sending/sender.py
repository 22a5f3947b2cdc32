"""This module sends rows of live traffic to shiftwatch in the background.

It needs only the standard library, so that it can be copied into an application.
"""

import atexit
import json
import logging
import math
import multiprocessing.util
import os
import random
import re
import signal
import threading
import time
import urllib.request
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import is_dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

DEFAULT_URL = "http://127.0.0.1:9464"
MAX_ROW_BYTES, BATCH_BYTES, BATCH_ROWS = 1 << 20, 1 << 20, 500
MAX_EPISODE_BYTES = 8 << 20
FIRST_WAIT, LONGEST_WAIT, QUIET_SECONDS = 0.5, 30.0, 60.0
# A flush without a timeout gives up on a daemon that fails a few times in a row, or that has taken
# nothing within ANSWER_SECONDS of the flush's start, nor within PROGRESS_SECONDS of the last batch.
FLUSH_TRIES, FLUSH_PAUSE, ANSWER_SECONDS, PROGRESS_SECONDS = 3, 0.1, 3.0, 10.0
HANDLER_SECONDS = 0.2
SAMPLING = {name: name for name in ("temperature", "top_p", "top_k", "max_tokens", "stop")}
SAMPLING |= {"max_completion_tokens": "max_tokens", "max_output_tokens": "max_tokens"}
SAMPLING |= {"stop_sequences": "stop"}
# The daemon reads a row's fields under these names too, however they are spelled.
_IDS = "id|shiftwatchid|litellmcallid|customid|requestid"
_TIMES = "at|(start|date|request|event)?time|startedat|timestamp|created(at)?|ts|date"
_UNITS = r"unit|\w*(user|session|conversation|thread|chat|customer)(pseudo)?(id|hash)?"
_HEADING = f"{_IDS}|(shiftwatch)?side|{_TIMES}|{_UNITS}|user(email|name)|(request|trace)?tags"
_REQUEST = "prompt|messages|input|contents|request|body|system(prompt)?|instructions|tools"
_REQUEST += "|toolchoice|responseformat|generation|previousresponseid"
_LOOPBACK = re.compile(r"\w+://(localhost|127\.[\d.]+|\[::1\])([:/]|$)")
_QUOTED = re.compile(r"""(?<!\w)'.*'|"[^"]*'.*\"""")

log = logging.getLogger("shiftwatch")


class PostResult(NamedTuple):
    """A post's `status` is 0 if no answer came. `row` is the refused row, counted from 1, or 0."""

    status: int
    problem: str = ""
    row: int = 0
    retry_after: float = 0.0
    duplicates: int = 0

    @property
    def is_refusal(self) -> bool:
        return bool(self.row) or self.status == 413

    def split(self, count: int) -> tuple[int, bool]:
        """Return how many of a refused batch's rows to go on with, and whether the last of those is
        the bad one. A batch that is only too large is halved. If all rows are bad, each thus costs
        only a small request."""
        return (self.row or 1, True) if self.row or count == 1 else (count // 2, False)

    def wait(self, failures: int) -> float:
        backoff = min(FIRST_WAIT * 2 ** min(failures, 10), LONGEST_WAIT)
        return max(self.retry_after, backoff * random.uniform(0.5, 1))


def post(url: str, policy: str, token: str, lines: Sequence[bytes]) -> PostResult:
    """Post the lines to the policy's traffic route in one request, and raise nothing."""
    try:
        target = f"{url.rstrip('/')}/api/v1/policies/{quote(policy, safe='')}/traffic"
        headers = {"authorization": f"Bearer {token}", "content-type": "application/x-ndjson"}
        request = urllib.request.Request(target, b"\n".join(lines), headers)
        # Without the usual handlers no redirect is followed, so the token goes nowhere else.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({} if _LOOPBACK.match(url) else None))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler())
        with opener.open(request, timeout=30) as reply:
            status, body = reply.status, reply.read(4096)
            after = reply.headers.get("retry-after", "")
    except Exception as error:  # Only the system's messages are sure not to quote the token.
        cause = getattr(error, "reason", error)
        known = isinstance(cause, OSError) and (cause.strerror or type(cause).__name__)
        return PostResult(0, known or f"{type(error).__name__}; check the URL and the token")
    wait = min(float(after), 3600) if after.isdecimal() else 0.0
    with suppress(Exception):
        answer = json.loads(body)
        if status == 202:
            return PostResult(202, duplicates=int(answer["duplicates"]))
        problem = str(answer["error"])
        if len(token) > 7:  # A shorter token may be part of any word.
            problem = problem.replace(token, "***")
        if (row := re.match(r"row (\d+): ", problem)) and 0 < int(row[1]) <= len(lines):
            return PostResult(status, problem[row.end() :], int(row[1]))
        return PostResult(status, problem, 0, wait)
    return PostResult(0 if status == 202 else status, "the answer is not shiftwatch's", 0, wait)


def as_error(row: Mapping[str, Any], why: str) -> dict[str, Any] | None:
    """Return an error to send in place of a row that cannot be sent, since leaving it out could
    favor a side. Repeated calls give its request with an error, then the error alone, and then
    None."""
    for names in (f"{_HEADING}|metadata|{_REQUEST}", f"{_HEADING}|metadata", _HEADING):
        if (reduced := _fields_named(names, row) | {"error": why}) != row:
            return reduced
    return None


def _fields_named(names: str, row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the row's fields whose names match the pattern, however they are spelled."""
    bare = {key: re.sub("[ _.@-]", "", str(key).lower()) for key in row}
    return {key: row[key] for key in row if re.fullmatch(names, bare[key])}


def encoded(row: Mapping[str, Any]) -> tuple[bytes, bool]:
    """Return the row's line, and whether an error had to stand in for it; or raise ValueError."""
    attempt: Mapping[str, Any] | None = row
    while attempt is not None:
        why = "the row is over the limit of 1 MiB"
        try:
            text = json.dumps(attempt, ensure_ascii=False, separators=(",", ":"), default=_to_json)
            turns = attempt.get("messages")  # Only the daemon knows if these are an episode.
            limit = MAX_EPISODE_BYTES if isinstance(turns, list) and turns[3:] else MAX_ROW_BYTES
            if len(line := text.encode(errors="backslashreplace")) <= limit:
                return line, attempt is not row
        except Exception:
            why = "the row cannot be written as JSON"
        attempt = as_error(attempt, why)
    raise ValueError("its id, side, at, unit or tags cannot be sent")


def _to_json(value: Any) -> Any:
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return {"type": "json_schema", "name": value.__name__, "schema": value.model_json_schema()}
    if is_dataclass(value):
        return vars(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True, warnings=False)
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, Mapping | set | frozenset | deque):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return value.tolist()  # This is for numpy. Anything else, such as a stream, raises.


def _row(fields: Mapping[str, Any]) -> dict[str, Any]:
    unset = ("NoneType", "NotGiven", "Omit")
    row = {name: cell for name, cell in fields.items() if type(cell).__name__ not in unset}
    if fields.get("unit", "") is None:  # The row has no unit, whatever user it names.
        row["unit"] = None
    if isinstance(error := row.get("error"), BaseException):
        row["error"] = type(error).__name__  # Its message may quote a key or a prompt.
    # Anthropic's API keeps the system prompt beside the messages.
    if row.get("system") and isinstance(row.get("messages"), list):
        row["messages"] = [{"role": "system", "content": row.pop("system")}, *row["messages"]]
    if sampling := {key: row.pop(name) for name, key in SAMPLING.items() if name in row}:
        row["generation"] = sampling | dict(row.get("generation", {}))
    named = row.get("id", "") != "" or any(cell != "" for cell in _fields_named(_IDS, row).values())
    return row if named else row | {"id": uuid.uuid4().hex}


class _Buffer:
    """A `_Buffer` holds the rows that one process has waiting, and counts what became of others."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.lines, self.counts = deque[bytes](), Counter[str]()
        self.size, self.running, self.flushing = 0, False, 0
        self.removed, self.failures = 0, 0
        self.taken_at = self.retry_at = -math.inf
        self.closed = False

    def is_due(self) -> bool:
        ready = len(self.lines) >= BATCH_ROWS or self.size >= BATCH_BYTES
        return ready or self.flushing > 0 or not self.lines

    def remove(self, count: int, fate: str) -> None:
        self.size -= sum(len(self.lines.popleft()) for _ in range(count))
        self.counts[fate] += count
        self.removed += count
        self.changed.notify_all()

    def drain(self) -> bool:
        """Wait for the rows that are here now, for as long as the daemon makes progress."""
        goal, began, self.failures = self.removed + len(self.lines), time.monotonic(), 0
        while self.removed < goal:
            deadline = max(began + ANSWER_SECONDS, self.taken_at + PROGRESS_SECONDS)
            if self.failures >= FLUSH_TRIES or max(self.retry_at, time.monotonic()) >= deadline:
                return False
            self.changed.wait(deadline - time.monotonic())
        return True


class Sender:
    """A `Sender` posts a policy's rows in batches, from a thread. Only `flush` and `close` wait.

        sender = Sender("bot")
        with sender.request(side="candidate", unit=user_id, messages=messages) as row:
            row["reply"] = client.chat.completions.create(model=model, messages=messages)

    `url` defaults to SHIFTWATCH_URL, and `token` to SHIFTWATCH_TRAFFIC_TOKEN or SHIFTWATCH_TOKEN. A
    row waits up to `interval` seconds for others. While `max_rows` or `max_bytes` are waiting, new
    rows are discarded.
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
        self._token = (token or "").strip()
        self._interval, self._max_rows, self._max_bytes = interval, max_rows, max_bytes
        self._buffers: dict[int, _Buffer] = {}
        self._warned: dict[str, float] = {}
        _watch_sigterm()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the settings for another process, but none of the rows."""
        make = partial(
            type(self), interval=self._interval, max_rows=self._max_rows, max_bytes=self._max_bytes
        )
        return make, (self.policy, self.url, self._token)

    @property
    def _buffer(self) -> _Buffer:
        """Return this process's buffer. A parent's has lost its thread, and may be locked."""
        return self._buffers.get(pid := os.getpid()) or self._buffers.setdefault(pid, _Buffer())

    @property
    def counts(self) -> dict[str, int]:
        """Return how many of this process's rows are `sent`, `waiting`, `dropped` or `refused`."""
        with (buffer := self._buffer).changed:
            fates = ("sent", "dropped", "refused", "as_errors")
            return {fate: buffer.counts[fate] for fate in fates} | {"waiting": len(buffer.lines)}

    def send(self, row: Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        """Queue a copy of a finished row. Give it `at`, the time at which its request began."""
        buffer = self._buffer
        try:
            line, replaced = encoded(_row({**(row or {}), **fields}))
        except Exception:
            line, replaced = b"", False
        with buffer.changed:
            # The row's size plays no part, or long replies would be the first to go.
            full = len(buffer.lines) >= self._max_rows or buffer.size >= self._max_bytes
            if not line or full or buffer.closed:
                buffer.counts["dropped" if line else "refused"] += 1
                why = "the buffer is full" if full else "the sender is closed"
                problem = f"rows are discarded, as {why if line else 'their fields cannot be read'}"
            else:
                buffer.lines.append(line)
                buffer.size += len(line)
                buffer.counts["as_errors"] += replaced
                problem = "rows that are too large or not JSON are sent as errors" * replaced
                self._start(buffer)
                if buffer.is_due():
                    buffer.changed.notify_all()
        if problem:
            self._warn(problem)
        if os.getpid() in _EXITING:  # Nothing would wait for this row later.
            self._flush_at_exit()

    def score(self, id: str, side: str | None = None, **scores: float | None) -> None:
        """Add scores to the newest row with this id and side, while the daemon has it queued."""
        self.send(id=id, side=side, scores=scores, amends=True)

    @contextmanager
    def request(self, **fields: Any) -> Iterator[dict[str, Any]]:
        """Yield a row for the block to put its `reply`, `scores` or episode's `messages` in, and
        then send it. An exception is sent as `error`, by its type alone, and then propagates."""
        row = {"at": time.time(), **fields}
        for name in _fields_named(_REQUEST, fields):  # The block may add its reply to the messages.
            with suppress(Exception):
                row[name] = json.loads(json.dumps(row[name], default=_to_json))
        _OPEN_REQUESTS[key := (os.getpid(), id(row))] = self, row
        asked = copy(row.get("messages"))
        _watch_sigterm()
        try:
            yield row
        except BaseException as error:
            row["error"] = error
            raise
        finally:
            del _OPEN_REQUESTS[key]
            is_episode = row.get("messages") != asked
            if not is_episode and all(
                row.get(name) is None for name in ("reply", "scores", "error")
            ):
                row["error"] = "no reply was recorded"
            self.send(row)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the rows, and return whether they have gone. Without a timeout, wait for as long
        as the daemon keeps taking them."""
        with (buffer := self._buffer).changed:
            self._start(buffer)
            buffer.flushing += 1
            buffer.changed.notify_all()
            try:
                if timeout is None:
                    return buffer.drain()
                return buffer.changed.wait_for(lambda: not buffer.lines, timeout)
            finally:
                buffer.flushing -= 1

    def close(self, timeout: float | None = None) -> bool:
        """Flush, discard any rows that are still waiting, and return whether there were none."""
        done = self.flush(timeout)
        self._discard_rest()
        return done

    def _flush_at_exit(self) -> None:
        if not self.flush():
            self._discard_rest()

    def _discard_rest(self) -> None:
        with (buffer := self._buffer).changed:
            buffer.closed, left = True, len(buffer.lines)
            buffer.remove(left, "dropped")
        if left:
            self._warn("rows were still waiting at the end", f"{left:,} are discarded")

    def _start(self, buffer: _Buffer) -> None:
        if buffer.lines and not buffer.running:
            _BUSY.add(self)
            _watch_sigterm()
            buffer.running = True
            try:
                threading.Thread(None, self._run, "shiftwatch", daemon=True).start()
            except RuntimeError:  # No thread is available, so the next row tries again.
                buffer.running = False

    def _run(self) -> None:
        buffer, limit, failures = self._buffer, BATCH_ROWS, 0
        while batch := self._next_batch(buffer, limit, linger=limit == BATCH_ROWS and not failures):
            answer = post(self.url, self.policy, self._token, batch)
            if answer.status == 202 or answer.is_refusal:
                buffer.taken_at, buffer.failures, failures = time.monotonic(), 0, 0
            if answer.status == 202:
                limit = min(2 * limit, BATCH_ROWS)
                with buffer.changed:
                    buffer.remove(0 if buffer.closed else len(batch), "sent")
            elif answer.is_refusal:
                limit, last_is_bad = answer.split(len(batch))
                if last_is_bad:
                    self._replace_refused(buffer, limit - 1, batch[limit - 1])
                    typo = "; did you mean " in answer.problem  # That quotes only a field's name.
                    problem = answer.problem if typo else _QUOTED.sub("…", answer.problem)
                    self._warn("the daemon refuses rows", problem)
            else:
                self._warn(f"rows wait ({answer.status or 'no answer'})", answer.problem)
                self._pause(buffer, answer, failures)
                failures += 1

    def _pause(self, buffer: _Buffer, answer: PostResult, failures: int) -> None:
        """Wait before a retry. A flush shortens the first few waits, but honors Retry-After."""
        began, usual = time.monotonic(), answer.wait(failures)
        short = max(answer.retry_after, min(FLUSH_PAUSE, usual))
        with buffer.changed:
            buffer.retry_at = began + answer.retry_after
            buffer.failures += not answer.retry_after
            buffer.changed.notify_all()
            while not buffer.closed:
                hurried = buffer.flushing and buffer.failures < FLUSH_TRIES
                if (left := began + (short if hurried else usual) - time.monotonic()) <= 0:
                    return
                buffer.changed.wait(left)

    def _next_batch(self, buffer: _Buffer, limit: int, *, linger: bool) -> list[bytes]:
        with buffer.changed:
            buffer.changed.wait_for(buffer.is_due, self._interval * linger)
            size, lines = 0, islice(buffer.lines, limit)
            batch = [line for line in lines if (size := size + len(line)) <= BATCH_BYTES]
            batch = batch or list(islice(buffer.lines, 1))
            buffer.running = bool(batch)
            if not batch:
                _BUSY.discard(self)
            return batch

    def _replace_refused(self, buffer: _Buffer, index: int, line: bytes) -> None:
        row, substitute = {}, b""
        with suppress(Exception):
            row = json.loads(line)
            if reduced := as_error(row, "the daemon refused the row"):
                substitute = encoded(reduced)[0]
        with buffer.changed:
            if buffer.closed:
                return
            buffer.size += len(substitute) - len(line)
            if substitute:
                buffer.lines[index] = substitute
                buffer.counts["as_errors"] += "error" not in row
            else:
                del buffer.lines[index]
                buffer.counts["refused"] += 1
                buffer.removed += 1
                buffer.changed.notify_all()

    def _warn(self, problem: str, detail: str = "") -> None:
        if time.monotonic() >= self._warned.get(problem, 0):
            self._warned[problem] = time.monotonic() + QUIET_SECONDS
            with suppress(Exception):
                log.warning("%s: %s%s", self.policy, problem, detail and f": {detail:.300}")


_BUSY: set[Sender] = set()
"""These senders have rows waiting."""
_OPEN_REQUESTS: dict[tuple[int, int], tuple[Sender, dict[str, Any]]] = {}
"""The rows of requests that are under way are keyed by their process and their identity."""
_EXITING: set[int] = set()
"""This set has the process's id once it has begun to end. A forked child has another id."""
_WAKEUP: list[int] = []
"""This pipe carries signals to the process's watchdog, if it has one."""
_CAN_FORK, _FORKING = hasattr(os, "fork"), threading.local()


def _flush_all() -> None:
    _EXITING.add(os.getpid())
    for sender in list(_BUSY):
        sender._flush_at_exit()


def _end_open_requests() -> None:
    """Send the open requests too, and flush. They are slow, so omitting them could favor a side."""
    for (process, _), (sender, row) in list(_OPEN_REQUESTS.items()):
        if process == os.getpid():
            ended = any(row.get(name) is not None for name in ("reply", "scores", "error"))
            sender.send(row if ended else row | {"error": "the process was ended"})
    _flush_all()


def _on_sigterm(number: int, frame: Any) -> None:
    if signal.getsignal(number) is not _on_sigterm:
        return  # The application has set a handler since, which calls the one before it.
    signal.signal(number, signal.SIG_IGN)  # A group of processes may get the signal twice.
    try:
        _end_open_requests()
    finally:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    _EXITING.discard(os.getpid())  # A container's first process outlives the signal.


def _handle_then_flush(handler: Callable[[int, Any], Any], number: int, frame: Any) -> None:
    handler(number, frame)
    _flush_all()


def _watch_sigterm() -> None:
    """Flush on SIGTERM, with an error for each open request, and then die of the signal. An
    application's own handler takes precedence. Only Uvicorn's is wrapped: it lets open requests
    finish, and then dies of the signal without running any exit hook."""
    with suppress(ValueError):  # Only the main thread can set a handler.
        if (handler := signal.getsignal(signal.SIGTERM)) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, handler := _on_sigterm)
        elif callable(handler) and getattr(handler, "__module__", "") == "uvicorn.server":
            signal.signal(signal.SIGTERM, partial(_handle_then_flush, handler))
        is_worker = multiprocessing.current_process().name != "MainProcess"
        if handler is _on_sigterm and is_worker and _CAN_FORK and not _WAKEUP:
            _start_watchdog()


def _start_watchdog() -> None:
    """Start a thread that stands in for the handler. Python runs a handler only once the main
    thread wakes. A pool's worker may never wake, and its pool would wait for it forever."""

    def watch() -> None:
        while signals := os.read(reading, 64):
            if signal.SIGTERM in signals:
                time.sleep(HANDLER_SECONDS)
                if signal.getsignal(signal.SIGTERM) is _on_sigterm:
                    _end_open_requests()
                    os._exit(128 + signal.SIGTERM)

    if (other := signal.set_wakeup_fd(-1)) != -1:  # The worker's event loop needs it.
        signal.set_wakeup_fd(other)
        return
    _WAKEUP[:] = reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    with suppress(RuntimeError):
        threading.Thread(None, watch, "shiftwatch watchdog", daemon=True).start()


def _watch_exit() -> None:
    """Flush when a worker of `multiprocessing` ends, which runs finalizers but no `atexit` hook."""
    multiprocessing.util.Finalize(None, _flush_all, exitpriority=0)
    _watch_sigterm()


def _in_new_worker(_: object) -> None:
    if not _WAKEUP and signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.set_wakeup_fd(-1)  # Any descriptor that is set belongs to the parent.
    _watch_exit()  # A worker has forgotten its parent's finalizers.


def _before_fork() -> None:
    """Block SIGTERM during a fork, since Python forgets a signal that a starting child catches."""
    _FORKING.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _FORKING.mask)


def _in_child() -> None:
    if _WAKEUP:  # Otherwise the child's signals would reach the parent's watchdog.
        signal.set_wakeup_fd(-1)
        _WAKEUP.clear()
    _after_fork()


if _CAN_FORK:
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
multiprocessing.util.register_after_fork(_in_new_worker, _in_new_worker)
atexit.register(_flush_all)
_watch_exit()
