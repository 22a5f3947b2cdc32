"""This module writes one request, and the same few replies, in every dialect.

The request asks for the tide, and has the call `tide(port="Århus")` with its result. A reply is
named after what `EXPECTED` says of it. A name that ends in "stream" has a list of events.
"""

import json

from tests.support import wires

SYSTEM, QUESTION, ANSWER, RESULT = "Be brief.", "High tide in Århus?", "At ten past six.", "06:10"
PORT = {"port": "Århus"}
ARGUMENTS = json.dumps(PORT, ensure_ascii=False)
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}
MESSAGES = (
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": RESULT, "tool_call_id": "c1"},
)
TOOL = {"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}
GENERATION = {"temperature": 0.2, "max_tokens": 50}

EXPECTED = {
    "words": (ANSWER, [], "stop"),
    "call": ("", [("tide", PORT)], "stop"),
    "two calls": ("", [("tide", PORT), ("tide", {"port": "Hull"})], "stop"),
    "cut": ("At ten", [], "length"),
    "refusal": ("No.", [], "filtered"),
    "block": ("", [], "filtered"),
    "broken call": ("", [("", {})], "stop"),
    "failure": "lost",
}
_TURNS = {
    "words": wires.Turn(ANSWER, "Hm."),
    "call": wires.Turn(calls=(("tide", PORT),)),
    "two calls": wires.Turn(calls=tuple(EXPECTED["two calls"][1])),
    "cut": wires.Turn("At ten", cut_off=True),
}
_NEW = {"type": "hologram", "depth": 3}


def _wired(api):
    """Return the replies that the fake servers write, whole and streamed."""
    replies = {name: wires.whole(api, turn) for name, turn in _TURNS.items()}
    for name, turn in _TURNS.items():
        texts = (event.decode().partition("data: ")[2] for event in wires.events(api, turn))
        replies[f"{name}, stream"] = [json.loads(text) for text in texts if text[0] == "{"]
    return replies | {"failure, a cut stream": replies["words, stream"][:3]}


def _choice(finish, **message):
    message = {"role": "assistant", "content": None, **message}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def _delta(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _openai():
    request = {"model": "m", "messages": MESSAGES, "tools": [TOOL], **GENERATION}
    hull = {"id": "c2", "function": {"name": "tide", "arguments": '{"port": "Hull"}'}}
    pieces = [{"name": "tide", "arguments": ""}, {"arguments": ARGUMENTS}]
    return request, _wired("openai") | {
        "words, a thought's channel": _choice(
            "stop", content=f"<|channel>thought\nHm<channel|>{ANSWER}"
        ),
        "words, a thought's tag": _choice("stop", content=f"<thought>Hm</thought>{ANSWER}"),
        "words, a new part": _choice("stop", content=[_NEW, {"type": "text", "text": ANSWER}]),
        "two calls, one index in a stream": [
            *(_delta(tool_calls=[call | {"index": 0}]) for call in (CALL, hull)),
            _delta("stop"),
        ],
        "call, two ids in a stream": [
            *(
                _delta(tool_calls=[{"index": 0, "id": f"c{n}", "function": pieces[n]}])
                for n in (0, 1)
            ),
            _delta("tool_calls"),
        ],
        "refusal": _choice("stop", refusal="No."),
        "refusal, stream": [_delta(refusal="No"), _delta(refusal="."), _delta("stop")],
        "block": _choice("content_filter"),
        "block, an error": {"error": {"message": "No.", "code": "bio_policy"}},
        "failure": _choice("abort", content="At"),
        "failure, only a new part": _choice("stop", content=[_NEW]),
        "failure, an error in a stream": [_delta(content="At"), {"error": {"code": 500}}],
    }


def _responses():
    def message(text, **more):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": content,
            **more,
        }

    def response(*items, status="completed", **more):
        return {"object": "response", "status": status, "output": list(items), **more}

    items = [
        {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "call_id": "c1", "name": "tide", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    ]
    request = {"model": "m", "instructions": SYSTEM, "input": items, "temperature": 0.2}
    request |= {"max_output_tokens": 50, "tools": [{"type": "function", **TOOL["function"]}]}
    phases = response(
        message("Let me see.", phase="commentary"), message(ANSWER, phase="final_answer")
    )
    compaction = {"type": "compaction", "id": "k", "encrypted_content": "x"}
    late = {"reason": "reasoning_deadline_exceeded"}
    return request, _wired("responses") | {
        "words, commentary": phases,
        "words, commentary in a stream": [
            *({"type": "response.output_item.done", "item": item} for item in phases["output"]),
            {"type": "response.completed", "response": response()},
        ],
        "words, compaction": response(compaction, message(ANSWER)),
        "words, a search": response({"type": "web_search_call", "id": "w"}, message(ANSWER)),
        "cut, a deadline": response(
            message("At ten"), status="incomplete", incomplete_details=late
        ),
        "refusal": response(message("") | {"content": [{"type": "refusal", "refusal": "No."}]}),
        "block": response(status="incomplete", incomplete_details={"reason": "content_filter"}),
        "block, an error": response(
            status="failed", error={"code": "invalid_prompt", "message": "No."}
        ),
        "failure": response(message("At"), status="cancelled"),
    }


def _anthropic():
    def message(reason, *blocks):
        return {
            "type": "message",
            "role": "assistant",
            "content": list(blocks),
            "stop_reason": reason,
        }

    use = {"type": "tool_use", "id": "c1", "name": "tide", "input": PORT}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": RESULT}
    turns = [
        MESSAGES[1],
        {"role": "assistant", "content": [thought, use]},
        {"role": "user", "content": [result]},
    ]
    request = {"model": "m", "system": [{"type": "text", "text": SYSTEM}], "messages": turns}
    request |= {"tools": [{"name": "tide", "input_schema": SCHEMA}], **GENERATION}
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
    words, query = (
        {"type": "text", "text": ANSWER},
        {"type": "input_json_delta", "partial_json": "{}"},
    )
    return request, _wired("anthropic") | {
        "words, a search": message("end_turn", thought, search, found, words),
        "words, a search in a stream": [
            {"type": "message_start", "message": message(None)},
            {"type": "content_block_start", "index": 0, "content_block": search},
            {"type": "content_block_delta", "index": 0, "delta": query},
            {"type": "content_block_start", "index": 1, "content_block": words},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        ],
        "cut, paused": message("pause_turn", words | {"text": "At ten"}, search),
        "refusal": message("refusal", words | {"text": "No."}),
        "block": message("refusal"),
        "failure": message("schema_enforcement_failed", use),
    }


def _gemini():
    def candidate(reason, *parts):
        return {
            "candidates": [
                {"content": {"role": "model", "parts": list(parts)}, "finishReason": reason}
            ]
        }

    def piece(text, **more):
        arguments = [{"jsonPath": "$.port", "stringValue": text, **more}]
        return candidate(None, {"functionCall": {"partialArgs": arguments, "willContinue": True}})

    result = {"id": "c1", "name": "tide", "response": {"output": RESULT}}
    schema = {"type": "OBJECT", "properties": {"port": {"type": "STRING"}}}
    request = {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "contents": [
            {"role": "user", "parts": [{"text": QUESTION}]},
            {
                "role": "model",
                "parts": [{"functionCall": {"id": "c1", "name": "tide", "args": PORT}}],
            },
            {"role": "user", "parts": [{"functionResponse": result}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "tide", "parameters": schema}]}],
        "generationConfig": {"temperature": 0.2, "maxOutputTokens": 50},
    }
    code = {"executableCode": {"language": "PYTHON", "code": "1"}}
    return request, _wired("gemini") | {
        "words, code": candidate("STOP", code, {"text": ANSWER, "thoughtSignature": "c2ln"}),
        "call, partial arguments in a stream": [
            candidate(None, {"functionCall": {"name": "tide", "willContinue": True}}),
            piece("År", willContinue=True),
            piece("hus"),
            candidate("STOP", {"functionCall": {}}),
        ],
        "cut, continuation": candidate("CONTINUATION", {"text": "At ten"}),
        "block": candidate("RECITATION"),
        "block, of the prompt": {"promptFeedback": {"blockReason": "OTHER"}},
        "broken call": candidate("MALFORMED_FUNCTION_CALL"),
        "failure": candidate("MALFORMED_RESPONSE", {"text": "At"}),
    }


def _bedrock():
    def response(reason, *blocks):
        message = {"role": "assistant", "content": list(blocks)}
        usage = {"inputTokens": 11, "outputTokens": 7, "totalTokens": 18}
        return {
            "output": {"message": message},
            "stopReason": reason,
            "usage": usage,
            "metrics": {"latencyMs": 1},
        }

    def stream(reason, *deltas, start=()):
        return [
            {"messageStart": {"role": "assistant"}},
            *({"contentBlockStart": {"start": block, "contentBlockIndex": 0}} for block in start),
            *({"contentBlockDelta": {"delta": delta, "contentBlockIndex": 0}} for delta in deltas),
            {"messageStop": {"stopReason": reason}},
        ]

    named = {"toolUseId": "c1", "name": "tide"}
    use = {"toolUse": named | {"input": PORT}}
    result = {"toolResult": {"toolUseId": "c1", "content": [{"text": RESULT}]}}
    request = {
        "modelId": "m",
        "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
        "messages": [
            {"role": "user", "content": [{"text": QUESTION}]},
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [result]},
        ],
        "toolConfig": {"tools": [{"toolSpec": {"name": "tide", "inputSchema": {"json": SCHEMA}}}]},
        "inferenceConfig": {"temperature": 0.2, "maxTokens": 50},
    }
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    pieces = [{"toolUse": {"input": piece}} for piece in (ARGUMENTS[:5], ARGUMENTS[5:])]
    words = stream(
        "end_turn", {"reasoningContent": {"text": "Hm."}}, {"text": "At "}, {"text": ANSWER[3:]}
    )
    return request, {
        "words": response("end_turn", thought, {"text": ANSWER}),
        "words, cited": response("end_turn", {"citationsContent": {"content": [{"text": ANSWER}]}}),
        "words, stream": words,
        "call": response("tool_use", use),
        "call, stream": stream("tool_use", *pieces, start=[{"toolUse": named}]),
        "cut": response("max_tokens", {"text": "At ten"}),
        "refusal": response("guardrail_intervened", {"text": "No."}),
        "broken call": response("malformed_tool_use"),
        "failure": response("malformed_model_output"),
        "failure, an error in a stream": [*words[:3], {"throttlingException": {"message": "x"}}],
    }


