"""This module keeps a test's wealth, in one account for each bet and a reserve.

Capital starts at 1. Part is staked at once, and the reserve is released pair by pair, so that a
late shift meets fresh money: an account follows `W <- (W + w_t) * multiplier`. Wealth is the
weighted accounts plus what is still held. If no multiplier has an expectation above 1, wealth is a
non-negative supermartingale, and by Ville's inequality it ever reaches `1 / alpha` with a chance of
at most alpha. Accounts are logs between blocks. Inside a block they are plain products, which is
safe because a block has at most 32 pairs and every multiplier lies in [0.01, 200].
"""

from functools import lru_cache

import numpy as np

from monitor.betting.state import Array

RESERVE = 0.3
RESERVE_PACE = 500.0
LOG_OPENING = float(np.log1p(-RESERVE))


def held(pairs: Array | int, reserve: float = RESERVE, pace: float = RESERVE_PACE) -> Array:
    """Return the capital still held after `pairs`. It falls like 1 / log(pairs), so a shift after a
    year still meets fresh capital, and the delay grows only with the logarithm of uptime."""
    return reserve / (1.0 + np.log1p(np.asarray(pairs) / pace))


@lru_cache(maxsize=128)
def releases(start: int, count: int) -> Array:
    """Return the capital released before each of the `count` pairs that follow pair `start`."""
    left = held(np.arange(start, start + count + 1))
    released = left[:-1] - left[1:]
    released.flags.writeable = False
    return released


def account_paths(log_accounts: Array, multipliers: Array, start: int) -> Array:
    """Return the log accounts after each pair. `multipliers` is (pairs, accounts)."""
    growth = multipliers.cumprod(axis=0)
    released = releases(start, len(multipliers))[:, None]
    paid_in = (released * multipliers / growth).cumsum(axis=0)
    return np.logaddexp(log_accounts, np.log(paid_in)) + np.log(growth)


def settle(log_accounts: Array, multipliers: Array, start: int) -> Array:
    """Return the log accounts after the last pair. `multipliers` is (pairs, rows, accounts)."""
    growth = multipliers[::-1].cumprod(axis=0)
    paid_in = np.einsum("p,pra->ra", releases(start, len(multipliers))[::-1], growth)
    return np.logaddexp(log_accounts + np.log(growth[-1]), np.log(paid_in))


def log_wealth(log_accounts: Array, shares: Array, pairs: Array | int) -> Array:
    """Return the log wealth of the last axis's accounts, which hold `shares` of the capital."""
    top = log_accounts.max(axis=-1)
    total = (np.exp(log_accounts - top[..., None]) * shares).sum(axis=-1)
    return np.logaddexp(top + np.log(total), np.log(held(pairs)))
