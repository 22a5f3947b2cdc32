"""This module takes a prompt apart, so that a provider can write it in another API's form.

Prompts have the shape of OpenAI's chat API. Whatever another API has no place for raises
`Inexpressible`, since a request without it would not test what production asks.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from monitor.config.endpoint import Generation, ModelSpec
from monitor.domain.messages import Prompt, content_text
from monitor.domain.text import one_line

Part = Mapping[str, Any]
_DATA = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[^;,]*)*;base64,")


class Inexpressible(ValueError):
    """An API cannot send `what`, which is a part of the prompt or a setting."""

    def __init__(self, what: str, fix: str = "remove it, or use another api") -> None:
        super().__init__(f"cannot send {what}; {fix}")
        self.what, self.fix = what, fix


class EarlierToolCall(NamedTuple):
    """This record is a tool call within a prompt, and `original` is the call as it was written."""

    id: str
    name: str
    arguments: str
    original: Part

    def values(self) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(values := json.loads(self.arguments or "{}"), dict):
                return values
        raise Inexpressible("an earlier tool call whose arguments are no JSON object", "mend them")


class ConversationTurn(NamedTuple):
    """A turn is one message of a prompt. A tool's result `answers` an earlier call."""

    role: str
    content: Any
    calls: list[EarlierToolCall]
    answers: EarlierToolCall | None

    @property
    def parts(self) -> list[Part]:
        if isinstance(self.content, list):
            return self.content
        if not isinstance(self.content, str | None):
            what = "content that is neither text nor a list of parts"
            raise Inexpressible(what, "put it in quotes")
        return [{"type": "text", "text": self.content}] if self.content else []

    @property
    def text(self) -> str:
        """Return the content as text. Raise Inexpressible if it has any other part."""
        for part in self.parts:
            if part.get("type") != "text":
                raise Inexpressible(f"{describe_part(part)} in a message of the role {self.role}")
        return content_text(self.content)


class Media(NamedTuple):
    """An image or a file either has `data`, in base64, or is found at its `url`."""

    url: str
    kind: str | None
    data: str | None


class ToolChoice(NamedTuple):
    """The `mode` is auto, none or required. If there are `names`, no other tool may be called."""

    mode: str
    names: list[str]


def conversation(prompt: Prompt, generation: Generation) -> list[Mapping[str, Any]]:
    system = [{"role": "system", "content": generation.system}] if generation.system else []
    return [*system, *prompt.messages]


def plain_text(prompt: Prompt, generation: Generation) -> str:
    """Return the prompt for a model that only continues text."""
    text = prompt.text + ("\nassistant:" if len(prompt.messages) > 1 else "")
    return f"{generation.system}\n\n{text}" if generation.system else text


def settings_for(prompt: Prompt, generation: Generation, spec: ModelSpec) -> Generation:
    """Return the settings for one prompt. The prompt's settings replace the policy's, and the
    endpoint's replace both, since they are what sets the two sides apart."""
    if not prompt.generation:
        return generation
    fixed = spec.generation.model_fields_set
    settings = {name: value for name, value in prompt.generation.items() if name not in fixed}
    if generation.top_logprobs:  # A scorer may need them.
        settings["top_logprobs"] = max(settings.get("top_logprobs") or 0, generation.top_logprobs)
    return generation.with_overrides(Generation.model_validate(settings))


def api_settings(generation: Generation, names: Mapping[str, str]) -> dict[str, Any]:
    """Return every setting but `system`, under the API's name for it."""
    settings = generation.model_dump(exclude_none=True, exclude={"system"})
    for name, value in settings.items():
        if name not in names and value != ():
            fix = f"give this endpoint `generation: {{{name}: null}}`, or use another api"
            raise Inexpressible(f"the setting {name}", fix)
    return {names[name]: value for name, value in settings.items() if value != ()}


