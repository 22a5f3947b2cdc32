"""This module opens a policy's alert routes. A removed policy's routes are opened once more, to
tell them that its alerts are resolved.

A URL that is written in a policy may be a secret, so it is never stored. After the policy is
removed, such a route can be reached only while another policy names the same URL.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from monitor.alerts.base import Notifier
from monitor.alerts.notifiers import open_notifier
from monitor.config.policy import Policy
from monitor.config.routes import RouteSpec
from monitor.domain.messages import digest
from monitor.policy.loaded import LoadedPolicy

_ROUTE: TypeAdapter[RouteSpec] = TypeAdapter(RouteSpec)


def notifiers(loaded: LoadedPolicy) -> dict[str, Notifier]:
    opened = {}
    for index, name in enumerate(loaded.policy.route_names()):
        with loaded.document.at("alerts", index):
            opened[name] = open_notifier(loaded.policy.alerts[index])
    return opened


def describe(policy: Policy) -> Mapping[str, Any]:
    """Return what is stored of each route: its settings, and a hash in place of its URL."""
    return {
        name: {
            "settings": route.model_dump(mode="json", exclude={"url"}, exclude_unset=True),
            "url": _hash(policy.name, route.url) if "url" in route.model_fields_set else None,
        }
        for name, route in zip(policy.route_names(), policy.alerts, strict=True)
    }


def reopen(name: str, stored: Mapping[str, Any], others: Iterable[Policy]) -> dict[str, Notifier]:
    """Open those of the routes that `describe` stored which can still be reached."""
    urls = {_hash(name, route.url): route.url for other in others for route in other.alerts}
    opened = {}
    for route, description in stored.items():
        with suppress(KeyError, ValueError):  # The URL may be unknown, or its variable gone.
            url = {"url": urls[description["url"]]} if description["url"] else {}
            opened[route] = open_notifier(_ROUTE.validate_python(description["settings"] | url))
    return opened


def _hash(policy: str, url: str | None) -> str:
    return digest([policy, url])
