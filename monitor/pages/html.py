"""This module renders templates. Everything is escaped, and a page loads nothing from elsewhere."""

import base64
import hashlib
import time
from importlib.resources import files
from typing import Any

import jinja2

from monitor.domain import sentences
from monitor.domain.evidence import describe_progress
from monitor.domain.numbers import figure, percent, tenths
from monitor.domain.text import printable, readable, visible
from monitor.domain.times import duration, minute

_POLICY = (
    "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_RENEW = (files("monitor.pages") / "templates/renew.js").read_text("utf-8")
_RENEW_HASH = base64.b64encode(hashlib.sha256(_RENEW.encode()).digest()).decode()
RENEWING_HEADERS = HEADERS | {
    "content-security-policy": f"{_POLICY}; script-src 'sha256-{_RENEW_HASH}'; connect-src 'self'"
}
"""The list of policies may run the one script that renews it, and no other."""


def _ago(seconds: float) -> str:
    gap = time.time() - seconds
    return f"{duration(gap)} ago" if gap > -1 else f"in {duration(gap)}"


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("monitor.pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"sentences": sentences, "progress": describe_progress, "renew": _RENEW}
_environment.filters |= {
    "printable": printable,
    "readable": readable,
    "visible": visible,
    "count": "{:,}".format,
    "percent": percent,
    "score": figure,
    "tenths": tenths,
    "fixed": lambda value, digits: f"{value:z.{digits}f}",
    "time": minute,
    "ago": _ago,
}


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values)
