"""This endpoint speaks Gemini's generateContent, as Google AI Studio and Vertex AI serve it."""

import mimetypes
import re
from functools import lru_cache
from itertools import groupby
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from monitor.config.endpoint import GeminiSpec, Generation
from monitor.domain.messages import Outcome, Prompt, content_text
from monitor.endpoints import conversation
from monitor.endpoints.conversation import (
    ConversationTurn,
    EarlierToolCall,
    Inexpressible,
    Media,
    Part,
    non_empty,
)
from monitor.endpoints.http.remote import RemoteEndpoint, bearer
from monitor.reading.dialects import DIALECTS
from monitor.reading.requests import SYSTEM
from monitor.reading.streams import DialectStream, StreamError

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


class GeminiEndpoint(RemoteEndpoint[GeminiSpec]):
    dialect = DIALECTS["gemini"]

    @classmethod
    def body(cls, spec: GeminiSpec, generation: Generation, prompt: Prompt) -> Any:
        turns = list(conversation.turns(prompt, generation))
        system = [{"text": turn.text} for turn in turns if turn.role in SYSTEM]
        declared = list(map(_declaration, conversation.tool_functions(prompt)))
        config = conversation.api_settings(generation, _SETTINGS) | _format(prompt)
        optional: dict[str, Any] = {
            "systemInstruction": system and {"parts": system},
            "tools": declared and [{"functionDeclarations": declared}],
            "toolConfig": _choice(prompt),
            "generationConfig": config | non_empty({"responseLogprobs": "logprobs" in config}),
        }
        contents = _contents([turn for turn in turns if turn.role not in SYSTEM])
        fields = {"contents": contents, **non_empty(optional)}
        # `store` asks Google not to keep the request. Vertex AI has no such field.
        if "/publishers/" not in spec.url:
            fields["store"] = False
        body = conversation.merge_body(fields, spec.body, ["generationConfig", "toolConfig"])
        return {name: value for name, value in body.items() if value is not None}

    def address(self, key: str | None) -> tuple[httpx.URL, dict[str, str]]:
        spec = self._spec
        is_token = not key or key.startswith("ya29.")  # Google's OAuth tokens begin so.
        headers = bearer(key) if is_token else {"x-goog-api-key": key or ""}
        return _url(spec.url, spec.model, spec.stream), headers

    def parse(self, body: Any) -> Outcome:
        """Parse an answer. A gateway that removes `alt=sse` gets all chunks as one list."""
        if isinstance(body, list):
            chunks = DialectStream(self.dialect)
            for chunk in body:
                chunks.take(chunk)
            if not chunks.complete:
                raise StreamError("no chunk has a finishReason")
            body = chunks.assemble()
        return super().parse(body)


@lru_cache(1024)
def _url(base: str, model: str, stream: bool) -> httpx.URL:
    url = httpx.URL(base)
    path = re.sub(r"/models(/[^/]*)?$", "", url.path.rstrip("/"))
    # The version is v1, as in Google's SDK 3.12, unless the URL has another.
    path += "" if re.search(r"/v1\w*(/|$)", path) else "/v1"
    name = quote(model if re.match("(m|tunedM)odels/", model) else f"models/{model}", safe="/@")
    if not stream:
        return url.copy_with(path=f"{path}/{name}:generateContent")
    return url.copy_with(path=f"{path}/{name}:streamGenerateContent").copy_set_param("alt", "sse")


def _declaration(function: dict[str, Any]) -> Part:
    named = {key: function.get(key) for key in ("name", "description")}
    return non_empty(named | {"parametersJsonSchema": function.get("parameters")})


def _choice(prompt: Prompt) -> Part | None:
    """Return `toolConfig`. VALIDATED is AUTO with checked arguments, and unlike it takes names."""
    choice = conversation.tool_choice(prompt)
    strict = any(function.get("strict") for function in conversation.tool_functions(prompt))
    if not (choice or strict):
        return None
    mode, names = choice or ("auto", [])
    api_mode = "VALIDATED" if mode == "auto" and (names or strict) else _MODES[mode]
    return {"functionCallingConfig": non_empty({"mode": api_mode, "allowedFunctionNames": names})}


def _format(prompt: Prompt) -> dict[str, Any]:
    if not prompt.response_format or prompt.response_format["type"] == "text":
        return {}
    schema = conversation.response_schema(prompt)
    return non_empty({"responseMimeType": "application/json", "responseJsonSchema": schema})


def _contents(turns: list[ConversationTurn]) -> list[dict[str, Any]]:
    """Return the API's turns. The results of parallel calls share one, in the calls' order."""
    contents: list[dict[str, Any]] = []
    calls: list[EarlierToolCall] = []
    for answering, run in groupby(turns, lambda turn: bool(turn.answers)):
        if answering:
            ordered = sorted(
                run, key=lambda turn: calls.index(turn.answers) if turn.answers in calls else 0
            )
            contents.append({"role": "user", "parts": list(map(_result, ordered))})
            continue
        for turn in run:
            calls = turn.calls
            parts = list(map(_part, turn.parts))
            parts += (_call(call, first=call is calls[0]) for call in calls)
            role = "model" if turn.role == "assistant" else "user"
            contents.append({"role": role, "parts": parts or [{"text": ""}]})
    return contents


def _call(call: EarlierToolCall, *, first: bool) -> Part:
    google = (call.original.get("extra_content") or {}).get("google") or {}
    signed = google.get("thought_signature")
    signature = non_empty({"thoughtSignature": signed or (first and _UNSIGNED)})
    return {"functionCall": {"name": call.name, "args": call.values()}, **signature}


def _result(turn: ConversationTurn) -> Part:
    assert turn.answers
    result = {"name": turn.answers.name, "response": {"output": content_text(turn.content)}}
    attachments = [_part(part) for part in turn.parts if part["type"] != "text"]
    return {"functionResponse": result | non_empty({"parts": attachments})}


def _part(part: Part) -> Part:
    match part["type"]:
        case "text":
            return {"text": part["text"]}
        case "image_url":
            return _media(conversation.full_image(part))
        case "file":
            return _media(conversation.attached_file(part))
        case "input_audio":
            audio = part["input_audio"]
            return _media(Media("", f"audio/{audio['format']}", audio["data"]))
    raise Inexpressible(conversation.describe_part(part))


def _media(media: Media) -> Part:
    if media.data is not None:
        return {"inlineData": {"mimeType": media.kind, "data": media.data}}
    if not (kind := mimetypes.guess_type(urlsplit(media.url).path, strict=False)[0]):
        raise Inexpressible("an image whose URL does not show its type", "give it as a data URL")
    return {"fileData": {"mimeType": kind, "fileUri": media.url}}
