"""This module puts an alert into plain text."""

from collections.abc import Mapping
from typing import Any

from monitor.domain.alerts import Alert
from monitor.domain.examples import USUALLY
from monitor.domain.excerpts import excerpts
from monitor.domain.messages import SIDES
from monitor.domain.text import both_ends, one_line


def headline(alert: Alert) -> str:
    if alert.status == "firing":
        return f"[{alert.severity}] {alert.summary}"
    note = f" Note: {one_line(alert.note, 300)}" if alert.note else ""
    return f"[resolved: {alert.reason}] {alert.summary}{note}"


def examples_text(alert: Alert) -> str:
    examples = alert.evidence.get("examples", ()) if alert.status == "firing" else ()
    return "\n\n".join(
        "\n".join(f"{key}: {text}" for key, text in example_lines(example, 250))
        for example in examples
    )


def example_lines(example: Mapping[str, Any], limit: int) -> list[tuple[str, str]]:
    """Return an example as labeled lines: the question, what was expected, and both replies."""

    def shortened(text: str) -> str:
        return one_line(both_ends(" ".join(text.split()), limit), limit)

    texts = {side: " ".join(example[side].split()) for side in SIDES}
    lines = [("prompt", shortened(example["prompt"]))]
    if expected := example.get("expected"):
        lines.append(("expected", one_line(" | ".join(expected), limit)))
    if logged := example.get("logged"):
        lines.append(("logged", shortened(logged)))
    extracted = example.get("reference_extracted"), example.get("candidate_extracted")
    replies = excerpts(texts["reference"], texts["candidate"], limit, extracted)
    old, new = (" ".join(example.get(f"{side}_calls") or ()) for side in SIDES)
    for side, reply, calls in zip(SIDES, replies, excerpts(old, new, limit // 2), strict=True):
        if asked := example.get(f"{side}_prompt"):  # In a canary, each side has a prompt.
            lines.append(("prompt", shortened(asked)))
        shown = one_line(reply, limit)
        if calls and "[calls " not in shown:
            shown += f" [calls {one_line(calls, limit // 2)}]"
        lines.append((side, shown + extract_note(example.get(f"{side}_extracted"))))
        if steps := example.get(f"{side}_steps"):
            lines.append(("  tools", shortened(steps)))
        if link := example.get(f"{side}_link"):
            lines.append(("  trace", link))
    return lines


def extract_note(extracted: str | None) -> str:
    if extracted is None:
        return ""
    if extracted.startswith(USUALLY):
        return f" [{one_line(extracted, 200)}]"
    return f" [extracted: {one_line(extracted, 80)}]" if extracted else " [no answer found]"
