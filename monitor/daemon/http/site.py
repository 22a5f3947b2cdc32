"""This module serves the status pages: it checks who may see each, and gathers its content."""

import json
import shlex
import time
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from monitor.daemon.http import candidates, forms
from monitor.daemon.http.access import Access
from monitor.daemon.http.throttle import PageThrottle, ReportWorker
from monitor.daemon.http.view import DaemonView
from monitor.domain import attention, sentences
from monitor.domain.attention import Flag
from monitor.domain.errors import InputError, suggest
from monitor.domain.incidents import Incident, by_urgency, open_first
from monitor.domain.status import Epoch, PolicyStatus
from monitor.domain.topics import Topics
from monitor.incident import page_data
from monitor.pages import groups
from monitor.pages.examples import in_full
from monitor.pages.html import HEADERS, RENEWING_HEADERS, render
from monitor.store import actions, evidence, incidents, views
from monitor.store.groups import read_topics
from monitor.store.incidents import IncidentRecord
from monitor.traffic.intake import sample_row

MAX_LISTED = 10


def number_in(request: Request, name: str, default: int) -> int:
    text = {**request.query_params, **request.path_params}.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        code = 404 if name in request.path_params else 400
        raise HTTPException(code, f"{name} must be a whole number")
    return int(text)


def page(request: Request, template: str, status_code: int = 200, /, **values: Any) -> Response:
    """Render a page. Its links are relative, so that a proxy may serve it under any path."""
    root = "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"
    headers = RENEWING_HEADERS if template == "fleet.html" else HEADERS
    return HTMLResponse(render(template, root=root, **values), status_code, headers)


