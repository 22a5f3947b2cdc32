"""This module writes a reply as each API sends it: whole, or as events that are cut at random."""

import json
import random
from dataclasses import dataclass

from tests.support import Answer

APIS = "openai", "responses", "anthropic", "gemini"
EVENTS = {"content-type": "text/event-stream"}


@dataclass(frozen=True)
class Turn:
    """A `Turn` is one reply. `calls` has each call's name and arguments, and `top` has the
    likeliest first tokens."""

    text: str = ""
    reasoning: str = ""
    calls: tuple = ()
    top: tuple = ()
    cut_off: bool = False


RICH = Turn(
    'Grüße,\n\n猫 😀 \u2028data: "[DONE]"\r\n',
    "First the weather.",
    (("weather", {"city": "Tromsø", "days": [1, 2]}), ("clock", {})),
    (("Gr", -0.25), ("Hi", -2.0)),
)


def whole(api, turn):
    return _WIRES[api](turn, random.Random(0))[0]


def events(api, turn, seed=0):
    """Return the events of a streamed reply, each as bytes."""
    return list(map(event, _WIRES[api](turn, random.Random(seed))[1]))


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return f"{name}data: {text}\n\n".encode()


def streamed(pieces):
    return Answer(iter(pieces), headers=EVENTS)


