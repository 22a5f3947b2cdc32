"""This module writes Markdown for a pull-request comment, in which outside text stays text."""

import re
from collections.abc import Iterable, Sequence

from monitor.domain.text import printable

_MARKUP = re.compile(r"[][\\`*|<>&~$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[#=+-](?!\d)")
# GitHub and GitLab find mentions and issue numbers after they have undone the escapes.
_REFERENCE = re.compile(r"[@#](?=\w)")


def text(line: str) -> str:
    """Return the text on one line, escaped so that it has no markup, link or mention."""
    escaped = _MARKUP.sub(r"\\\g<0>", printable(" ".join(line.split())))
    return _REFERENCE.sub("\\g<0>\u2060", escaped)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Return the lines of a table. Every cell is escaped."""
    lines = [f"| {' | '.join(map(text, row))} |" for row in (columns, *rows)]
    return [lines[0], f"|{' --- |' * len(columns)}", *lines[1:]]


def block(lines: Iterable[str]) -> list[str]:
    """Return a code block, to follow a blank line. It is indented, so nothing in it can end it."""
    return [f"    {printable(part)}" for line in lines for part in line.splitlines()]


def document(parts: Iterable[Iterable[str]]) -> str:
    """Join the parts' lines, with a blank line between parts. An empty part is left out."""
    return "\n\n".join(filter(None, map("\n".join, parts)))
