import secrets
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.common import FAILED, Json, emit, say
from monitor.domain.alerts import Alert


def test_alert(
    policy: Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.")],
    resolve_after: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Resolve it after this long.")
    ] = 0.0,
    as_json: Json = False,
) -> None:
    """Send a test alert down each of a policy's routes, and resolve it."""
    import asyncio

    from monitor.alerts.base import DeliveryError, Notifier, open_client
    from monitor.policy import receivers
    from monitor.policy.loaded import load_policy

    loaded = load_policy(policy)
    notifiers = receivers.notifiers(loaded)
    if not notifiers:
        raise loaded.document.error(("alerts",), "has no route; add one")
    name = loaded.name
    summary = f"{name}: this is a test of the alert route. Nothing has shifted."

    async def send(notifier: Notifier) -> str | None:
        alert = Alert(secrets.token_hex(16), "test", name, 0, None, summary, time.time())
        alert = replace(alert, severity="ticket" if "ticket" in notifier.severities else "page")
        try:
            async with open_client() as client:
                await notifier.send(client, alert)
                # Alertmanager says nothing of an alert that resolves before its group is sent.
                if notifier.resend is None or resolve_after:
                    await asyncio.sleep(resolve_after)
                    resolved = replace(alert, resolved_at=time.time(), reason="the test is over")
                    await notifier.send(client, resolved)
        except DeliveryError as error:
            return str(error)
        return None

    async def send_all() -> list[str | None]:
        return await asyncio.gather(*map(send, notifiers.values()))

    errors = dict(zip(notifiers, asyncio.run(send_all()), strict=True))
    if as_json:
        emit({route: {"delivered": not error, "error": error} for route, error in errors.items()})
    else:
        for route, error in errors.items():
            say(f"{route}: {error or 'delivered'}", "red" if error else None)
    raise typer.Exit(FAILED if any(errors.values()) else 0)
