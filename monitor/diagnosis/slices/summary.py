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
    slices = []
    for slice_ in result["slices"]:
        sentence = _words(slice_) if on_words else _prompts(slice_, result["behavior"])
        slices.append(slice_ | {"summary": sentence})
    # One pattern in several settings gives several slices, which would crowd out the rest.
    names = [(slice_["label"], slice_["favors"]) for slice_ in slices]
    slices = [slices[i] for i in sorted(range(held), key=lambda i: names.index(names[i]) < i)]
    return {"summary": summary, **result, "slices": slices}


def _words(slice_: Mapping[str, Any]) -> str:
    checked = slice_["generation"] and _GENERATION.get(slice_["generation"]["verdict"])
    return (
        f"Favors {slice_['favors']} by {slice_['gap']:.1f} nats a word ({slice_['items']:,} words "
        f"in {slice_['documents']:,} documents, {_evidence(slice_)}).{checked or ''}"
    )


def _prompts(slice_: Mapping[str, Any], behavior: str) -> str:
    inside = "{:.3g} to {:.3g}".format(*slice_["values"])
    outside = "{:.3g} to {:.3g}".format(*slice_["other_values"])
    return (
        f"{behavior} went from {inside} here, and from {outside} elsewhere "
        f"({slice_['items']:,} prompts, {_evidence(slice_)})."
    )


def _evidence(slice_: Mapping[str, Any]) -> str:
    return f"q = {slice_['q_value']:.1g}, stability {slice_['stability']:.0%}"
