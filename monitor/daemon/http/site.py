"""The status pages: who may see each, and what it is made of."""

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

from monitor.daemon.http import forms
from monitor.daemon.http.access import Access
from monitor.daemon.http.throttle import PageThrottle, ReportWorker
from monitor.daemon.http.view import DaemonView
from monitor.domain import attention, story
from monitor.domain.attention import Flag
from monitor.domain.errors import InputError, suggest
from monitor.domain.incidents import by_urgency, open_first
from monitor.domain.status import Epoch, PolicyStatus
from monitor.domain.topics import Topics
from monitor.incident import shown
from monitor.pages import groups
from monitor.pages.examples import in_full
from monitor.pages.html import HEADERS, RENEWING_HEADERS, render
from monitor.store import actions, evidence, incidents, views
from monitor.store.groups import read_topics
from monitor.store.incidents import IncidentRecord
from monitor.traffic.intake import sample_row

LISTED = 10


def number_in(request: Request, name: str, default: int) -> int:
    text = {**request.query_params, **request.path_params}.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise HTTPException(
            404 if name in request.path_params else 400, f"{name} must be a whole number"
        )
    return int(text)


def page(request: Request, template: str, status_code: int = 200, /, **values: Any) -> Response:
    """Links go by `root`, so that a proxy may serve the pages under any path."""
    root = "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"
    headers = RENEWING_HEADERS if template == "fleet.html" else HEADERS
    return HTMLResponse(render(template, root=root, **values), status_code, headers)