def _opentelemetry():
    def turn(role, *parts, **more):
        return {"role": role, "parts": list(parts), **more}

    def text(content, kind="text"):
        return {"type": kind, "content": content}

    def reply(reason, *parts):
        return [turn("assistant", *parts, finish_reason=reason)]

    call = {"type": "tool_call", "id": "c1", "name": "tide", "arguments": PORT}
    messages = [
        turn("system", text(SYSTEM)),
        turn("user", text(QUESTION)),
        turn("assistant", text("Hm.", "reasoning"), call),
        turn("tool", {"type": "tool_call_response", "id": "c1", "response": RESULT}),
    ]
    request = {
        "messages": messages,
        "tools": [{"type": "function", **TOOL["function"]}],
        **GENERATION,
    }
    return request, {
        "words": reply("stop", text("Hm.", "reasoning"), text(ANSWER)),
        "words, two choices": reply("stop", text(ANSWER)) + reply("length", text("At")),
        "words, a new part": reply("stop", _NEW, text(ANSWER)),
        "call": reply("tool_call", call),
        "cut": reply("length", text("At ten")),
        "refusal": reply("stop", text("No.", "refusal")),
        "block": reply("content_filter"),
        "failure": reply("error", text("At")),
    }


def _langchain():
    def saved(kind, **fields):
        return {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", kind],
            "kwargs": fields,
        }

    def reply(content, kind="ai", about=(), **more):
        return {"type": kind, "content": content, "response_metadata": dict(about), **more}

    def chunk(content="", **more):
        return reply(content, "AIMessageChunk", **more)

    call = {"name": "tide", "args": PORT, "id": "c1", "type": "tool_call"}
    messages = [
        {"type": "system", "data": {"content": SYSTEM}},
        saved("HumanMessage", content=QUESTION),
        saved("AIMessage", content="", tool_calls=[call]),
        {"type": "tool", "content": RESULT, "tool_call_id": "c1"},
        {"role": "tool", "content": TOOL},
    ]
    stop, use = (
        {"finish_reason": "stop"},
        {"type": "tool_use", "id": "c1", "name": "tide", "input": PORT},
    )
    pieces = [{"name": "tide", "args": "", "id": "c1", "index": 0}, {"args": ARGUMENTS, "index": 0}]
    generation = {
        "text": ANSWER,
        "generation_info": stop,
        "message": saved("AIMessage", content=ANSWER),
    }
    return {"messages": messages, **GENERATION}, {
        "words": reply(ANSWER, about=stop),
        "words, a result": {"generations": [[generation]]},
        "words, a graph's state": {"messages": [*messages[:4], reply(ANSWER, about=stop)]},
        "words, stream": [chunk("At "), chunk(ANSWER[3:]), chunk(about=stop)],
        "call": reply([use], about={"stop_reason": "tool_use"}, tool_calls=[call]),
        "call, stream": [*(chunk(tool_call_chunks=[piece]) for piece in pieces), chunk(about=stop)],
        "cut": reply("At ten", about={"finish_reason": "length"}),
        "refusal": reply("", about=stop, additional_kwargs={"refusal": "No."}),
        "block": reply("", about={"finish_reason": "SAFETY"}),
        "failure, a cut stream": [chunk("At "), chunk("ten")],
    }


