"""These short seeded runs provoke groups, follow-ups and histories to page falsely.

The long runs are in benchmarks/guarantee_rounds.py.
"""

from functools import partial

import pytest

from tests.support import provocations as cases


@pytest.mark.parametrize(
    "case",
    [
        partial(cases.groups_at_tolerance, pairs=1000),
        partial(cases.groups_at_tolerance, pairs=600, yes_no=False),
        partial(cases.groups_at_tolerance, history=True),
        partial(cases.wandering_history, replies=6000),
    ],
)
@pytest.mark.slow
def test_false_alarms_at_the_tolerance_stay_within_alpha(case):
    assert sum(map(case, range(20))) <= 20 * cases.ALPHA


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [cases.harmless_flips, cases.overlapping_tags, cases.short_lived_cache, cases.token_quota],
)
def test_a_rule_keeps_quiet_a_run_that_fires_without_it(case):
    assert case(1, rule=False) and not case(1)


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, True])
def test_bursts_of_losses_fire_nothing(history):
    assert not cases.bursts_of_losses(0, 60, history=history)
