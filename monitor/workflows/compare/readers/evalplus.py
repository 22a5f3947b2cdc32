"""This module gives the rows of EvalPlus the meaning that they have in its pass@1."""

from typing import Any

METRICS = BOTH, BASE, PLUS = "base_and_plus", "base_status", "plus_status"


def completed(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row of EvalPlus with its scores and its reply, and any other row as it is.

    A solution that timed out has failed its tests. The figure for a "+" data set counts those that
    pass both sets of tests, and a run with `--base-only` has no such figure.
    """
    if BASE not in row or PLUS not in row:
        return row
    row = row | {name: "fail" for name in (BASE, PLUS) if row[name] == "timeout"}
    if row[PLUS] is not None:
        row[BOTH] = row[PLUS] if row[BASE] == "pass" else row[BASE]
    return {"reply": row.get("solution"), **row}
