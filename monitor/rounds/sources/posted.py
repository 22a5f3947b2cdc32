"""Live traffic: replies that the application posts, for one side or for both."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from monitor.config.document import Place
from monitor.domain import shortages
from monitor.domain.messages import Failure, Outcome, Pair, Prompt
from monitor.domain.status import PolicyStatus
from monitor.domain.traffic import NO_TWIN, RowHeader, Selection
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sides import NOT_ASKED
from monitor.rounds.sources.base import Paired, Source, Supply
from monitor.scorers.provided import Provided
from monitor.store import queue
from monitor.store.bank import BankEntry
from monitor.traffic import matching, packing
from monitor.traffic.blocks import Clock
from monitor.traffic.choosing import Queued, Room, choose
from monitor.traffic.intake import sample_row
from monitor.traffic.matching import MatchedRows
from monitor.traffic.turns import TurnCounter
from monitor.traffic.views import Views

BACKLOG_SECONDS, BACKLOG_PAIRS = 120.0, 5000
"""Pairs that cost nothing wait for later rounds, if those soon work them off."""
NO_PROMPT = Failure("lost", "no_prompt", "the row has no request to put to the candidate")
SEALED = "the queued rows were sealed with another token"
Rows = Mapping[RowHeader, tuple[Prompt, Outcome]]


class TrafficSource(Source):
    no_gate = "a gate cannot wait for traffic; run the daemon, and ask its /verdict route"

    def __init__(self, loaded: LoadedPolicy) -> None:
        super().__init__(loaded)
        assert self.policy.mode
        self._loaded, self._mode, self._name = loaded, self.policy.mode, loaded.name
        self.calls_per_pair = len(loaded.live)

    @property
    def probes(self) -> bool:
        return bool(self.paid_calls)

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        found, epoch = queue.read(connection, self._name), status.epoch
        assert found
        clock = Clock(now, self.policy.traffic, found.closed, found.share)
        tickets = queue.tickets_until(connection, self._name, clock.settled)
        oldest, unread = now - self.policy.retention.age, found.rows - len(tickets)
        expired = [own for own in tickets if own.received < oldest or not self._takes(own)]
        if expired:
            tickets = list(set(tickets).difference(expired))
        views = Views(self.scorers, self._loaded.groups)
        rng = np.random.default_rng([self._loaded.seed(epoch), epoch.number, epoch.rounds, 1])
        queued = self._queued(connection, tickets, unread, clock, set(expired))
        counts = queue.counts(connection, self._name, TurnCounter.keys(views, queued.tickets))
        onset = max((incident.began_at for incident in status.incidents), default=None)
        limit = self.policy.queue_limit
        queued = replace(queued, counts=counts, stream=found.stream, limit=limit, onset=onset)
        cut, matches = choose(self._mode, queued, views, clock, self._room(pairs), rng)
        rows = self._read(connection, found.key, matches)
        # Whether a row can be read goes by when it was posted, and not by what it says.
        whole = [own for own in matches if all(row in rows for row in own.rows)]
        unreadable = {row for own in matches for row in own.rows}
        unreadable -= {row for own in whole for row in own.rows}
        cut = replace(
            cut,
            pairs=[self._pair(own, rows, views) for own in whole],
            rows=[own.rows for own in whole],
            passed=[*cut.passed, *unreadable],
            surplus=[*cut.surplus, *expired],
            why=SEALED if matches and not whole else self._why(cut.why, found, status),
        )
        young = not (cut.pairs or cut.why) and cut.stream and cut.stream.young_at == now
        return Supply(0, [], "warming_up" if young else None, cut)

    def drain(
        self, connection: sa.Connection, status: PolicyStatus, now: float
    ) -> Selection | None:
        return self.take(connection, status, 0, now).cut

    def pair_up(self, claimed: Sequence[BankEntry], asked: Sequence[Pair], now: float) -> Paired:
        return Paired(asked, asked)

    def doubts(self) -> Iterator[tuple[Place, str]]:
        otlp = self.policy.traffic.otlp
        for index, own in enumerate(self.scorers.values()):
            if otlp and isinstance(own, Provided) and own.named not in otlp.scores:
                fix = f"add {own.named} to traffic.otlp.scores"
                yield ("behaviors", index, "scorer"), f"gets no score from spans; {fix}"
        if self.policy.traffic.settle < 10:
            yield (
                ("traffic", "settle"),
                "is short, and a reply that takes longer comes late"
                + ", so that its twin is lost" * (self._mode == "mirrored")
                + "; set it above the time that the slowest requests take to be posted",
            )

    def _why(self, why: str | None, found: queue.Queue, status: PolicyStatus) -> str | None:
        if not found.received:
            return shortages.never_any(self._name, sample_row(self._loaded))
        return status.vitals.intake.mistagged or why if why == shortages.NO_TAGS else why

    def _takes(self, ticket: RowHeader) -> bool:
        """A policy may have been changed to shadow with the candidate's rows still queued."""
        return self._mode != "shadow" or not ticket.side

    def _room(self, pairs: int) -> Room:
        rounds = int(BACKLOG_SECONDS * self.policy.schedule.rounds_per_day() / 86400)
        free = not self.paid_calls
        return Room(pairs, min(pairs * rounds, BACKLOG_PAIRS) * free, free)

    def _queued(
        self,
        connection: sa.Connection,
        tickets: list[RowHeader],
        unread: int,
        clock: Clock,
        expired: set[RowHeader],
    ) -> Queued:
        if self._mode != "mirrored":
            return Queued(tickets, unread)
        twins = matching.twins_among(tickets)
        single = {ticket.id for ticket in tickets if ticket not in twins and clock.ready(ticket)}
        others, bereft = queue.twins(connection, self._name, single)
        bereft |= {(ticket.id, 1 - ticket.side): False for ticket in others if ticket in expired}
        return Queued(list({*tickets, *others} - expired), unread, bereft=bereft)

    def _read(self, connection: sa.Connection, key: bytes, matches: Sequence[MatchedRows]) -> Rows:
        wanted, rows = defaultdict(set), dict[RowHeader, tuple[Prompt, Outcome]]()
        for ticket in (row for own in matches for row in own.rows):
            wanted[ticket.batch].add(ticket)
        for number, body, sealed in queue.bodies(connection, self._name, wanted) if wanted else ():
            if lines := packing.unpack(body, sealed, key, self._loaded.queue_secret):
                rows |= {own: packing.read_line(lines[own.slot]) for own in wanted[number]}
        return rows

    def _pair(self, match: MatchedRows, rows: Rows, views: Views) -> Pair:
        prompts, fed = [rows[own][0] for own in match.rows], views.fed(match.views)
        outcomes = {own.side: rows[own][1] for own in match.rows}
        origin = views.drawn_from(match.views) if self._mode == "canary" else None
        at = match.rows[-1].at
        if self._mode == "canary":
            return Pair(prompts[0], outcomes[0], outcomes[1], {}, origin, fed, prompts[1], at)
        if self._mode == "shadow":
            asked = NO_PROMPT if prompts[0].textless else NOT_ASKED
            return Pair(prompts[0], outcomes[0], asked, fed=fed, at=at)
        prompt = next((own for own in prompts if not own.textless), prompts[0])
        prompt = replace(prompt, tags=tuple(dict.fromkeys(t for p in prompts for t in p.tags)))
        return Pair(prompt, outcomes.get(0, NO_TWIN), outcomes.get(1, NO_TWIN), fed=fed, at=at)
