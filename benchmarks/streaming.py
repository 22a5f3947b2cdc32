"""This benchmark tests a real llama.cpp server's streamed replies against its unstreamed ones.

The server runs as it is, and behind a proxy that removes the last chunk of each tool call's
arguments.
"""

import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.common import ALPHA, Table, arguments
from monitor.policy.loaded import load_policy
from monitor.store.database import Database
from tests.support import play
from tests.support.llama import calling_server, calls_broke, dropping_proxy, streaming_policy

PAIRS = 10


def watch(url, pairs, seed):
    with tempfile.TemporaryDirectory() as name, closing(Database(Path(name))) as database:
        path = streaming_policy(Path(name), url, PAIRS, alpha=ALPHA, seed=seed)
        status = play(database, load_policy(path), pairs // PAIRS, calls_broke)
    behaviors = status.epoch.behaviors
    fired = (f"{b.name} at {b.evidence.detected_at}" for b in behaviors if b.evidence.shifted)
    return (
        status.epoch.pairs,
        sum(count for key, count in status.totals.items() if key.startswith("failures/")),
        ", ".join(fired) or "none",
        f"{max(behavior.evidence.log_wealth for behavior in behaviors):.1f}",
        f"{behaviors[0].evidence.log_threshold:.1f}",
        " and ".join(f"{recent[0]:.0%}" for recent in status.recent["tool_arguments"].values()),
    )


def main():
    options = arguments(__doc__, pairs=500, runs=3)
    columns = "pairs", "failures", "fired", "highest log wealth", "threshold", "valid calls"
    table = Table("streaming", "server", *columns)
    with calling_server() as url, dropping_proxy(url) as proxy:
        table.row("as it is", *watch(url, options.pairs, 0))
        for seed in range(options.runs):
            table.row("behind the proxy", *watch(proxy.url, options.pairs, seed))


if __name__ == "__main__":
    main()
