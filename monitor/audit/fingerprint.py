"""From the parts of an experiment to the hashes that tell when a new epoch must begin."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

from monitor.config.document import as_number
from monitor.config.secrets import without_secrets
from monitor.domain.probes import digest

_MAX_FORMS = 256


def hash_of(part: Any) -> str:
    """Keys can rotate, wherever they are written."""
    return digest(_keyless(part))


def former_hashes(part: Any) -> set[str]:
    """What storage format 0001 may hold for it. Those hashes take in keys, and a header's value
    as a number unless it was in quotes."""
    return set(map(digest, _spellings(part, False)))


def _is_remote(part: Any) -> bool:
    return isinstance(part, dict) and "api" in part and isinstance(part.get("url"), str)


def _keyless(part: Any) -> Any:
    if _is_remote(part):
        return without_secrets(part)
    if isinstance(part, dict):
        return {key: _keyless(value) for key, value in part.items()}
    return list(map(_keyless, part)) if isinstance(part, list) else part


def _spellings(part: Any, header: bool) -> list[Any]:
    def combinations(choices: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
        return islice(product(*choices), _MAX_FORMS)

    if isinstance(part, dict):
        headers = ("headers", "version") if _is_remote(part) else ()
        choices = [_spellings(value, header or key in headers) for key, value in part.items()]
        return [dict(zip(part, values, strict=True)) for values in combinations(choices)]
    if isinstance(part, list):
        return list(map(list, combinations([_spellings(item, header) for item in part])))
    number = as_number(part) if header else None
    return [part] if number is None else list({part, str(number)})
