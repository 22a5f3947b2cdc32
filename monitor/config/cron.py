"""This module reads cron lines as crontab does, since APScheduler reads some differently."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from apscheduler.triggers.base import BaseTrigger
from cronsim import CronSim, CronSimError

_FIELDS = (
    ("minute", "0 to 59"),
    ("hour", "0 to 23"),
    ("day of month", "1 to 31"),
    ("month", "1 to 12"),
    ("weekday", "0 to 7"),
)
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_UP_TO_SUNDAY = re.compile(r"\b([1-7]|mon|tue|wed|thu|fri|sat)-(0|sun)\b")  # Sunday is 0 or 7.


class _Crontab(BaseTrigger):  # type: ignore[misc]
    def __init__(self, line: str, timezone: str) -> None:
        self._line, self._timezone = line, timezone

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        after = previous or now.astimezone(UTC) - timedelta(microseconds=1)
        return next(cron_times(self._line, self._timezone, after), None)


def cron_trigger(line: str, timezone: str) -> BaseTrigger:
    """Check a line, and return its trigger. If both day fields are restricted, either may match."""
    words = _words(line)
    if len(words) != len(_FIELDS):
        raise ValueError("needs five fields (minute hour day month weekday), like '*/5 * * * *'")
    for index, (title, span) in enumerate(_FIELDS):
        for term in words[index].split(","):
            if not _matches(" ".join(term if i == index else "*" for i in range(len(words)))):
                raise ValueError(f"{term!r} is not a valid {title}; use {span}")
    if not _matches(line):
        raise ValueError("never matches a date; check the day and the month")
    return _Crontab(line, timezone)


def cron_times(line: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """Yield the line's times in UTC. When the clocks change, a fixed time of day still comes once:
    right after the gap if it is skipped, and the first time if it is repeated. A line whose minute
    or hour begins with `*` keeps its pace."""
    for local in CronSim(" ".join(_words(line)), after.astimezone(ZoneInfo(timezone))):
        if (moment := local.astimezone(UTC)) > after:
            yield (after := moment)


def _words(line: str) -> list[str]:
    words = _ALIASES.get(line.strip(), line).lower().split()
    return words[:4] + [_UP_TO_SUNDAY.sub(r"\1-7", word) for word in words[4:]]


def _matches(line: str) -> bool:
    try:
        return next(cron_times(line, "UTC", datetime.now(UTC)), None) is not None
    except CronSimError:
        return False
