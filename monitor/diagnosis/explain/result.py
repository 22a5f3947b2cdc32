"""This module holds an explanation's JSON, and puts its outcome into a sentence."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypedDict

from monitor.diagnosis.explain.edits import EditablePrompt, Edits, edit_distance, word_diff
from monitor.domain.messages import Reply
from monitor.domain.text import one_line, shorten

REPLY_CHARS = 2000


class ShownReply(TypedDict):
    replies: dict[str, str]
    samples: int
    gap: float | None
    means: dict[str, float] | None


def full_text(reply: Reply) -> str:
    calls = (f"[calls {call.name}({call.arguments})]" for call in reply.tool_calls)
    return " ".join([reply.text, *calls]).strip()


def reply_excerpt(reply: Reply) -> str:
    return shorten(full_text(reply), REPLY_CHARS) or f"[empty: {reply.finish}]"


@dataclass
class Explanation:
    """An `Explanation` has the fields that `explain --json` prints. `contrast` is the share of the
    gap that was closed, or one model's score, and `noise` is the score of asking again."""

    mode: Literal["shift", "single"]
    prompt: str
    outcome: Literal["found", "no_gap", "unconfirmed", "exhausted", "budget"] = "budget"
    score: str | None = None
    search: str | None = None
    chunk: int | None = None
    tried: int = 0
    edited_prompt: str | None = None
    edits: list[dict[str, str]] = field(default_factory=list)
    diff: list[dict[str, str]] = field(default_factory=list)
    edit_distance: float | None = None
    pruned: bool | None = None
    gap_p_value: float | None = None
    contrast: float | None = None
    noise: float | None = None
    p_value: float | None = None
    before: ShownReply | None = None
    after: ShownReply | None = None

    def record_edits(self, draft: EditablePrompt, edits: Edits, holds: bool) -> None:
        """Record edits that went to confirmation. If they failed, they are not the answer."""
        edited = draft.apply(edits).text
        self.outcome = "found" if holds else "unconfirmed"
        self.edited_prompt = edited if holds else None
        self.edits = [
            {"from": draft.original(start, stop), "to": text} for start, stop, text in sorted(edits)
        ]
        self.diff = word_diff(self.prompt, edited)
        self.edit_distance = edit_distance(self.prompt, edited)

    def to_json(self, calls: int) -> dict[str, Any]:
        found = self.outcome == "found"
        return {"found": found, "summary": self._summary(), "calls": calls, **asdict(self)}

    def _summary(self) -> str:
        goal = "close the gap" if self.mode == "shift" else "change the reply"
        change = ", ".join(
            f'"{one_line(edit["from"], 60)}" to "{one_line(edit["to"], 60)}"' for edit in self.edits
        )
        match self.outcome:
            case "found":
                effect = (
                    f"closes {self.contrast:.0%} of the gap"
                    if self.mode == "shift"
                    else f"changes the reply: its {self.score} score is {self.contrast:.2f}, "
                    f"against {self.noise:.2f} from asking again"
                )
                rest = "" if self.pruned else " The calls ran out: a smaller edit may do."
                return f"Changing {change} {effect} (fresh samples, p = {self.p_value:.2g}).{rest}"
            case "no_gap":
                return (
                    "No cause claimed: fresh samples show no gap between the endpoints on this "
                    f"prompt (p = {self.gap_p_value:.2g}). A faint one takes a larger budget."
                )
            case "unconfirmed":
                return (
                    f"No cause claimed: changing {change} seemed to {goal}, "
                    "but that did not hold on fresh samples."
                )
            case "exhausted":
                return f"No cause found: none of {self.tried:,} edits was enough to {goal}."
        if not self.tried:
            return "No cause found: the budget is too small to try an edit and confirm it."
        return (
            f"No cause found: the budget ran out after {self.tried:,} edits, "
            f"none of them enough to {goal}."
        )
