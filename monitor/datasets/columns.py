"""Finding the columns of a log whose layout is somebody's own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from monitor.datasets import exchanges, turns
from monitor.datasets.rows import Layout, read_rows
from monitor.domain.errors import InputError

SAMPLE = 20_000
MAX_TAGS = 40
_PROMPTS = (
    *("question", "query", "user_message", "user_input", "user_prompt", "user_query"),
    *("chat", "dialog", "message"),
)
_REPLIES = (
    *("answer", "assistant", "assistant_message", "assistant_response", "assistant_reply"),
    *("model_output", "model_response", "llm_response", "bot_reply", "bot_response", "bot"),
)
# By name only: a column of few values may also hold people, or something about the reply.
_KINDS = (
    *("tags", "tag", "category", "topic", "intent", "feature", "task", "use_case", "route"),
    *("workflow", "skill", "prompt_name", "traceName", "trace_name", "language", "lang"),
)
_WRAPPERS = "data", "payload", "log"
_METADATA = "metadata", "meta", "request.metadata", "body.metadata", "metadata.requester_metadata"
_TRACED = "traceId", "trace_id", "sessionId"


def _within(outer: Sequence[str], names: Sequence[str]) -> list[str]:
    return [f"{own}.{name}" for own in outer for name in names]


def guess_columns(path: Path, given: Mapping[str, str], encoding: str | None) -> dict[str, str]:
    """The columns to name, so that the log's rows have a prompt, a reply and useful tags."""
    prompts = [*exchanges.REQUESTS, *_PROMPTS, *_within(_WRAPPERS, exchanges.REQUESTS)]
    replies = [*exchanges.REPLIES, *_REPLIES, *_within(_WRAPPERS, exchanges.REPLIES)]
    tools, tags = ["tools", *_within(_WRAPPERS, ["tools"])], [*_KINDS, *_within(_METADATA, _KINDS)]
    marks = [*given.values(), *prompts, "instruction", "user", *_TRACED, "custom_id"]
    fields = [*marks, *replies, *tools, *tags, *exchanges.TAGS, "name", "type", "function"]
    layout, rows = Layout(list(dict.fromkeys(fields)), [marks], {}, encoding, "prompt"), []
    with suppress(InputError):  # the log's own reader words it better
        for row in islice(read_rows(path, layout), SAMPLE):
            if not exchanges.SPANS.fullmatch(str(row.values.get("type"))):
                rows.append(row.values)

    def first(names: Sequence[str]) -> str:
        return next((n for n in names if any(row.get(n) is not None for row in rows)), "")

    found = {}
    asked = first(prompts) or first(["user"] * (first(replies) in ("assistant", "bot")))
    published = first(["function"])  # Berkeley's `question` comes with its tools
    if not (asked in exchanges.REQUESTS or published or given.keys() & {"prompt", "messages"}):
        listed = any(isinstance(turns.decoded(row.get(asked)), list) for row in rows)
        found["messages" if listed else "prompt"] = asked
    found["reply"] = "" if (said := first(replies)) in exchanges.REPLIES else said
    found["tools"] = "" if (offered := first(tools)) == "tools" else offered
    kinds = [*exchanges.TAGS, *tags, *["name"] * bool(first(_TRACED))]
    found["tags"] = next((name for name in kinds if _sorts(rows, name)), "")
    if found["tags"] == first(exchanges.TAGS):
        del found["tags"]
    return {name: column for name, column in found.items() if column} | dict(given)


def _sorts(rows: Sequence[Mapping[str, Any]], name: str) -> bool:
    """Whether that column sorts most rows into a few kinds."""
    cells = [exchanges.tags_of(row.get(name)) for row in rows]
    lists = [own if isinstance(own, list) else [own] for own in cells if own not in (None, "", [])]
    if not all(isinstance(tag, str | int) for own in lists for tag in own):
        return False
    kinds = Counter(tag for own in lists for tag in set(own))
    some = any(count < len(rows) for count in kinds.values())
    return 2 * len(lists) > len(rows) and some and 2 <= len(kinds) <= min(MAX_TAGS, len(rows) / 2)
