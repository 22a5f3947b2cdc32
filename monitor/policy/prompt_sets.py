"""Reading a policy's prompts, and what looks wrong about them."""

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
    opened,
)
from monitor.domain.examples import last_turn
from monitor.domain.messages import Prompt
from monitor.domain.text import one_line
from monitor.files.objects import object_row
from monitor.files.sampling import SAMPLE_ROWS, needed_size, sampled_rows

_THINNEST = 0.001


class PromptSet(NamedTuple):
    """`notes` tell of a file's rows that were left out. `unread` names settings that rows have, and
    that no prompt carries."""

    prompts: tuple[Prompt, ...]
    notes: tuple[str, ...] = ()
    unread: frozenset[str] = frozenset()


def read_prompts(source: PromptSource, folder: Path, *, unanswered: bool = False) -> PromptSet:
    """With `unanswered`, a log's rows need no replies."""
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
    """A log that would give too many prompts is sampled, whether or not the policy says so."""
    layout, name = log_layout(source.columns, source.encoding), source.path or "the list"
    options = {"every_turn": source.every_turn, "unanswered": unanswered}
    with ExitStack() as stack:
        files = [
            (stack.enter_context(opened(path, folder, keep_pipe=True)), its_layout)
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


def doubts(prompts: Sequence[Prompt], *, offers_tools: bool) -> Iterator[str]:
    """Unless a side `offers_tools` itself, it has only those of the prompt."""

    def some(found: Sequence[Prompt]) -> str:
        first = one_line(found[0].id or last_turn(found[0]), 40)
        return f"in {len(found):,} of {len(prompts):,} prompts, such as {first!r},"

    if ended := [own for own in prompts if own.messages[-1]["role"] == "assistant"]:
        yield (
            f"{some(ended)} the last turn is the assistant's, and is sent too; if it is a logged "
            "reply, write `prompts: {path: FILE, logged: true}`"
        )
    bare = [own for own in prompts if own.logged and own.logged.tool_calls and not own.tools]
    if bare and not offers_tools:
        yield (
            f"{some(bare)} the logged reply calls a tool, but no `tools` are offered. Neither side "
            "can make that call, so a wrong one goes unseen; log the tools too, or put them in "
            "each endpoint's `body`"
        )
