"""This module imports the user's Python that a policy names as `module:name`."""

import importlib
import inspect
from operator import attrgetter
from pathlib import Path
from typing import Any

from monitor.config import user_modules
from monitor.domain.errors import InputError
from monitor.domain.text import one_line


def find(path: str, folder: Path) -> Any:
    """Return the object at `module:name`, from an installed package or else from `folder`."""
    module, _, name = path.partition(":")
    with user_modules.importing(folder):
        try:
            return attrgetter(name)(importlib.import_module(module))
        except (Exception, SystemExit) as error:  # The user's module can raise anything.
            fix = "write it as module:name, and install the module or put it beside the policy"
            if name and not f"{module}.".startswith(f"{getattr(error, 'name', None)}."):
                fix = "check the name, and that the module can be imported by itself"
            raise InputError(f"cannot import {path} ({one_line(repr(error))}); {fix}") from None


def takes_generation(function: Any, path: str) -> bool:
    """Check that a function can be an endpoint, and return whether it takes `generation`."""
    try:
        signature = inspect.signature(function)
        settings = {"generation": None} if "generation" in signature.parameters else {}
        signature.bind("prompt", **settings)
    except ValueError:  # Compiled code may have no signature.
        return False
    except TypeError:
        problem = f"{path} is no function of one argument; write it as `def f(prompt):`"
        raise InputError(problem) from None
    return bool(settings)
