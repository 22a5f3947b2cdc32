"""This benchmark runs `shiftwatch watch` on a real llama.cpp server, and then swaps its weights.

The set-up is made on an idle server with Q8_0 weights. Other clients then share its batches, while
`watch --once` runs again and again. At last the server is replaced by one with Q4_0, on the same
port. Each swap begins from a copy of the same state.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import yaml

from benchmarks.common import Table, arguments
from benchmarks.quantization import ask
from monitor.store.database import Database
from tests.support import free_port, status_of
from tests.support.llama import ONE_THREAD, llama_server

NAME = "smollm2"


def watch(folder, url, state="state"):
    """Run one round, and return the policy's status."""
    flags = [NAME, "--url", f"{url}/v1", "--once", "--state", state]
    flags += [] if (folder / "policy.yaml").exists() else ["--calls", "100000"]
    command = [sys.executable, "-m", "monitor", "watch", *flags]
    done = subprocess.run(command, cwd=folder, env=ONE_THREAD, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    print(done.stdout, file=sys.stderr)
    with closing(Database(folder / state)) as database:
        return status_of(database, NAME)


def set_round(folder, pairs):
    policy = yaml.safe_load((path := folder / "policy.yaml").read_text())
    policy["schedule"]["pairs"] = pairs
    path.write_text(yaml.safe_dump(policy))


@contextmanager
def other_clients(url):
    stop = threading.Event()

    def client(number):
        for sent in range(10**6):
            if stop.wait(0.5):
                return sent
            ask(url, f"Count up from {number}{sent}.", max_tokens=8)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client, number) for number in (1, 2)]
        try:
            yield clients
        finally:
            stop.set()


def main():
    options, port = arguments(__doc__, quiet=2000, swaps=5), free_port()
    table = Table("watch_llama", "figure", "value")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with llama_server("Q8_0", port=port) as url:
            status = watch(folder, url)
            start, unusual = status.epoch.pairs, status.epoch.behaviors[0]
            table.row("calls to set up, with the first round", status.totals["spent/calls"])
            table.row("prompts learned; epsilon", f"{unusual.learned.tested}; {unusual.epsilon}")
            set_round(folder, 250)
            with other_clients(url) as clients:
                while status.epoch.pairs < start + options.quiet and not status.firing:
                    status = watch(folder, url)
            quiet = f"{status.epoch.pairs - start}, {sum(one.result() for one in clients)}"
            table.row("calls under load, and other clients' calls", quiet)
            table.row("alerts in those", sorted(status.firing))
            table.row("recent share of unusual replies", status.epoch.behaviors[0].learned.unusual)
        set_round(folder, 16)
        calls, before = [], status.epoch.behaviors[0].evidence.pairs
        with llama_server("Q4_0", port=port) as url, other_clients(url):
            for number in range(options.swaps):
                shutil.copytree(folder / "state", folder / (state := f"swap{number}"))
                # A round's draws follow from its number, so each copy skips some.
                with closing(Database(folder / state)) as database, database.write() as connection:
                    connection.exec_driver_sql(
                        f"UPDATE epochs SET rounds = rounds + {100 * number}"
                    )
                while not (
                    evidence := watch(folder, url, state).epoch.behaviors[0].evidence
                ).shifted:
                    assert evidence.pairs < before + 2000, "the swap was not found"
                calls.append(evidence.detected_at - before)
        table.row("calls from the swap to the alert", f"{statistics.median(calls)} of {calls}")


if __name__ == "__main__":
    main()
