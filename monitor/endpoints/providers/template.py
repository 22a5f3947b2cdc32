"""This endpoint asks any application, by a template for the JSON and a path to the reply."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx

from monitor.config.endpoint import PLACEHOLDER, Generation, HttpSpec
from monitor.domain.messages import Failure, Outcome, Prompt, Reply
from monitor.domain.reasoning import tidy
from monitor.endpoints.conversation import (
    Inexpressible,
    conversation,
    describe_part,
    non_text_parts,
)
from monitor.endpoints.http.remote import RemoteEndpoint, bearer
from monitor.reading.outcomes import outcome_of
from monitor.reading.replies import answer_of
from monitor.reading.streams import StreamAssembler, StreamError, TextBuffer, is_error

_FORMAT_FIELDS = ("response_format", "tool_choice")


class TemplateEndpoint(RemoteEndpoint[HttpSpec]):
    @classmethod
    def body(cls, spec: HttpSpec, generation: Generation, prompt: Prompt) -> Any:
        for what, name in _needs(spec, prompt):
            if name not in spec.sent():
                raise Inexpressible(what, f'put "{{{{{name}}}}}" in `request`')
        values = {
            **generation.model_dump(),
            "prompt": prompt.text,
            "messages": conversation(prompt, generation),
            **{key: getattr(prompt, key) for key in ("tools", "id", *_FORMAT_FIELDS)},
        }
        return _fill(spec.request, values)

    def address(self, key: str | None) -> tuple[httpx.URL, dict[str, str]]:
        spec = self._spec
        headers = bearer(key) | ({"accept": "text/event-stream"} if spec.stream else {})
        return httpx.URL(spec.url), headers

    def stream(self) -> StreamAssembler | None:
        """Return no assembler without `stream` or `reply`, as plain text may look like events."""
        return _TemplateStream(self._spec) if self._spec.stream or self._spec.reply else None

    def decode(self, text: str) -> Any:
        return super().decode(text) if self._spec.reply else text

    def parse(self, body: Any) -> Outcome:
        if isinstance(body, Reply | Failure):
            return body
        try:
            value = _value_at(self._spec.reply, body)
        except LookupError:
            return _nothing_at(self._spec.reply)
        outcome = outcome_of(answer_of("" if value is None else value))
        # An application need not say how its reply ended.
        return outcome if isinstance(outcome, Failure) else replace(outcome, unknown_finish=None)


class _TemplateStream(StreamAssembler):
    """This assembler reads an application's events, and skips those with no text at the path."""

    def __init__(self, spec: HttpSpec) -> None:
        self._path, self._done = spec.reply, spec.done
        self.closing_event = f"{spec.done}; if the application calls it otherwise, set `done`"
        self._text, self._has_text = TextBuffer(), False

    @property
    def complete(self) -> bool:
        return self.closed or self._done is None

    def add(self, name: str, data: str) -> bool:
        self.closed = name != "error" and self._done in (name, data.strip())
        return (not self.closed or data.startswith("{")) and super().add(name, data)

    def read(self, data: str) -> bool:
        try:
            event = json.loads(data)
        except ValueError:
            if self._path:
                raise
            event = data
        if is_error(event):
            raise StreamError(data)
        if isinstance(event, dict) and self._done:
            self.closed |= self._done in (event.get("type"), event.get("event"))
        return self.take(event) if self._path else not self.closed and self.take(data)

    def take(self, event: Any) -> bool:
        with suppress(LookupError):
            if isinstance(piece := _value_at(self._path, event), str):
                self._has_text = True
                repeats = self.closed and str(self._text).strip() in piece
                return not repeats and self._text.add(piece)
        return False

    def assemble(self) -> Outcome:
        if self._path and not self._has_text:
            return _nothing_at(self._path)
        return tidy(Reply(str(self._text)))


def _needs(spec: HttpSpec, prompt: Prompt) -> Iterator[tuple[str, str]]:
    """Yield what the prompt has besides text, each with the placeholder that would send it. Tools
    need none, since an application brings its tools."""
    yield from ((describe_part(part), "messages") for part in non_text_parts(prompt))
    if any(message.get("tool_calls") for message in prompt.messages):
        yield "an earlier tool call", "messages"
    yield from ((name, name) for name in _FORMAT_FIELDS if getattr(prompt, name))
    for name, value in (prompt.generation or {}).items():
        if value is not None and name not in spec.generation.model_fields_set:
            yield f"the setting {name}", name


def _value_at(path: str | None, body: Any) -> Any:
    try:
        for step in re.findall(r"[^.\[\]]+", (path or "").removeprefix("$")):
            body = body[int(step) if isinstance(body, list) else step]
    except (TypeError, ValueError):
        raise LookupError from None
    return body


def _nothing_at(path: str | None) -> Failure:
    return Failure("lost", "malformed", f"the answer has nothing at {path}")


def _fill(template: Any, values: Mapping[str, Any]) -> Any:
    """Put values into the parsed template, so that no prompt can change a request's structure."""
    if isinstance(template, dict):
        return {key: _fill(inner, values) for key, inner in template.items()}
    if isinstance(template, list):
        return [_fill(inner, values) for inner in template]
    if not isinstance(template, str):
        return template
    if placeholder := PLACEHOLDER.fullmatch(template):
        return values[placeholder[1]]

    def as_text(match: re.Match[str]) -> str:
        value = values[match[1]]
        return value if isinstance(value, str) else json.dumps(value)

    return PLACEHOLDER.sub(as_text, template)
