"""A `Schedule` says when a policy's rounds come due."""

import math
from datetime import UTC, date, datetime, time
from functools import lru_cache
from itertools import islice, takewhile
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from monitor.config.cron import cron_times, cron_trigger
from monitor.config.fields import Count, Duration, KeyProblem, Spec


class Schedule(Spec):
    every: Duration | None = None
    cron: str | None = None
    timezone: str = "UTC"
    pairs: Count = Field(32, ge=1, le=10_000)
    deadline: Duration = 900.0
    follow_up: Count = Field(0, ge=0, le=100_000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.every is None) == (self.cron is None):
            raise ValueError("set either every (like 5m) or cron (like '*/5 * * * *')")
        if self.every is not None and self.every < 1:
            raise KeyProblem("is too short; use 1s or more", "every")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise KeyProblem("is unknown; use a name like Europe/Berlin", "timezone") from None
        if self.cron is not None:
            try:
                cron_trigger(self.cron, self.timezone)
            except ValueError as error:
                raise KeyProblem(str(error), "cron") from None
        return self

    def rounds_per_day(self) -> float:
        """Return the daily rounds, which for a cron line are a mean over at least a week."""
        if self.cron is None:
            return 86400 / (self.every or 1)
        return _rounds_per_day(self.cron, self.timezone, datetime.now(UTC).date())

    def span(self, now: float, rounds: int) -> float:
        """Return the seconds until that many more rounds have come due."""
        if self.cron is None:
            return rounds * (self.every or 1)
        times = cron_times(self.cron, self.timezone, datetime.fromtimestamp(now, UTC))
        return max((due.timestamp() for due in islice(times, min(rounds, 1000))), default=now) - now

    def rounds_left_today(self, now: float) -> int:
        """Return at most how many more rounds come due before midnight UTC."""
        midnight = (now // 86400 + 1) * 86400
        if self.cron is None:
            return math.ceil((midnight - now) / (self.every or 1))
        times = cron_times(self.cron, self.timezone, datetime.fromtimestamp(now, UTC))
        return sum(1 for _ in takewhile(lambda due: due.timestamp() < midnight, times))


@lru_cache(maxsize=1024)
def _rounds_per_day(line: str, timezone: str, day: date) -> float:
    times = cron_times(line, timezone, datetime.combine(day, time(), UTC))
    first = next(times)
    rounds, last = next((n, due) for n, due in enumerate(times, 1) if (due - first).days >= 7)
    return rounds * 86400 / (last - first).total_seconds()
