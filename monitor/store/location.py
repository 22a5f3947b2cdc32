"""A state's location is a folder, or a PostgreSQL database."""

import os
import re
from pathlib import Path

Location = Path | str
_KEYWORD = re.compile(
    r"(^|[\s;?&])(host|hostaddr|port|dbname|user|service|pwd|(ssl)?password)\s*=", re.IGNORECASE
)


def is_url(location: Location) -> bool:
    """Return whether a location names a database, by URL or by libpq's `key=value` pairs."""
    if not isinstance(location, str):
        return False
    return "://" in location or bool(_KEYWORD.search(location) and not os.path.isdir(location))  # noqa: PTH112 - pathlib's raises for a long name


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shiftwatch"


def local_folder(location: Location) -> Path:
    """Return a folder for files that are worth keeping for a day, but are no part of the state."""
    return cache_folder() if is_url(location) else Path(location)
