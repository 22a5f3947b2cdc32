"""Rendering templates. Everything is escaped, and a page may load nothing from elsewhere."""

import time
from typing import Any

import jinja2

from monitor.domain import story
from monitor.domain.numbers import figure, percent, tenths
from monitor.domain.text import printable, readable, visible
from monitor.domain.times import duration, minute
from monitor.domain.yielding import politely

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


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
_environment.globals["story"] = story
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
    "duration": duration,
}


def render(template: str, **values: Any) -> str:
    return "".join(politely(_environment.get_template(template).generate(values)))
