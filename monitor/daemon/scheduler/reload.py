"""This module notices changed policies, prompts and scorers, and reads them once they settle."""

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
"""Reading may take this long, and as long again for each 500 policies."""
# Changed prompts count as final once their files have not changed for this long: after a request to
# reload, after a change that the daemon noticed by itself, and after one that left only the start
# of the old prompts or behaviors.
ASKED_SECONDS, NOTICED_SECONDS, CUT_SHORT_SECONDS = 1.5, 5.0, 15.0
_POLL_SECONDS = 0.25
_TRIES = 10


def watched_files(paths: Sequence[Path], policies: Iterable[LoadedPolicy]) -> list[Path]:
    files: list[Path] = []
    for loaded in policies:
        files += loaded.code
        files += loaded.policy.prompts.files(loaded.document.path.parent)
    with suppress(InputError, OSError):  # The reload will report a bad folder.
        files += listed_files(paths)
    return files


def snapshot(files: Iterable[Path]) -> Snapshot:
    """Return the files' states. Polling follows links, so it sees a Kubernetes volume swap too."""
    states: Snapshot = {}
    for path in set(files):
        try:
            stat = path.stat()
            states[path] = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        except OSError:
            states[path] = None
    return states


async def read_settled(
    read: Callable[[], list[LoadedPolicy]],
    paths: Sequence[Path],
    running: Sequence[LoadedPolicy],
    *,
    asked: bool,
) -> tuple[list[LoadedPolicy], Snapshot]:
    """Return what `read` gives while no file changes, and the state of those files. Half of a
    prompt file is a valid prompt file, and running it would begin an epoch."""

    def states_of(policies: Sequence[LoadedPolicy]) -> Snapshot:
        return snapshot(watched_files(paths, policies))

    def read_once(known: Sequence[LoadedPolicy]) -> tuple[list[LoadedPolicy], Snapshot, float]:
        before, policies = states_of(known), read()
        files = {path: before.get(path, state) for path, state in states_of(policies).items()}
        return policies, files, _settle_time(running, policies, asked)

    policies, limit = list(running), READ_SECONDS * (1 + len(running) // 500)
    for _ in range(_TRIES):
        work = partial(read_once, policies)
        try:
            async with asyncio.timeout(limit):
                policies, files, wait = await in_thread(work, interrupt=True)
        except TimeoutError:
            fix = "look for a scorer's file that hangs when it is imported"
            raise WorkError(f"reading the policies took over {limit:g} s; {fix}") from None
        ends = time.monotonic() + wait
        while await asyncio.to_thread(states_of, policies) == files:
            if time.monotonic() >= ends:
                return policies, files
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.sleep(_POLL_SECONDS)
    raise WorkError("the policies' files keep changing; write each to a new name, and rename it")


def _settle_time(
    running: Sequence[LoadedPolicy], read: Sequence[LoadedPolicy], asked: bool
) -> float:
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
