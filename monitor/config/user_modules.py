"""Python files that lie beside a policy.

Python knows one module by a name, and reads it once. But two folders may each have a `checks.py`,
and a file may be mended while the daemon runs. So while a folder's files are imported, those of
other folders are out of sight, and its own are read again if one of them has changed.
"""

import hashlib
import importlib
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from monitor.domain.errors import WorkError

WAIT_SECONDS = 10.0


@dataclass
class _Folder:
    modules: dict[str, ModuleType] = field(default_factory=dict)
    sources: dict[Path, bytes | None] = field(default_factory=dict)


_folders: dict[Path, _Folder] = {}
_sorted: dict[str, ModuleType] = {}
"""The modules that have been looked at, and given to a folder if they came from one."""
_lock = threading.RLock()
_added: set[str] = set()
"""The entries of `sys.path` that imports from a folder have left there."""


@contextmanager
def importing(folder: Path) -> Iterator[list[ModuleType]]:
    """Within this, imports find installed packages first, and then this folder's files. Yields the
    modules that have come from it before."""
    with _turn():
        folder, path, caching = folder.resolve(), sys.path.copy(), sys.dont_write_bytecode
        _adopt_new()  # those that a scorer has imported in mid-run
        own = _folders.setdefault(folder, _Folder())
        hidden = {
            name: sys.modules.pop(name)
            for known in _folders.values()
            for name, module in known.modules.items()
            if sys.modules.get(name) is module
        }
        if not unchanged(own.sources):
            hidden = {name: kept for name, kept in hidden.items() if name not in own.modules}
            own.modules, own.sources = {}, {}
        sys.modules.update(own.modules)
        # `python -m` puts the working folder first on the path, and that may be another policy's.
        others = {str(place) for place in _folders} | {"", str(Path.cwd())}
        last = [entry for entry in path if entry in others]
        sys.path[:] = [*(entry for entry in path if entry not in others), str(folder), *last]
        # Cached bytecode goes by the second and the size, and can miss a quick mend.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield list(own.modules.values())
        finally:
            added = [entry for entry in sys.path if entry not in path]
            sys.path[:] = path + added
            _added.update(added)
            sys.dont_write_bytecode = caching
            _adopt_new()
            taken = {name.partition(".")[0] for name in own.modules}
            sys.modules.update(
                {n: m for n, m in hidden.items() if n.partition(".")[0] not in taken}
            )


@contextmanager
def _turn() -> Iterator[None]:
    if not _lock.acquire(timeout=WAIT_SECONDS):
        raise WorkError("an earlier import of your code has not ended; if it never does, restart")
    try:
        yield
    finally:
        _lock.release()


def sources(folder: Path) -> dict[Path, bytes | None]:
    """The files that have been imported from a folder, each with a hash of what was read."""
    own = _folders.get(folder.resolve())
    return dict(own.sources) if own else {}


def all_sources() -> dict[Path, bytes | None]:
    """Return the `sources` of every folder, with those that were imported in mid-run."""
    if _lock.acquire(blocking=False):  # an import that is under way will look when it ends
        try:
            _adopt_new()
        finally:
            _lock.release()
    return {file: read for folder in list(_folders) for file, read in sources(folder).items()}


def installed_path() -> list[str]:
    """Return `sys.path` as a process needs it that has imported from no folder yet."""
    return [entry for entry in sys.path if entry not in _added]


def unchanged(files: Mapping[Path, bytes | None]) -> bool:
    """Return whether some `sources` are still as they were read."""
    return all(_hash(file) == read for file, read in files.items())


def _adopt_new() -> None:
    """Give each folder the modules that have come from it since the last look."""
    new = {n: m for n, m in sys.modules.copy().items() if _sorted.get(n) is not m}
    for name, module in new.items():
        package = name.partition(".")[0]
        top = getattr(sys.modules.get(package), "__dict__", {})
        for place in top.get("__path__") or [top.get("__file__") or "/"]:
            folder = _folders.get(Path(place).parent)
            # A package that was there before the folder was known, such as this one, is not its.
            if folder and (package in new or package in folder.modules):
                folder.modules[name] = module
                if file := getattr(module, "__file__", None):
                    folder.sources.setdefault(Path(file), _hash(Path(file)))
    _sorted.update(new)


def _hash(file: Path) -> bytes | None:
    with suppress(OSError):
        return hashlib.sha256(file.read_bytes()).digest()
    return None
