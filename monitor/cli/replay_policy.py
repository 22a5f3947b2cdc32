"""`replay --policy` runs a whole policy on recorded rows, and prints the alerts that it raises."""

import asyncio
import math
from pathlib import Path
from typing import NoReturn

import typer

from monitor.cli.options import naming_flags
from monitor.cli.printing import SHIFT, UNDECIDED, emit, progress, say, show_examples
from monitor.config.load import read_policy_file
from monitor.workflows.replay.fitting import fit
from monitor.workflows.replay.policy import PolicyReplay, temporary_state
from monitor.workflows.replay.recordings import RecordingFile, for_policy


def replay_policy(file: RecordingFile, policy: Path, seed: int, as_json: bool) -> NoReturn:
    policy_file = read_policy_file(policy)
    with naming_flags():
        recording = for_policy(file, policy_file.policy).read()
    fitted, rows = fit(policy_file, recording, seed), len(recording.rows)
    with temporary_state() as database, progress("rows", rows) as advance:
        replay = PolicyReplay(fitted, database, advance)
        asyncio.run(replay.run())
        status = replay.status
    behaviors = status.epoch.behaviors
    scoring = [one for one in behaviors if not fitted.loaded.scorers[one.name].of_attempts]
    untested = [one for one in scoring if one.warming_up or not one.evidence.pairs]
    untested = untested if status.epoch.number == 1 else []
    too_short = len(untested) == len(scoring) > 0
    reasons = {one.name: f"had too few rows ({one.note or 'none was for it'})" for one in untested}
    skipped = fitted.skipped | reasons
    verdict = "alert" if replay.alerts else "undecided" if too_short else "no_alert"
    if as_json:
        counts = {"rows": rows, "left_out": recording.left_out}
        figures = {"skipped": skipped, "behaviors": [one.to_json() for one in behaviors]}
        emit(
            {
                "policy": status.name,
                "verdict": verdict,
                "alerts": replay.alerts,
                **counts,
                **figures,
            }
        )
    else:
        for alert in replay.alerts:
            when = f", {alert['at']}" * bool(alert["at"])
            say(f"Row {alert['row']:,}{when}: [{alert['severity']}] {alert['summary']}", "bold red")
            show_examples(alert["examples"][:2])
            say("")
        for name, why in skipped.items():
            say(f"{name} was not tested, since it {why}.", "yellow")
        if math.isnan(recording.rows[0].at):
            say("No row has a time in `at`, so the rows were taken as they stand.", "yellow")
        if recording.left_out:
            say(f"{recording.left_out:,} rows hold no request that can be read.", "yellow")
        count = len(replay.alerts)
        say(f"{count or 'No'} alert{'s' * (count > 1)} would have fired in {rows:,} rows.", "bold")
    raise typer.Exit({"alert": SHIFT, "undecided": UNDECIDED, "no_alert": 0}[verdict])
