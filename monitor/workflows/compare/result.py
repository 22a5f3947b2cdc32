"""This module holds `Comparison`, which shows itself as Markdown or as a page."""

from dataclasses import replace

from monitor.domain.messages import Pair, Prompt, Reply
from monitor.pages import markdown
from monitor.pages.examples import Example, example_of
from monitor.pages.html import render
from monitor.workflows.compare import wording
from monitor.workflows.compare.findings import ComparisonFindings
from monitor.workflows.compare.flips import Flip

# Each part of the Markdown is capped, since a pull-request comment has a limit.
GROUPS, EXAMPLES, NOTES, CHARS = 25, 5, 20, 240


class Comparison(ComparisonFindings):
    """A `Comparison` is what `compare` returns. It is true only if the runs passed.

    result = compare("old.jsonl", "new.jsonl", epsilon=0.02, direction="down")
    assert result, result.to_markdown()
    """

    def to_markdown(self) -> str:
        """Return the comparison as a pull-request comment."""
        parts = [
            [f"## shiftwatch compare: {self.verdict}"],
            [f"**{markdown.text(wording.headline(self))}**"],
            [f"- **{label}:** {markdown.text(fact)}" for label, fact in wording.facts(self)],
            [" ".join(wording.advice(self))],
        ]
        if self.groups:
            parts += [
                [f"### {wording.groups_title(self)}"],
                markdown.table(*wording.group_table(self, GROUPS)),
                [wording.groups_legend(self, GROUPS)],
            ]
        if self.notes:
            parts += [["### Notes"], [f"- {markdown.text(note)}" for note in self.notes[:NOTES]]]
        for way, count, flips in wording.ways(self):
            shown = flips[:EXAMPLES]
            lines = [line for flip in shown for line in wording.flip_lines(flip, CHARS)]
            parts += [
                [f"<details><summary>{wording.flips_title(way, count, len(shown))}</summary>"],
                markdown.block(lines),
                ["</details>"],
            ]
        return markdown.document(parts)

    def to_html(self) -> str:
        """Return the comparison as a page that needs no other file."""
        ways = []
        for way, count, flips in wording.ways(self):
            examples = [(flip, example_of_flip(flip)) for flip in flips]
            ways.append((way, wording.flips_title(way, count, len(flips)), examples))
        # The axis runs from 0 to 100, with room for the interval and for epsilon either way.
        reach = 1.1 * max(self.epsilon, abs(self.difference), *map(abs, self.interval)) or 1.0

        def place(value: float) -> float:
            return 50 + 50 * value / reach

        return render("compare.html", comparison=self, wording=wording, ways=ways, place=place)

    _repr_markdown_ = __str__ = to_markdown

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        figures = f"{wording.signed(self.difference)} ({wording.span(self.interval)})"
        return f"<compare: {self.verdict}; {figures} over {self.items:,} items>"


def example_of_flip(flip: Flip) -> Example | None:
    """Return the flip's texts as an example, or None if the runs hold none."""
    replies = flip.reference_reply, flip.candidate_reply
    if not (flip.prompt or any(replies)):
        return None
    x, y = (reply or Reply("[not in this run's file]") for reply in replies)
    scores = {"": (flip.reference, flip.candidate)}
    example = example_of(Pair(flip.prompt or Prompt.of(""), x, y, scores), "")
    return example if any(replies) or not example else replace(example, sides=(), rest=())
