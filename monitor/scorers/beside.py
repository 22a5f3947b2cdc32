"""Python files that lie beside a policy.

Python knows one module by a name, and reads it once. But two folders may each have a `checks.py`,
and a file may be mended while the daemon runs. So each folder's modules are kept apart, stand in
`sys.modules` only until another folder's turn, and are read again when one of them has changed.
"""

import hashlib
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType


@dataclass
class _Folder:
    modules: dict[str, ModuleType] = field(default_factory=dict)
    sources: dict[Path, bytes | None] = field(default_factory=dict)


_folders: dict[Path, _Folder] = {}
_lock = threading.RLock()


@contextmanager
def importing(folder: Path) -> Iterator[list[ModuleType]]:
    """Within this, imports find installed packages first, and then this folder's files. Yields the
    modules that have come from it before."""
    folder = folder.resolve()
    with _lock:
        own = _make_current(folder)
        before, path, caching = set(sys.modules), sys.path.copy(), sys.dont_write_bytecode
        # `python -m` puts the working folder on the path, and that may be another policy's.
        sys.path[:] = [entry for entry in path if Path(entry).resolve() != Path.cwd()]
        sys.path += [str(folder), str(Path.cwd())]
        # Cached bytecode goes by the second and the size, and can miss a quick mend.
        sys.dont_write_bytecode = True
        try:
            yield list(own.modules.values())
        finally:
            added = [entry for entry in sys.path if entry not in [*path, str(Path.cwd())]]
            sys.path[:], sys.dont_write_bytecode = path + added, caching
            for name in sys.modules.keys() - before:
                top = name.partition(".")[0]
                if (top in own.modules or top not in before) and _lies_in(folder, top):
                    own.modules[name] = sys.modules[name]
                    if file := getattr(sys.modules[name], "__file__", None):
                        own.sources[Path(file)] = _hash(Path(file))


def sources(folder: Path) -> dict[Path, bytes | None]:
    """The files that have been imported from a folder, each with a hash of what was read."""
    return dict(_folders.get(folder.resolve(), _Folder()).sources)


def _make_current(folder: Path) -> _Folder:
    for place, other in _folders.items():
        for name, module in other.modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        if other.modules and str(place) in sys.path:
            sys.path.remove(str(place))
    own = _folders.setdefault(folder, _Folder())
    if any(_hash(file) != known for file, known in own.sources.items()):
        own = _folders[folder] = _Folder()
    sys.modules.update(own.modules)
    importlib.invalidate_caches()
    return own


def _lies_in(folder: Path, top: str) -> bool:
    module = sys.modules.get(top)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or "/"]
    return any(Path(place).parent == folder for place in places)


def _hash(file: Path) -> bytes | None:
    with suppress(OSError):
        return hashlib.sha256(file.read_bytes()).digest()
    return None
