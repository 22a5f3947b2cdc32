"""Tests stay in memory between rounds, since restoring one costs more than a round's bets.

The store remains the only truth. A cached test is used only if the stored state has the very bytes
that it saved, and its settings are the same. So a test that is ahead of the store or behind it, as
after a failed commit, a trial round or another daemon's round, is never used.
"""

import random
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from monitor.betting.policy_test import PolicyTest

MAX_BEHAVIORS = 512
"""The cache holds this many behaviors in all. Each takes up to a third of a megabyte."""


class _CachedTest(NamedTuple):
    test: "PolicyTest"
    settings: object
    state: bytes


# Threads share the cache without a lock, since each use of it is one step of the interpreter.
_cache: dict[str, _CachedTest] = {}
_rng = random.Random(0)


def take(policy: str, settings: object, state: bytes | None) -> "PolicyTest | None":
    """Remove and return the cached test, so that a failed bet cannot corrupt the cache."""
    cached = _cache.pop(policy, None)
    return cached.test if cached and (cached.settings, cached.state) == (settings, state) else None


def keep(policy: str, settings: object, state: bytes, test: "PolicyTest") -> None:
    """Cache a test that has just saved `state`. The caller must not use the test again."""
    _cache[policy] = _CachedTest(test, settings, state)
    while sum(len(cached.test.behaviors) for cached in _cache.copy().values()) > MAX_BEHAVIORS:
        # Eviction is random because policies take turns: the oldest test is needed next.
        _cache.pop(_rng.choice([policy, *_cache.copy()]), None)
