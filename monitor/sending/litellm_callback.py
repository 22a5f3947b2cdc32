"""This module sends a LiteLLM proxy's chat requests to shiftwatch, as rows of live traffic.

Put this file and sender.py beside the proxy's config.yaml. They need nothing else of shiftwatch.
"""

import hashlib
import importlib.util
import os
import re
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or not importlib.util.find_spec("litellm"):
    from monitor.sending import sender

    CustomLogger = object
else:
    from litellm.integrations.custom_logger import CustomLogger

    # The proxy loads a callback by its path, and does not put its folder on sys.path.
    _spec = importlib.util.spec_from_file_location("sender", Path(__file__).with_name("sender.py"))
    _spec.loader.exec_module(sender := importlib.util.module_from_spec(_spec))

MAX_UNDER_WAY = 100_000
_CHAT = ("completion", "acompletion", "anthropic_messages", "responses", "aresponses")
_HIDDEN = re.compile(r"redacted-by-litellm|litellm_truncated|\[base64_data truncated")
_AUTOMATIC_TAGS = ("User-Agent:", "Credential:")
_RETRY_KEYS = ("attempted_retries", "attempted_fallbacks", "previous_models")

Fields = Mapping[str, Any]


class Callback(CustomLogger):
    """The callback sends one row for each request, on how its first attempt ended. Only that
    attempt was routed at random: a retry or a fallback is routed by a failure."""

    def __init__(self) -> None:
        super().__init__()
        self.senders: dict[str, sender.Sender] = {}
        self._begun = OrderedDict[tuple[Any, Any], tuple[str, dict[str, Any]]]()
        self._salt, self._warned = os.urandom(16).hex(), set[str]()

    async def async_pre_call_deployment_hook(self, kwargs: Fields, call_type: Any) -> None:
        """Note the request's side now, since later attempts write over its metadata."""
        with self._guarded():
            metadata = _metadata(kwargs)
            info = metadata.get("model_info") or {}
            side, kind = info.get("shiftwatch_side"), getattr(call_type, "value", call_type)
            if not side or kind not in _CHAT or any(map(metadata.get, _RETRY_KEYS)):
                return
            if not (policy := info.get("shiftwatch_policy") or os.getenv("SHIFTWATCH_POLICY")):
                return self._warn("set SHIFTWATCH_POLICY, or shiftwatch_policy in model_info")
            arrival, call = key = _key(kwargs, kwargs)
            # A mirrored copy of a request has another call id, and a client can give one trace id
            # to many requests. Only copies share the microsecond at which this process got them.
            name = f"{self._salt} {os.getpid()} {arrival or call}".encode()
            row = {"id": hashlib.sha256(name).hexdigest()[:32], "side": side}
            self._begun.setdefault(key, (policy, row | {"at": arrival or time.time()}))
            if len(self._begun) > MAX_UNDER_WAY:  # Some requests are never logged.
                self._begun.popitem(last=False)

    async def async_log_success_event(self, kwargs: Fields, *_: Any, **__: Any) -> None:
        with self._guarded():
            params = kwargs.get("litellm_params") or {}
            if not (begun := self._begun.pop(_key(kwargs, params), None)):
                return
            (policy, row), payload = begun, kwargs["standard_logging_object"]
            body = (params.get("proxy_server_request") or {}).get("body") or {}
            if payload.get("cache_hit") or body.get("previous_response_id"):
                return
            # This goes by the request alone, so that failures are left out with the replies.
            if not payload.get("messages") or _HIDDEN.search(str(payload["messages"])):
                return self._warn("requests whose text or images LiteLLM hides are not sent")
            if policy not in self.senders:
                self.senders[policy] = sender.Sender(policy)
            outcome = _outcome(payload, later=any(map(_metadata(params).get, _RETRY_KEYS[:2])))
            self.senders[policy].send(row | _request(payload, body) | outcome)

    async_log_failure_event = async_log_success_event

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(f"a request could not be read ({type(error).__name__}), and is not sent")

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            sender.log.warning("shiftwatch: %s", problem)


def _metadata(params: Fields) -> Fields:
    """Return LiteLLM's metadata, which has another name where the API has a `metadata` too."""
    options = (params.get(name) or {} for name in ("litellm_metadata", "metadata"))
    return next((metadata for metadata in options if "model_info" in metadata), {})


def _key(kwargs: Fields, params: Fields) -> tuple[Any, Any]:
    arrival = (params.get("proxy_server_request") or {}).get("arrival_time")
    return arrival, kwargs.get("litellm_call_id")


def _request(payload: Fields, body: Fields) -> dict[str, Any]:
    """Return the request with the client's settings. The payload's are in one provider's terms."""
    messages = payload["messages"]
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    system = body.get("system") or body.get("instructions")
    if system and messages[0].get("role") != "system":
        messages = [{"role": "system", "content": system}, *messages]
    tools = list(filter(None, map(_function, body.get("tools") or body.get("functions") or ())))
    choice = body.get("tool_choice") if tools else None
    if isinstance(choice, dict):
        choice = {key: value for key, value in choice.items() if key != "disable_parallel_tool_use"}
    nests = (body.get(name) for name in ("text", "output_config"))
    shape = next((nest.get("format") for nest in nests if isinstance(nest, dict)), None)
    tags = map(str, payload.get("request_tags") or ())
    return {name: body.get(name) for name in sender.SAMPLING} | {
        "messages": messages,
        "tools": tools or None,
        "tool_choice": choice,
        "response_format": body.get("response_format") or shape,
        "unit": payload.get("end_user") or payload.get("session_id") or None,
        "tags": [tag for tag in tags if not tag.startswith(_AUTOMATIC_TAGS)],
    }


def _function(tool: Fields) -> dict[str, Any] | None:
    """Return a tool's function, or None for a provider's tool, which may carry credentials."""
    function = tool.get("function") or tool
    if tool.get("type", "function") != "function" and "input_schema" not in function:
        return None
    fields = {key: function.get(key) for key in ("name", "description", "strict")}
    fields["parameters"] = function.get("parameters") or function.get("input_schema")
    return {key: value for key, value in fields.items() if value is not None}


def _outcome(payload: Fields, *, later: bool) -> dict[str, Any]:
    """Return the reply, or the error without its message, which may quote a key or a prompt."""
    error, response = payload.get("error_information") or {}, payload.get("response")
    # A stream that the client gave up is logged as a success, with the text so far and an error.
    if payload.get("status") != "success" or error.get("error_class"):
        kind = error.get("error_class") or "failure"
        return {"error": f"{kind} {error.get('error_code') or ''}".strip()}
    if later:
        return {"error": "the first attempt failed"}
    if not isinstance(response, dict) or _HIDDEN.search(str(response)):
        return {"error": "LiteLLM did not log the reply"}
    if choices := response.get("choices"):
        message, finish = choices[0]["message"], choices[0].get("finish_reason")
        reply: Any = {key: message.get(key) for key in ("role", "content", "tool_calls", "refusal")}
    else:
        reply = {"output": response.get("output")}
        finish = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    if response.get("error") or finish == "failed":
        return {"error": "the response failed"}
    known = {"model": payload.get("model"), "usage": response.get("usage")}
    return {"reply": reply, "finish": finish} | known


callback = Callback()