def _vercel():
    def step(reason, *content, **more):
        return {"content": list(content), "finishReason": reason, **more}

    named = {"toolCallId": "c1", "toolName": "tide"}
    call, words = {"type": "tool-call", **named, "input": PORT}, {"type": "text", "text": ANSWER}
    result = {"type": "tool-result", **named, "output": {"type": "text", "value": RESULT}}
    messages = [
        MESSAGES[1],
        {"role": "assistant", "content": [call]},
        {"role": "tool", "content": [result]},
    ]
    tools = [json.dumps({"type": "function", "name": "tide", "inputSchema": SCHEMA})]
    request = {"system": SYSTEM, "messages": messages, "tools": tools}
    start, deltas = (
        {"type": "start-step"},
        [{"type": "text-delta", "delta": d} for d in ("At ", ANSWER[3:])],
    )
    return request | {"temperature": 0.2, "maxOutputTokens": 50}, {
        "words": step("stop", {"type": "reasoning", "text": "Hm."}, words),
        "words, steps": {"steps": [step("tool-calls", call, result), step("stop", words)]},
        "words, stream": [
            start,
            call,
            result,
            start,
            *deltas,
            {"type": "finish", "finishReason": "stop"},
        ],
        "call": step("tool-calls", call, result),
        "call, stream": [start, call, {"type": "finish", "finishReason": "tool-calls"}],
        "cut": {"text": "At ten", "toolCalls": [], "finishReason": "length"},
        "block": step("other", rawFinishReason="ESCALATION"),
        "failure": step("error", words),
        "failure, an aborted stream": [start, *deltas, {"type": "abort"}],
    }


