"""This module scripts a shop's model, behind OpenAI's chat API and its Responses API."""

import json
from uuid import uuid4

from tests.support import Answer

ANSWER = "That is all that I can do."
PROMPT_TOKENS, COMPLETION_TOKENS = 100, 7
LONG = 25


def calls_at(step, task, model):
    """Return one step's calls. The model `careless` skips a check, and `restless` often loops."""
    order = {"order": 13 if task == "refused" else 7}
    if task == "loop" or (model == "restless" and task[-2] in "13579"):
        return [("find_order", order)]
    if task == "long":
        return [("find_order", {"order": step})] * (step + 1 < LONG)
    checks = [("verify_identity", {"customer": "Ada"})] * (model != "careless")
    return [[*checks, ("find_order", order)], [("refund", order)], []][step]


def respond(body):
    items = body.get("messages") or body["input"]
    task = next(item["content"] for item in items if item.get("role") == "user")
    ids = [item.get("tool_call_id") or item.get("call_id") for item in items]
    step = len({name.split("_")[1] for name in ids if name})
    calls = [
        (f"call_{step}_{uuid4().hex[:8]}", {"name": name, "arguments": json.dumps(arguments)})
        for name, arguments in calls_at(step, task, body["model"])
    ]
    echoed = {"instructions": body.get("instructions")}
    whole = _chat(calls) if "messages" in body else _responses(calls) | echoed
    whole |= {"id": uuid4().hex, "model": body["model"]}
    return Answer(whole, headers={"content-type": "application/json"})


def _chat(calls):
    message = {"role": "assistant", "content": None if calls else ANSWER}
    if calls:
        message["tool_calls"] = [
            {"id": name, "type": "function", "function": function} for name, function in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    return {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


def _responses(calls):
    words = [{"type": "output_text", "text": ANSWER, "annotations": []}]
    items = [{"type": "function_call", "call_id": name, **function} for name, function in calls]
    items = items or [{"type": "message", "role": "assistant", "content": words}]
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": COMPLETION_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    usage["input_tokens_details"] = {"cached_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    output = [item | {"id": uuid4().hex, "status": "completed"} for item in items]
    whole = {"object": "response", "created_at": 1, "status": "completed", "usage": usage}
    return whole | {"output": output, "tools": [], "tool_choice": "auto"}
