"""This module shares one alpha among all policies.

Epoch k to begin, of whichever policy, gets the share `c / ((c + k - 1) (c + k))`. The first n
sum to `n / (c + n)`, which stays below 1. A share is fixed before its epoch sees a pair, and the
epoch's replies are fresh, so the union bound holds however epochs come to begin.
"""

import sqlalchemy as sa

from monitor.store.schema import fleet

MIN_SCALE = 10


def share(scale: int, number: int) -> float:
    return scale / ((scale + number - 1) * (scale + number))


def open_sequence(connection: sa.Connection, policies: int) -> None:
    """Set the scale c, once and for all, to twice the number of policies. That gives today's
    policies nearly even shares, and keeps two thirds for later."""
    if connection.scalar(sa.select(fleet.c.scale)) is None:
        connection.execute(fleet.insert(), {"scale": max(2 * policies, MIN_SCALE), "taken": 0})


def take_share(connection: sa.Connection) -> float:
    """Return the next share. The update locks the row, so no two epochs get the same one."""
    advance = fleet.update().values(taken=fleet.c.taken + 1)
    return share(*connection.execute(advance.returning(fleet.c.scale, fleet.c.taken)).one())
