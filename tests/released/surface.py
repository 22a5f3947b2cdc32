"""This script lists what programs may rely on, one thing to a line.

At a release, run it on that commit, and add its lines to surface.txt:

    python -m tests.released.surface
"""

import inspect
from types import SimpleNamespace
from typing import get_args

from pydantic import BaseModel
from typer.main import get_command

import monitor
from monitor.cli.main import app
from monitor.config.policy import Policy
from monitor.daemon.http.access import Access
from monitor.daemon.http.routes import build_app
from monitor.metrics.collector import DaemonCollector, DaemonFigures, PolicyCollector
from monitor.scorers.registry import BUILTIN, find_scorer


def commands():
    for name, command in get_command(app).commands.items():
        yield f"command {name}"
        for option in command.params:
            yield from (f"command {name} {flag}" for flag in (*option.opts, *option.secondary_opts))
            if option.envvar:
                yield f"command {name} ${option.envvar}"


def routes():
    for route in build_app(SimpleNamespace(database=None), Access(local=True)).routes:
        yield from (f"route {method} {route.path}" for method in route.methods - {"HEAD"})


def metrics():
    process = DaemonFigures(True, True, 0, {}, workers=1)
    for family in (*PolicyCollector(list).collect(), *DaemonCollector(lambda: process).collect()):
        yield f"metric {family.type} {family.name}{{{','.join(family._labelnames)}}}"


def _keys(annotation, path):
    if not (inspect.isclass(annotation) and issubclass(annotation, BaseModel)):
        for inner in get_args(annotation):
            yield from _keys(inner, path)
        return
    fields = annotation.model_fields
    for tag in {"api", "type"} & fields.keys():
        path += f"[{get_args(fields[tag].annotation)[0]}]"
    for name, field in fields.items():
        yield f"key {path}.{field.alias or name}"
        yield from _keys(field.annotation, f"{path}.{field.alias or name}")


def policy_keys():
    yield from _keys(Policy, "policy")
    for name in BUILTIN:
        yield from _keys(find_scorer(name), f"scorer[{name}]")


def listed():
    names = (f"monitor:{name}" for name in monitor.__all__)
    return {*names, *commands(), *routes(), *metrics(), *policy_keys()}


if __name__ == "__main__":
    print(*sorted(listed()), sep="\n")
