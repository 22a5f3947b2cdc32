from datetime import UTC, datetime

_UNITS = ((2 * 86400, 86400, "days"), (2 * 3600, 3600, "h"), (120, 60, "min"), (0, 1, "s"))


def timestamp(seconds: float | None) -> str | None:
    """Return a Unix time in the format of RFC 3339."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> float:
    """Return an ISO 8601 time as Unix time. A time without a zone is in UTC."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def minute(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def duration(seconds: float) -> str:
    """Return a duration in words, rounded to one unit."""
    size, name = next((size, name) for least, size, name in _UNITS if abs(seconds) >= least)
    return f"{round(abs(seconds) / size):,} {name}"
