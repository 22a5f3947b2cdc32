"""The status pages: what each one reads from the store."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from monitor.daemon.access import Access
from monitor.daemon.view import DaemonView
from monitor.domain.status import Epoch, PolicyStatus
from monitor.incident.evidence import case_of, figures_of
from monitor.pages.html import HEADERS, render
from monitor.store import outbox, views

_URGENCY = {"shift": 0, "no_data": 1, "watching": 2}


def number_in(request: Request, name: str, default: int) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise HTTPException(400, f"{name} must be a whole number")
    return int(text)


class Site:
    def __init__(self, daemon: DaemonView, access: Access) -> None:
        self._daemon = daemon
        self._database = daemon.database
        self._access = access

    def routes(self) -> list[Route]:
        return [
            Route("/", self.fleet),
            Route("/policies/{name}", self.policy),
            Route("/policies/{name}/report", self.report),
            Route("/policies/{name}/plots/{behavior}.svg", self.plot),
        ]

    def name(self, request: Request) -> str:
        if request.path_params["name"] not in self._daemon.names:
            raise HTTPException(404, "no such policy")
        return request.path_params["name"]

    def statuses(self, *, text: bool = False) -> list[PolicyStatus]:
        with self._database.read() as connection:
            found = self._daemon.statuses(connection, self._daemon.names)
        return found if text else [status.without_text() for status in found]

    def fleet(self, request: Request) -> Response:
        text, error = self._access.may_read_text(request), self._daemon.reload_error
        page = render(
            "fleet.html",
            policies=sorted(self.statuses(text=text), key=lambda status: _URGENCY[status.state]),
            reload_error=error if text or not error else "See the daemon's log.",
        )
        return HTMLResponse(page, headers=HEADERS)

    def policy(self, request: Request) -> Response:
        """Shows examples only to those who may read them; asks for the token if there is one."""
        name, text = self.name(request), self._access.may_read_text(request)
        if self._access.token:
            self._access.require_text(request)
        with self._database.read() as connection:
            status = self._daemon.status(connection, name)
            epochs = views.all_epochs(connection, name)
            epoch = _chosen(request, epochs)
            behaviors = [
                (behavior, figures_of(connection, name, epoch, behavior))
                for behavior in sorted(epoch.behaviors, key=lambda b: not b.evidence.shifted)
            ]
            alerts = outbox.recent(connection, name, epoch=epoch.number)
        page = render(
            "policy.html",
            policy=status if text else status.without_text(),
            epoch=epoch,
            epochs=epochs[::-1],
            behaviors=behaviors,
            alerts=alerts if text else [alert.without_text() for alert in alerts],
            text=text,
        )
        return HTMLResponse(page, headers=HEADERS)

    def report(self, request: Request) -> Response:
        from monitor.incident.report import stored_report

        self._access.require_text(request)
        name, epoch = self.name(request), number_in(request, "epoch", 0)
        with self._database.read() as connection:
            report = stored_report(connection, name, epoch or None)
        return HTMLResponse(report.to_html(report.to_json()), headers=HEADERS)

    def plot(self, request: Request) -> Response:
        name, wanted = self.name(request), request.path_params["behavior"]
        with self._database.read() as connection:
            epoch = _chosen(request, views.all_epochs(connection, name))
            behavior = next((b for b in epoch.behaviors if b.name == wanted), None)
            if behavior is None:
                raise HTTPException(404, "no such behavior")
            case = case_of(connection, name, epoch, behavior, "")
        label = "witness value" if behavior.vector else wanted
        image = case.plot(f"{label}, over {len(case.pairs):,} {behavior.unit}")
        return Response(image, media_type="image/svg+xml", headers=HEADERS)


def _chosen(request: Request, epochs: list[Epoch]) -> Epoch:
    number = number_in(request, "epoch", epochs[-1].number)
    if not 1 <= number <= len(epochs):
        raise HTTPException(404, "no such epoch")
    return epochs[number - 1]
