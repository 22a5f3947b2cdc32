"""Tests that stay in memory between rounds, since restoring one costs more than a round's bets.

The store remains the only truth. A test is handed out only for the very bytes that it saved, and
the very settings that it was built with. So one that is ahead of the store or behind it, as after a
failed commit, a trial or another daemon's round, is never used.
"""

import random
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from monitor.betting.policy_test import PolicyTest

MAX_BEHAVIORS = 512
"""Of all kept tests together. With a full window, each holds about a third of a megabyte."""


class _Kept(NamedTuple):
    test: "PolicyTest"
    settings: object
    state: bytes


# Threads share this without a lock: each use of it is one step of the interpreter.
_kept: dict[str, _Kept] = {}
_chance = random.Random(0)


def take(policy: str, settings: object, state: bytes | None) -> "PolicyTest | None":
    """It is the caller's alone, so bets that fail half-way leave nothing here."""
    own = _kept.pop(policy, None)
    return own.test if own and (own.settings, own.state) == (settings, state) else None


def keep(policy: str, settings: object, state: bytes, test: "PolicyTest") -> None:
    """`state` is what the test has just saved. The caller must not use it again."""
    _kept[policy] = _Kept(test, settings, state)
    while sum(len(own.test.behaviors) for own in _kept.copy().values()) > MAX_BEHAVIORS:
        # Policies take turns, so the one that has waited longest is the next to be needed.
        _kept.pop(_chance.choice([policy, *_kept.copy()]), None)
