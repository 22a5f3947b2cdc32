"""This module writes a comparison as a pull-request comment, capping each part to fit one."""

from monitor.pages import markdown
from monitor.workflows.compare import wording
from monitor.workflows.compare.findings import ComparisonFindings

GROUPS, EXAMPLES, NOTES, CHARS = 25, 5, 20, 240


def comment(result: ComparisonFindings) -> str:
    parts = [
        [f"## shiftwatch compare: {result.verdict}"],
        [f"**{markdown.text(wording.headline(result))}**"],
        [f"- **{label}:** {markdown.text(fact)}" for label, fact in wording.facts(result)],
        [" ".join(wording.advice(result))],
    ]
    if result.groups:
        parts += [
            [f"### {wording.groups_title(result)}"],
            markdown.table(*wording.group_table(result, GROUPS)),
            [wording.groups_legend(result, GROUPS)],
        ]
    if result.notes:
        parts += [["### Notes"], [f"- {markdown.text(note)}" for note in result.notes[:NOTES]]]
    for way, count, flips in wording.ways(result):
        shown = flips[:EXAMPLES]
        lines = [line for flip in shown for line in wording.flip_lines(flip, CHARS)]
        parts += [
            [f"<details><summary>{wording.flips_title(way, count, len(shown))}</summary>"],
            markdown.block(lines),
            ["</details>"],
        ]
    return markdown.document(parts)
