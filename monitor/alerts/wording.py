"""An alert as plain text."""

from collections.abc import Mapping
from typing import Any

from monitor.domain.alerts import Alert
from monitor.domain.text import one_line


def headline(alert: Alert) -> str:
    if alert.status == "firing":
        return f"[{alert.severity}] {alert.summary}"
    return f"[resolved: {alert.reason}] {alert.summary}"


def examples_text(alert: Alert) -> str:
    examples = alert.evidence.get("examples", ()) if alert.status == "firing" else ()
    return "\n\n".join(
        "\n".join(f"{key}: {text}" for key, text in example_lines(example, 250))
        for example in examples
    )


def example_lines(example: Mapping[str, Any], limit: int) -> list[tuple[str, str]]:
    """The prompt and both replies, each on one line, and what was extracted from those."""
    return [
        (key, one_line(example[key], limit) + extract_note(example.get(f"{key}_extracted")))
        for key in ("prompt", "reference", "candidate")
    ]


def extract_note(extracted: str | None) -> str:
    if extracted is None:
        return ""
    return f" [extracted: {one_line(extracted, 80)}]" if extracted else " [no answer found]"