class Site:
    def __init__(self, daemon: DaemonView, access: Access) -> None:
        self._daemon = daemon
        self._database = daemon.database
        self._access = access
        self._report_worker = ReportWorker(daemon.database)

    def routes(self) -> list[Route]:
        throttled, policy = PageThrottle(), "/policies/{name}"
        return [
            Route("/", throttled(self.fleet)),
            Route(policy, throttled(self.policy)),
            Route(f"{policy}/incidents", throttled(self.incidents)),
            Route(f"{policy}/incidents/{{number}}", throttled(self.incident)),
            Route(f"{policy}/behaviors/{{behavior}}", throttled(self.behavior)),
            Route(f"{policy}/pairs/{{epoch}}/{{position}}", throttled(self.pair)),
            Route(f"{policy}/actions", self.act, methods=["POST"]),
            Route(f"{policy}/report", self.report),
            Route(f"{policy}/plots/{{behavior}}.svg", self.plot),
        ]

    def name(self, request: Request) -> str:
        if request.path_params["name"] not in self._daemon.names:
            raise HTTPException(404, "no such policy")
        return request.path_params["name"]

    def stored_name(self, connection: sa.Connection, request: Request) -> str:
        """Return the name of a running or a stored policy, since incidents outlast its file."""
        name = request.path_params["name"]
        known = name in self._daemon.names or name in views.names(connection)
        return name if known else self.name(request)

    def topics(self, connection: sa.Connection, request: Request, name: str) -> Topics:
        """Return the topics whose names must be replaced by numbers for this visitor."""
        text = self._access.may_read_text(request)
        return Topics() if text else Topics(read_topics(connection, name))

    def statuses(self, *, text: bool = False) -> list[PolicyStatus]:
        with self._database.read() as connection:
            statuses = self._daemon.statuses(connection, self._daemon.names)
        return statuses if text else [status.without_text() for status in statuses]

    def fleet(self, request: Request) -> Response:
        text, error = self._access.may_read_text(request), self._daemon.reload_error
        show, search = request.query_params.get("show", "all"), request.query_params.get("q", "")
        rows = [(status, attention.flags(status)) for status in self.statuses(text=text)]
        rows.sort(key=_urgency)
        matching = [row for row in rows if _matches(*row, search)]
        counts = Counter(kind for _, flags in matching for kind in {flag.kind for flag in flags})
        kinds = (kind for kind in attention.KINDS if counts[kind] or kind == show)
        filters = [(kind, Flag(kind).label, counts[kind]) for kind in kinds]
        return page(
            request,
            "fleet.html",
            policies=[row for row in matching if show in ("all", *(flag.kind for flag in row[1]))],
            filters=[("all", "in all", len(matching)), *filters],
            show=show,
            search=search,
            total=len(rows),
            families=sorted({one.family.name for one in self._daemon.policies if one.family}),
            now=time.time(),
            urgent=sum(flags[0].kind in attention.URGENT for _, flags in rows),
            reload_error=error if text or not error else "See the daemon's log.",
            dashboard=self._daemon.links.dashboard(),
        )

    def policy(self, request: Request) -> Response:
        if candidates.members(self._daemon, family := request.path_params["name"]):
            with self._database.read() as connection:
                table = candidates.table(self._daemon, connection, family)
            return page(request, "candidates.html", table=table)
        name, text = self.name(request), self._reads_text(request)
        with self._database.read() as connection:
            status = self._daemon.status(connection, name)
            epoch = _chosen_epoch(connection, request, status)
            stored = incidents.listed(connection, name, epoch.number)
            numbered = self.topics(connection, request, name).incident
            ranked = sorted(map(numbered, stored), key=by_urgency)
            lead = ranked[0] if ranked and (epoch.ended_at or not ranked[0].ended_at) else None
            places = lead.examples[:1] if lead and text else ()
            # A past epoch's page has nothing that came after it.
            until = epoch.number if epoch.ended_at else None
            newest = incidents.listed(connection, name, limit=MAX_LISTED, last_epoch=until)
            still_open = [incident for incident in ranked if not incident.ended_at]
            listed = {incident.number: incident for incident in map(numbered, newest)}
            listed |= {incident.number: incident for incident in still_open}
            return page(
                request,
                "policy.html",
                **self._state(connection, request, status, text),
                epoch=epoch,
                lead=lead,
                others=ranked[1:] if lead else (),
                examples=page_data.examples(connection, name, lead.behavior, places)
                if lead
                else (),
                behaviors=page_data.behaviors(
                    connection, status, epoch, stored, epoch.behaviors, text=text
                ),
                incidents=open_first(listed.values()),
                done=actions.recent(connection, name, until, MAX_LISTED),
                epochs=views.epoch_list(
                    connection, name, epoch.number + MAX_LISTED // 2, MAX_LISTED
                ),
            )

    def list_incidents(self, request: Request) -> tuple[str, list[Incident]]:
        with self._database.read() as connection:
            name, before = self.stored_name(connection, request), number_in(request, "before", 0)
            listed = incidents.listed(connection, name, limit=100, before=before or None)
            return name, list(map(self.topics(connection, request, name).incident, listed))

    def incidents(self, request: Request) -> Response:
        name, listed = self.list_incidents(request)
        values = {"incidents": open_first(listed), "oldest": listed[-1].number if listed else 0}
        running = name in self._daemon.names
        return page(request, "incidents.html", name=name, running=running, **values)

    def incident(self, request: Request) -> Response:
        with self._database.read() as connection:
            name, text = self.stored_name(connection, request), self._reads_text(request)
            record = self.incident_record(connection, request, name)
            incident, status = record.incident, self._daemon.status(connection, name)
            epoch = views.epoch(connection, name, incident.epoch)
            behavior = {behavior.name: behavior for behavior in epoch.behaviors}[incident.behavior]
            listed = incidents.listed(connection, name, incident.epoch)
            others = [other for other in listed if other.number != incident.number]
            rows = groups.rows_of(record.groups, behavior.group_threshold, [incident])
            examples = page_data.examples(
                connection, name, incident.behavior, incident.examples * text
            )
            recent_actions = actions.recent(connection, name, incident.epoch)
            why = page_data.why_no_examples(connection, incident) if text and not examples else ""
            return page(
                request,
                "incident.html",
                **self._state(connection, request, status, text),
                incident=incident,
                others=open_first(map(self.topics(connection, request, name).incident, others)),
                running=name in self._daemon.names,
                examples=examples,
                no_examples=why,
                groups=groups.with_numbers(rows, status.numbering, text=True),
                course=page_data.score_chart(record),
                events=page_data.timeline_events(incident, recent_actions, status.versions),
                advice=page_data.advice(incident, status),
            )

    def incident_record(
        self, connection: sa.Connection, request: Request, name: str
    ) -> IncidentRecord:
        try:
            record = incidents.read_record(connection, name, number_in(request, "number", 0))
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        topics = self.topics(connection, request, name)
        incident = topics.incident(record.incident)
        return IncidentRecord(incident, record.scores, topics.groups(record.groups))

    def behavior(self, request: Request) -> Response:
        name, text = self.name(request), self._reads_text(request)
        with self._database.read() as connection:
            status = self._daemon.status(connection, name)
            epoch = _chosen_epoch(connection, request, status)
            wanted = request.path_params["behavior"]
            known = {behavior.name: behavior for behavior in epoch.behaviors}
            if wanted not in known:
                raise HTTPException(404, f"no such behavior; {suggest(wanted, known)}")
            listed = incidents.listed(connection, name, epoch.number)
            (view,) = page_data.behaviors(
                connection, status, epoch, listed, [known[wanted]], text=text
            )
            count, bars, places = page_data.recent_scores(connection, name, epoch, known[wanted])
            examples = page_data.examples(connection, name, wanted, places * text)
        values = {"view": view, "compared": count, "bars": bars, "examples": examples}
        return page(request, "behavior.html", name=name, epoch=epoch, **values)

    def pair(self, request: Request) -> Response:
        self._access.require_text(request)
        epoch, position = (number_in(request, key, 0) for key in ("epoch", "position"))
        old = number_in(request, "old_epoch", epoch), number_in(request, "old_position", position)
        with self._database.read() as connection:
            name = self.stored_name(connection, request)
            rows = evidence.examples(connection, name, (((epoch, position), old),))
        if not rows:
            raise HTTPException(404, "no such pair is stored")
        values = {"row": rows[0], "texts": in_full(rows[0].pair), "history": old != rows[0].place}
        return page(request, "pair.html", name=name, **values)

    async def act(self, request: Request) -> Response:
        return await forms.submit(self._database, self._access, request, self.name(request))

    async def report(self, request: Request) -> Response:
        self._access.require_text(request)
        job = {key: number_in(request, key, 0) or None for key in ("epoch", "incident")}
        name = request.path_params["name"] if job["incident"] else self.name(request)
        html = await self._report_worker.make(request, policy=name, **job)
        return HTMLResponse(html, headers=HEADERS)

    async def plot(self, request: Request) -> Response:
        job = {"epoch": number_in(request, "epoch", 0) or None, "policy": self.name(request)}
        image = await self._report_worker.make(request, plot=request.path_params["behavior"], **job)
        return Response(image, media_type="image/svg+xml", headers=HEADERS)

    def _reads_text(self, request: Request) -> bool:
        """Require the token if the daemon has one, and return whether the page may show text."""
        if self._access.token:
            self._access.require_text(request)
        return self._access.may_read_text(request)

    def _state(
        self, connection: sa.Connection, request: Request, status: PolicyStatus, text: bool
    ) -> dict[str, Any]:
        """Return what a page needs to show a policy's state, and to act on it."""
        status = status if text else status.without_text()
        return {
            "policy": status,
            "flags": attention.flags(status),
            "form": forms.form_for(connection, self._access, request, status),
            "dashboard": self._daemon.links.dashboard(status.name),
            "text": text,
            "family": next(
                (one.family for one in self._daemon.policies if one.name == status.name), None
            ),
            "sample": self._sample(status),
        }

    def _sample(self, status: PolicyStatus) -> str:
        """Return a command that posts a first pair, if the policy has never had a row."""
        if not status.traffic or status.traffic.total("received"):
            return ""
        running = {loaded.name: loaded for loaded in self._daemon.policies}
        if not (loaded := running.get(status.name)):
            return ""
        row = sample_row(loaded)
        sides = [{}] if loaded.policy.lag else [{"side": side} for side in loaded.policy.posted]
        body = "\n".join(json.dumps(row | side) for side in sides)
        token = "SHIFTWATCH_TRAFFIC_TOKEN" if self._access.traffic_token else "SHIFTWATCH_TOKEN"
        url = f"{self._daemon.links.pages}/api/v1/policies/{status.name}/traffic"
        return f'curl {url} -H "Authorization: Bearer ${token}" --data-binary {shlex.quote(body)}'


