"""This benchmark shows a policy's states while a llama.cpp server is killed and restarted.

Both sides serve the same weights, each from a separate server behind nginx. The benchmark needs
the same programs and models as `quantization`.
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import Table, arguments
from benchmarks.quantization import PROMPTS, SYSTEM, serve
from tests.support import DaemonProcess, FakeServer, free_port, wait_for, write_policy
from tests.support.services import nginx

BEHAVIORS = [
    {"scorer": "length", "epsilon": 0.3, "direction": "down"},
    {"scorer": "failed", "epsilon": 0.02, "direction": "up", "severity": "ticket"},
]


def main():
    options = arguments(__doc__, rounds_down=5)
    columns = "state", "verdict", "pairs", "calls to the reference", "alerts so far"
    table, port = Table("outage", "when", *columns), free_port()
    with ExitStack() as stack, ExitStack() as candidate:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hook, reference = stack.enter_context(FakeServer()), stack.enter_context(serve("Q8_0"))
        urls = reference, candidate.enter_context(serve("Q8_0", port))
        proxies = [stack.enter_context(nginx(folder, url)) for url in urls]
        path = write_policy(
            folder,
            *({"api": "openai", "url": f"{url}/v1", "model": "m"} for url in proxies),
            prompts=PROMPTS,
            generation={"max_tokens": 3, "temperature": 0.7, "system": SYSTEM},
            schedule={"every": "10s", "pairs": 8},
            behaviors=BEHAVIORS,
            alerts=[{"type": "webhook", "url": hook.url}],
        )
        daemon = stack.enter_context(DaemonProcess(path, folder / "state"))

        def show(when, condition):
            wait_for(condition, 900)
            time.sleep(1)
            policy, calls = daemon.policy(), daemon.metric("requests_total", side="reference")
            alerts = ", ".join(f"{body['kind']} {body['status']}" for body in hook.bodies)
            table.row(when, policy["state"], daemon.verdict(), policy["pairs"], int(calls), alerts)

        show("both are up", lambda: daemon.verdict() == "pass")
        wait_for(lambda: daemon.metric("rounds_running"))
        candidate.close()
        down = options.rounds_down
        show(
            f"the candidate is killed, for {down} rounds",
            lambda: daemon.metric("empty_rounds") >= down,
        )
        print(daemon.policy()["last_error"])
        candidate.enter_context(serve("Q8_0", port))
        show("it is back", lambda: not daemon.metric("empty_rounds"))
        show("some rounds later", lambda: daemon.verdict() != "undecided")


if __name__ == "__main__":
    main()
