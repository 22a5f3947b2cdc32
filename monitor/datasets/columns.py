"""This module guesses the columns of a log that has no known layout."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from monitor.datasets import exchanges
from monitor.domain.errors import InputError
from monitor.files.rows import Layout, read_rows
from monitor.files.source import FileSource
from monitor.reading.values import decoded

SAMPLE = 20_000
PROMPT_COLUMNS = (
    *("question", "query", "user_message", "user_input", "user_prompt", "user_query"),
    *("chat", "dialog", "message"),
)
_REPLIES = (
    *("answer", "assistant", "assistant_message", "assistant_response", "assistant_reply"),
    *("model_output", "model_response", "llm_response", "bot_reply", "bot_response", "bot"),
)
_WRAPPERS = "data", "payload", "log"
_TRACED = "traceId", "trace_id", "sessionId"


def _within(outer: Sequence[str], names: Sequence[str]) -> list[str]:
    return [f"{wrapper}.{name}" for wrapper in outer for name in names]


def guess_columns(
    path: Path | FileSource, given: Mapping[str, str], encoding: str | None
) -> dict[str, str]:
    """Return the columns to name so that the log's rows have a prompt, a reply and its tools."""
    prompts = [*exchanges.REQUESTS, *PROMPT_COLUMNS, *_within(_WRAPPERS, exchanges.REQUESTS)]
    replies = [*exchanges.REPLIES, *_REPLIES, *_within(_WRAPPERS, exchanges.REPLIES)]
    tools = ["tools", *_within(_WRAPPERS, ["tools"])]
    required = [*given.values(), *prompts, "instruction", "user", *_TRACED, "custom_id"]
    fields = [*required, *replies, *tools, "type", "function"]
    layout, rows = Layout(list(dict.fromkeys(fields)), [required], {}, encoding, "prompt"), []
    with suppress(InputError):  # The log's usual reader explains the error better.
        for row in islice(read_rows(path, layout), SAMPLE):
            if not exchanges.SPANS.fullmatch(str(row.values.get("type"))):
                rows.append(row.values)

    def first(names: Sequence[str]) -> str:
        return next((name for name in names if any(row.get(name) is not None for row in rows)), "")

    guessed = {}
    prompt_column = first(prompts) or first(["user"] * (first(replies) in ("assistant", "bot")))
    published = first(["function"])  # The Berkeley Function Calling data has `question` beside it.
    named = given.keys() & {"prompt", "messages"}
    if not (prompt_column in exchanges.REQUESTS or published or named):
        listed = any(isinstance(decoded(row.get(prompt_column)), list) for row in rows)
        guessed["messages" if listed else "prompt"] = prompt_column
    guessed["reply"] = "" if (reply_column := first(replies)) in exchanges.REPLIES else reply_column
    guessed["tools"] = "" if (tools_column := first(tools)) == "tools" else tools_column
    return {name: column for name, column in guessed.items() if column} | dict(given)
