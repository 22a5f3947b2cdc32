"""With `traffic`, an application posts the replies of one side or of both.

`monitor.traffic` queues the rows and chooses a round's pairs from them. The source reads those
pairs, and in shadow mode asks the candidate for the other half of each.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from rapidfuzz import fuzz

from monitor.config.document import Place
from monitor.domain import traffic_problems
from monitor.domain.messages import SIDES, Failure, Outcome, Pair, Prompt, Reply
from monitor.domain.status import AlertKind, PolicyStatus
from monitor.domain.trace_links import trace_link
from monitor.domain.traffic import NO_TWIN, QueueChange, RowHeader, Selection
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.records import Asked, Drawn, Plan
from monitor.rounds.scoring import Calls
from monitor.rounds.sides import NOT_ASKED, Sides, admit, ask_pairs
from monitor.rounds.sources.base import Source, Supply
from monitor.scorers.provided import Provided
from monitor.store import epochs, late_scores, outbox, queue, stretches
from monitor.store import views as stored_views
from monitor.store.database import Database
from monitor.traffic import amending, matching, packing, topics
from monitor.traffic.blocks import Clock
from monitor.traffic.choosing import Capacity, QueueSnapshot, choose
from monitor.traffic.consuming import consume
from monitor.traffic.intake import sample_row
from monitor.traffic.lagging import Lag
from monitor.traffic.matching import MatchedRows
from monitor.traffic.spans.episodes import Episodes
from monitor.traffic.turns import TurnCounter
from monitor.traffic.views import Views

BACKLOG_SECONDS, BACKLOG_PAIRS = 120.0, 5000
"""Pairs that cost nothing wait for later rounds, if those would work them off this soon."""
NO_PROMPT = Failure("lost", "no_prompt", "the row has no request to put to the candidate")
SEALED = "the queued rows were sealed with another token"
Rows = Mapping[RowHeader, tuple[Prompt, Outcome]]


class Queued(NamedTuple):
    """A round may choose among the `rows`. The `expired` ones go unused, and the `unread` ones are
    not ready. `why` says what keeps pairs from coming, if that is known already."""

    rows: list[RowHeader]
    expired: list[RowHeader]
    unread: int
    why: str | None = None


class TrafficSource(Source):
    no_gate = "a gate cannot wait for traffic; run the daemon, and ask its /verdict route"
    take_only_reads = True

    def __init__(self, loaded: LoadedPolicy) -> None:
        super().__init__(loaded)
        assert self._policy.mode
        self._mode, self.calls_per_pair = self._policy.mode, len(loaded.live)
        self._lag = Lag(self._policy)

    def take(
        self, connection: sa.Connection, status: PolicyStatus, pairs: int, now: float
    ) -> Supply:
        stored, epoch = queue.read(connection, self.name), status.epoch
        assert stored
        clock = Clock(now, self._policy.traffic, stored.closed, stored.share)
        headers, expired, unread, gap = self._queued(connection, stored, clock)
        gone: Mapping[tuple[str, int], bool] = {}
        if self._mode == "mirrored":
            headers, gone = self._with_twins(connection, headers, clock, set(expired))
        views = Views(self.scorers, self._loaded.groups)
        rng = np.random.default_rng([self.seed(epoch), epoch.number, epoch.rounds, 1])
        counts = queue.counts(connection, self.name, TurnCounter.keys(views, headers))
        onset = max((incident.began_at for incident in status.incidents), default=None)
        limit = self._policy.queue_limit
        queued = QueueSnapshot(headers, unread, counts, gone, stored.stream, limit, onset)
        selection, matches = choose(self._mode, queued, views, clock, self._room(pairs), rng)
        rows = self._read(connection, stored.key, matches)
        # Whether a row can be read goes by when it was posted, and not by what it says.
        readable = [match for match in matches if all(row in rows for row in match.rows)]
        unreadable = {row for match in matches for row in match.rows}
        unreadable -= {row for match in readable for row in match.rows}
        why = SEALED if matches and not readable else self._shortage(selection.why, stored, status)
        why = gap if gap and not matches else why
        selection = replace(
            selection,
            pairs=[self._pair(match, rows, views) for match in readable],
            rows=[match.rows for match in readable],
            passed=[*selection.passed, *unreadable],
            surplus=[*selection.surplus, *expired],
            why=why,
        )
        stream = selection.stream
        young = not (selection.pairs or selection.why) and stream and stream.young_at == now
        return Supply(idle="warming_up" if young else None, selection=selection)

    def _queued(self, connection: sa.Connection, stored: queue.Queue, clock: Clock) -> Queued:
        headers = queue.headers_until(connection, self.name, clock.settled)
        oldest, unread = clock.now - self._policy.retention.age, stored.rows - len(headers)
        expired = [row for row in headers if row.received < oldest or not self._takes(row)]
        return Queued(
            list(set(headers).difference(expired)) if expired else headers, expired, unread
        )

    def enrol(self, connection: sa.Connection) -> None:
        """Discard the rows that were kept for another lag."""
        topics.apply_privacy(connection, self._loaded)
        if stretches.has_other(connection, self.name, self._lag.setting):
            epochs.discard_traffic(connection, stored_views.status(connection, self.name))

    def before_plan(self, database: Database, now: float) -> None:
        amending.expire(database, self.name, now)
        if self._policy.traffic.rows == "episodes":
            with suppress(queue.QueueFull):  # This round makes room.
                Episodes(database, self._loaded, now).close_due()

    def conditions(self, connection: sa.Connection, status: PolicyStatus) -> dict[AlertKind, str]:
        limit = self._policy.health.drop_rate / (1 + ("drop_rate" in status.firing))
        late = status.vitals.intake.lateness(limit, status.last_round_at or 0.0)
        return {"drop_rate": late} if late else {}

    def drain(
        self, connection: sa.Connection, status: PolicyStatus, now: float
    ) -> Selection | None:
        return self.take(connection, status, 0, now).selection

    def draw(self, plan: Plan, rng: np.random.Generator) -> Drawn:
        assert plan.selection
        pairs = plan.selection.pairs
        return Drawn([pair.prompt for pair in pairs], rng, posted=pairs)

    async def ask(
        self, sides: Sides, plan: Plan, drawn: Drawn, stop: asyncio.Event | None
    ) -> Asked:
        """In shadow mode, ask the candidate each row's request. Other modes post both replies."""
        assert plan.selection
        rng, pairs, calls = drawn.rng, list(drawn.posted), dict[str, Calls]()
        if due := [index for index, pair in enumerate(pairs) if pair.candidate == NOT_ASKED]:
            prompts = [pairs[index].prompt for index in due]
            answers = await ask_pairs(sides, prompts, rng, plan.deadline, stop)
            for index, answer in zip(due, answers, strict=True):
                pairs[index] = replace(pairs[index], candidate=answer.candidate)
            if stop and stop.is_set():
                pairs = list(takewhile(lambda pair: pair.candidate != NOT_ASKED, pairs))
            started = (pairs[index] for index in due if index < len(pairs))
            calls["candidate"] = [(pair.prompt, pair.candidate) for pair in started]
        was_silent = (plan.status.last_error or "").startswith(traffic_problems.NO_TRAFFIC)
        if plan.idle == "warming_up" and was_silent:
            return Asked(rng, {}, False)  # The silence is over, although its rows still wait.
        if not pairs:
            return Asked(rng, {}, True if plan.selection.why and not plan.idle else None)
        overall = [pair for pair in pairs if not pair.drawn_from]
        posted: dict[str, Calls] = {
            side: [(pair.prompts[index], pair.outcomes[index]) for pair in overall]
            for index, side in enumerate(self._policy.posted)
        }
        first, resting = not plan.status.epoch.pairs, bool(plan.status.vitals.fault)
        admitted = admit(pairs, first=first, resting=resting)
        empty = not any(pair.informative for pair in pairs)
        return Asked(rng, calls, empty, pairs, admitted, pairs, posted=posted)

    def consume(
        self, plan: Plan, asked: Asked, bet_on: Sequence[Pair]
    ) -> tuple[QueueChange, Counter[str]]:
        assert plan.selection
        chosen, reached = len(plan.selection.pairs), len(asked.pairs)
        ended_early = chosen and not asked.empty and (plan.trial or reached < chosen)
        return consume(plan.selection, reached if ended_early else None, bet_on)

    def why_no_pairs(self, plan: Plan) -> str | None:
        assert plan.selection
        if plan.selection.pairs:
            return None
        before = plan.status.last_error if plan.status.empty_rounds else None
        return traffic_problems.reason_after(plan.selection.why, before)

    def why_unscored(self, behavior: str, pairs: Sequence[Pair]) -> str:
        if isinstance(scorer := self.scorers[behavior], Provided):
            outcomes = (outcome for pair in pairs for outcome in pair.outcomes)
            posted = (reply.provided or {} for reply in outcomes if isinstance(reply, Reply))
            lacking = (scores for scores in posted if scorer.named not in scores)
            others = dict.fromkeys(name for scores in lacking for name in scores)
            wanted = scorer.named.casefold()
            alike = sorted(others, key=lambda name: -fuzz.ratio(name.casefold(), wanted))
            return traffic_problems.no_score(behavior, scorer.named, alike)
        if scorer.helper():
            return super().why_unscored(behavior, pairs)
        return f"rows lack what the behavior {behavior} is scored by; check what the sender posts"

    def update_no_data(self, connection: sa.Connection, summary: str) -> None:
        """Update the alert, since a policy often lacks traffic at first, and then gets bad rows."""
        for alert in outbox.firing(connection, self.name):
            if alert.kind == "no_data":
                is_new = traffic_problems.has_new_cause(alert.summary, summary)
                if is_new or traffic_problems.names_no_fault(alert.summary):
                    outbox.update_summary(connection, alert, summary, send=is_new)

    def warnings(self) -> Iterator[tuple[Place, str]]:
        otlp = self._policy.traffic.otlp if self._policy.traffic.rows == "replies" else None
        for index, scorer in enumerate(self.scorers.values()):
            if otlp and isinstance(scorer, Provided) and scorer.named not in otlp.scores:
                fix = (
                    f"add {scorer.named} to traffic.otlp.scores, unless evaluation events bring it"
                )
                yield ("behaviors", index, "scorer"), f"gets no score from spans; {fix}"
        if self._policy.traffic.settle < 10:
            yield (
                ("traffic", "settle"),
                "is short, and a reply that takes longer comes late"
                + ", so that it counts as lost" * (self._mode == "mirrored")
                + "; set it above the time that the slowest requests take to be posted",
            )

    def _shortage(self, why: str | None, stored: queue.Queue, status: PolicyStatus) -> str | None:
        if not stored.received:
            return traffic_problems.no_rows_yet(self.name, sample_row(self._loaded))
        return status.vitals.intake.mistagged or why if why == traffic_problems.NO_TAGS else why

    def _takes(self, header: RowHeader) -> bool:
        """Return whether a row is wanted. After an edit to shadow mode, the candidate's are not."""
        return self._mode != "shadow" or not header.side

    def _room(self, pairs: int) -> Capacity:
        rounds = int(BACKLOG_SECONDS * self._policy.schedule.rounds_per_day() / 86400)
        free = not self.paid_calls
        return Capacity(pairs, min(pairs * rounds, BACKLOG_PAIRS) * free, free)

    def _with_twins(
        self,
        connection: sa.Connection,
        headers: list[RowHeader],
        clock: Clock,
        expired: set[RowHeader],
    ) -> tuple[list[RowHeader], Mapping[tuple[str, int], bool]]:
        """Return the rows with any of their twins that went unread, and the twins that are gone."""
        twins = matching.twins_among(headers)
        single = {header.id for header in headers if header not in twins and clock.ready(header)}
        others, gone = queue.twins(connection, self.name, single)
        gone |= {(header.id, 1 - header.side): False for header in others if header in expired}
        return list({*headers, *others} - expired), gone

    def _read(self, connection: sa.Connection, key: bytes, matches: Sequence[MatchedRows]) -> Rows:
        wanted, rows = defaultdict(set), dict[RowHeader, tuple[Prompt, Outcome]]()
        for header in (row for match in matches for row in match.rows):
            wanted[header.batch].add(header)
        for number, body, sealed in queue.bodies(connection, self.name, wanted) if wanted else ():
            if lines := packing.unpack(body, sealed, key, self._loaded.queue_secret):
                rows |= {row: packing.read_line(lines[row.slot]) for row in wanted[number]}
        for header, scores in late_scores.of_rows(connection, self.name, rows).items():
            if isinstance(reply := rows[header][1], Reply):
                rows[header] = (
                    rows[header][0],
                    replace(reply, provided={**(reply.provided or {}), **scores}),
                )
        if template := self._policy.traffic.link:
            for header, (prompt, outcome) in rows.items():
                link = trace_link(template, prompt.id or "", SIDES[header.side])
                rows[header] = prompt, replace(outcome, link=link)
        return rows

    def _pair(self, match: MatchedRows, rows: Rows, views: Views) -> Pair:
        prompts, fed = [rows[row][0] for row in match.rows], views.fed(match.views)
        outcomes = {row.side: rows[row][1] for row in match.rows}
        origin = views.drawn_from(match.views) if self._mode == "canary" else None
        at = match.rows[-1].at
        if self._mode == "canary":
            return Pair(prompts[0], outcomes[0], outcomes[1], {}, origin, fed, prompts[1], at)
        if self._mode == "shadow":
            asked = NO_PROMPT if prompts[0].textless else NOT_ASKED
            return Pair(prompts[0], outcomes[0], asked, fed=fed, at=at)
        prompt = next((prompt for prompt in prompts if not prompt.textless), prompts[0])
        tags = dict.fromkeys(tag for prompt in prompts for tag in prompt.tags)
        prompt = replace(prompt, tags=tuple(tags))
        return Pair(prompt, outcomes.get(0, NO_TWIN), outcomes.get(1, NO_TWIN), fed=fed, at=at)
