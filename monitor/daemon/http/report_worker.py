"""This process makes one report or plot for the daemon. Its job is JSON on standard input."""

import json
import os
import sys
from contextlib import closing

from monitor.domain.errors import explain


def make(
    state: str, policy: str, epoch: int | None, incident: int | None = None, plot: str | None = None
) -> bytes:
    from monitor.incident.evidence import case_of, most_urgent_behavior
    from monitor.incident.report import stored_report
    from monitor.store import views
    from monitor.store.database import Database

    with closing(Database(state, create=False)) as database, database.read() as connection:
        if plot is not None:
            chosen = views.epoch(connection, policy, epoch)
            focus = most_urgent_behavior(connection, policy, chosen, plot)
            case = case_of(connection, policy, chosen, focus, "", brief=True)
            label = "witness value" if case.behavior.vector else plot
            return case.plot(f"{label}, over {len(case.pairs):,} {case.behavior.unit}")
        report = stored_report(connection, policy, epoch, incident)
    return report.to_html(report.to_json()).encode()


if __name__ == "__main__":
    os.nice(19)
    try:
        output, status = make(**json.load(sys.stdin)), 0
    except Exception as error:
        known = explain(error, "the report")
        output, status = str(known).encode(), known.exit_status
    sys.stdout.buffer.write(output)
    sys.exit(status)
