"""This endpoint speaks OpenAI's chat and completions APIs, as do Azure and most model servers."""

from typing import Any
from urllib.parse import quote

import httpx

from monitor.config.endpoint import AzureSpec, Generation, OpenAISpec
from monitor.domain.messages import Outcome, Prompt
from monitor.endpoints.conversation import conversation, non_empty, plain_text, require_text
from monitor.endpoints.http.remote import RemoteEndpoint, bearer
from monitor.reading.dialects import DIALECTS
from monitor.reading.dialects.openai import completion
from monitor.reading.model import Answer
from monitor.reading.streams import DialectStream, StreamAssembler

_SENT_OTHERWISE = ("system", "top_logprobs")


class OpenAIEndpoint(RemoteEndpoint[OpenAISpec | AzureSpec]):
    dialect = DIALECTS["openai"]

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
        return super().parse(body if isinstance(body, Answer) else completion(body))

    def stream(self) -> StreamAssembler:
        stream = DialectStream(self.dialect, strict=bool(self._spec.done))
        stream.closing_event += "; for a server that never sends that, set `done: null`"
        return stream
