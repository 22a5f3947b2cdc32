"""A comparison as a pull-request comment. Each part is capped, for a comment has a limit."""

from monitor.pages import markdown
from monitor.runs import wording
from monitor.runs.findings import Findings

GROUPS, EXAMPLES, NOTES, CHARS = 25, 5, 20, 240


def comment(own: Findings) -> str:
    parts = [
        [f"## shiftwatch compare: {own.verdict}"],
        [f"**{markdown.text(wording.headline(own))}**"],
        [f"- **{label}:** {markdown.text(fact)}" for label, fact in wording.facts(own)],
        [" ".join(wording.advice(own))],
    ]
    if own.groups:
        parts += [
            [f"### {wording.groups_title(own)}"],
            markdown.table(*wording.group_table(own, GROUPS)),
            [wording.groups_legend(own, GROUPS)],
        ]
    if own.notes:
        parts += [["### Notes"], [f"- {markdown.text(note)}" for note in own.notes[:NOTES]]]
    for way, count, flips in wording.ways(own):
        shown = flips[:EXAMPLES]
        lines = [line for flip in shown for line in wording.flip_lines(flip, CHARS)]
        parts += [
            [f"<details><summary>{wording.flips_title(way, count, len(shown))}</summary>"],
            markdown.block(lines),
            ["</details>"],
        ]
    return markdown.document(parts)
