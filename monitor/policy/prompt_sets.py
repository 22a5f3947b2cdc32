"""This module reads a policy's prompts, and warns of those that look wrong."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from monitor.config.policy import PromptSource
from monitor.datasets.exchanges import log_layout
from monitor.datasets.logs import ConversationLog, read_log
from monitor.datasets.prompts import (
    MAX_PROMPTS,
    TooManyPrompts,
    inline_prompts,
    load_prompts,
    open_prompts,
)
from monitor.domain.examples import last_turn
from monitor.domain.messages import Prompt
from monitor.domain.text import one_line
from monitor.files.objects import object_row
from monitor.files.sampling import SAMPLE_ROWS, needed_size, sampled_rows

_THINNEST = 0.001


class PromptSet(NamedTuple):
    """`notes` are messages about rows that were left out. `unread` names the settings that rows
    have, and that are not sent."""

    prompts: tuple[Prompt, ...]
    notes: tuple[str, ...] = ()
    unread: frozenset[str] = frozenset()


def read_prompts(source: PromptSource, folder: Path, *, unanswered: bool = False) -> PromptSet:
    """Read the prompts of a source. With `unanswered`, a log's rows need no replies."""
    if source.logged:
        log = log_of(source, folder, unanswered=unanswered)
        log.require_prompts(str(folder / source.path) if source.path else "the list")
        return PromptSet(tuple(log.prompts), tuple(log.notes), frozenset(log.unsent))
    unread, notes = set[str](), list[str]()
    if source.path is None:
        prompts = inline_prompts(source.rows or (), source.split, unread)
    else:
        options = source.columns, source.encoding, source.split
        prompts = load_prompts(
            source.path,
            folder,
            *options,
            keep_pipe=True,
            unread=unread,
            sample=source.sample,
            notes=notes,
        )
    return PromptSet(prompts, tuple(notes), frozenset(unread))


def log_of(source: PromptSource, folder: Path, *, unanswered: bool = False) -> ConversationLog:
    """Read a log. If it would give too many prompts, it is sampled, whatever the policy says."""
    layout, name = log_layout(source.columns, source.encoding), source.path or "the list"
    options = {"every_turn": source.every_turn, "unanswered": unanswered}
    options["episodes"] = source.episodes
    with ExitStack() as stack:
        files = [
            (stack.enter_context(open_prompts(path, folder, keep_pipe=True)), its_layout)
            for path, its_layout in ((source.path, layout), (source.replies, log_layout({}, None)))
            if path
        ]
        needed = filter(None, (needed_size(*file, MAX_PROMPTS) for file in files))
        size, thinned = source.sample or min(needed, default=None), 1.0
        while True:
            written = enumerate(source.rows or (), 1)
            inline = (object_row(f"item {n}", row, layout) for n, row in written)
            rows, notes = sampled_rows(files, size, thinned)
            try:
                log = read_log(name, chain(inline, rows), source.columns, source.split, **options)
            except TooManyPrompts:
                if source.rows or (not size and files[0][0].is_pipe) or thinned < _THINNEST:
                    raise
                size, thinned = (size, thinned / 4) if size else (SAMPLE_ROWS, thinned)
            else:
                log.sampled = notes
                return log


def warnings(prompts: Sequence[Prompt], *, offers_tools: bool) -> Iterator[str]:
    """Yield warnings about prompts. A side that `offers_tools` needs none from the prompt."""

    def how_many(affected: Sequence[Prompt]) -> str:
        first = one_line(affected[0].id or last_turn(affected[0]), 40)
        return f"in {len(affected):,} of {len(prompts):,} prompts, such as {first!r},"

    if ended := [prompt for prompt in prompts if prompt.messages[-1]["role"] == "assistant"]:
        yield (
            f"{how_many(ended)} the last turn is the assistant's, and is sent too; if it is a "
            "logged reply, write `prompts: {path: FILE, logged: true}`"
        )
    calling = (prompt for prompt in prompts if prompt.logged and prompt.logged.tool_calls)
    bare = [prompt for prompt in calling if not prompt.tools]
    if bare and not offers_tools:
        yield (
            f"{how_many(bare)} the logged reply calls a tool, but no `tools` are offered. Neither "
            "side can make that call, so a wrong one goes unseen; log the tools too, or put them "
            "in each endpoint's `body`"
        )
