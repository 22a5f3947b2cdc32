"""This benchmark measures the daemon's memory and time for the costliest posts within the limits.

The baseline is a post of the same size with ordinary rows. Each post gets a fresh daemon.
"""

import json
import os
import re
import tempfile
import time
from pathlib import Path

from benchmarks.common import Table, arguments
from tests.support import DaemonProcess, wait_for
from tests.support.traffic import row, traffic_policy

PATH = "/api/v1/policies/bot/traffic"


def tool(values):
    return {"tools": [{"name": "f", "parameters": {"enum": values}}]}


def talk(messages):
    return {"prompt": None, "messages": messages}


def nest(number, depth=20):
    return {f"{number:x}-{depth}": nest(number, depth - 1) if depth else 0}


CALLS = [{"id": f"{n}", "function": {"name": "f"}} for n in range(10_000)]
FIELDS = {
    "10,000 ordinary rows (the baseline)": lambda n: {
        "prompt": "word " * 150,
        "reply": "so " * 270,
    },
    "distinct unknown keys": lambda n: {f"{n:x}{key:x}": 0 for key in range(100_000)},
    "empty lists in an ignored key": lambda n: {"extra": [[]] * 340_000},
    "empty lists in a tool": lambda n: tool([[]] * 340_000),
    "tiny nested objects in a tool": lambda n: tool([nest(i) for i in range(4000)]),
    "empty objects in JSON as text": lambda n: {"tools": json.dumps(tool([{}] * 250_000)["tools"])},
    "tiny messages": lambda n: talk([{"role": "user", "content": "a"}] * 30_000),
    "calls and results": lambda n: talk(
        [{"role": "assistant", "tool_calls": CALLS}]
        + [{"role": "tool", "content": "", "tool_call_id": "x"}] * 12_000
    ),
    "long replies with an emoji": lambda n: {"reply": "😀" + "x" * 1_000_000},
}


def body_of(fields):
    lines, size = [], 0
    for number in range(10_000):
        line = json.dumps(row(**fields(number)), separators=(",", ":"), ensure_ascii=False).encode()
        if (size := size + len(line) + 1) > 16 << 20:
            break
        lines.append(line)
    return b"\n".join(lines)


def status(pid, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def processor_seconds(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def main():
    arguments(__doc__)
    table = Table("posts", "16 MiB of", "answer", "seconds", "of the processor", "MiB added")
    env = os.environ | {"SHIFTWATCH_TRAFFIC_TOKEN": "t"}
    for name, fields in FIELDS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder, body = Path(temporary), body_of(fields)
            traffic_policy(folder, "canary", traffic={"settle": "1h"})
            with DaemonProcess(folder, folder / "state", env=env, log=folder / "log") as daemon:

                def post(content):
                    headers = {"authorization": "Bearer t"}
                    return daemon.client.post(PATH, content=content, headers=headers, timeout=300)

                wait_for(lambda: post(json.dumps(row())).status_code == 202)
                Path(f"/proc/{(pid := daemon.process.pid)}/clear_refs").write_text("5")
                memory, used, began = status(pid, "VmRSS"), processor_seconds(pid), time.monotonic()
                code = post(body).status_code
                spent = time.monotonic() - began, processor_seconds(pid) - used
                added = status(pid, "VmHWM") - memory
        table.row(name, str(code), *(f"{seconds:.1f}" for seconds in spent), f"{added:.0f}")


if __name__ == "__main__":
    main()
