"""A comparison as a pull-request comment. Each part is capped, for a comment has a limit."""

from monitor.pages import markdown
from monitor.workflows.compare import wording
from monitor.workflows.compare.findings import ComparisonFindings

GROUPS, EXAMPLES, NOTES, CHARS = 25, 5, 20, 240


def comment(found: ComparisonFindings) -> str:
    parts = [
        [f"## shiftwatch compare: {found.verdict}"],
        [f"**{markdown.text(wording.headline(found))}**"],
        [f"- **{label}:** {markdown.text(fact)}" for label, fact in wording.facts(found)],
        [" ".join(wording.advice(found))],
    ]
    if found.groups:
        parts += [
            [f"### {wording.groups_title(found)}"],
            markdown.table(*wording.group_table(found, GROUPS)),
            [wording.groups_legend(found, GROUPS)],
        ]
    if found.notes:
        parts += [["### Notes"], [f"- {markdown.text(note)}" for note in found.notes[:NOTES]]]
    for way, count, flips in wording.ways(found):
        shown = flips[:EXAMPLES]
        lines = [line for flip in shown for line in wording.flip_lines(flip, CHARS)]
        parts += [
            [f"<details><summary>{wording.flips_title(way, count, len(shown))}</summary>"],
            markdown.block(lines),
            ["</details>"],
        ]
    return markdown.document(parts)
