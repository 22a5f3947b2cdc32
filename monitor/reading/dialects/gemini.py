"""This dialect is that of Gemini's generateContent, and of Google's SDKs and Agent Development Kit.

The API spells its keys like `finishReason`. The Python packages spell them like `finish_reason`,
and may write null for every field that is not set.
"""

import re
from functools import lru_cache, partial
from typing import Any

from monitor.reading.model import (
    UNSEEN,
    Answer,
    Attachment,
    Call,
    Dialect,
    Fields,
    Part,
    Result,
    Text,
    Turn,
    Usage,
)
from monitor.reading.values import as_text, decoded, first_of, structured

_BY_SERVER = {"executableCode", "codeExecutionResult", "toolCall", "toolResponse"}
_MODIFIERS = re.compile("thought|thoughtSignature|media[A-Z].*|.*[a-z]Metadata")
_NUMBERED_FINISHES = dict(enumerate(["", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER"]))
_SETTINGS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "max_tokens": "maxOutputTokens",
    "stop": "stopSequences",
    "tools": "tools",
    "instructions": "systemInstruction",
    "previous_response_id": "cachedContent",
    "thinking": "thinkingConfig",
}
_MODES = {"AUTO": "auto", "VALIDATED": "auto", "NONE": "none", "ANY": "required"}
_STEP = re.compile(r"""\.([^.\[]+)|\[["'](.*?)["']]|\[(\d*)]""")
_MAX_STEPS = 100


class Gemini(Dialect):
    request_keys = ("contents",)
    setting_keys = ("config", "generationConfig", "systemInstruction", "system_instruction")
    finishes = {
        "length": "CONTINUATION TOO_MANY_TOOL_CALLS",
        "filtered": "SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR LANGUAGE "
        "ESCALATION IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION",
        "broken_call": "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL",
        "lost": "OTHER IMAGE_OTHER NO_IMAGE MALFORMED_RESPONSE MISSING_THOUGHT_SIGNATURE "
        "PUP_LIMITED_DISABLED",
    }
    usages = (
        Usage(
            "promptTokenCount", "candidatesTokenCount + thoughtsTokenCount", "thoughtsTokenCount"
        ),
        Usage(
            "prompt_token_count",
            "candidates_token_count + thoughts_token_count",
            "thoughts_token_count",
        ),
    )

    def part(self, value: Fields) -> Part | None:
        if "type" in value:
            return None
        fields = _fields(value)
        held = {name: field for name, field in fields.items() if not _MODIFIERS.fullmatch(name)}
        match held:
            case {"functionCall": call}:
                return _call(_fields(call))
            case {"functionResponse": result}:
                # A function that returns no object has its value put under one of these keys.
                match said := result.get("response"):
                    case {"output": inner} | {"result": inner} if len(said) == 1:
                        said = inner
                return Result(result.get("id"), as_text(said), result.get("name"))
            case {"text": str(text)} if len(held) == 1:
                return Text(text, "thought" if fields.get("thought") else "answer")
            case {"inlineData": {"data": str(data)} as blob}:
                # The Python SDK writes base64 in the alphabet for URLs.
                encoded = data.replace("-", "+").replace("_", "/")
                return Attachment.inline(encoded, _fields(blob)["mimeType"])
            case {"fileData": file} if _fields(file).get("mimeType", "").startswith("image/"):
                return Attachment.at(_fields(file)["fileUri"])
            case _ if fields and held.keys() <= _BY_SERVER:
                return UNSEEN
        return None

    def turn(self, value: Fields) -> Turn | None:
        is_content = "parts" in value and value.keys() <= {"role", "parts"}
        return Turn(value.get("role") or "user", None, _parts(value)) if is_content else None

    def tools(self, value: Fields) -> list[Fields] | None:
        match value:
            case {"name": _, "parameters": {"type": "OBJECT"}} | {"parameters_json_schema": dict()}:
                listed: Any = [value]
            case {"name": _} | {"type": _} | {"function": _}:
                return None
            case _:
                listed = _fields(value).get("functionDeclarations", ())
        declared = map(_fields, listed)
        return [
            {**tool, "parameters": tool.get("parametersJsonSchema") or _schema(tool, "parameters")}
            for tool in declared
        ]

    def settings(self, body: Fields) -> Fields:
        fields = _fields(body)
        if isinstance(config := decoded(first_of(fields, "config", "generationConfig")), dict):
            fields = _fields(config) | fields
        settings = {name: fields.get(key) for name, key in _SETTINGS.items() if key not in body}
        settings |= {name: body[key] for name, key in _SETTINGS.items() if key in body}
        if fields.get("responseMimeType") == "application/json":
            schema = decoded(fields.get("responseJsonSchema")) or _schema(fields, "responseSchema")
            shape = {"type": "json_schema", "schema": schema}
            settings["response_format"] = shape if schema else {"type": "json_object"}
        calling = _fields(_fields(decoded(fields.get("toolConfig"))).get("functionCallingConfig"))
        if mode := _MODES.get(calling.get("mode", "")):
            named = [
                {"type": "function", "name": n} for n in calling.get("allowedFunctionNames", ())
            ]
            choice = named[0] if (mode, len(named)) == ("required", 1) else None
            settings["tool_choice"] = choice or ({"mode": mode, "tools": named} if named else mode)
        return settings

    def response(self, body: Fields) -> Answer | None:
        fields = _fields(body)
        match fields:
            case {"candidates": [*candidates]} if all(map(_is_candidate, candidates)):
                first = next((one for one in candidates if not one.get("index")), None)
            case {"content": {"parts": _}} | {"errorCode": str(), "errorMessage": _}:
                first = body  # The Agent Development Kit flattens the response.
            case {"promptFeedback": _} | {"usageMetadata": {"promptTokenCount": _}}:
                first = None
            case _ if "usageMetadata" in body:
                first = None
            case {"role": "model", "parts": _}:
                first = {"content": body}
            case _:
                return None
        candidate = _fields(first)
        reason = candidate.get("finishReason") or candidate.get("errorCode")
        if isinstance(reason, int):  # The higher numbers are blocks, in both of Google's APIs.
            reason = _NUMBERED_FINISHES.get(reason, "SAFETY")
        if _is_set(_fields(fields.get("promptFeedback")).get("blockReason")):
            first, reason = first or {}, "SAFETY"
        if "promptTokenCount" in (usage := _fields(fields.get("usageMetadata"))):
            usage.setdefault("candidatesTokenCount", 0)  # Google's JSON leaves out every zero.
        return Answer(
            None if first is None else _parts(_fields(candidate.get("content"))),
            reason if _is_set(reason) else None,
            usage,
            fields.get("modelVersion"),
            fields.get("responseId"),
            logprobs=_first_token(_fields(candidate.get("logprobsResult"))),
            replaces=fields.get("partial") is False,
        )

    def event(self, value: Fields) -> Answer | None:
        """Convert a chunk, which is a response. The Agent Development Kit marks those `partial`."""
        is_whole = "content" in value and value.get("partial") is None
        return None if is_whole or "role" in value else self.response(value)

    def span_request(self, attributes: Fields) -> Any:
        return structured(attributes.get("gcp.vertex.agent.llm_request"))

    def span_reply(self, attributes: Fields) -> Any:
        return structured(attributes.get("gcp.vertex.agent.llm_response"))


@lru_cache(1024)
def _camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def _fields(value: Any) -> dict[str, Any]:
    """Return an object's fields that are set, in the API's spelling."""
    items = value.items() if isinstance(value, dict) else ()
    return {_camel(key) if len(key) < 40 else key: item for key, item in items if item is not None}


def _parts(content: Fields) -> list[Any]:
    """Return a content's parts. Here a `text` is one, whatever new keys may stand beside it."""
    listed = parts if isinstance(parts := content.get("parts") or [], list) else [parts]
    return [
        Text(part["text"], "thought" if part.get("thought") else "answer")
        if isinstance(part, dict) and "type" not in part and part.get("text")
        else part
        for part in listed
    ]


def _is_set(reason: Any) -> bool:
    return bool(reason) and not reason.endswith("_UNSPECIFIED")


def _is_candidate(value: Any) -> bool:
    known = "content", "finishReason", "safetyRatings", "index"
    return isinstance(value, dict) and not (value and _fields(value).keys().isdisjoint(known))


def _call(call: Fields) -> Call:
    if pieces := call.get("partialArgs"):
        return Call(call.get("id"), call.get("name"), partial(_add_arguments, pieces))
    return Call(call.get("id"), call.get("name", "" if "args" in call else None), call.get("args"))


def _add_arguments(pieces: list[Fields], arguments: dict[str, Any]) -> None:
    """Put each piece at its path. Text adds to the text that is there, and `[]` ends a list."""
    for piece in pieces:
        fields, inner, place = _fields(piece), list[Any]([arguments]), 0
        for name, quoted, index in _STEP.findall(fields["jsonPath"])[:_MAX_STEPS]:
            step: Any = name or quoted or (int(index) if index else None)
            if inner[place] is None:
                inner[place] = {} if isinstance(step, str) else []
            inner, place = inner[place], step
            if isinstance(step, str):
                inner.setdefault(step, None)
            elif step == len(inner):
                inner.append(None)
        if place is None or "nullValue" in fields or piece.get("nullValue", 0) is None:
            continue
        value = first_of(fields, "stringValue", "numberValue", "boolValue")
        if isinstance(value, str):
            value = (inner[place] or "") + value
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is not None or inner[place] is None:
            inner[place] = {} if value is None and not fields.get("willContinue") else value


def _schema(holder: Any, key: Any) -> Any:
    """Return the schema under a key as JSON Schema. Google's has its types in capitals."""
    value = decoded(holder.get(key) if isinstance(holder, dict) else holder[key])
    if not isinstance(value, dict):
        return None
    schema = _fields(value)
    schema.pop("propertyOrdering", None)
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind.lower(), "null"] if schema.pop("nullable", False) else kind.lower()
    if properties := schema.get("properties"):
        schema["properties"] = {name: _schema(properties, name) for name in properties}
    if options := schema.get("anyOf"):
        schema["anyOf"] = [_schema(options, index) for index in range(len(options))]
    return schema | ({"items": _schema(schema, "items")} if "items" in schema else {})


def _first_token(result: Fields) -> list[tuple[object, Any]]:
    tokens = (result.get("topCandidates") or [{}])[0].get("candidates")
    tops = map(_fields, tokens or result.get("chosenCandidates", [])[:1])
    return [(top.get("token", ""), top.get("logProbability", 0.0)) for top in tops]
