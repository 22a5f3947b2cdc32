"""This module writes an agent's episodes, as messages and as the spans of a trace."""

import json
import time

from tests.support.spans import said, span


def episode(*steps, words="Done."):
    """Return messages with a turn for each step. A step is a tool's name or a tuple of names, and a
    name that ends in `!` fails. Calls have the same arguments only if they end in `=`."""
    messages = []
    for number, step in enumerate(steps):
        names = [step] if isinstance(step, str) else step
        calls = [
            {
                "id": f"c{number}{n}",
                "type": "function",
                "function": {
                    "name": name.strip("!="),
                    "arguments": json.dumps({"n": "=" in name or number}),
                },
            }
            for n, name in enumerate(names)
        ]
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        for call, name in zip(calls, names, strict=True):
            result = {
                "role": "tool",
                "tool_call_id": call["id"],
                "content": "Nope" if "!" in name else "ok",
            }
            messages.append(result | ({"is_error": True} if "!" in name else {}))
    return [*messages, {"role": "assistant", "content": words}]


def trace(messages, labels, start=None, text=True):
    """Return the spans of an episode, with the root last. Only a tool's span tells of its error."""
    start = start or time.time() - 5
    root = span(
        {"gen_ai.operation.name": "invoke_agent", **labels}, startTimeUnixNano=str(int(start * 1e9))
    )
    spans, before, calls = [], said("user", "Help"), {}
    for number, message in enumerate(messages, 1):
        place = {"traceId": root["traceId"], "parentSpanId": root["spanId"]}
        place["startTimeUnixNano"] = str(int(start * 1e9) + number * 10**6)
        if message["role"] == "assistant":
            texts = {
                "gen_ai.input.messages": json.dumps(before),
                "gen_ai.output.messages": json.dumps([message]),
            }
            about = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10}
            spans.append(span(about | (texts if text else {}), **place))
            calls |= {
                call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())
            }
        else:
            tool = {
                "gen_ai.tool.name": calls[message["tool_call_id"]],
                "gen_ai.tool.call.id": message["tool_call_id"],
            }
            status = {"code": 2 * bool(message.get("is_error"))}
            spans.append(
                span({"gen_ai.operation.name": "execute_tool", **tool}, status=status, **place)
            )
        before = [*before, {key: value for key, value in message.items() if key != "is_error"}]
    return [*spans, root]
