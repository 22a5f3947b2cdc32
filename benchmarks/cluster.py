"""This benchmark checks that faults in mid-round change no result on PostgreSQL and two Ray nodes.

The benchmark kills every worker, the leader and the database in turn, and also freezes the workers
and the leader. Every stored pair and all wealth must equal those of one process on the same
replies.
"""

import signal
import tempfile
from pathlib import Path

from benchmarks.common import Table, arguments
from tests.support.rehearsal import Rehearsal


def main():
    arguments(__doc__)
    table = Table("cluster", "fault", "seconds until two more rounds had committed")
    with tempfile.TemporaryDirectory() as name, Rehearsal(Path(name)) as stage:
        stage.wait_for_rounds(2)
        faults = {
            "every worker killed": stage.signal_workers,
            "every worker frozen": lambda: stage.signal_workers(signal.SIGSTOP),
            "the leader frozen": lambda: stage.depose(signal.SIGSTOP),
            "the old leader woken": lambda: stage.standby.process.send_signal(signal.SIGCONT),
            "the leader killed": stage.depose,
            "the database killed": stage.crash_database,
        }
        for title, fault in faults.items():
            table.row(title, round(stage.in_mid_round(fault)))
        stage.leader.kill()
        found, expected = stage.results()
    assert found == expected, "the cluster's results differ from one process's"
    print(
        f"All {sum(len(pairs) for _, pairs in found):,} pairs and their wealth equal one process's."
    )


if __name__ == "__main__":
    main()
