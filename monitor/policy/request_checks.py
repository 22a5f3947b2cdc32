"""This module checks that each endpoint's API can send each prompt as it is written."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from monitor.config.document import Document, Place
from monitor.config.endpoint import Generation, LiveSpec, ProviderSpec, PythonSpec
from monitor.config.policy import Policy
from monitor.domain.examples import last_turn
from monitor.domain.messages import Prompt
from monitor.domain.text import one_line
from monitor.endpoints.conversation import Inexpressible
from monitor.endpoints.factory import request_body
from monitor.reading.values import SHAPE_ERRORS

_PLAIN = Prompt.of("")
# A row's setting goes into one of these fields, depending on the API.
_FIELDS = {
    "response_format": ("response_format", "format", "responseMimeType", "responseJsonSchema"),
    "tool_choice": ("tool_choice", "functionCallingConfig"),
}


def require_sendable(
    document: Document,
    place: Place,
    spec: LiveSpec,
    generation: Generation,
    prompts: Sequence[Prompt] = (),
) -> None:
    """Raise an error at the endpoint's `place` if it cannot send one of the prompts. Prompts of
    plain text are all alike to an API, so only one of them is tried."""
    if isinstance(spec, PythonSpec):  # A function is given the prompt itself.
        return
    has_tools = not isinstance(spec, ProviderSpec) or "tools" in spec.body
    for prompt in [_PLAIN, *filter(_is_more_than_text, prompts)]:
        try:
            if prompt.tool_choice and not (prompt.tools or has_tools):
                raise Inexpressible("a tool_choice without tools", "add `tools`, or remove it")
            request_body(spec, generation, prompt)
            continue
        except Inexpressible as error:
            what, fix = error.what, error.fix
        except SHAPE_ERRORS as error:
            what = "a part or a tool call of an unknown shape"
            fix = "write it as OpenAI's chat API does"
            what += f" (it lacks {error})" if isinstance(error, KeyError) else ""
        name = one_line(prompt.id or last_turn(prompt), 60)
        where = "" if prompt is _PLAIN else f", as the prompt {name!r} needs"
        mode = " in `mode: completions`" * (getattr(spec, "mode", "") == "completions")
        raise document.error(place, f"api {spec.api}{mode} cannot send {what}{where}; {fix}")


def _is_more_than_text(prompt: Prompt) -> bool:
    if prompt.tools or prompt.settings:
        return True
    return any(
        len(turn) > 2 or turn["role"] == "tool" or not isinstance(turn.get("content"), str)
        for turn in prompt.messages
    )


def unsent_settings(
    policy: Policy, prompts: Sequence[Prompt], unread: Set[str]
) -> Iterator[tuple[Place, str]]:
    """Yield warnings about settings that rows have but that are not sent, or are given twice."""
    shared = policy.generation.model_dump(mode="json", exclude_none=True)
    given = {key for spec in policy.live.values() for key in _keys(getattr(spec, "body", {}))}
    if names := sorted(unread - given - shared.keys()):
        fix = "put it in a row's `generation` if that has such a key, or in each endpoint's `body`"
        yield ("prompts",), f"some rows have {', '.join(names)}, which is not sent; {fix}"
    of = f"of {len(prompts):,} prompts"
    in_rows, differing = Counter[str](), Counter[str]()
    for prompt in prompts:
        in_rows.update([*prompt.settings, *(generation := prompt.generation or {})])
        both = (key for key in generation if key in shared)
        differing.update(key for key in both if shared[key] != generation[key])
    for name, count in differing.items():
        if any(name not in spec.generation.model_fields_set for spec in policy.live.values()):
            fix = "to use this one for all, put it in each endpoint's `generation`"
            yield ("generation", name), f"is replaced by a row's own in {count:,} {of}; {fix}"
    for side, spec in policy.live.items():
        body = set(_keys(getattr(spec, "body", {})))
        for name, count in in_rows.items():
            fix = "if that is not meant, remove it"
            problem = f"replaces a row's own {name} in {count:,} {of}; {fix}"
            if name in spec.generation.model_fields_set:
                yield (side, "generation", name), problem
            elif not body.isdisjoint(_FIELDS.get(name, [name])):
                yield (side, "body"), problem


def _keys(body: Mapping[str, Any]) -> Iterator[str]:
    for name, value in body.items():
        yield name
        yield from value if isinstance(value, dict) else ()
