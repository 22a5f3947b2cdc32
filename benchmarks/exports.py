"""This benchmark measures a large request's memory in the daemon, and how long others wait for it.

Each request is sent three times at once, gzipped unless its name says otherwise, to a fresh daemon.
Another sender posts one span after another meanwhile. The baseline only decodes one such request
whole, with protobuf's library or Python's, in a process that may take 2 GiB more than it has.
"""

import gzip
import json
import multiprocessing
import os
import re
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.common import Table, arguments
from monitor.traffic.spans.wire import JSON, PROTOBUF
from tests.support import DaemonProcess, exports
from tests.support.exports import (
    COLLECTOR_BATCH,
    calls,
    encoded,
    export_of,
    genai,
    mebibytes,
    openinference,
    start_peak,
)
from tests.support.spans import as_json, chat, span
from tests.support.traffic import LENGTH, traffic_policy

SPANS, ROWS = "/v1/traces", "/api/v1/policies/bot/traffic"
OUTPUT = "gen_ai.output.messages"


def decode(path, media_type):
    limit = int(mebibytes("self", "VmSize") + 2048) << 20
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    before = start_peak("self")
    try:
        body = path.read_bytes()
        (json.loads if media_type == JSON else ExportTraceServiceRequest.FromString)(body)
    except (MemoryError, DecodeError):  # protobuf takes a lack of memory for a broken message.
        return "over 2,048"
    return f"{mebibytes('self', 'VmHWM') - before:,.0f}"


def baseline(path, body, media_type):
    path.write_bytes(body)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(decode, (path, media_type))


def requests():
    """Yield each request's name, path and media type, and a function that makes its body."""
    for media_type, name in ((PROTOBUF, "protobuf"), (JSON, "JSON")):

        def batch(make, *arguments, each=100, times=1, media_type=media_type):
            spans = [encoded(one, media_type) for one in make(*arguments)]
            return export_of(spans * times, media_type, each)

        def long_texts(size, count):
            return [chat(more={f"text.{n}": "x" * size + "😀" for n in range(count)})]

        def dense():
            return [span({}) | {"attributes": [{"value": {}}] * 120_000}]

        size = COLLECTOR_BATCH
        kinds = {
            "8,192 GenAI calls": partial(batch, calls, genai, size),
            "8,192 GenAI calls, not gzipped": partial(batch, calls, genai, size, 5),
            "8,192 OpenInference calls": partial(batch, calls, openinference, size),
            "12,000 OpenInference calls of 30 turns, each with a resource": partial(
                batch, calls, openinference, 12_000, 30, 100, each=1
            ),
            "15 calls with 15 MiB of text": partial(batch, long_texts, 15 << 18, 4, times=15),
            "15 calls with 5 million objects in a text": partial(
                batch, lambda: [exports.nested_json(OUTPUT, 5_000_000)], times=15
            ),
            "100 calls with 30,000 objects in a text": partial(
                batch, lambda: [exports.nested_json(OUTPUT, 30_000)], times=100
            ),
            "200 spans of 120,000 attributes": partial(batch, dense, times=200),
        }
        count = 8_000_000 if media_type == PROTOBUF else 5_000_000
        for what, make in exports.bombs(media_type, count).items():
            kinds[f"{count // 10**6} million {what}"] = make
        for what, make in kinds.items():
            yield f"{name}: {what}", SPANS, media_type, make
    yield (
        "posted rows: 500,000 objects",
        ROWS,
        JSON,
        partial(rows, [{"": "😀" + "x" * 10}] * 29_000),
    )
    yield "posted rows: 5 million lists", ROWS, JSON, partial(rows, [[]] * 320_000)


def rows(values):
    """Return 16 rows, each with these values in a tool's definition."""
    row = {"side": "reference", "prompt": "Q", "reply": "A"}
    row["tools"] = [{"name": "tool", "parameters": {"enum": values}}]
    listed = [row | {"id": number} for number in range(16)]
    return json.dumps(listed, separators=(",", ":"), ensure_ascii=False).encode()


def measure(folder, path, media_type, sent, encoding):
    traffic = {"settle": "1h", "otlp": {"reference": "old", "candidate": "new"}}
    policy = traffic_policy(folder, "canary", [LENGTH], traffic=traffic)
    env = os.environ | {"SHIFTWATCH_TRAFFIC_TOKEN": "t"}
    with DaemonProcess(policy, folder / "state", env=env) as daemon, ThreadPoolExecutor() as pool:

        def post(path, body, media_type=JSON, encoding="identity"):
            headers = {"content-type": media_type, "content-encoding": encoding}
            headers["authorization"] = "Bearer t"
            options = {"content": body, "headers": headers, "timeout": 300, "trust_env": False}
            return httpx.post(daemon.url + path, **options)

        post(SPANS, export_of([encoded(chat(), PROTOBUF)], PROTOBUF), PROTOBUF).raise_for_status()
        before, health, other = start_peak(daemon.process.pid), [], []
        posts = [pool.submit(post, path, sent, media_type, encoding) for _ in range(3)]
        while not (health and all(one.done() for one in posts)):
            health.append(daemon.client.get("/-/healthy").raise_for_status().elapsed)
            other.append(post(SPANS, as_json([chat()])).raise_for_status().elapsed)
            time.sleep(0.2)
        added = mebibytes(daemon.process.pid, "VmHWM") - before
        answers = [one.result() for one in posts]
        taken = daemon.policy()["traffic"]["received"] - 1 - len(other)
    first = min((one for one in answers if one.status_code != 503), key=lambda one: one.elapsed)
    times = (first.elapsed, max(health), max(other))
    codes = ", ".join(sorted({str(one.status_code) for one in answers}))
    return codes, f"{taken:,}", *(f"{one.total_seconds():.2f}" for one in times), f"{added:.0f}"


def main():
    options = arguments(__doc__, only="")
    times = "first answer, s", "slowest health check, s", "slowest other sender, s"
    columns = "MiB, and as sent", "status", "rows taken", *times, "MiB added", "baseline, MiB"
    table = Table("exports", "request", *columns)
    for name, path, media_type, make in requests():
        if not re.search(options.only, name):
            continue
        body, encoding = make(), "identity" if "not gzipped" in name else "gzip"
        sent = gzip.compress(body, 4) if encoding == "gzip" else body
        with tempfile.TemporaryDirectory() as folder:
            found = measure(Path(folder), path, media_type, sent, encoding)
            bare = baseline(Path(folder) / "body", body, media_type)
        sizes = f"{len(body) / 2**20:.0f}, {len(sent) / 2**20:.2f}"
        table.row(name, sizes, *found, bare)


if __name__ == "__main__":
    main()
