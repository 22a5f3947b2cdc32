"""This module has a notifier for each type of route."""

import asyncio
import hmac
import html
import json
import logging
import re
import time
from collections.abc import Callable
from typing import Any

import httpx

from monitor.alerts.base import DeliveryError, Notifier
from monitor.alerts.wording import examples_text, headline
from monitor.config.routes import AlertmanagerSpec, Route, RouteSpec
from monitor.domain.alerts import Alert
from monitor.domain.errors import InputError
from monitor.domain.proxies import proxies_for
from monitor.domain.text import shorten
from monitor.domain.times import timestamp


class Webhook(Notifier):
    """A `Webhook` posts the alert's JSON. With a secret, it signs the time and the body."""

    async def send(self, client: httpx.AsyncClient, alert: Alert) -> None:
        body, headers = json.dumps(alert.to_json()), {}
        if self._secret:
            now = str(int(time.time()))
            signature = hmac.digest(self._secret.encode(), f"{now}.{body}".encode(), "sha256")
            headers["x-shiftwatch-timestamp"] = now
            headers["x-shiftwatch-signature"] = f"sha256={signature.hex()}"
        await self.post(client, body, headers)


class Alertmanager(Notifier):
    """Alertmanager identifies an alert by its labels, so the figures go in annotations."""

    def __init__(self, spec: AlertmanagerSpec) -> None:
        super().__init__(spec)
        self.resend = spec.resend
        self._spec = spec
        path = "/api/v2/alerts"
        self._url = self._url.rstrip("/").removesuffix(path) + path

    async def send(self, client: httpx.AsyncClient, alert: Alert) -> None:
        labels = {
            **self._spec.labels,
            "alertname": "Shiftwatch" + alert.kind.title().replace("_", ""),
            "policy": alert.policy,
            "behavior": alert.behavior,
            "group": alert.evidence.get("group"),
            "severity": alert.severity,
            "alert_id": alert.id,
        }
        annotations = {
            "summary": alert.summary,
            "description": examples_text(alert),
            "reason": alert.reason,
            "note": alert.note,
        }
        # Alertmanager's own Slack template passes annotations on as markup.
        annotations = {
            key: text and text.replace("<", "‹").replace(">", "›")
            for key, text in annotations.items()
        }
        ends = alert.resolved_at or time.time() + max(4 * self._spec.resend, 300)
        body = {
            "labels": _without_empty(labels),
            "annotations": _without_empty(annotations),
            "startsAt": timestamp(min(alert.fired_at, ends)),
            "endsAt": timestamp(ends),
            "generatorURL": alert.link,
        }
        await self.post(client, json.dumps([_without_empty(body)]))


class Slack(Notifier):
    """`Slack` posts examples in escaped plain-text blocks, so no reply can mention a channel."""

    async def send(self, client: httpx.AsyncClient, alert: Alert) -> None:
        title = _slack_text(headline(alert))
        link = f"\n<{alert.link}|Open in shiftwatch>" if alert.link else ""
        texts: list[dict[str, Any]] = [{"type": "mrkdwn", "text": title + link, "verbatim": True}]
        texts += [
            {"type": "plain_text", "text": _slack_text(example), "emoji": False}
            for example in examples_text(alert).split("\n\n")
            if example
        ]
        blocks = [{"type": "section", "text": text} for text in texts]
        await self.post(client, json.dumps({"text": title, "blocks": blocks}))


class PagerDuty(Notifier):
    async def send(self, client: httpx.AsyncClient, alert: Alert) -> None:
        event: dict[str, Any] = {"routing_key": self._secret, "dedup_key": alert.id}
        event["event_action"] = "trigger" if alert.status == "firing" else "resolve"
        if alert.status == "firing":
            event["payload"] = {
                "summary": shorten(alert.summary, 1024),
                "source": alert.policy,
                "severity": "critical" if alert.severity == "page" else "warning",
                "timestamp": timestamp(alert.fired_at),
                "class": alert.kind,
                "custom_details": alert.to_json(),
            }
            event["links"] = [{"href": alert.link, "text": "shiftwatch"}] if alert.link else []
        await self.post(client, json.dumps(event))

    def refuses_for_good(self, status: int, answer: bytes) -> bool:
        """Take a 400 as final only if it blames another field than the routing key. PagerDuty
        answers 400 to a wrong key too, and a key can be corrected."""
        if status != 400:
            return super().refuses_for_good(status, answer)
        return b'"errors"' in answer and not re.search(rb"(?i)(?<!dedup_)(?<!dedup )key", answer)


class Apprise(Notifier):
    """`Apprise` sends no prompts or replies, since each of its services reads another markup."""

    def __init__(self, spec: Route) -> None:
        import apprise
        import requests

        super().__init__(spec)
        # Apprise takes no proxy. It sends by `requests`, which reads the variables at this place.
        vars(requests.sessions)["get_environ_proxies"] = lambda url, no_proxy: proxies_for(url)
        logging.getLogger("apprise").disabled = True  # Its messages may hold the URL.
        self._services = apprise.Apprise()
        if not self._services.add(self._url):
            raise InputError("is not a URL that Apprise knows; see its list of services")

    async def send(self, client: httpx.AsyncClient, alert: Alert) -> None:
        sending = asyncio.to_thread(
            self._services.notify,
            body=f"{headline(alert)}\n{alert.link or ''}".strip(),
            title=f"shiftwatch: {alert.policy}",
            notify_type="failure" if alert.status == "firing" else "success",
        )
        try:
            delivered = await asyncio.wait_for(sending, self._timeout)
        except TimeoutError:
            raise DeliveryError("TimeoutError") from None
        if not delivered:
            raise DeliveryError("the service did not accept it")


NOTIFIERS: dict[str, Callable[[Any], Notifier]] = {
    "alertmanager": Alertmanager,
    "apprise": Apprise,
    "pagerduty": PagerDuty,
    "slack": Slack,
    "webhook": Webhook,
}


def open_notifier(spec: RouteSpec) -> Notifier:
    """Return the notifier for a route's `type`. Raise `InputError` if a secret is missing."""
    return NOTIFIERS[spec.type](spec)


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _slack_text(text: str) -> str:
    """Escape the text, and cut it to fit a section's 3,000 characters with room for a link."""
    return shorten(html.escape(text, quote=False), 2500)
