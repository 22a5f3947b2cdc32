"""Whether a behavior's users come back for a later turn, and so whether a pass waits for those."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

_MARGIN = 3
"""So many more users than were seen to come back are allowed for."""


class UserTurn(NamedTuple):
    """A row that began `at` that time was its unit's first or second, or 0 if it has no unit."""

    at: float
    number: Literal[0, 1, 2]


class Returning(NamedTuple):
    """A row without a unit counts as a user who never comes back.

    Attributes:
        named: Some row has had a unit.
        returned: The users who have had a second turn.
        ripe: The users who have had a whole session in which to do so.
        ripening: The users that there were `since` that time, who are the next to be ripe.
    """

    users: int = 0
    named: bool = False
    returned: int = 0
    ripe: int = 0
    ripening: int = 0
    since: float = 0.0

    def matters(self, epsilon: float) -> bool:
        """Return whether more users may have a later turn than the tolerance covers."""
        return self.named and self.returned + _MARGIN > epsilon * self.ripe

    def after(self, turns: Iterable[UserTurn], session: float, epsilon: float) -> "Returning":
        """Return it with these turns, which are in order of time."""
        users, named, returned, ripe, ripening, since = self
        for at, number in turns:
            users, returned = users + (number < 2), returned + (number == 2)
            named = named or number > 0
            if due := at - since >= session:
                ripe = ripening
            # Users who are too few to settle the matter are not worth a session's wait.
            if due or returned + _MARGIN > epsilon * ripening:
                ripening, since = users, max(at, since)
        return Returning(users, named, returned, ripe, ripening, since)
