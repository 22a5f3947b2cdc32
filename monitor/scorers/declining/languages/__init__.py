"""Each module here has the `WORDING` of refusals in one language. A new module is used at once."""

from importlib import import_module
from pkgutil import iter_modules

from monitor.scorers.declining.wording import Wording

LANGUAGES: list[Wording] = [
    import_module(f"{__name__}.{module.name}").WORDING for module in iter_modules(__path__)
]
