"""This module has the daemon's HTTP routes. Plain functions run off the event loop."""

import json
import time
from dataclasses import asdict
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from monitor.config.fields import parse_pause
from monitor.daemon.http import candidates
from monitor.daemon.http.access import Access
from monitor.daemon.http.otlp import OtlpRoutes
from monitor.daemon.http.site import Site, number_in, page
from monitor.daemon.http.traffic import IngestLimiter, post_traffic
from monitor.daemon.http.view import DaemonView
from monitor.domain import acknowledging
from monitor.domain.errors import InputError, ShiftwatchError
from monitor.domain.groups import label
from monitor.domain.status import PolicyStatus
from monitor.pages.candidates import joint_verdict
from monitor.store import actions, epochs, incidents, outbox, views
from monitor.store.database import StoreError
from monitor.store.recent import latest_scores
from monitor.workflows.gate.hidden_means import hidden_mean


class JSONResponse(Response):
    """This response is in ASCII, since stored text may hold a lone surrogate, and UTF-8 cannot."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


class Api:
    def __init__(self, daemon: DaemonView, access: Access) -> None:
        self._daemon = daemon
        self._database = daemon.database
        self._access = access
        self._site = Site(daemon, access)

    def routes(self) -> list[Route]:
        policy, limiter = "/api/v1/policies/{name}", IngestLimiter(self._daemon)
        traffic = partial(post_traffic, self._daemon, self._access, limiter)
        spans = OtlpRoutes(self._daemon, self._access, limiter).post
        return [
            *self._site.routes(),
            Route(f"{policy}/traffic", traffic, methods=["POST"]),
            Route(f"{policy}/v1/traces", spans, methods=["POST"]),
            Route("/v1/traces", spans, methods=["POST"]),
            Route(f"{policy}/v1/logs", spans, methods=["POST"]),
            Route("/v1/logs", spans, methods=["POST"]),
            Route("/sign-in", self._access.sign_in),
            Route("/metrics", self.metrics),
            Route("/-/healthy", self.healthy),
            Route("/-/ready", self.ready),
            Route("/-/reload", self.reload, methods=["POST"]),
            Route("/api/v1/policies", self.policies),
            Route(policy, self.policy),
            Route(f"{policy}/incidents", self.incidents),
            Route(f"{policy}/incidents/{{number}}", self.incident),
            Route(f"{policy}/pairs", self.pairs),
            Route(f"{policy}/verdict", self.verdict),
            Route(f"{policy}/ack", self.ack, methods=["POST"]),
            Route(f"{policy}/pause", self.pause, methods=["POST"]),
        ]

    def metrics(self, _: Request) -> Response:
        return Response(self._daemon.metrics(), media_type="text/plain; version=0.0.4")

    async def healthy(self, _: Request) -> Response:
        if down := self._daemon.figures().tasks_down:
            return PlainTextResponse(f"background tasks are failing: {', '.join(down)}\n", 503)
        return PlainTextResponse("ok\n")

    def ready(self, _: Request) -> Response:
        if not self._daemon.ready:
            return PlainTextResponse("not ready\n", 503)
        with self._database.read() as connection:
            views.statuses(connection, [])
        return PlainTextResponse("ok\n")

    async def reload(self, request: Request) -> Response:
        self._access.require_write(request)
        if error := await self._daemon.reload():
            raise HTTPException(400, error)
        return JSONResponse({"policies": self._daemon.names})

    def policies(self, request: Request) -> Response:
        shown = self._site.statuses(text=self._access.may_read_text(request))
        return JSONResponse([status.to_json() for status in shown])

    def policy(self, request: Request) -> Response:
        name, text = self._site.name(request), self._access.may_read_text(request)
        with self._database.read() as connection:
            status = self._daemon.status(connection, name)
            alerts = outbox.recent(connection, name)
            details = {
                "alerts": [(alert if text else alert.without_text()).to_json() for alert in alerts],
                "actions": [
                    (action if text else action._replace(note="")).to_json()
                    for action in actions.recent(connection, name)
                ],
                "epochs": [epoch.to_json() for epoch in views.all_epochs(connection, name)],
                "history": views.history(connection, name, status.epoch.number),
            }
        if not text:
            status, details = status.without_text(), status.numbering.json(details)
        return JSONResponse(status.to_json() | details)

    def incidents(self, request: Request) -> Response:
        _, listed = self._site.list_incidents(request)
        return JSONResponse([incident.to_json() for incident in listed])

    def incident(self, request: Request) -> Response:
        with self._database.read() as connection:
            name = self._site.stored_name(connection, request)
            record = self._site.incident_record(connection, request, name)
        return JSONResponse(record.incident.to_json())

    def pairs(self, request: Request) -> Response:
        self._access.require_text(request)
        name, limit = self._site.name(request), min(number_in(request, "limit", 50), 1000)
        with self._database.read() as connection:
            epoch = number_in(request, "epoch", views.status(connection, name).epoch.number)
            rows = views.latest_pairs(connection, name, epoch, limit)
        return JSONResponse([{"position": row.position, **asdict(row.pair)} for row in rows])

    def verdict(self, request: Request) -> Response:
        """Always answer 200 with JSON. To Argo Rollouts, anything else is an error or a pass."""
        try:
            if not (names := candidates.members(self._daemon, request.path_params["name"])):
                return JSONResponse(self._verdict(request, self._site.name(request)))
            verdicts = {key: self._verdict(request, name) for key, name in names.items()}
        except (HTTPException, ShiftwatchError):
            return JSONResponse({"verdict": "unknown"})
        verdict = joint_verdict(one["verdict"] for one in verdicts.values())
        return JSONResponse({"verdict": verdict, "candidates": verdicts})

    def _verdict(self, request: Request, name: str) -> dict[str, Any]:
        status = self._status(name)
        status = status if self._access.may_read_text(request) else status.without_text()
        groups = request.query_params.get("clear_groups") not in ("false", "0")
        verdict = status.verdict(number_in(request, "min_pairs", 0), groups=groups)
        details: dict[str, object] = {"epoch": status.epoch.number, "pairs": status.epoch.pairs}
        if verdict == "undecided":
            details["tested"] = not status.withheld
            details["not_cleared"] = status.epoch.not_cleared(groups=groups)
            details |= {"withheld": status.withheld} if status.withheld else {}
        elif verdict == "shift":
            behaviors = status.epoch.behaviors
            details["shifted"] = [
                label(behavior.name, test.group) for behavior in behaviors for test in behavior.open
            ]
        elif any(behavior.groups for behavior in status.epoch.behaviors):
            details["groups_cleared"] = not status.epoch.not_cleared()
        limits = self._limits_of_pass(status) if verdict == "pass" else {}
        return {"verdict": verdict, **limits, **details}

    def _limits_of_pass(self, status: PolicyStatus) -> dict[str, list[str]]:
        """Return the means that have moved far within tolerance, and the tools that are rare."""
        with self._database.read() as connection:
            latest = latest_scores(connection, status)
        moved = (
            hidden_mean(spec, loaded.scorers[name], [one[name] for one in latest if name in one])
            for loaded in self._daemon.policies
            for spec in loaded.policy.behaviors
            if loaded.name == status.name and (name := spec.name)
        )
        rare = {tool for behavior in status.epoch.behaviors for tool in behavior.rare_tools}
        found = {"warnings": list(filter(None, moved)), "rare_tools": sorted(rare)}
        return {key: listed for key, listed in found.items() if listed}

    def ack(self, request: Request) -> Response:
        self._access.require_write(request)
        name, query, notes = self._site.name(request), request.query_params, list[str]()
        restart, every = (query.get(key) in ("true", "1") for key in ("restart", "all"))
        which = number_in(request, "incident", 0) if "incident" in query else None
        if which is not None and (restart or every):
            raise HTTPException(400, "incident is for one alert; leave out all and restart")
        with self._database.write(name) as connection:
            note, status = query.get("note", ""), views.status(connection, name)
            if restart:
                notes = acknowledging.restart_warnings(
                    status, incidents.reference_kind(connection, status)
                )
                epochs.accept(connection, name, time.time(), note)
            else:
                chosen: Any = "all" if every else which
                try:
                    epochs.acknowledge(connection, name, time.time(), chosen, note)
                except acknowledging.SeveralFiring as error:
                    problem = f"{error}\nAdd incident=N, or all=true."
                    firing = [incident.to_json() for incident in error.incidents]
                    return JSONResponse({"error": problem, "incidents": firing}, 409)
        return JSONResponse(self._status(name).to_json() | {"notes": notes})

    def pause(self, request: Request) -> Response:
        self._access.require_write(request)
        name, query = self._site.name(request), request.query_params
        seconds = parse_pause(query.get("for", ""))
        with self._database.write(name) as connection:
            epochs.pause(connection, name, seconds, time.time(), query.get("note", ""))
        return JSONResponse(self._status(name).to_json())

    def _status(self, name: str) -> PolicyStatus:
        with self._database.read() as connection:
            return self._daemon.status(connection, name)


def build_app(daemon: DaemonView, access: Access) -> Starlette:
    slash = Route("/{path:path}/", _without_slash, methods=["GET", "POST"])
    app = Starlette(
        routes=[*Api(daemon, access).routes(), slash],
        exception_handlers={HTTPException: _error, StoreError: _error, InputError: _error},
    )
    app.router.redirect_slashes = False
    return app


def _without_slash(request: Request) -> Response:
    """Redirect by a relative address, which stays under a proxy's path prefix."""
    last = quote(request.path_params["path"].rpartition("/")[2], safe="")
    if last in ("", ".", ".."):
        raise HTTPException(404)
    query = request.scope["query_string"].decode("latin-1")
    return RedirectResponse(f"../{last}{'?' * bool(query)}{query}")


def _error(request: Request, error: Exception) -> Response:
    """Answer an error with a page for a browser, and with JSON for anything else."""
    code, message, headers = 503, "the store is unavailable; see the daemon's log", None
    if isinstance(error, HTTPException):
        code, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, InputError):
        code, message = 400, str(error)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"error": message}, code, headers)
    heading = HTTPStatus(code).phrase
    message = "there is no page at this address" if message == "Not Found" else message
    response = page(request, "error.html", code, heading=heading.capitalize(), message=message)
    response.headers.update(headers or {})
    return response
