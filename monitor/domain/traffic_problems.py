"""This module says why a policy's traffic makes no pairs, and what to do about it.

These sentences go into alerts and onto public pages, which keep only what comes before a colon.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from monitor.domain.messages import SIDES
from monitor.domain.text import one_line
from monitor.domain.times import minute

NO_TRAFFIC = "no new traffic has come"
NO_UNITS = "there are too few units, and each has been counted"
NO_TAGS = "no row has a tag that a behavior looks at"
NO_TWINS = "rows came too long after their other side; post both at once, or raise traffic.settle"
ONLY_LATE = "only late rows have come; raise traffic.settle"
NO_SHARED_BLOCK = (
    "no block of time has rows of both sides that a behavior looks at; raise traffic.block"
)
ONLY_OLD = (
    "only old rows have come, which say nothing about the open incident; send them again once it "
    "has ended, or to a policy of another name"
)
ONLY_UNUSED = "only unused rows have come again, and they still have no partner"
NONE_KEPT = "no rows were kept from one lag ago; to fill the gap, send a log of that time"
THIN_STREAM = "a block of time has too few rows for a pair; raise traffic.block"
SOURCE = re.compile("^(reference|candidate|judge|both sides): ")
"""An error begins this way if it says whose it is."""
_BEFORE, _WAITING = "; before that, ", " waiting"
_REFUSED = "refused, the last at"
_LISTED = 5
_RECENT_SCORES, _FEWEST_LATE, _SCORES_SECONDS = 200, 10, 6 * 3600


class Intake(NamedTuple):
    """`Intake` records what became of the latest posts of traffic, before any round saw their rows.

    Attributes:
        settled_at: When the first of the rows that are waiting can be taken.
        refused: How many requests have been refused lately. `refusal` says why the last one was.
        tags: Those of the policy's tags that a row has had.
        taken_at: When a request was last taken.
        mistagged: How rows have lately missed the policy's tags, if they have.
        misspelled: The tags that a side has not spelled rightly since, each as `side/tag`.
        scores: How many scores have lately come after their rows, the last at `scored_at`. Of
            those, `late_scores` came after their rows had left the queue.
        topics: The typical words of each topic, once those are learned. They are users' text.
    """

    settled_at: float = 0.0
    refused: int = 0
    refused_at: float = 0.0
    refusal: str = ""
    tags: tuple[str, ...] = ()
    mistagged: str = ""
    mistagged_at: float = 0.0
    misspelled: tuple[str, ...] = ()
    taken_at: float = 0.0
    scores: float = 0.0
    late_scores: float = 0.0
    scored_at: float = 0.0
    topics: Sequence[str] = ()

    def with_scores(self, added: int, late: int, now: float) -> "Intake":
        if not added + late:
            return self
        kept = (now - self.scored_at < _SCORES_SECONDS) * math.exp(-(added + late) / _RECENT_SCORES)
        counts = kept * self.scores + added + late, kept * self.late_scores + late
        return self._replace(scores=counts[0], late_scores=counts[1], scored_at=now)

    def lateness(self, limit: float, now: float) -> str | None:
        """Say that over this share of the recent scores have come too late, if so."""
        many = self.late_scores >= max(limit * self.scores, _FEWEST_LATE)
        if not many or now - self.scored_at > _SCORES_SECONDS:
            return None
        share = f"{self.late_scores / self.scores:.0%} of recent scores"
        fix = "raise traffic.settle, or check their ids and sides"
        return f"{share} came too late or matched no row; {fix}."

    @classmethod
    def from_stored(cls, row: Sequence[Any]) -> "Intake":
        intake = cls(*row)
        lists: dict[str, Any] = {
            name: tuple(getattr(intake, name)) for name in ("tags", "misspelled", "topics")
        }
        return intake._replace(**lists)

    @property
    def refusals(self) -> str:
        """Say how many requests were refused and why, or nothing if none was."""
        if not self.refused:
            return ""
        count = "1 request was" if self.refused == 1 else f"{self.refused:,} requests were"
        since = " (others have been taken since)" * (self.taken_at > self.refused_at)
        return f"{count} {_REFUSED} {minute(self.refused_at)}, since {self.refusal}{since}"

    def waiting(self, rows: int, now: float) -> str:
        """Say that this many rows are queued, and until when."""
        count = "1 row is" if rows == 1 else f"{rows:,} rows are"
        if self.settled_at > now:
            return f"{count} waiting to settle, for the first round after {minute(self.settled_at)}"
        return f"{count} waiting, for the next round that can pair them"


def refusal(answer: str) -> str:
    """Return the answer to a refused request as anyone may read it. Of what it quotes from a row,
    only the name of a score or of a misspelled field stays."""
    if not re.search("did you mean|the score '", answer):
        answer = re.sub(r"""(?<!\w)('.*'|"[^"]*'.*")""", "…", answer)
    answer = re.sub(r"^(row [^:]*): (?!has|is|needs|takes)", r"in \1, ", answer)
    return _without_colons(one_line(answer, 400))


