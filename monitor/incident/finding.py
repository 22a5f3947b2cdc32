"""This module gives a report its verdict. To have found no shift, it must have tested something."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from monitor.incident.evidence import Case

Outcome = Literal["shift", "no_shift", "undecided", "untested"]


class Finding(NamedTuple):
    """A `Finding` is a report's verdict. `doubt` says why it is `undecided` or `untested`."""

    verdict: Outcome
    doubt: str | None = None


def finding_of(cases: Sequence[Case]) -> Finding:
    """Return the finding of a stored epoch, whose cases begin with any that fired."""
    if cases[0].behavior.evidence.shifted:
        return Finding("shift")
    # The scorer `failed` has data even where no reply ever came.
    replied = [case for case in cases if case.behavior.scorer != "failed"] or cases
    untested = [case.behavior.name for case in replied if not _was_tested(case)]
    observation = "reply" if cases[0].behavior.history else "pair"
    if len(untested) == len(replied):
        why = f"this epoch has no {observation} with scores; `shiftwatch status` says why"
        return Finding("untested", f"Nothing was tested, since {why}.")
    if untested:
        why = f"no {observation} has tested {', '.join(untested)}"
        return Finding("undecided", f"Undecided: nothing has fired, but {why}.")
    return Finding("no_shift")


def _was_tested(case: Case) -> bool:
    """Return whether any pair had scores. Pairs that were not read are assumed to have had them."""
    if case.behavior.evidence.pairs > len(case.pairs):
        return True
    *_, latest = case.scores().values()
    return bool(np.isfinite(latest).any())
