"""Reaching a policy's receivers; also a removed one's, to tell them that its alerts are resolved.

A URL that is written in a policy may be a secret, so it is never stored. Such a route can be
reached only while another policy names the same receiver.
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
    found = {}
    for index, name in enumerate(loaded.policy.route_names()):
        with loaded.document.at("alerts", index):
            found[name] = open_notifier(loaded.policy.alerts[index])
    return found


def describe(policy: Policy) -> Mapping[str, Any]:
    """By route: its settings without the URL, and for a written URL a hash."""
    return {
        name: {
            "settings": route.model_dump(mode="json", exclude={"url"}, exclude_unset=True),
            "url": _hash(policy.name, route.url) if "url" in route.model_fields_set else None,
        }
        for name, route in zip(policy.route_names(), policy.alerts, strict=True)
    }


def reopen(name: str, stored: Mapping[str, Any], others: Iterable[Policy]) -> dict[str, Notifier]:
    """The routes out of `describe` that can still be reached."""
    urls = {_hash(name, route.url): route.url for other in others for route in other.alerts}
    found = {}
    for route, known in stored.items():
        with suppress(KeyError, ValueError):  # the URL is not known, or a variable is gone too
            url = {"url": urls[known["url"]]} if known["url"] else {}
            found[route] = open_notifier(_ROUTE.validate_python(known["settings"] | url))
    return found


def _hash(policy: str, url: str | None) -> str:
    return digest([policy, url])
