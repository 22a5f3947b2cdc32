"""Gemini's own API, generateContent, as Google AI Studio and Vertex AI serve it."""

import json
import mimetypes
import re
from functools import lru_cache
from itertools import groupby
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from monitor.config.endpoint import GeminiSpec, Generation
from monitor.domain.messages import Failure, Outcome, Prompt, Reply, content_text
from monitor.endpoints import conversation
from monitor.endpoints.conversation import (
    SYSTEM,
    ConversationTurn,
    EarlierToolCall,
    Inexpressible,
    Media,
    Part,
    present,
)
from monitor.endpoints.http.outcomes import finished
from monitor.endpoints.http.remote import RemoteEndpoint
from monitor.endpoints.http.streams import StreamAssembler, StreamError, TextBuffer, given, is_error
from monitor.endpoints.parts import bearer, count, first_tokens, label, tool_call

_SETTINGS = {
    "max_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "stop": "stopSequences",
    "top_logprobs": "logprobs",
}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
# Newer models reject an earlier call that they have not signed, unless it has this in its place.
_UNSIGNED = "skip_thought_signature_validator"
_ABOUT = ("responseId", "modelVersion", "usageMetadata", "promptFeedback")


class GeminiEndpoint(RemoteEndpoint[GeminiSpec]):
    @classmethod
    def body(cls, spec: GeminiSpec, generation: Generation, prompt: Prompt) -> Any:
        turns = list(conversation.turns(prompt, generation))
        system = [{"text": turn.text} for turn in turns if turn.role in SYSTEM]
        declared = list(map(_declaration, conversation.functions(prompt)))
        config = conversation.renamed(generation, _SETTINGS) | _format(prompt)
        optional: dict[str, Any] = {
            "systemInstruction": system and {"parts": system},
            "tools": declared and [{"functionDeclarations": declared}],
            "toolConfig": _choice(prompt),
            "generationConfig": config | present({"responseLogprobs": "logprobs" in config}),
        }
        own = {
            "contents": _contents([t for t in turns if t.role not in SYSTEM]),
            **present(optional),
        }
        if "/publishers/" not in spec.url:  # Vertex AI has no such field
            own["store"] = False
        body = conversation.with_body(own, spec.body, ["generationConfig", "toolConfig"])
        return {name: value for name, value in body.items() if value is not None}

    def request(self, prompt: Prompt, key: str | None) -> tuple[httpx.URL, dict[str, str], Any]:
        spec = self._remote
        is_token = not key or key.startswith("ya29.")  # as every OAuth token of Google's does
        headers = bearer(key) if is_token else {"x-goog-api-key": key or ""}
        body = self.body(spec, self.settings(prompt), prompt)
        return _url(spec.url, spec.model, spec.stream), headers, body

    def stream(self) -> StreamAssembler:
        return _GeminiStream()

    def decode(self, text: str) -> Any:
        """A gateway that drops `alt=sse` gets the chunks as one list."""
        if not isinstance(body := super().decode(text), list):
            return body
        chunks = _GeminiStream()
        for chunk in body:
            if is_error(chunk):
                raise StreamError(json.dumps(chunk))
            chunks.take(chunk)
        if not chunks.complete:
            raise StreamError("no chunk has a finishReason")
        return chunks.whole()

    def parse(self, body: Any) -> Outcome:
        blocked, usage = _blocked(body), body.get("usageMetadata") or {}
        if not (body.get("candidates") or blocked):
            return Failure("lost", "no_choices", "the answer holds no candidates")
        candidate = (body.get("candidates") or [{}])[0]
        parts = _parts_in(candidate)
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        # Google's JSON leaves out every zero.
        thought = count(usage.get("thoughtsTokenCount"))
        written = count(
            usage.get("candidatesTokenCount", 0 if "promptTokenCount" in usage else None)
        )
        reply = Reply(
            text="".join(part.get("text", "") for part in parts if not part.get("thought")),
            finish="filtered" if blocked else "stop",
            reasoning="".join(part.get("text", "") for part in parts if part.get("thought"))
            or None,
            tool_calls=tuple(tool_call(own.get("name"), own.get("args") or {}) for own in calls),
            logprobs=_first_token(candidate.get("logprobsResult") or {}),
            prompt_tokens=count(usage.get("promptTokenCount")),
            completion_tokens=None if written is None else written + (thought or 0),
            reasoning_tokens=thought,
            model=label(body.get("modelVersion")),
            id=label(body.get("responseId")),
        )
        reason = candidate.get("finishReason")
        return finished(reply, "stop" if blocked or reason == "STOP" else reason)