def _without_colons(text: str) -> str:
    return text.replace(": ", " ")


def listed(names: Iterable[str]) -> str:
    """Quote the first few of some names that rows have had."""
    quoted = [repr(_without_colons(one_line(name, 40))) for name in names]
    return ", ".join(quoted[:_LISTED]) + " and more" * (len(quoted) > _LISTED) or "none"


def no_rows_yet(policy: str, sample: dict[str, Any]) -> str:
    row = json.dumps(sample, separators=(",", ":"))
    return f"{NO_TRAFFIC}; post rows like {row} to /api/v1/policies/{policy}/traffic"


def one_side(absent: int) -> str:
    return (
        f"a block of time has no row of the {SIDES[absent]}, but only the {SIDES[1 - absent]}'s; "
        "post both sides, or raise traffic.block"
    )


def one_sided_log(absent: int) -> str:
    return (
        f"an old log has come with rows of the {SIDES[1 - absent]}, and none of the "
        f"{SIDES[absent]}; send it again, with both sides at once"
    )


def no_twins(absent: int) -> str:
    return (
        f"rows of the {SIDES[1 - absent]} have come without a row of the {SIDES[absent]} for "
        "the same id; post both sides of each request with one id, within traffic.settle"
    )


def no_score(behavior: str, wanted: str, came: Sequence[str]) -> str:
    if not came:
        return (
            f"rows lack the score {wanted!r}, and have no other; post it within `scores`, or give "
            f"`send` its column with --column scores.{wanted}=NAME"
        )
    return (
        f"rows lack the score {wanted!r}, and have {listed(came)}; post it under that name, or set "
        f"`score` of the behavior {behavior}"
    )


def mistagged(wanted: Iterable[str], came: Iterable[str]) -> str:
    return (
        f"the policy looks for the tag {listed(wanted)}, and rows have {listed(came)}; spell it "
        "alike in both"
    )


def reason_after(why: str | None, before: str | None) -> str | None:
    """Return why a round had no pairs. A lack of traffic does not hide the reason `before` it."""
    if why != NO_TRAFFIC or not before:
        return why
    if before.startswith(NO_TRAFFIC):
        return before
    return why + _BEFORE + SOURCE.sub(r"\1 ", before)


def tainted(incident: int, *, is_open: bool) -> str:
    fix = "if the model as it is now is fine, accept it" if is_open else "testing resumes by itself"
    return f"the rows of one lag ago are from incident {incident}, and so are no reference; {fix}"


def explained(cause: str, intake: Intake, queued: int, tested_at: float, now: float) -> str:
    """Return why the last rounds had no pairs, with what has been posted or refused since."""
    refusals = intake.refusals if intake.refused_at > tested_at else ""
    if not cause.startswith(NO_TRAFFIC):
        return f"{cause}; also, {refusals}" if refusals and ": " not in cause else cause
    if queued:
        return intake.waiting(queued, now) + "".join(cause.partition(_BEFORE)[1:])
    return refusals or cause


def names_no_fault(summary: str) -> bool:
    """Return whether an alert says no more than that rows have not come, or are waiting."""
    return (NO_TRAFFIC in summary or _WAITING in summary) and _BEFORE not in summary


def has_new_cause(before: str, summary: str) -> bool:
    """Return whether an alert's new `summary` has a cause that its receivers have not heard of."""
    if _REFUSED in summary and _REFUSED not in before:
        return True
    return names_no_fault(before) and not names_no_fault(summary)