def _pydantic_ai():
    def part(kind, content, **more):
        return {"content": content, **more, "part_kind": kind}

    def request(*parts):
        return {"parts": list(parts), "instructions": None, "kind": "request"}

    def response(reason, *parts, **more):
        about = {"usage": {"input_tokens": 11, "output_tokens": 7}, "model_name": "m"}
        return {"parts": list(parts), **about, "kind": "response", "finish_reason": reason, **more}

    named = {"tool_name": "tide", "tool_call_id": "c1"}
    call, words = {**named, "args": ARGUMENTS, "part_kind": "tool-call"}, part("text", ANSWER)
    hull = call | {"args": {"port": "Hull"}, "tool_call_id": "c2"}
    search = call | {"tool_name": "web_search", "part_kind": "builtin-tool-call"}
    messages = [
        request(part("system-prompt", SYSTEM), part("user-prompt", QUESTION)),
        response("tool_call", part("thinking", "Hm."), call),
        request(part("tool-return", RESULT, **named, outcome="success")),
    ]
    return {"messages": messages, "tools": [TOOL], **GENERATION}, {
        "words": response("stop", part("thinking", "Hm."), words),
        "words, a search": response(
            "stop", search, part("builtin-tool-return", [], **named), words
        ),
        "words, a new part": response("stop", part("hologram", 3), words),
        "call": response("tool_call", call),
        "two calls": response("tool_call", call, hull),
        "cut": response("length", part("text", "At ten")),
        "refusal": response("content_filter", provider_details={"refusal": "No."}),
        "block": response("content_filter"),
        "failure": response("error", part("text", "At")),
        "failure, interrupted": response(None, part("text", "At"), state="interrupted"),
    }


def _sharegpt():
    call = {"from": "function_call", "value": json.dumps({"name": "tide", "arguments": PORT})}
    turns = [
        {"from": "human", "value": QUESTION},
        MESSAGES[2],
        {"from": "observation", "value": RESULT},
    ]
    request = {
        "system": SYSTEM,
        "messages": turns,
        "tools": json.dumps([TOOL["function"]]),
        **GENERATION,
    }
    return request, {
        "words": {"from": "gpt", "value": ANSWER},
        "words, wrapped": {"role": "assistant", "content": {"answer": ANSWER}},
        "call": call,
    }


SAMPLES = {
    name: json.loads(json.dumps(write()))
    for name, write in {
        "openai": _openai,
        "responses": _responses,
        "anthropic": _anthropic,
        "gemini": _gemini,
        "bedrock": _bedrock,
        "opentelemetry": _opentelemetry,
        "langchain": _langchain,
        "vercel": _vercel,
        "pydantic_ai": _pydantic_ai,
        "sharegpt": _sharegpt,
    }.items()
}
"""Each dialect has its request, and its replies by name."""
