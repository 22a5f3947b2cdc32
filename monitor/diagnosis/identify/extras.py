"""This module checks for the libraries of the optional `diagnosis` extra."""

from importlib.util import find_spec

from monitor.domain.errors import InputError

_NEEDS = {"tree": ("Bio", "the family tree")}


def missing(feature: str) -> str | None:
    """Return what to tell the user if a feature's library is not installed, or else None."""
    module, title = _NEEDS[feature]
    if find_spec(module):
        return None
    return f"{title} needs the diagnosis extra; in a checkout, run: pip install '.[diagnosis]'"


def require(feature: str) -> None:
    if problem := missing(feature):
        raise InputError(problem)
