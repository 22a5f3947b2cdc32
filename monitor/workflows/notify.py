"""`test-alert` sends a test alert down each of a policy's routes."""

import asyncio
import secrets
import time
from dataclasses import replace

from monitor.alerts.base import DeliveryError, Notifier, open_client
from monitor.domain.alerts import Alert
from monitor.policy import receivers
from monitor.policy.loaded import LoadedPolicy


async def send_test_alerts(loaded: LoadedPolicy, resolve_after: float) -> dict[str, str | None]:
    """Return each route's error, or None where the alert was delivered."""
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

    return dict(zip(notifiers, await asyncio.gather(*map(send, notifiers.values())), strict=True))
