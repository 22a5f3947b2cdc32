"""This module puts a result of `slices` into sentences, for the terminal and the page."""

from collections.abc import Mapping
from typing import Any

_GENERATION = {
    "agrees": " It also writes them more often.",
    "opposes": " Yet it writes them less often.",
}


def summarized(result: dict[str, Any]) -> dict[str, Any]:
    """Return the result with a `summary` added to it and to each of its slices."""
    on_words, held = result["unit"] == "words", len(result["slices"])
    held_out = f"{result['held_out']:,} held-out {result['unit']}"
    if held:
        summary = f"{held} of {result['tested']} slices held on {held_out}."
    elif on_words:
        summary = f"No slice held on {held_out}."
    else:
        summary = f"No kind of prompt moved more than the rest, on {held_out}."
    if on_words and abs(gap := result["mean_gap"]) >= 0.005:
        summary += (
            f" Over all words, {result['sides'][gap < 0]} is {abs(gap):.2f} nats a word ahead."
        )
    slices = [
        described
        | {"summary": _words(described) if on_words else _prompts(described, result["behavior"])}
        for described in result["slices"]
    ]
    # One pattern in several settings gives several slices, which would crowd out the rest.
    names = [(described["label"], described["favors"]) for described in slices]
    slices = [slices[i] for i in sorted(range(held), key=lambda i: names.index(names[i]) < i)]
    return {"summary": summary, **result, "slices": slices}


def _words(described: Mapping[str, Any]) -> str:
    checked = described["generation"] and _GENERATION.get(described["generation"]["verdict"])
    return (
        f"Favors {described['favors']} by {described['gap']:.1f} nats a word ({described['items']:,} words in "
        f"{described['documents']:,} documents, {_evidence(described)}).{checked or ''}"
    )


def _prompts(described: Mapping[str, Any], behavior: str) -> str:
    inside, outside = (
        "{:.3g} to {:.3g}".format(*described[key]) for key in ("values", "other_values")
    )
    return (
        f"{behavior} went from {inside} here, and from {outside} elsewhere "
        f"({described['items']:,} prompts, {_evidence(described)})."
    )


def _evidence(described: Mapping[str, Any]) -> str:
    return f"q = {described['q_value']:.1g}, stability {described['stability']:.0%}"
