"""This benchmark measures a daemon's memory while a server streams without end.

The baseline is an httpx client that keeps the body.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import Table, arguments
from benchmarks.fleet import megabytes
from tests.support import DaemonProcess, FakeServer, wait_for, write_policy
from tests.support.wires import event, streamed

ENDLESS = {
    "tokens": (b"\n", event({"choices": [{"delta": {"content": "word "}}]}) * 1000),
    "keep-alives": (b"\n", b": still here\n\n" * 4000),
    "one line": (b"data: ", b"x" * 50_000),
}
KEEPER = "import sys, httpx; httpx.post(sys.argv[1], json={}, trust_env=False)"


def main():
    seconds = arguments(__doc__, seconds=60).seconds
    marks = "at first", "after a third", "at the end"
    table = Table("endless", "endless", "GB sent", *(f"peak MB {mark}" for mark in marks), "httpx")
    for name, (start, piece) in ENDLESS.items():
        sent = itertools.count()

        def respond(body, start=start, piece=piece, sent=sent):
            if body.get("model") == "healthy":
                return "Fine."
            return streamed(itertools.chain([start], (piece for _ in sent)))

        with tempfile.TemporaryDirectory() as folder, FakeServer(respond) as server:
            sides = server.endpoint(model="healthy"), server.endpoint(stream=True)
            policy = write_policy(Path(folder), *sides, schedule={"every": "1s", "pairs": 8})
            with DaemonProcess(policy, Path(folder) / "state") as daemon:
                wait_for(lambda: daemon.metric("failures_total", reason="too_large"))
                peaks = []
                for pause in (0, seconds / 3, 2 * seconds / 3):
                    time.sleep(pause)
                    peaks.append(megabytes(daemon.process.pid))
            total = next(sent) * len(piece) / 1e9
            with subprocess.Popen([sys.executable, "-c", KEEPER, server.url]) as keeper:
                time.sleep(3)
                kept = megabytes(keeper.pid)
                keeper.kill()
        table.row(name, f"{total:.2f}", *peaks, f"{kept} after 3 s")


if __name__ == "__main__":
    main()
