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
    "LocalExecutor": (
        "monitor.rounds.executor:LocalExecutor",
        "monitor.audit.executor:LocalExecutor",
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
