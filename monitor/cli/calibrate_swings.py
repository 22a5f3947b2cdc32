"""Against a history, `calibrate` goes by the swings that have been seen, and makes no call."""

import json
from pathlib import Path
from typing import Any

from monitor.cli.options import open_state
from monitor.cli.printing import emit, progress, say
from monitor.config.document import Document
from monitor.config.load import PolicyFile, policy_in
from monitor.domain.errors import InputError
from monitor.policy.loaded import LoadedPolicy
from monitor.workflows import swings
from monitor.workflows.replay.recordings import Recording


def of_state(loaded: LoadedPolicy, state: str, as_json: bool) -> None:
    with open_state(state) as database:
        _show(loaded.document.path, swings.from_state(database, loaded), as_json)


def of_stream(recording: Recording, policy: PolicyFile, as_json: bool) -> None:
    with progress("rows", len(recording.rows)) as advance:
        proposals = swings.from_recording(policy, recording, advance)
    _show(recording.path, proposals, as_json)


def policy_of_flags(behavior: dict[str, Any]) -> PolicyFile:
    """Return a policy with this behavior, or with `unusual` and `text` if it names no scorer."""
    given = {key: value for key, value in behavior.items() if value not in (None, "any")}
    data = {
        "name": "stream",
        "reference": {"api": "history"},
        "candidate": {"api": "openai", "url": "http://never.invalid", "model": "recorded"},
        "prompts": [],
        "schedule": {"every": "1h", "pairs": 100},
        "behaviors": [given] if given else [{"scorer": "unusual"}, {"scorer": "text"}],
    }
    return policy_in(Document(Path("the flags"), data))


def _show(source: Path, proposals: swings.Proposals, as_json: bool) -> None:
    results, skipped = proposals
    if not results:
        why = "; ".join(f"{name} {why}" for name, why in skipped.items())
        raise InputError(f"{source}: {why or 'has no behavior that can be calibrated'}")
    if as_json:
        first = next(iter(results.values()))
        return emit({**first, "method": "default", "behaviors": results, "skipped": [*skipped]})
    for name, result in results.items():
        swing = f"a swing of {result['swing']:.3f}" if result["swing"] else "no clear swing"
        say(f"{name}: {swing} in {result['pairs']:,} replies. Use", "bold")
        say(f"  epsilon: {result['epsilon']:g}")
        if result["bins"]:
            say(f"  bins: {json.dumps(result['bins'])}")
    for name, why in skipped.items():
        say(f"{name}: {why}", "yellow")
    return say(
        "These cover every change in those replies, also any that you would want to know of."
    )
