"""This module counts the users who come back for a later turn, since a pass may wait for those."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

_MARGIN = 3
"""A pass allows for this many more returning users than were seen."""


class UserTurn(NamedTuple):
    """A row that began `at` that time was its unit's first or second, or 0 if it has no unit."""

    at: float
    number: Literal[0, 1, 2]


class ReturningUsers(NamedTuple):
    """`ReturningUsers` counts a row without a unit as a user who never comes back.

    Attributes:
        named: Some row has had a unit.
        returned: The users who have had a second turn.
        observed: The users who have had a whole session in which to come back.
        pending: The users that there were at the time `since`. A session later they are `observed`.
    """

    users: int = 0
    named: bool = False
    returned: int = 0
    observed: int = 0
    pending: int = 0
    since: float = 0.0

    def matters(self, epsilon: float) -> bool:
        """Return whether more users may have a later turn than the tolerance covers."""
        return self.named and self.returned + _MARGIN > epsilon * self.observed

    def after(self, turns: Iterable[UserTurn], session: float, epsilon: float) -> "ReturningUsers":
        """Return the counts with these turns added, which must be in order of time."""
        users, named, returned, observed, pending, since = self
        for at, number in turns:
            users, returned = users + (number < 2), returned + (number == 2)
            named = named or number > 0
            if due := at - since >= session:
                observed = pending
            # Users who are too few to settle the matter are not worth a session's wait.
            if due or returned + _MARGIN > epsilon * pending:
                pending, since = users, max(at, since)
        return ReturningUsers(users, named, returned, observed, pending, since)
