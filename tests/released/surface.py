"""Lists what programs may rely on, one thing to a line.

At a release, run it on that commit, and add its lines to surface.txt:

    python -m tests.released.surface
"""

import importlib
import inspect
import pkgutil
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import get_args

from pydantic import BaseModel
from typer.main import get_command

import monitor
from monitor.cli.main import app
from monitor.config.policy import Policy
from monitor.daemon.routes import build_app
from monitor.metrics.collector import DaemonCollector, PolicyCollector, Process
from monitor.scorers.registry import BUILTIN, find_scorer

_PREFIXES = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def parameters(function):
    """Like `["a", "b=", "c*="]`: `=` marks a default, and a trailing `*` a keyword-only one."""
    return [
        _PREFIXES.get(own.kind, "")
        + own.name
        + "*" * (own.kind is own.KEYWORD_ONLY)
        + "=" * (own.default is not own.empty)
        for own in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    """Its own methods, properties and fields. A method's first parameter has no fixed name."""
    for name, member in vars(kind).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            yield f"{name}({', '.join(['self', *parameters(member)[1:]])})"
        elif isinstance(member, classmethod | staticmethod) and not name.startswith("_"):
            yield f"{name}({', '.join(parameters(getattr(kind, name)))})"
        elif hasattr(member, "__get__") and not name.startswith("_"):
            yield name
    if is_dataclass(kind):
        yield from (own.name for own in fields(kind) if not own.name.startswith("_"))


def python():
    yield from (f"monitor:{name}" for name in monitor.__all__)
    for found in pkgutil.walk_packages(monitor.__path__, "monitor."):
        if found.name.endswith(("__main__", ".aliases")):
            continue
        for name, value in vars(importlib.import_module(found.name)).items():
            if name.startswith("_") or getattr(value, "__module__", None) != found.name:
                continue
            path = f"{found.name}:{name}"
            if inspect.isclass(value):
                built = "__init__" in vars(value) or "__new__" in vars(value)
                yield f"{path}({', '.join(parameters(value))})" if built else path
                yield from (f"{path}.{member}" for member in _members(value))
            elif inspect.isroutine(value):
                yield f"{path}({', '.join(parameters(value))})"


def commands():
    for name, command in get_command(app).commands.items():
        yield f"command {name}"
        for option in command.params:
            yield from (f"command {name} {flag}" for flag in (*option.opts, *option.secondary_opts))
            if option.envvar:
                yield f"command {name} ${option.envvar}"


def routes():
    for route in build_app(SimpleNamespace(database=None), None).routes:
        yield from (f"route {method} {route.path}" for method in route.methods - {"HEAD"})


def metrics():
    process = Process(True, True, 0, {}, workers=1)
    for family in (*PolicyCollector(list).collect(), *DaemonCollector(lambda: process).collect()):
        yield f"metric {family.type} {family.name}{{{','.join(family._labelnames)}}}"


def _keys(annotation, path):
    if not (inspect.isclass(annotation) and issubclass(annotation, BaseModel)):
        for inner in get_args(annotation):
            yield from _keys(inner, path)
        return
    own = annotation.model_fields
    for tag in {"api", "type"} & own.keys():
        path += f"[{get_args(own[tag].annotation)[0]}]"
    for name, field in own.items():
        yield f"key {path}.{field.alias or name}"
        yield from _keys(field.annotation, f"{path}.{field.alias or name}")


def policy_keys():
    yield from _keys(Policy, "policy")
    for name in BUILTIN:
        yield from _keys(find_scorer(name), f"scorer[{name}]")


def others():
    return {*commands(), *routes(), *metrics(), *policy_keys()}


if __name__ == "__main__":
    print(*sorted(set(python())), *sorted(others()), sep="\n")
