"""This endpoint speaks OpenAI's chat and completions APIs, as do Azure and most model servers."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from monitor.config.endpoint import AzureSpec, Generation, OpenAISpec
from monitor.domain.messages import Failure, Outcome, Prompt, Reply, content_text
from monitor.endpoints.conversation import non_empty, require_text
from monitor.endpoints.http.outcomes import classify_finish
from monitor.endpoints.http.remote import RemoteEndpoint
from monitor.endpoints.http.streams import StreamAssembler, StreamError, TextBuffer, non_null
from monitor.endpoints.parts import (
    alternatives,
    bearer,
    conversation,
    count,
    first_tokens,
    label,
    plain_text,
    tool_call,
)

_THOUGHTS = ("thinking", "reasoning")
_SENT_OTHERWISE = ("system", "top_logprobs")
_METADATA = ("id", "model", "system_fingerprint", "usage")


class OpenAIEndpoint(RemoteEndpoint[OpenAISpec | AzureSpec]):
    @classmethod
    def body(cls, spec: OpenAISpec | AzureSpec, generation: Generation, prompt: Prompt) -> Any:
        body: dict[str, Any] = {"model": spec.model}
        settings = {name: value for name, value in vars(generation).items() if value is not None}
        body |= {name: value for name, value in settings.items() if name not in _SENT_OTHERWISE}
        if "max_tokens" in body:
            body[spec.max_tokens_field] = body.pop("max_tokens")
        top = generation.top_logprobs
        fields: dict[str, Any]
        if spec.mode == "completions":
            require_text(prompt, tools=False, fix="remove it, or use `mode: chat`")
            fields = {"prompt": plain_text(prompt, generation), "logprobs": top}
        else:
            fields = {
                "messages": conversation(prompt, generation),
                "tools": prompt.tools,
                "tool_choice": prompt.tool_choice,
                "response_format": prompt.response_format,
                "logprobs": bool(top),
                "top_logprobs": top,
            }
        body |= non_empty(fields) | spec.body
        if spec.stream:  # A null in `body` is for a server that rejects these options.
            options = body.pop("stream_options", {"include_usage": True})
            body |= non_empty({"stream": True, "stream_options": options})
        return body

    def address(self, key: str | None) -> tuple[httpx.URL, dict[str, str]]:
        spec = self._spec
        path = "/completions" if spec.mode == "completions" else "/chat/completions"
        if isinstance(spec, AzureSpec):
            return self._azure_url(spec, path), {"api-key": key} if key else {}
        return self.url(path), bearer(key)

    def _azure_url(self, spec: AzureSpec, path: str) -> httpx.URL:
        if "/openai/" not in spec.url:
            deployment = f"deployments/{quote(spec.model, safe='')}"
            path = f"/openai/{deployment if spec.api_version else 'v1'}{path}"
        url = self.url(path)
        return url.copy_set_param("api-version", spec.api_version) if spec.api_version else url

    def parse(self, body: Any) -> Outcome:
        return parse_completion(body)

    def stream(self) -> StreamAssembler:
        return _OpenAIStream(self._spec.done)


class _OpenAIStream(StreamAssembler):
    """As in OpenAI's SDK, all texts are joined, even a tool's name, and calls go by index."""

    closing_event = "[DONE]; for a server that never sends that, set `done: null`"

    def __init__(self, done: str | None) -> None:
        self._done = done
        self._metadata: dict[str, Any] = {}
        self._choice: dict[str, Any] | None = None
        self._texts: defaultdict[str, TextBuffer] = defaultdict(TextBuffer)
        self._calls: defaultdict[int, tuple[TextBuffer, TextBuffer]] = defaultdict(
            lambda: (TextBuffer(), TextBuffer())
        )

    @property
    def complete(self) -> bool:
        return self.closed or (not self._done and "finish_reason" in (self._choice or ()))

    def read(self, data: str) -> bool:
        self.closed = data.startswith("[DONE]")
        return not self.closed and super().read(data)

    def take(self, event: Any) -> bool:
        for name in _METADATA:
            if value := event.get(name):
                self._metadata[name] = value
        has_output = False
        for choice in event.get("choices") or ():
            has_output |= not choice.get("index") and self._take_choice(choice)
        return has_output

    def _take_choice(self, choice: Any) -> bool:
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise StreamError(json.dumps({"error": choice.get("error") or "error"}))
        merged = self._choice = self._choice or {}
        if reason := choice.get("finish_reason"):
            merged["finish_reason"] = reason
        if (top := choice.get("logprobs")) and "logprobs" not in merged and _first_token(top):
            merged["logprobs"] = top
        delta = choice.get("delta", choice.get("message")) or {"content": choice.get("text")}
        if len(delta) == 1 and isinstance(text := delta.get("content"), str):  # Most deltas are so.
            return self._texts["content"].add(text)
        text, thoughts = _split_parts(delta.get("content"))
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        thoughts = content_text(reasoning) or thoughts
        texts = non_empty({"content": text, "reasoning": thoughts, "refusal": delta.get("refusal")})
        for name, piece in texts.items():
            self._texts[name].add(piece)
        function = delta.get("function_call")
        legacy_calls = [{"index": 0, "function": function}] if function else []
        for call in (calls := delta.get("tool_calls") or legacy_calls):
            self._take_call(call)
        return bool(texts or calls)

    def _take_call(self, call: Mapping[str, Any]) -> None:
        function = non_null(call.get("function"))
        if (index := call.get("index")) is None:  # Without an index, a name begins a call.
            index = max(self._calls, default=-1) + ("name" in function)
        names, arguments = self._calls[index]
        names.add(function.get("name", ""))
        piece = function.get("arguments", "")
        arguments.add(piece if isinstance(piece, str) else json.dumps(piece))

    def assemble(self) -> Any:
        message: dict[str, Any] = {name: str(text) for name, text in self._texts.items()}
        message["tool_calls"] = [
            {"function": {"name": str(names), "arguments": str(arguments)}}
            for _, (names, arguments) in sorted(self._calls.items())
        ]
        choices = [] if self._choice is None else [self._choice | {"message": message}]
        return self._metadata | {"choices": choices}


def parse_completion(body: Any) -> Outcome:
    if not body["choices"]:
        return Failure("lost", "no_choices", "the answer holds no choices")
    choice, usage = body["choices"][0], body.get("usage") or {}
    message = choice.get("message") or {"content": choice.get("text")}
    refusal = content_text(message.get("refusal"))
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    functions = functions or list(filter(None, [message.get("function_call")]))
    text, thoughts = _split_parts(message.get("content"))
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    details = usage.get("completion_tokens_details") or {}
    reply = Reply(
        text=text or refusal,
        reasoning=content_text(reasoning) or thoughts or None,
        tool_calls=tuple(tool_call(call.get("name"), call.get("arguments")) for call in functions),
        logprobs=_first_token(choice.get("logprobs") or {}),
        prompt_tokens=count(usage.get("prompt_tokens")),
        completion_tokens=count(usage.get("completion_tokens")),
        reasoning_tokens=count(details.get("reasoning_tokens")),
        model=label(body.get("model")),
        fingerprint=label(body.get("system_fingerprint")),
        id=label(body.get("id")),
    )
    reason = "error" if choice.get("error") else choice.get("finish_reason")
    return classify_finish(reply, "refusal" if refusal else reason)


def _split_parts(content: Any) -> tuple[str, str]:
    """Return the answer and the reasoning, which some servers send as parts of one list."""
    if not isinstance(content, list):
        return content_text(content), ""
    parts = [part for part in content if isinstance(part, dict)]
    thoughts = [part for part in parts if part.get("type") in _THOUGHTS]
    reasoning = (content_text(part.get(part["type"]) or part.get("text")) for part in thoughts)
    return content_text([part for part in parts if part not in thoughts]), "".join(reasoning)


def _first_token(logprobs: Any) -> tuple[tuple[str, float], ...]:
    if content := logprobs.get("content"):
        return first_tokens(alternatives(content[0]))
    chosen = zip(logprobs.get("tokens") or (), logprobs.get("token_logprobs") or (), strict=False)
    top = (logprobs.get("top_logprobs") or [{}])[0] or {}
    tokens = list(top.items()) if isinstance(top, dict) else alternatives({"top_logprobs": top})
    return first_tokens(tokens or list(chosen)[:1])