class Site:
    def __init__(self, daemon: DaemonView, access: Access) -> None:
        self._daemon = daemon
        self._database = daemon.database
        self._access = access
        self._apart = ReportWorker(daemon.database)

    def routes(self) -> list[Route]:
        spared, policy = PageThrottle(), "/policies/{name}"
        return [
            Route("/", spared(self.fleet)),
            Route(policy, spared(self.policy)),
            Route(f"{policy}/incidents", spared(self.incidents)),
            Route(f"{policy}/incidents/{{number}}", spared(self.incident)),
            Route(f"{policy}/behaviors/{{behavior}}", spared(self.behavior)),
            Route(f"{policy}/pairs/{{epoch}}/{{position}}", spared(self.pair)),
            Route(f"{policy}/actions", self.act, methods=["POST"]),
            Route(f"{policy}/report", self.report),
            Route(f"{policy}/plots/{{behavior}}.svg", self.plot),
        ]

    def name(self, request: Request) -> str:
        if request.path_params["name"] not in self._daemon.names:
            raise HTTPException(404, "no such policy")
        return request.path_params["name"]

    def stored_name(self, connection: sa.Connection, request: Request) -> str:
        """Incidents outlast their policy's file."""
        name = request.path_params["name"]
        known = name in self._daemon.names or name in views.names(connection)
        return name if known else self.name(request)

    def topics(self, connection: sa.Connection, request: Request, name: str) -> Topics:
        """Return the topics whose words this visitor may not read."""
        text = self._access.may_read_text(request)
        return Topics() if text else Topics(read_topics(connection, name))

    def statuses(self, *, text: bool = False) -> list[PolicyStatus]:
        with self._database.read() as connection:
            found = self._daemon.statuses(connection, self._daemon.names)
        return found if text else [status.without_text() for status in found]

    def fleet(self, request: Request) -> Response:
        text, error = self._access.may_read_text(request), self._daemon.reload_error
        show, search = request.query_params.get("show", "all"), request.query_params.get("q", "")
        every = sorted(((s, attention.flags(s)) for s in self.statuses(text=text)), key=_urgency)
        found = [own for own in every if _matches(*own, search)]
        counts = Counter(kind for _, flags in found for kind in {own.kind for own in flags})
        filters = [(kind, Flag(kind).label, counts[kind]) for kind in attention.KINDS]
        return page(
            request,
            "fleet.html",
            policies=[own for own in found if show in ("all", *(flag.kind for flag in own[1]))],
            filters=[("all", "in all", len(found)), *(f for f in filters if f[2] or f[0] == show)],
            show=show,
            search=search,
            total=len(every),
            now=time.time(),
            urgent=sum(flags[0].kind in attention.URGENT for _, flags in every),
            reload_error=error if text or not error else "See the daemon's log.",
            dashboard=self._daemon.links.dashboard(),
        )

    def policy(self, request: Request) -> Response:
        name, text = self.name(request), self._reads_text(request)
        with self._database.read() as connection:
            status = self._daemon.status(connection, name)
            epoch = _chosen(connection, request, status)
            stored = incidents.listed(connection, name, epoch.number)
            numbered = self.topics(connection, request, name).incident
            own = sorted(map(numbered, stored), key=by_urgency)
            lead = own[0] if own and (epoch.ended_at or not own[0].ended_at) else None
            places = lead.examples[:1] if lead and text else ()
            # A past epoch's page has nothing that came after it.
            until = epoch.number if epoch.ended_at else None
            newest = map(
                numbered, incidents.listed(connection, name, limit=LISTED, last_epoch=until)
            )
            still_open = [incident for incident in own if not incident.ended_at]
            return page(
                request,
                "policy.html",
                **self._state(connection, request, status, text),
                epoch=epoch,
                lead=lead,
                others=own[1:] if lead else (),
                examples=shown.examples(connection, name, lead.behavior, places) if lead else (),
                behaviors=shown.behaviors(
                    connection, status, epoch, stored, epoch.behaviors, text=text
                ),
                incidents=open_first({i.number: i for i in (*newest, *still_open)}.values()),
                done=actions.recent(connection, name, until, LISTED),
                epochs=views.epoch_list(connection, name, epoch.number + LISTED // 2, LISTED),
            )

    def incidents(self, request: Request) -> Response:
        with self._database.read() as connection:
            name, before = self.stored_name(connection, request), number_in(request, "before", 0)
            found = incidents.listed(connection, name, limit=100, before=before or None)
            found = list(map(self.topics(connection, request, name).incident, found))
        values = {"incidents": open_first(found), "oldest": found[-1].number if found else 0}
        running = name in self._daemon.names
        return page(request, "incidents.html", name=name, running=running, **values)

    def incident(self, request: Request) -> Response:
        with self._database.read() as connection:
            name, text = self.stored_name(connection, request), self._reads_text(request)
            dossier = self.dossier(connection, request, name)
            own, status = dossier.incident, self._daemon.status(connection, name)
            epoch = views.epoch(connection, name, own.epoch)
            behavior = next(b for b in epoch.behaviors if b.name == own.behavior)
            others = [
                i for i in incidents.listed(connection, name, own.epoch) if i.number != own.number
            ]
            rows = groups.rows_of(dossier.groups, behavior.group_threshold, [own])
            examples = shown.examples(connection, name, own.behavior, own.examples * text)
            return page(
                request,
                "incident.html",
                **self._state(connection, request, status, text),
                incident=own,
                others=open_first(map(self.topics(connection, request, name).incident, others)),
                running=name in self._daemon.names,
                examples=examples,
                no_examples="" if examples or not text else shown.why_no_examples(connection, own),
                groups=groups.with_numbers(rows, status.numbering, text=True),
                course=shown.course(dossier),
                events=shown.events(
                    own, actions.recent(connection, name, own.epoch), status.versions
                ),
                advice=shown.advice(own, status),
            )

    def dossier(self, connection: sa.Connection, request: Request, name: str) -> IncidentRecord:
        try:
            found = incidents.dossier(connection, name, number_in(request, "number", 0))
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        topics = self.topics(connection, request, name)
        return IncidentRecord(
            topics.incident(found.incident), found.scores, topics.groups(found.groups)
        )

    def behavior(self, request: Request) -> Response:
        name, text = self.name(request), self._reads_text(request)
        with self._database.read() as connection:
            status = self._daemon.status(connection, name)
            epoch, wanted = _chosen(connection, request, status), request.path_params["behavior"]
            known = {own.name: own for own in epoch.behaviors}
            if wanted not in known:
                raise HTTPException(404, f"no such behavior; {suggest(wanted, known)}")
            found = incidents.listed(connection, name, epoch.number)
            (view,) = shown.behaviors(connection, status, epoch, found, [known[wanted]], text=text)
            count, bars, places = shown.lately(connection, name, epoch, known[wanted])
            examples = shown.examples(connection, name, wanted, places * text)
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
        return HTMLResponse(await self._apart.make(request, policy=name, **job), headers=HEADERS)

    async def plot(self, request: Request) -> Response:
        job = {"epoch": number_in(request, "epoch", 0) or None, "policy": self.name(request)}
        image = await self._apart.make(request, plot=request.path_params["behavior"], **job)
        return Response(image, media_type="image/svg+xml", headers=HEADERS)

    def _reads_text(self, request: Request) -> bool:
        """Asks for the token if there is one. If not, the page goes without text."""
        if self._access.token:
            self._access.require_text(request)
        return self._access.may_read_text(request)

    def _state(
        self, connection: sa.Connection, request: Request, status: PolicyStatus, text: bool
    ) -> dict[str, Any]:
        """What a page needs to say how a policy stands, and to act on it."""
        status = status if text else status.without_text()
        return {
            "policy": status,
            "flags": attention.flags(status),
            "form": forms.form_for(connection, self._access, request, status),
            "dashboard": self._daemon.links.dashboard(status.name),
            "text": text,
            "sample": self._sample(status),
        }

    def _sample(self, status: PolicyStatus) -> str:
        """Return a command that posts a first pair, if the policy has never had a row."""
        if not status.traffic or status.traffic.total("received"):
            return ""
        loaded = next((e for e in self._daemon.policies if e.name == status.name), None)
        if not loaded:
            return ""
        row = sample_row(loaded)
        body = "\n".join(json.dumps(row | {"side": side}) for side in loaded.policy.posted)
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
        texts += [story.what(incident), story.now(incident), incident.severity]
        texts += filter(None, [incident.group, *incident.lies_in, *incident.covers])
    shown, wanted = (unicodedata.normalize("NFKC", t).casefold() for t in (" ".join(texts), search))
    return all(word in shown for word in wanted.split())


def _chosen(connection: sa.Connection, request: Request, status: PolicyStatus) -> Epoch:
    number = number_in(request, "epoch", status.epoch.number)
    if not 1 <= number <= status.epoch.number:
        raise HTTPException(404, "no such epoch")
    if number == status.epoch.number:
        return status.epoch
    return views.epoch(connection, status.name, number)