def _urgency(row: tuple[PolicyStatus, Sequence[Flag]]) -> tuple[float, ...]:
    status, flags = row
    worst = by_urgency(status.incidents[0]) if status.incidents else ()
    return attention.KINDS.index(flags[0].kind), *worst


def _matches(status: PolicyStatus, flags: Sequence[Flag], search: str) -> bool:
    """Return whether a policy's row has every word. The status is the one that this visitor is
    shown, so a search can find nothing that is hidden from them."""
    texts = [status.name, *(behavior.name for behavior in status.epoch.behaviors)]
    texts += [f"{flag.label} {flag.why}" for flag in flags]
    for incident in status.incidents:
        texts += [sentences.what(incident), sentences.now(incident), incident.severity]
        texts += filter(None, [incident.group, *incident.lies_in, *incident.covers])
    haystack = unicodedata.normalize("NFKC", " ".join(texts)).casefold()
    words = unicodedata.normalize("NFKC", search).casefold().split()
    return all(word in haystack for word in words)


def _chosen_epoch(connection: sa.Connection, request: Request, status: PolicyStatus) -> Epoch:
    number = number_in(request, "epoch", status.epoch.number)
    if not 1 <= number <= status.epoch.number:
        raise HTTPException(404, "no such epoch")
    if number == status.epoch.number:
        return status.epoch
    return views.epoch(connection, status.name, number)
