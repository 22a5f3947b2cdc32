"""This module finds a model's API, its address and the variable with its key from its name."""

import ipaddress
import os
import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from monitor.config.fields import check_url
from monitor.domain.errors import InputError


class Vendor(NamedTuple):
    """A `Vendor` serves the models whose names begin with `pattern`. Its key is in the variable
    `PREFIX_API_KEY`, and `PREFIX_BASE_URL` replaces its address."""

    pattern: str
    api: str
    url: str
    prefix: str


VENDORS = (
    Vendor(r"(gpt-|o\d).*(-pro|codex)", "responses", "https://api.openai.com/v1", "OPENAI"),
    Vendor(r"(ft:)?(gpt-(?!oss)|chatgpt|o\d)", "openai", "https://api.openai.com/v1", "OPENAI"),
    Vendor("claude-", "anthropic", "https://api.anthropic.com", "ANTHROPIC"),
    Vendor("gemini-", "gemini", "https://generativelanguage.googleapis.com", "GEMINI"),
    Vendor(
        "(mi|mini|magi|code|dev)stral-|pixtral-", "openai", "https://api.mistral.ai/v1", "MISTRAL"
    ),
    Vendor("deepseek-", "openai", "https://api.deepseek.com/v1", "DEEPSEEK"),
    Vendor("grok-", "openai", "https://api.x.ai/v1", "XAI"),
)


def endpoint_of(
    model: str, api: str | None, url: str | None, key_env: str | None
) -> dict[str, Any]:
    """Return the keys of the endpoint. A vendor's key goes to no other host unless it is named."""
    named = (one for one in VENDORS if re.match(one.pattern, model))
    by_api = (one for one in VENDORS if one.api == api != "openai")
    vendor = next(named, None) or next(by_api, None)
    if not (vendor or url):
        fix = "give its address with --url, and the variable that has its key with --key-env"
        raise InputError(f"{model!r} is no model of a known vendor; {fix}")
    usual = os.environ.get(f"{vendor.prefix}_BASE_URL") or vendor.url if vendor else ""
    try:
        address = check_url(url or usual)
    except InputError as error:
        raise InputError(f"--url {error}") from None
    if vendor and not key_env:
        variable, host = f"{vendor.prefix}_API_KEY", urlsplit(address).hostname or ""
        if host == urlsplit(vendor.url).hostname or not url:
            key_env = variable
        elif (_is_local(host) or host == urlsplit(usual).hostname) and os.environ.get(variable):
            key_env = variable
    if key_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", key_env):
        raise InputError(
            "--key-env takes the name of a variable, such as MY_API_KEY, and not the key"
        )
    if key_env and not os.environ.get(key_env):
        name = key_env if key_env.isupper() else "the variable of --key-env"  # It may be a key.
        raise InputError(
            f"{name} is not set; export it with the API key, or name another with --key-env"
        )
    endpoint = {"api": api or (vendor.api if vendor else "openai"), "url": address, "model": model}
    return endpoint | ({"api_key_env": key_env} if key_env else {})


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def route_of(alert: str) -> dict[str, str]:
    """Return the route to a URL, or to the one in a variable of that name."""
    is_variable = bool(re.fullmatch(r"[A-Za-z_]\w*", alert))
    if not (url := os.environ.get(alert, "") if is_variable else alert):
        raise InputError("--alert takes a URL, or the name of a variable that is set to one")
    parts = urlsplit(url)
    kind = "webhook" if parts.scheme in ("http", "https", "") else "apprise"
    kind = "slack" if parts.hostname == "hooks.slack.com" else kind
    return {"type": kind, "url_env" if is_variable else "url": alert}
