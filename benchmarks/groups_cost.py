"""This benchmark measures a round's CPU time and saved state with 256 groups, and with none."""

import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from benchmarks.common import Table, arguments
from benchmarks.incidents import OTHERS, Rates
from monitor.policy.loaded import load_policy
from monitor.store import schema
from tests.support import write_policy
from tests.support.scripted import (
    BY_TAG,
    CORRECT,
    HISTORY,
    UNUSED,
    Stage,
    never,
    opened,
    tagged_prompts,
)

LENGTH = {"scorer": "length", "epsilon": 0.05}
SAVED = schema.test_states.c.state, schema.histories.c.state


def measure(reference, behavior, options):
    """Return the CPU milliseconds of a round, and the KiB of saved state."""
    usual = Rates().script()

    def reply(prompt, rng):
        return "so " * rng.randrange(200) + "\n" + usual(prompt, rng)

    with tempfile.TemporaryDirectory() as name, opened(Path(name) / "state") as database:
        keys = {"behaviors": [behavior, *OTHERS], "schedule": {"every": 1800, "pairs": 32}}
        keys["prompts"] = tagged_prompts(Path(name), 1024, 256)
        loaded = load_policy(write_policy(Path(name), reference, UNUSED, **keys))
        stage = Stage(database, loaded, reply)
        stage.play(options.before, until=never)
        started = time.process_time()
        stage.play(options.rounds, until=never)
        spent = time.process_time() - started
        with database.read() as connection:
            saved = sum(
                len(state) for column in SAVED for state in connection.scalars(sa.select(column))
            )
    return 1000 * spent / options.rounds, saved / 1024


def main():
    options = arguments(__doc__, before=250, rounds=60)
    table = Table("groups-cost", "reference", "grouped behavior", "ms a round", "KiB saved")
    for title, reference in (("live", UNUSED), ("history", HISTORY)):
        for behavior in (CORRECT, LENGTH):
            grouped = behavior | {key: BY_TAG[key] for key in ("by", "group_epsilon")}
            both = (measure(reference, variant, options) for variant in (behavior, grouped))
            cells = (f"{x:.1f} to {y:.1f}: {y / x:.1f} times" for x, y in zip(*both, strict=True))
            table.row(title, behavior["scorer"], *cells)


if __name__ == "__main__":
    main()
