"""This benchmark counts the days until the shipped `vendor-watch` finds each of four incidents.

Each incident begins after ten quiet days.
"""

import json
import math
import shutil
import tempfile
from pathlib import Path

import numpy as np
import yaml

from benchmarks.common import Table, arguments, parallel, speed
from monitor.domain.messages import Reply, ToolCall
from monitor.policy.loaded import load_policy
from tests.cli.test_shipped_policies import POLICIES, example
from tests.support.scripted import Stage, alarms_of, opened

ROUNDS_A_DAY, QUIET_DAYS, MOST_DAYS = 48, 10, 12
USUAL = {"garbled": 0.0005, "hard": 0.93, "tools": 0.98}
# Each incident has what changes, and the behaviors that should fire.
INCIDENTS = {
    "1% of replies are garbled": ({"garbled": 0.01}, {"foreign_script"}),
    "hard questions fall from 93% to 80%": ({"hard": 0.8}, {"hard", "correct"}),
    "one topic falls from 97% to 15%": ({"premise": 0.15}, {"correct"}),
    "tool calls fall from 98% to 88%": ({"tools": 0.88}, {"tool_name", "tool_arguments"}),
}


def vendor(rates):
    def reply(prompt, rng):
        works, text, calls = rng.random() < rates.get(prompt.tags[0], 0.97), "", ()
        if prompt.tools and works:
            tool = next(
                t["function"] for t in prompt.tools if t["function"]["name"] in prompt.expected
            )
            calls = (ToolCall(tool["name"], json.dumps(example(tool["parameters"]))),)
        elif "json" in prompt.tags:
            text = '{"value": 1}' if works else "{value"
        elif prompt.expected:
            text = "One more step. " * rng.randint(1, 4) + f"[{prompt.expected[0] * works}]"
        else:
            text = "Here is what I would do." if works else "I can't help with that."
        text += " สวัสดี" * (rng.random() < rates["garbled"])
        return Reply(
            text, tool_calls=calls, reasoning_tokens=rng.randint(400, 900), id=str(rng.random())
        )

    return reply


def run(path, number):
    """Return a quiet day's calls, whether a quiet day fired, and each incident's calls and days."""
    with tempfile.TemporaryDirectory() as name:
        folder, found = Path(name), []
        policy = yaml.safe_load(path.read_text()) | {"seed": number}
        (folder / "policy.yaml").write_text(yaml.safe_dump(policy))
        loaded = load_policy(folder / "policy.yaml")
        with opened(folder / "quiet") as database:
            quiet = Stage(database, loaded, vendor(USUAL), number)
            # The incidents begin at any time of day.
            start = quiet.play(QUIET_DAYS * ROUNDS_A_DAY + 7 * number % 48, until=lambda _: False)
        for title, (changes, wanted) in INCIDENTS.items():
            with opened(shutil.copytree(folder / "quiet", folder / str(len(found)))) as database:
                stage = Stage(
                    database, loaded, vendor(USUAL | changes), f"{number} {title}", quiet.now
                )
                played = stage.play(
                    MOST_DAYS * ROUNDS_A_DAY,
                    until=lambda r, wanted=wanted: wanted & {*alarms_of(r)},
                )
            fired = any(alert.behavior in wanted for alert in played.alerts)
            found.append(
                (played.calls, (played.seconds + 900) / 86400) if fired else (math.inf,) * 2
            )
    return start.calls / start.seconds * 86400, any(a.kind == "shift" for a in start.alerts), found


def main():
    options = arguments(__doc__, runs=50, policy=POLICIES / "vendor-watch.yaml")
    daily, alarms, found = zip(
        *parallel(run, [(options.policy, k) for k in range(options.runs)]), strict=True
    )
    table = Table("vendor", "incident", "calls", "days", "days in 9 runs of 10")
    for title, (calls, days) in zip(INCIDENTS, np.transpose(found, (1, 2, 0)), strict=True):
        table.row(
            title,
            speed(calls),
            f"{np.median(days):.2f}",
            f"{np.quantile(days, 0.9, method='lower'):.2f}",
        )
    print(f"A quiet day takes {np.mean(daily):.0f} calls. {sum(alarms)} quiet starts had a shift.")


if __name__ == "__main__":
    main()
