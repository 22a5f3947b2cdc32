"""This module renders a comparison as a page that needs no other file."""

from dataclasses import replace

from monitor.domain.messages import Pair, Prompt, Reply
from monitor.pages.examples import Example, example_of
from monitor.pages.html import render
from monitor.workflows.compare import wording
from monitor.workflows.compare.findings import ComparisonFindings
from monitor.workflows.compare.flips import Flip


def page(result: ComparisonFindings) -> str:
    ways = [
        (
            way,
            wording.flips_title(way, count, len(flips)),
            [(flip, _example(flip)) for flip in flips],
        )
        for way, count, flips in wording.ways(result)
    ]
    return render("compare.html", own=result, wording=wording, ways=ways, place=_Axis(result).place)


def _example(flip: Flip) -> Example | None:
    """Return the flip's texts as an example, or None if the runs hold none."""
    replies = flip.reference_reply, flip.candidate_reply
    if not (flip.prompt or any(replies)):
        return None
    x, y = (reply or Reply("[not in this run's file]") for reply in replies)
    scores = {"": (flip.reference, flip.candidate)}
    example = example_of(Pair(flip.prompt or Prompt.of(""), x, y, scores), "")
    return example if any(replies) or not example else replace(example, sides=(), rest=())


class _Axis:
    """From 0 to 100, with room for the interval and for epsilon either way."""

    def __init__(self, own: ComparisonFindings) -> None:
        self._reach = 1.1 * max(own.epsilon, abs(own.difference), *map(abs, own.interval)) or 1.0

    def place(self, value: float) -> float:
        return 50 + 50 * value / self._reach
