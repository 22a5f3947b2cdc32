"""Noticing that policies, their prompts or their scorers have changed on disk, and reading them
only once they have settled."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from monitor.config.load import listed_files
from monitor.domain.errors import InputError, WorkError
from monitor.domain.threads import in_thread
from monitor.policy.loaded import LoadedPolicy

Snapshot = dict[Path, tuple[int, ...] | None]

READ_SECONDS = 60.0
"""The most that reading may take, and as long again for each 500 policies."""
# How long files must hold still before other prompts are taken for final: after a request to
# reload, after a change that was only noticed, and if that left just the start of what was there.
ASKED_SECONDS, NOTICED_SECONDS, CUT_SHORT_SECONDS = 1.5, 5.0, 15.0
_LOOK_SECONDS = 0.25
_TRIES = 10


def watched_files(paths: Sequence[Path], policies: Iterable[LoadedPolicy]) -> list[Path]:
    files: list[Path] = []
    for loaded in policies:
        files += loaded.code
        files += loaded.policy.prompts.files(loaded.document.path.parent)
    with suppress(InputError, OSError):  # a bad folder; the reload will say so
        files += listed_files(paths)
    return files


def snapshot(files: Iterable[Path]) -> Snapshot:
    """Polling follows links, so it sees a Kubernetes volume swap as well as an editor's save."""
    found: Snapshot = {}
    for path in set(files):
        try:
            stat = path.stat()
            found[path] = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        except OSError:
            found[path] = None
    return found


async def read_settled(
    read: Callable[[], list[LoadedPolicy]],
    paths: Sequence[Path],
    running: Sequence[LoadedPolicy],
    *,
    asked: bool,
) -> tuple[list[LoadedPolicy], Snapshot]:
    """What `read` gives while no file changes, and the state of those files.

    Half of a prompt file is a valid prompt file, and running it would begin an epoch.
    """

    def look(policies: Sequence[LoadedPolicy]) -> Snapshot:
        return snapshot(watched_files(paths, policies))

    def read_and_look(known: Sequence[LoadedPolicy]) -> tuple[list[LoadedPolicy], Snapshot, float]:
        before, policies = look(known), read()
        files = {path: before.get(path, state) for path, state in look(policies).items()}
        return policies, files, _patience(running, policies, asked)

    policies, limit = list(running), READ_SECONDS * (1 + len(running) // 500)
    for _ in range(_TRIES):
        work = partial(read_and_look, policies)
        try:
            async with asyncio.timeout(limit):
                policies, files, wait = await in_thread(work, interrupt=True)
        except TimeoutError:
            fix = "look for a scorer's file that hangs when it is imported"
            raise WorkError(f"reading the policies took over {limit:g} s; {fix}") from None
        ends = time.monotonic() + wait
        while await asyncio.to_thread(look, policies) == files:
            if time.monotonic() >= ends:
                return policies, files
            await asyncio.sleep(_LOOK_SECONDS)
        await asyncio.sleep(_LOOK_SECONDS)
    raise WorkError("the policies' files keep changing; write each to a new name, and rename it")


def _patience(running: Sequence[LoadedPolicy], read: Sequence[LoadedPolicy], asked: bool) -> float:
    before = {loaded.name: loaded for loaded in running}
    wait = 0.0
    for new in read:
        old = before.get(new.name, new)
        lists = (old.prompts, new.prompts), (old.policy.behaviors, new.policy.behaviors)
        # The last entry may itself be cut off.
        if any(len(now) < len(was) and now[:-1] == was[: len(now) - 1] for was, now in lists):
            wait = max(wait, CUT_SHORT_SECONDS)
        elif old.prompts_digest != new.prompts_digest:
            wait = max(wait, NOTICED_SECONDS)
    return min(wait, ASKED_SECONDS) if asked else wait
