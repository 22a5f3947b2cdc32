"""This dialect is that of published conversations, such as ShareGPT's and Arena-Hard's."""

from monitor.domain.errors import InputError
from monitor.reading.model import Call, Dialect, Fields, Part, Text, Turn
from monitor.reading.values import decoded

_CALLERS = ("function_call", "tool_call")


class ShareGPT(Dialect):
    def part(self, value: Fields) -> Part | None:
        is_answer = isinstance(value.get("answer"), str) and value.keys() <= {"answer", "thought"}
        return Text(value["answer"]) if is_answer else None

    def turn(self, value: Fields) -> Turn | None:
        speaker = value.get("role") or value.get("from")
        if not speaker or ("role" in value and "value" not in value and speaker not in _CALLERS):
            return None
        content = value.get("value", value.get("content"))
        if content is None and not value.get("tool_calls"):
            if value.keys() <= {"from", "value", "weight"}:
                raise InputError("has no value; add its text")
            return None
        calls = value.get("tool_calls") or []
        if str(speaker).strip().lower() in _CALLERS:
            listed = calls if isinstance(calls := decoded(content), list) else [calls]
            if not all(isinstance(call, dict) and "name" in call for call in listed):
                raise InputError('is no tool call; write it like {"name": ..., "arguments": ...}')
            calls = [Call(None, call["name"], call.get("arguments")) for call in listed]
            speaker, content = "assistant", None
        return Turn(speaker, content, calls, value.get("name"), value.get("tool_call_id"))
