"""These tests cover the words that say how far a test is from an alert."""

import pytest

from monitor.domain.evidence import describe_progress


@pytest.mark.parametrize(
    ("log_wealth", "words"),
    [
        (-1.7, "no sign of a shift"),
        (0.4, "no sign of a shift"),
        (0.6, "evidence 12% of the way to an alert"),
        (3.0, "evidence 60% of the way to an alert"),
        (4.999, "evidence 99% of the way to an alert"),
        (7.0, "evidence 99% of the way to an alert"),
    ],
)
def test_progress_stays_below_100_percent_until_the_test_fires(log_wealth, words):
    assert describe_progress(log_wealth, 5.0) == words


def test_a_test_that_has_fired_says_so_even_if_its_wealth_has_fallen():
    assert describe_progress(-2.0, 5.0, fired=True) == "shift found"