class _GeminiStream(StreamAssembler):
    """There is no closing event. A chunk says why the reply ended, and counts may still follow."""

    closing = "a chunk with a finishReason"

    def __init__(self) -> None:
        self._about: dict[str, Any] = {}
        self._candidate: dict[str, Any] = {}
        self._texts, self._calls = {False: TextBuffer(), True: TextBuffer()}, list[Part]()

    @property
    def complete(self) -> bool:
        return "finishReason" in self._candidate or _blocked(self._about)

    def read(self, data: str) -> bool:
        return data != "[DONE]" and super().read(data)  # a gateway's habit, which closes nothing

    def take(self, event: Any) -> bool:
        usage = given(self._about.get("usageMetadata")) | given(event.get("usageMetadata"))
        self._about |= present(
            {name: event.get(name) for name in _ABOUT} | {"usageMetadata": usage}
        )
        said = False
        for own in (own for own in event.get("candidates") or () if not own.get("index")):
            for part in _parts_in(own):
                self._calls += [part] * (called := "functionCall" in part)
                said |= self._texts[bool(part.get("thought"))].add(part.get("text", "")) or called
            if own.get("finishReason") not in (None, "", "FINISH_REASON_UNSPECIFIED"):
                self._candidate["finishReason"] = own["finishReason"]
            if _first_token(own.get("logprobsResult") or {}):
                self._candidate.setdefault("logprobsResult", own["logprobsResult"])
        return said

    def whole(self) -> Any:
        texts = [{"text": str(own), "thought": kind} for kind, own in self._texts.items()]
        content = {"parts": [*texts, *self._calls]}
        return self._about | {"candidates": [self._candidate | {"content": content}]}


@lru_cache(1024)
def _url(base: str, model: str, stream: bool) -> httpx.URL:
    url = httpx.URL(base)
    path = re.sub(r"/models(/[^/]*)?$", "", url.path.rstrip("/"))
    path += "" if re.search(r"/v1\w*(/|$)", path) else "/v1"
    name = quote(model if re.match("(m|tunedM)odels/", model) else f"models/{model}", safe="/@")
    if stream:
        return url.copy_with(path=f"{path}/{name}:streamGenerateContent").copy_set_param(
            "alt", "sse"
        )
    return url.copy_with(path=f"{path}/{name}:generateContent")


def _blocked(body: Any) -> bool:
    reason = (body.get("promptFeedback") or {}).get("blockReason") or ""
    return bool(reason) and not reason.endswith("_UNSPECIFIED")


def _parts_in(candidate: Any) -> list[Any]:
    return (candidate.get("content") or {}).get("parts") or []


def _first_token(result: Any) -> tuple[tuple[str, float], ...]:
    top = (result.get("topCandidates") or [{}])[0].get("candidates")
    tokens = top or (result.get("chosenCandidates") or [])[:1]
    return first_tokens((own.get("token", ""), own.get("logProbability", 0.0)) for own in tokens)


def _declaration(function: dict[str, Any]) -> Part:
    named = {key: function.get(key) for key in ("name", "description")}
    return present(named | {"parametersJsonSchema": function.get("parameters")})


def _choice(prompt: Prompt) -> Part | None:
    """VALIDATED is AUTO with arguments that must fit, and the only such mode that takes names."""
    choice, strict = (
        conversation.choice(prompt),
        any(f.get("strict") for f in conversation.functions(prompt)),
    )
    if not (choice or strict):
        return None
    mode, names = choice or ("auto", [])
    own = "VALIDATED" if mode == "auto" and (names or strict) else _MODES[mode]
    return {"functionCallingConfig": present({"mode": own, "allowedFunctionNames": names})}


def _format(prompt: Prompt) -> dict[str, Any]:
    if not prompt.response_format or prompt.response_format["type"] == "text":
        return {}
    own = {
        "responseMimeType": "application/json",
        "responseJsonSchema": conversation.schema(prompt),
    }
    return present(own)


def _contents(turns: list[ConversationTurn]) -> list[dict[str, Any]]:
    """The results of parallel calls share one turn, in the order of those calls."""
    contents: list[dict[str, Any]] = []
    calls: list[EarlierToolCall] = []
    for answering, run in groupby(turns, lambda turn: bool(turn.answers)):
        if answering:
            ordered = sorted(run, key=lambda t: calls.index(t.answers) if t.answers in calls else 0)
            contents.append({"role": "user", "parts": list(map(_result, ordered))})
            continue
        for turn in run:
            calls = turn.calls
            parts = [*map(_part, turn.parts), *(_call(c, first=c is calls[0]) for c in calls)]
            role = "model" if turn.role == "assistant" else "user"
            contents.append({"role": role, "parts": parts or [{"text": ""}]})
    return contents


def _call(call: EarlierToolCall, *, first: bool) -> Part:
    signed = ((call.written.get("extra_content") or {}).get("google") or {}).get(
        "thought_signature"
    )
    signature = present({"thoughtSignature": signed or (first and _UNSIGNED)})
    return {"functionCall": {"name": call.name, "args": call.values()}, **signature}


def _result(turn: ConversationTurn) -> Part:
    assert turn.answers
    result = {"name": turn.answers.name, "response": {"output": content_text(turn.content)}}
    shown = [_part(part) for part in turn.parts if part["type"] != "text"]
    return {"functionResponse": result | present({"parts": shown})}


def _part(part: Part) -> Part:
    match part["type"]:
        case "text":
            return {"text": part["text"]}
        case "image_url":
            return _media(conversation.full_image(part))
        case "file":
            return _media(conversation.attached(part))
        case "input_audio":
            audio = part["input_audio"]
            return _media(Media("", f"audio/{audio['format']}", audio["data"]))
    raise Inexpressible(conversation.describe(part))


def _media(media: Media) -> Part:
    if media.data is not None:
        return {"inlineData": {"mimeType": media.kind, "data": media.data}}
    if not (kind := mimetypes.guess_type(urlsplit(media.url).path, strict=False)[0]):
        raise Inexpressible("an image whose URL does not show its type", "give it as a data URL")
    return {"fileData": {"mimeType": kind, "fileUri": media.url}}
