"""Each module here has one `Dialect`. The reader finds it by itself, so no table lists them."""

import importlib
import pkgutil

from monitor.reading.model import Dialect

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

DIALECTS: dict[str, Dialect] = {
    kind.__module__.rpartition(".")[2]: kind()
    for kind in sorted(Dialect.__subclasses__(), key=lambda kind: (kind.loose, kind.__module__))
}
"""These are the dialects by the names of their modules, in the order in which they are asked."""
