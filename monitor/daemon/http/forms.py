"""This module handles the forms with which a person acts from a page."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl

import sqlalchemy as sa
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from monitor.config.fields import parse_duration
from monitor.daemon.http.access import Access
from monitor.domain import acknowledging
from monitor.domain.status import PolicyStatus
from monitor.store import epochs, incidents, views
from monitor.store.database import Database

MAX_BYTES = 32_768
_STALE = "{} since this page was loaded, so nothing was done; go back, reload it and look again"


class Form(NamedTuple):
    """`Form` has what a page's forms need: whether acting is `possible`, the `hidden` fields, the
    kind of `reference`, and the warnings to show before `accepting` the model."""

    possible: bool
    hidden: Mapping[str, object]
    reference: str
    accepting: Sequence[str]


def form_for(
    connection: sa.Connection, access: Access, request: Request, status: PolicyStatus
) -> Form:
    hidden = {
        "epoch": status.epoch.number,
        "seen": _newest_incident(status),
        "incident": request.path_params.get("number", ""),
        **({"proof": proof} if (proof := access.csrf_token_for(request)) else {}),
    }
    reference = incidents.reference_kind(connection, status)
    return Form(
        bool(access.token), hidden, reference, acknowledging.restart_warnings(status, reference)
    )


async def submit(database: Database, access: Access, request: Request, name: str) -> Response:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BYTES:
            raise HTTPException(413, f"the form is larger than {MAX_BYTES:,} bytes")
    fields = dict(parse_qsl(body.decode(errors="replace")))
    access.require_form(request, fields)
    await asyncio.to_thread(_act, database, name, fields)
    number = fields.get("incident", "")
    return RedirectResponse(f"incidents/{number}" if number.isdecimal() else f"../{name}", 303)


def _act(database: Database, name: str, fields: Mapping[str, str]) -> None:
    """Do what a form asks. A phone may show a page that is hours old, or send a form twice, so this
    refuses to silence an incident that the page did not show."""
    action, note, now = fields.get("action"), fields.get("note", ""), time.time()
    note = note.replace("\r\n", "\n")
    with database.write(name) as connection:
        status = views.status(connection, name)
        if action in ("ack", "accept"):
            if fields.get("epoch") != str(status.epoch.number):
                raise HTTPException(409, _STALE.format("a new epoch has begun"))
            if fields.get("seen") != str(_newest_incident(status)):
                raise HTTPException(409, _STALE.format("another incident has begun"))
            if action == "accept":
                epochs.accept(connection, name, now, note)
            else:
                which = fields.get("which") or fields.get("incident", "")
                number = int(which) if which.isdecimal() and len(which) < 10 else None
                epochs.acknowledge(connection, name, now, "all" if which == "all" else number, note)
        elif action in ("pause", "resume"):
            seconds = parse_duration(fields.get("for", "")) if action == "pause" else 0
            epochs.pause(connection, name, seconds, now, note)
        else:
            raise HTTPException(400, "the action must be ack, accept, pause or resume")


def _newest_incident(status: PolicyStatus) -> int:
    return max((incident.number for incident in status.incidents), default=0)
