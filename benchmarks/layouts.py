"""Finds inner names in whichever commit's source this process runs.

`benchmarks.equivalence` and `tests/released/make_state.py` run on older commits too, where these
names had other homes.
"""

import pkgutil
from contextlib import suppress

# Each name has its present home first.
HOMES = {
    "connections": ("monitor.endpoints.http.connections", "monitor.endpoints.connections"),
    "load_policy": (
        "monitor.policy.loaded:load_policy",
        "monitor.audit.experiment:load_experiment",
    ),
    "open_sides": ("monitor.rounds.sides:open_sides", "monitor.audit.asking:open_sides"),
    "register": ("monitor.rounds.registration:register", "monitor.audit.registration:register"),
    "run_round": ("monitor.rounds.run:run_round", "monitor.audit.round:run_round"),
    "services": ("tests.support.services", "tests.services"),
}


def __getattr__(name):
    for home in HOMES.get(name, ()):
        with suppress(ImportError, AttributeError):
            return pkgutil.resolve_name(home)
    raise AttributeError(name)


def executor_for(loaded, sides):
    """Return what `run_round` asks through. In the older layout, that is the sides themselves."""
    with suppress(ImportError):
        return pkgutil.resolve_name("monitor.rounds.executor:LocalExecutor")(loaded, sides)
    return sides