def turns(prompt: Prompt, generation: Generation) -> Iterator[ConversationTurn]:
    """Yield the turns. A call without an id gets one, and a result without an id answers the first
    unanswered call of the latest message that has one."""
    waiting: list[EarlierToolCall] = []
    for number, message in enumerate(conversation(prompt, generation), 1):
        role, answers = message["role"], None
        if role == "tool":
            wanted = message.get("tool_call_id")
            answers = next((call for call in waiting if wanted in (None, call.id)), None)
            if not answers:
                raise Inexpressible("a tool's result without its call", "add the call before it")
            waiting.remove(answers)
        for key in ("name", "audio", "function_call") if role != "tool" else ():
            if message.get(key):
                raise Inexpressible(f"a message's `{key}`")
        listed = enumerate(message.get("tool_calls") or (), 1)
        calls = [_call(f"call_{number}_{index}", call) for index, call in listed]
        waiting = calls + waiting
        content = message.get("content") or message.get("refusal") or ""
        yield ConversationTurn(role, content, calls, answers)


def _call(fallback_id: str, original: Part) -> EarlierToolCall:
    function = original["function"]
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return EarlierToolCall(original.get("id") or fallback_id, function["name"], text, original)


def describe_part(part: Part) -> str:
    kind = one_line(str(part.get("type")), 40)
    return "an image" if kind == "image_url" else f"a part of the type {kind}"


def parse_media(url: str) -> Media:
    if prefix := _DATA.match(url):
        return Media(url, prefix[1], url[prefix.end() :])
    if url.startswith("data:"):
        raise Inexpressible("a data URL that is not in base64", "write data:TYPE;base64,DATA")
    return Media(url, None, None)


def image(part: Part) -> tuple[Media, str]:
    """Return the image in a part, and its `detail`."""
    if isinstance(image_url := part["image_url"], str):
        return parse_media(image_url), "auto"
    return parse_media(image_url["url"]), image_url.get("detail") or "auto"


def full_image(part: Part) -> Media:
    """Return the image in a part, for an API that has no setting for low detail."""
    picture, detail = image(part)
    if detail == "low":
        raise Inexpressible("an image's `detail: low`")
    return picture


def attached_file(part: Part) -> Media:
    if not (file := parse_media(part["file"].get("file_data") or "")).data:
        raise Inexpressible("a file that is not in the prompt", "give it as a data URL")
    return file


def tool_functions(prompt: Prompt) -> list[dict[str, Any]]:
    return [dict(tool.get("function", tool)) for tool in prompt.tools]


def tool_choice(prompt: Prompt) -> ToolChoice | None:
    if not isinstance(wanted := prompt.tool_choice, Mapping):
        return ToolChoice(wanted, []) if wanted else None
    if allowed := wanted.get("allowed_tools"):
        return ToolChoice(allowed["mode"], [tool["function"]["name"] for tool in allowed["tools"]])
    return ToolChoice("required", [wanted["function"]["name"]])


def response_schema(prompt: Prompt) -> dict[str, Any] | None:
    """Return the JSON Schema that the reply must fit, with the format's description in it."""
    if not (json_schema := (prompt.response_format or {}).get("json_schema")):
        return None
    return non_empty({"description": json_schema.get("description")}) | json_schema["schema"]


def require_text(prompt: Prompt, *, tools: bool, fix: str) -> None:
    """Raise Inexpressible if the prompt holds more than text, or than text and `tools`."""
    used = any(turn["role"] == "tool" or turn.get("tool_calls") for turn in prompt.messages)
    extras = [
        *map(describe_part, non_text_parts(prompt)),
        *["tools"] * bool(prompt.tools and not tools),
        *["an earlier tool call"] * (used and not tools),
        *["tool_choice"] * (prompt.tool_choice not in (None, "auto")),
        *["response_format"] * (prompt.response_format not in (None, {"type": "text"})),
    ]
    if extras:
        raise Inexpressible(extras[0], fix)


def non_text_parts(prompt: Prompt) -> Iterator[Part]:
    for message in prompt.messages:
        if isinstance(parts := message.get("content"), list):
            yield from (part for part in parts if isinstance(part, dict) and "text" not in part)


def non_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def merge_body(ours: Mapping[str, Any], body: Mapping[str, Any], shared: Iterable[str]) -> Any:
    """Merge the policy's `body` into our fields. Its keys replace ours, except that the objects
    named in `shared` are merged, so that what we put in them is kept."""
    both = (name for name in shared if name in ours and isinstance(body.get(name), dict))
    return {**ours, **body, **{name: ours[name] | body[name] for name in both}}
