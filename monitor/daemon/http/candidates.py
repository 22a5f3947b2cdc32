"""This module compares the candidates that the daemon runs for one policy file."""

from statistics import median

import sqlalchemy as sa

from monitor.daemon.http.view import DaemonView
from monitor.domain import sentences
from monitor.domain.behavior import RECENT_PAIRS, BehaviorStatus
from monitor.domain.messages import Reply
from monitor.domain.numbers import figure
from monitor.domain.status import PolicyStatus
from monitor.pages.candidates import Bound, CandidateRow, CandidateTable, in_order, service_cells
from monitor.store import views

_NOTE = (
    f"A behavior's cell has its mean score in the last {RECENT_PAIRS} pairs, and what is shown of "
    "its change in this epoch. Failures count all epochs."
)


def members(daemon: DaemonView, family: str) -> dict[str, str]:
    """Return the name of each candidate's policy, if a file with `candidates` has this name."""
    return {
        loaded.family.candidate: loaded.name
        for loaded in daemon.policies
        if loaded.family and loaded.family.name == family
    }


def table(daemon: DaemonView, connection: sa.Connection, family: str) -> CandidateTable:
    """Return the table, which quotes no prompt or reply."""
    names = members(daemon, family)
    statuses = {name: daemon.status(connection, names[name]).without_text() for name in names}
    rows = in_order(_row(connection, *named) for named in statuses.items())
    busiest = max(statuses.values(), key=lambda status: status.epoch.pairs)
    reference = {one.name: _mean(busiest, one, "reference") for one in busiest.epoch.behaviors}
    return CandidateTable(family, rows, reference, [_NOTE])


def _row(connection: sa.Connection, name: str, status: PolicyStatus) -> CandidateRow:
    totals, epoch, verdict = status.totals, status.epoch, status.verdict()
    bounds = {behavior.name: _bound(behavior) for behavior in epoch.behaviors}
    cells = {
        one.name: f"{_mean(status, one, 'candidate')} ({bounds[one.name].words})".strip()
        for one in epoch.behaviors
    }
    requests = int(totals.get("requests/candidate", 0))
    failed = int(sum(n for key, n in totals.items() if key.startswith("failures/candidate/")))
    latest = views.outcomes_after(connection, status, epoch.pairs - RECENT_PAIRS)
    latencies = [y.latency for _, (_, y) in latest if isinstance(y, Reply) and y.latency]
    tokens = {key: n for key, n in totals.items() if key.startswith("tokens/candidate/")}
    price = None
    if "price/candidate/prompt" in status.limits and requests > failed:
        price = 1000 * status.dollars_of(tokens | {"spent/calls": 1, "spent/replies": 1})
        price /= requests - failed
    cells |= service_cells(failed, requests, median(latencies) if latencies else None, price)
    reason = f"It has had {epoch.pairs:,} pairs in this epoch."
    if status.incidents:
        reason = " ".join(map(sentences.what, status.incidents[:3]))
    elif why := status.withheld:
        reason += f" There can be no pass while {why}."
    shown = {key: bound for key, bound in bounds.items() if bound.low or bound.high}
    return CandidateRow(name, verdict, reason, cells, shown, price, link=f"policies/{status.name}")


def _mean(status: PolicyStatus, behavior: BehaviorStatus, side: str) -> str:
    summary = None if behavior.vector else status.recent.get(behavior.name, {}).get(side)
    return figure(summary[0]) if summary else ""


def _bound(behavior: BehaviorStatus) -> Bound:
    evidence, epsilon = behavior.evidence, behavior.in_units(behavior.epsilon)
    low, high = behavior.in_units(evidence.distance_lower), epsilon if evidence.cleared else None
    words = f"below {epsilon:g}" if high else f"at least {low:g}" if low else "undecided"
    return Bound(low, high, None, epsilon, "SHIFT, " * evidence.shifted + words)
