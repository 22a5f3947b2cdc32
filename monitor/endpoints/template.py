"""Any application that takes a JSON request: a template in, and a path to the reply out."""

import json
import re
from collections.abc import Mapping
from typing import Any

import httpx

from monitor.config.endpoint import PLACEHOLDER, HttpSpec
from monitor.domain.probes import Failure, Outcome, Prompt, Reply, content_text
from monitor.endpoints.parts import conversation
from monitor.endpoints.remote import RemoteEndpoint


class TemplateEndpoint(RemoteEndpoint[HttpSpec]):
    def request(self, prompt: Prompt, key: str | None) -> tuple[httpx.URL, dict[str, str], Any]:
        values = {
            **self._generation.model_dump(),
            "prompt": prompt.text,
            "messages": conversation(prompt, self._generation),
            "tools": prompt.tools,
            "id": prompt.id,
        }
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return httpx.URL(self._remote.url), headers, _fill(self._remote.request, values)

    def decode(self, text: str) -> Any:
        return super().decode(text) if self._remote.reply else text

    def parse(self, body: Any) -> Outcome:
        try:
            for step in re.findall(r"[^.\[\]]+", (self._remote.reply or "").removeprefix("$")):
                body = body[int(step) if isinstance(body, list) else step]
        except (LookupError, TypeError, ValueError):
            return Failure("lost", "malformed", f"the answer has nothing at {self._remote.reply}")
        if body is None or isinstance(body, str):
            return Reply(body or "")
        return Reply(content_text(body) or json.dumps(body, ensure_ascii=False))


def _fill(template: Any, values: Mapping[str, Any]) -> Any:
    """Values go into the parsed template, so no prompt can change the request's structure."""
    if isinstance(template, dict):
        return {key: _fill(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_fill(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return values[whole[1]]

    def as_text(match: re.Match[str]) -> str:
        value = values[match[1]]
        return value if isinstance(value, str) else json.dumps(value)

    return PLACEHOLDER.sub(as_text, template)
