"""This module finds inner names in whichever commit's source this process runs.

`benchmarks.equivalence` and `tests/released/make_state.py` run on older commits too, where these
names had other homes.
"""

import importlib.util
import pkgutil
from contextlib import asynccontextmanager, suppress
from functools import partial

# Each name has its present home first.
HOMES = {
    "connections": ("monitor.endpoints.http.connections", "monitor.endpoints.connections"),
    "load_policy": (
        "monitor.policy.loaded:load_policy",
        "monitor.audit.experiment:load_experiment",
    ),
    "register": ("monitor.rounds.registration:register", "monitor.audit.registration:register"),
    "scripted": ("tests.support.scripted", "tests.scripted"),
    "traffic": ("tests.support.traffic", "tests.traffic"),
    "services": ("tests.support.services", "tests.services"),
}


def __getattr__(name):
    for home in HOMES.get(name, ()):
        with suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(home)
    raise AttributeError(name)


@asynccontextmanager
async def open_rounds(database, loaded):
    """Give a function that runs one round of a registered policy."""
    if importlib.util.find_spec("monitor.rounds"):
        from monitor.rounds.executor import open_local_executor
        from monitor.rounds.run import Rounds

        async with open_local_executor(loaded) as executor:
            yield Rounds(database, loaded, executor).regular
    else:
        async with pkgutil.resolve_name("monitor.audit.asking:open_sides")(loaded) as sides:
            run_round = pkgutil.resolve_name("monitor.audit.round:run_round")
            yield partial(run_round, database, loaded, sides)
