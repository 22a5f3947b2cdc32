"""This module finds credentials that are written into an endpoint's URL, headers or body.

They are recognized by their names or values, and left out of the endpoint's identity, so that
rotating one starts no epoch. A credential that is not recognized counts as a setting.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus, urlsplit

_NAME = re.compile(
    r"(key|token|secret|pass|password|passwd|passphrase|pwd|auth|authorization|authentication"
    r"|credentials?|signature|cookie|jwt|bearer|^sig)$"
)
# These settings are only named like a credential.
_SETTING = re.compile(r"(stop|eos|bos|pad|start|end|cache|routing|sort|by)_?(key|token|pass)$")
_VALUE = re.compile(r"(Bearer |Basic |sk-)\S+$")
_FREE_FORM = ("headers", "body", "request")


def is_secret(name: str, value: object) -> bool:
    if not isinstance(value, str) or "{{" in value:
        return False
    name = name.lower().replace("-", "_")
    return bool(_VALUE.match(value) or (_NAME.search(name) and not _SETTING.search(name)))


def secrets_in(settings: Any, name: str = "") -> Iterator[str]:
    """Yield the credentials in nested mappings and lists."""
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from secrets_in(value, key)
    elif isinstance(settings, list):
        for value in settings:
            yield from secrets_in(value, name)
    elif is_secret(name, settings):
        yield settings


def split_query(url: str) -> tuple[str, list[str]]:
    """Return the URL without the credentials in its query, and those credentials."""
    parts, public, hidden = urlsplit(url), [], []
    for parameter in parts.query.split("&"):
        name, _, value = map(unquote_plus, parameter.partition("="))
        if is_secret(name, value) or name == "code":  # Azure Functions calls its key `code`.
            hidden.append(value)
        else:
            public.append(parameter)
    bare = parts._replace(query="&".join(public)).geturl().rstrip("/")
    return bare if hidden else url, hidden


def without_secrets(identity: dict[str, Any]) -> dict[str, Any]:
    """Return a remote endpoint's identity as if `api_key_env` had given its credentials."""
    bare = {key: _without(value) for key, value in identity.items() if key in _FREE_FORM}
    merged = {**identity, **bare, "url": split_query(identity["url"])[0]}
    return {key: value for key, value in merged.items() if value or key not in bare}


def _without(settings: Any) -> Any:
    if isinstance(settings, list):
        return list(map(_without, settings))
    if isinstance(settings, dict):
        return {
            key: _without(value) for key, value in settings.items() if not is_secret(key, value)
        }
    return settings
