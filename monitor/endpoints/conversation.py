"""Taking a prompt apart, for an API that words it in its own way.

Prompts have the shape of OpenAI's chat API. Whatever another API has no place for raises
`Inexpressible`, since a request without it would test something else than production asks.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from monitor.config.endpoint import Generation, ModelSpec
from monitor.domain.messages import Prompt, content_text
from monitor.domain.text import one_line
from monitor.endpoints.parts import conversation

Part = Mapping[str, Any]
SYSTEM = ("system", "developer")
_DATA = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[^;,]*)*;base64,")


class Inexpressible(ValueError):
    """`what` is a part of the prompt or a setting."""

    def __init__(self, what: str, fix: str = "remove it, or use another api") -> None:
        super().__init__(f"cannot send {what}; {fix}")
        self.what, self.fix = what, fix


class EarlierToolCall(NamedTuple):
    """An earlier tool call. `written` is as the prompt has it."""

    id: str
    name: str
    arguments: str
    written: Part

    def values(self) -> dict[str, Any]:
        try:
            if isinstance(values := json.loads(self.arguments or "{}"), dict):
                return values
        except (ValueError, RecursionError):
            pass
        raise Inexpressible("an earlier tool call whose arguments are no JSON object", "mend them")


class ConversationTurn(NamedTuple):
    """A tool's result `answers` one of the calls before it."""

    role: str
    content: Any
    calls: list[EarlierToolCall]
    answers: EarlierToolCall | None

    @property
    def parts(self) -> list[Part]:
        return parts_of(self.content)

    @property
    def is_text(self) -> bool:
        return all(part.get("type") == "text" for part in self.parts)

    @property
    def text(self) -> str:
        """For a place that takes nothing else."""
        for part in self.parts:
            if part.get("type") != "text":
                raise Inexpressible(f"{describe(part)} in a message of the role {self.role}")
        return content_text(self.content)


class Media(NamedTuple):
    """An image or a file. Either it has `data`, in base64, or it lies at its `url`."""

    url: str
    kind: str | None
    data: str | None


class Choice(NamedTuple):
    """`mode` is auto, none or required. With `names`, no other tool may be called."""

    mode: str
    names: list[str]


def settings_for(prompt: Prompt, generation: Generation, spec: ModelSpec) -> Generation:
    """A prompt's settings replace the policy's. The endpoint's own replace both, for they are what
    sets the two sides apart."""
    if not prompt.generation:
        return generation
    own = {k: v for k, v in prompt.generation.items() if k not in spec.generation.model_fields_set}
    if generation.top_logprobs:  # a scorer may need them
        own["top_logprobs"] = max(own.get("top_logprobs") or 0, generation.top_logprobs)
    return generation.under(Generation.model_validate(own))


def renamed(generation: Generation, names: Mapping[str, str]) -> dict[str, Any]:
    """Every setting but `system`, under the API's name for it."""
    settings = generation.model_dump(exclude_none=True, exclude={"system"})
    for name, value in settings.items():
        if name not in names and value != ():
            fix = f"give this endpoint `generation: {{{name}: null}}`, or use another api"
            raise Inexpressible(f"the setting {name}", fix)
    return {names[name]: value for name, value in settings.items() if value != ()}


def turns(prompt: Prompt, generation: Generation) -> Iterator[ConversationTurn]:
    """Calls without an id get one, and a result without an id answers the first open call."""
    waiting: list[EarlierToolCall] = []
    for number, message in enumerate(conversation(prompt, generation), 1):
        role, answers = message["role"], None
        if role == "tool":
            wanted = message.get("tool_call_id")
            if not (answers := next((c for c in waiting if wanted in (None, c.id)), None)):
                raise Inexpressible("a tool's result without its call", "add the call before it")
            waiting.remove(answers)
        for key in ("name", "audio", "function_call") if role != "tool" else ():
            if message.get(key):
                raise Inexpressible(f"a message's `{key}`")
        listed = enumerate(message.get("tool_calls") or (), 1)
        calls = [_call(f"call_{number}_{index}", own) for index, own in listed]
        waiting = calls + waiting
        yield ConversationTurn(
            role, message.get("content") or message.get("refusal") or "", calls, answers
        )


