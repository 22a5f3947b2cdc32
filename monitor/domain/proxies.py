"""This module chooses the proxy for a request. Every HTTP library reads the environment's variables
in another way, so none of them is left to read those."""

import ipaddress
import re
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

_PORTS = {"http": 80, "https": 443}
_ENTRY = re.compile(r"(?:(\w+)://)?(?:\[(.+)\]|([^:]+)|(.*:.*:.*))(?::(\d+))?")
"""An entry of NO_PROXY has a scheme, one of three kinds of host, and a port."""


def proxies_for(url: str) -> dict[str, str]:
    """Return the proxies that the environment names, by scheme, unless the URL is exempt."""
    proxies = urllib.request.getproxies()
    parts = urlsplit(url)
    host, port = (parts.hostname or "").rstrip("."), parts.port or _PORTS.get(parts.scheme)
    entries = proxies.get("no", "").lower().replace(",", " ").split()
    if any(_covers(entry, parts.scheme, host, port) for entry in entries):
        return {}
    # Without variables, macOS has proxies and exemptions in its system settings.
    if not urllib.request.getproxies_environment() and urllib.request.proxy_bypass(host):
        return {}
    return {
        scheme: address if "://" in address else f"http://{address}"
        for scheme, address in proxies.items()
        if scheme in (*_PORTS, "all")
    }


def proxy_for(url: str) -> str | None:
    """Return the URL of the proxy, or None for a request that goes directly."""
    proxies = proxies_for(url)
    return proxies.get(urlsplit(url).scheme) or proxies.get("all")


def _covers(entry: str, scheme: str, host: str, port: int | None) -> bool:
    if not (match := _ENTRY.fullmatch(entry.rstrip("/"))):
        return False
    if match[1] not in (None, "all", scheme) or (match[5] and int(match[5]) != port):
        return False
    if (name := match[2] or match[3] or match[4]) == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(f".{name.lstrip('*.').rstrip('.')}")
    with suppress(ValueError):
        return address in ipaddress.ip_network(name, strict=False)
    return False
