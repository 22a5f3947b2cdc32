"""This benchmark measures the daemon's memory and store size, while retention keeps 10,000 pairs.

HTTP takes most of the time. With `--http-every N`, one request in N goes to the server, and the
others are answered inside the daemon.

Before that, the peak memory of `replay` on `--rows` pairs and on ten times as many, in each format
that streams, and for a baseline that loads all rows. `--pairs 0` or `--rows 0` skips a part.

With few requests over HTTP, this would barely show a leak in the HTTP client.
"""

import gzip
import json
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.common import Table, arguments
from benchmarks.faults import model
from monitor.store.sqlite import FILE_NAME
from tests.support import DaemonProcess, write_policy

KEPT = 10_000
STALL_SECONDS = 120
# The daemon is not forked, since a forked child's RSS leaves out the libraries' pages until it
# touches them. Pairs come far faster here than from a model, so retention runs more often too.
PROGRAM = """
import itertools, os, random
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as `main` does, before numpy is imported
from monitor import Reply
from monitor.cli.main import main
from monitor.daemon.scheduler import leader
from monitor.endpoints.http.remote import RemoteEndpoint

numbers, rng, over_http = itertools.count(), random.Random(1), RemoteEndpoint.ask

async def ask(self, prompt):
    if (number := next(numbers)) // 2 % {http_every} == 0:
        return await over_http(self, prompt)
    return Reply(f"x{{number:07}}" + " word" * rng.randint(1, 10))

RemoteEndpoint.ask = ask
leader.PRUNE_SECONDS = 2.0
main()
"""
REPLAY = """
import atexit, sys
from pathlib import Path
from monitor.cli.main import main
from monitor.datasets import pairs

if {whole}:
    pairs.read_rows = lambda *arguments, read=pairs.read_rows: list(read(*arguments))
atexit.register(lambda: print(Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""


def write_pairs(folder, count):
    """Write rows that each have a different prompt of 200 characters. Parquet gets one row
    group."""
    import pyarrow.json
    import pyarrow.parquet

    rng, plain = random.Random(0), folder / "pairs.jsonl"
    with plain.open("w") as file:
        for _ in range(count):
            row = {"reference": rng.random(), "candidate": rng.random()}
            file.write(json.dumps({"prompt": rng.randbytes(100).hex(), **row}) + "\n")
    (folder / "pairs.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes(), 1))
    table = pyarrow.json.read_json(plain)
    pyarrow.parquet.write_table(table, folder / "pairs.parquet", row_group_size=count)


def replay_peak(path, count, whole):
    command = [sys.executable, "-c", REPLAY.format(whole=whole), "replay", path, "--json"]
    done = subprocess.run([*command, "--device", "cpu"], capture_output=True, text=True)
    assert done.returncode in (0, 1, 3) and json.loads(done.stdout)["tested"] == count, done.stderr
    kibibytes = int(re.search(r"VmHWM:\s*(\d+)", done.stderr)[1])
    return f"{kibibytes / 1024:,.0f} MiB"


def replay_memory(rows):
    table = Table("memory-replay", "rows", "`.jsonl`", "`.jsonl.gz`", "`.parquet`", "baseline")
    cases = [("jsonl", False), ("jsonl.gz", False), ("parquet", False), ("jsonl", True)]
    for count in (rows, 10 * rows):
        with tempfile.TemporaryDirectory() as name:
            write_pairs(folder := Path(name), count)
            peaks = [replay_peak(folder / f"pairs.{kind}", count, whole) for kind, whole in cases]
        table.row(f"{count:,}", *peaks)


def wait_for_pairs(daemon, goal):
    """Scrape the metrics once a second until `goal`, so that serving them is measured too."""
    seen, moved = 0, time.monotonic()
    while seen < goal:
        time.sleep(1)
        if (pairs := int(daemon.metric("pairs_total"))) > seen:
            seen, moved = pairs, time.monotonic()
        assert time.monotonic() - moved < STALL_SECONDS, daemon.log.read_text()
    return seen


def usage(pid, state):
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    memory = [int(status[key].split()[0]) * 1024 for key in ("VmRSS", "VmHWM")]
    files = [(state / f"{FILE_NAME}{suffix}").stat().st_size for suffix in ("", "-wal")]
    with closing(sqlite3.connect(state / FILE_NAME)) as db:
        (stored,) = db.execute("select count(*) from pairs").fetchone()
    sizes = [f"{size / 2**20:.1f} MiB" for size in (*memory, *files)]
    return *sizes, f"{stored:,}", int(status["Threads"]), len(list((process / "fd").iterdir()))


def daemon_memory(options):
    table = Table(
        "memory",
        *("pairs", "RSS", "peak RSS", "database", "write-ahead log", "pairs stored"),
        *("threads", "open files"),
    )
    with tempfile.TemporaryDirectory() as folder, model(0) as server:
        side, state = server.endpoint(concurrency=4), Path(folder) / "state"
        policy = write_policy(
            Path(folder),
            side,
            side,
            schedule={"every": "1s", "pairs": options.round},
            retention={"pairs": KEPT},
            alpha=0.001,
            device="cpu",
        )
        daemon = DaemonProcess(policy, state)
        daemon.command[:3] = [sys.executable, "-c", PROGRAM.format(http_every=options.http_every)]
        with daemon:
            for goal in range(options.step, options.pairs + 1, options.step):
                seen = wait_for_pairs(daemon, goal)
                table.row(f"{seen:,}", *usage(daemon.process.pid, state))
            status = daemon.policy()
            assert (status["state"], status["epoch"]) == ("watching", 1), status


def main():
    options = arguments(__doc__, pairs=100_000, step=10_000, round=500, http_every=1, rows=50_000)
    if options.rows:
        replay_memory(options.rows)
    if options.pairs:
        daemon_memory(options)


if __name__ == "__main__":
    main()