def _call(fallback: str, written: Part) -> EarlierToolCall:
    function = written["function"]
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return EarlierToolCall(written.get("id") or fallback, function["name"], text, written)


def parts_of(content: Any) -> list[Part]:
    if isinstance(content, list):
        return content
    if not isinstance(content, str | None):
        raise Inexpressible("content that is neither text nor a list of parts", "put it in quotes")
    return [{"type": "text", "text": content}] if content else []


def describe(part: Part) -> str:
    kind = one_line(str(part.get("type")), 40)
    return "an image" if kind == "image_url" else f"a part of the type {kind}"


def media(url: str) -> Media:
    if found := _DATA.match(url):
        return Media(url, found[1], url[found.end() :])
    if url.startswith("data:"):
        raise Inexpressible("a data URL that is not in base64", "write data:TYPE;base64,DATA")
    return Media(url, None, None)


def image(part: Part) -> tuple[Media, str]:
    """With its `detail`."""
    if isinstance(given := part["image_url"], str):
        return media(given), "auto"
    return media(given["url"]), given.get("detail") or "auto"


def full_image(part: Part) -> Media:
    """For an API that cannot be told to look less closely."""
    found, detail = image(part)
    if detail == "low":
        raise Inexpressible("an image's `detail: low`")
    return found


def attached(part: Part) -> Media:
    """The file in a part of the type `file`."""
    if not (found := media(part["file"].get("file_data") or "")).data:
        raise Inexpressible("a file that is not in the prompt", "give it as a data URL")
    return found


def functions(prompt: Prompt) -> list[dict[str, Any]]:
    return [dict(tool.get("function", tool)) for tool in prompt.tools]


def choice(prompt: Prompt) -> Choice | None:
    if not isinstance(given := prompt.tool_choice, Mapping):
        return Choice(given, []) if given else None
    if allowed := given.get("allowed_tools"):
        return Choice(allowed["mode"], [own["function"]["name"] for own in allowed["tools"]])
    return Choice("required", [given["function"]["name"]])


def schema(prompt: Prompt) -> dict[str, Any] | None:
    """The JSON Schema that the reply must fit, with the format's description in it."""
    if not (given := (prompt.response_format or {}).get("json_schema")):
        return None
    return present({"description": given.get("description")}) | given["schema"]


def require_text(prompt: Prompt, *, tools: bool, fix: str) -> None:
    """For a model that is given the prompt as text. With `tools`, its template words those."""
    used = any(own["role"] == "tool" or own.get("tool_calls") for own in prompt.messages)
    found = [
        *(describe(part) for part in other_parts(prompt)),
        *["tools"] * bool(prompt.tools and not tools),
        *["an earlier tool call"] * (used and not tools),
        *["tool_choice"] * (prompt.tool_choice not in (None, "auto")),
        *["response_format"] * (prompt.response_format not in (None, {"type": "text"})),
    ]
    if found:
        raise Inexpressible(found[0], fix)


def other_parts(prompt: Prompt) -> Iterator[Part]:
    """Those that are not text."""
    listed = (own["content"] for own in prompt.messages if isinstance(own.get("content"), list))
    return (p for parts in listed for p in parts if isinstance(p, dict) and "text" not in p)


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def with_body(own: Mapping[str, Any], body: Mapping[str, Any], shared: Iterable[str]) -> Any:
    """`body` replaces our fields, but adds to the objects that are `shared`."""
    both = (name for name in shared if name in own and isinstance(body.get(name), dict))
    return {**own, **body, **{name: own[name] | body[name] for name in both}}