def pieces(text, rng):
    """Cut a text or bytes into pieces at random."""
    cuts = sorted(rng.sample(range(1, len(text)), min(len(text) // 2, 6))) if text else []
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True) if text]


def _token(turn):
    top = [{"token": token, "logprob": value, "bytes": []} for token, value in turn.top]
    return [top[0] | {"top_logprobs": top}] if top else []


def _openai(turn, rng):
    about = {"id": "r1", "model": "m1", "created": 1, "system_fingerprint": "fp"}
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    usage["completion_tokens_details"] = {"reasoning_tokens": 3}
    finish = "length" if turn.cut_off else "tool_calls" if turn.calls else "stop"
    calls = [
        {
            "id": f"c{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for n, (name, arguments) in enumerate(turn.calls)
    ]
    message = {"role": "assistant", "content": turn.text, "tool_calls": calls}
    choice = {"index": 0, "message": message | {"reasoning_content": turn.reasoning}}
    choice |= {"finish_reason": finish, "logprobs": {"content": _token(turn)}}

    def chunk(delta, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": None, **more}]
        return about | {"object": "chat.completion.chunk", "choices": choices}

    sent = [chunk({"role": "assistant", "content": ""}, logprobs={"content": []})]
    sent += [chunk({"reasoning_content": piece}) for piece in pieces(turn.reasoning, rng)]
    for n, piece in enumerate(pieces(turn.text, rng)):
        later = [{"token": piece, "logprob": -9.0, "bytes": [], "top_logprobs": []}] * bool(
            turn.top
        )
        sent.append(chunk({"content": piece}, logprobs={"content": later if n else _token(turn)}))
    left = {n: pieces(call["function"]["arguments"], rng) for n, call in enumerate(calls)}
    for n, call in enumerate(calls):
        begun = {"index": n, **call, "function": call["function"] | {"arguments": ""}}
        sent.append(chunk({"tool_calls": [begun]}))
    while waiting := [n for n in left if left[n]]:  # Parallel calls take turns.
        n = rng.choice(waiting)
        sent.append(
            chunk({"tool_calls": [{"index": n, "function": {"arguments": left[n].pop(0)}}]})
        )
    sent += [chunk({}, finish_reason=finish), chunk({}) | {"choices": [], "usage": usage}, "[DONE]"]
    return about | {"object": "chat.completion", "choices": [choice], "usage": usage}, sent


def _responses(turn, rng):
    items, sent = [], []

    def add(item, empty, kind, text, part=None):
        item["id"], place = f"i{len(items)}", {"output_index": len(items)}
        place |= {"item_id": item["id"], "content_index": 0, "summary_index": 0}
        sent.append({"type": "response.output_item.added", **place, "item": item | empty})
        if part:
            sent.append({"type": "response.content_part.added", **place, "part": part})
        for piece in pieces(text, rng):
            sent.append({"type": f"response.{kind}.delta", **place, "delta": piece, "logprobs": []})
        sent.append({"type": "response.output_item.done", **place, "item": item})
        items.append(item)

    if turn.reasoning:
        item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": turn.reasoning}]}
        add(item, {"summary": []}, "reasoning_summary_text", turn.reasoning)
    if turn.text:
        part = {"type": "output_text", "text": "", "annotations": []}
        content = [part | {"text": turn.text, "logprobs": _token(turn)}]
        item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
        add(item, {"content": []}, "output_text", turn.text, part)
    for n, (name, arguments) in enumerate(turn.calls):
        item = {"type": "function_call", "call_id": f"c{n}", "name": name}
        item["arguments"] = json.dumps(arguments)
        add(item, {"arguments": ""}, "function_call_arguments", item["arguments"])
    begun = {"id": "r1", "object": "response", "model": "m1", "output": [], "error": None}
    usage = {
        "input_tokens": 11,
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 3},
    }
    body = begun | {"status": "completed", "output": items, "usage": usage}
    if turn.cut_off:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    sent.insert(0, {"type": "response.created", "response": begun | {"status": "in_progress"}})
    sent.append({"type": f"response.{body['status']}", "response": body})
    return body, [message | {"sequence_number": n} for n, message in enumerate(sent)]


def _anthropic(turn, rng):
    blocks, sent = [], [{"type": "ping"}]

    def add(block, empty, kind, key, text):
        place = {"index": len(blocks)}
        sent.append({"type": "content_block_start", **place, "content_block": block | empty})
        for piece in pieces(text, rng) or [""]:
            sent.append(
                {"type": "content_block_delta", **place, "delta": {"type": kind, key: piece}}
            )
        sent.append({"type": "content_block_stop", **place})
        blocks.append(block)

    for key, text in (("thinking", turn.reasoning), ("text", turn.text)):
        if text:
            add({"type": key, key: text}, {key: ""}, f"{key}_delta", key, text)
    for n, (name, arguments) in enumerate(turn.calls):
        block = {"type": "tool_use", "id": f"c{n}", "name": name, "input": arguments}
        add(
            block,
            {"input": {}},
            "input_json_delta",
            "partial_json",
            json.dumps(arguments) if arguments else "",
        )
    usage = {"input_tokens": 5, "cache_read_input_tokens": 6, "output_tokens": 1}
    final = {"output_tokens": 7, "output_tokens_details": {"thinking_tokens": 3}}
    begun = {"id": "r1", "type": "message", "role": "assistant", "model": "m1", "usage": usage}
    stop = {
        "stop_reason": "max_tokens" if turn.cut_off else "tool_use" if turn.calls else "end_turn"
    }
    sent.insert(0, {"type": "message_start", "message": begun | {"content": []}})
    sent.append({"type": "message_delta", "delta": stop, "usage": final | {"input_tokens": None}})
    return begun | stop | {"content": blocks, "usage": usage | final}, [
        *sent,
        {"type": "message_stop"},
    ]


def _gemini(turn, rng):
    about = {"responseId": "r1", "modelVersion": "m1", "usageMetadata": {"promptTokenCount": 11}}
    counts = {"promptTokenCount": 11, "candidatesTokenCount": 4, "thoughtsTokenCount": 3}
    top = [{"token": token, "logProbability": value} for token, value in turn.top]
    first = {"logprobsResult": {"topCandidates": [{"candidates": top}]}} if top else {}
    last = {"finishReason": "MAX_TOKENS" if turn.cut_off else "STOP"}
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in turn.calls]

    def chunk(parts, **more):
        return about | {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    thoughts = [{"text": piece, "thought": True} for piece in pieces(turn.reasoning, rng)]
    texts = [{"text": piece} for piece in pieces(turn.text, rng)]
    sent = [chunk([part]) for part in thoughts]
    sent += [chunk([part], **({} if n else first)) for n, part in enumerate(texts)]
    sent.append(chunk(calls or [{"text": ""}], **last) | {"usageMetadata": counts})
    return chunk(thoughts + texts + calls, **first, **last) | {"usageMetadata": counts}, sent


_WIRES = {"openai": _openai, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
