"""This module imports the Python files that lie beside a policy.

Python knows one module by a name, and reads it once. But two folders may each have a `checks.py`,
and a file may be edited while the daemon runs. So while one folder's files are imported, other
folders' modules are hidden, and this folder's are read again if one of them has changed.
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
_seen: dict[str, ModuleType] = {}
"""These modules have been examined, and assigned to a folder if they came from one."""
_lock = threading.RLock()
_added: set[str] = set()
"""Imports from a folder have left these entries in `sys.path`."""


@contextmanager
def importing(folder: Path) -> Iterator[list[ModuleType]]:
    """Let imports find installed packages first, and then this folder's files. Yield the modules
    that have come from the folder before."""
    if not _lock.acquire(timeout=WAIT_SECONDS):
        raise WorkError("an earlier import of your code has not ended; if it never does, restart")
    try:
        folder, path, caching = folder.resolve(), sys.path.copy(), sys.dont_write_bytecode
        _adopt_new()  # A scorer may have imported modules while it ran.
        current = _folders.setdefault(folder, _Folder())
        hidden = {
            name: sys.modules.pop(name)
            for known in _folders.values()
            for name, module in known.modules.items()
            if sys.modules.get(name) is module
        }
        if not unchanged(current.sources):
            for name in current.modules:
                hidden.pop(name, None)
            current.modules, current.sources = {}, {}
        sys.modules.update(current.modules)
        # `python -m` puts the working folder first on the path, and that may be another policy's.
        others = {str(place) for place in _folders} | {"", str(Path.cwd())}
        last = [entry for entry in path if entry in others]
        sys.path[:] = [*(entry for entry in path if entry not in others), str(folder), *last]
        # Cached bytecode goes by the second and the size, and can miss a quick edit.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield list(current.modules.values())
        finally:
            added = [entry for entry in sys.path if entry not in path]
            sys.path[:] = path + added
            _added.update(added)
            sys.dont_write_bytecode = caching
            _adopt_new()
            taken = {name.partition(".")[0] for name in current.modules}
            for name, module in hidden.items():
                if name.partition(".")[0] not in taken:
                    sys.modules[name] = module
    finally:
        _lock.release()


def sources(folder: Path) -> dict[Path, bytes | None]:
    """Return the files that have been imported from a folder, each with a hash of what was read."""
    return dict(_folders.get(folder.resolve(), _Folder()).sources)


def all_sources() -> dict[Path, bytes | None]:
    """Return the `sources` of every folder, with those that running code has imported since."""
    if _lock.acquire(blocking=False):  # An import that is under way will adopt them when it ends.
        try:
            _adopt_new()
        finally:
            _lock.release()
    return {file: hashed for folder in list(_folders) for file, hashed in sources(folder).items()}


def installed_path() -> list[str]:
    """Return `sys.path` without what imports from folders have added, for a new process."""
    return [entry for entry in sys.path if entry not in _added]


def unchanged(files: Mapping[Path, bytes | None]) -> bool:
    """Return whether some `sources` are still as they were read."""
    return all(_hash(file) == hashed for file, hashed in files.items())


def _adopt_new() -> None:
    """Assign to each folder the modules that have come from it since the last call."""
    modules = sys.modules.copy()
    new = {name: module for name, module in modules.items() if _seen.get(name) is not module}
    for name, module in new.items():
        package = name.partition(".")[0]
        top = getattr(sys.modules.get(package), "__dict__", {})
        for place in top.get("__path__") or [top.get("__file__") or "/"]:
            folder = _folders.get(Path(place).parent)
            # A package that was imported before the folder was known, such as ours, stays shared.
            if folder and (package in new or package in folder.modules):
                folder.modules[name] = module
                if file := getattr(module, "__file__", None):
                    folder.sources.setdefault(Path(file), _hash(Path(file)))
    _seen.update(new)


def _hash(file: Path) -> bytes | None:
    with suppress(OSError):
        return hashlib.sha256(file.read_bytes()).digest()
    return None
