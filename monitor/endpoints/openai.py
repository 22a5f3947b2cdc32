"""OpenAI's chat and completions APIs, which most model servers also speak, and Azure's."""

from typing import Any
from urllib.parse import quote

import httpx

from monitor.config.endpoint import AzureSpec, OpenAISpec
from monitor.domain.probes import Failure, Outcome, Prompt, Reply, content_text
from monitor.domain.text import well_formed
from monitor.endpoints.parts import conversation, count, label, plain_text, tool_call
from monitor.endpoints.remote import RemoteEndpoint
from monitor.endpoints.sorting import finished

_THOUGHTS = ("thinking", "reasoning")


class OpenAIEndpoint(RemoteEndpoint[OpenAISpec | AzureSpec]):
    def request(self, prompt: Prompt, key: str | None) -> tuple[httpx.URL, dict[str, str], Any]:
        spec, generation = self._remote, self._generation
        body = {"model": spec.model}
        body |= generation.model_dump(exclude_none=True, exclude={"system", "top_logprobs"})
        if "max_tokens" in body:
            body[spec.max_tokens_field] = body.pop("max_tokens")
        top = generation.top_logprobs
        own: dict[str, Any]
        if spec.mode == "completions":
            path, own = "/completions", {"prompt": plain_text(prompt, generation), "logprobs": top}
        else:
            path = "/chat/completions"
            own = {
                "messages": conversation(prompt, generation),
                "tools": prompt.tools,
                "logprobs": bool(top),
                "top_logprobs": top,
            }
        body |= {name: value for name, value in own.items() if value} | spec.body
        if isinstance(spec, AzureSpec):
            return self._azure_url(spec, path), {"api-key": key} if key else {}, body
        return self.url(path), {"authorization": f"Bearer {key}"} if key else {}, body

    def _azure_url(self, spec: AzureSpec, path: str) -> httpx.URL:
        if "/openai/" not in spec.url:
            deployment = f"deployments/{quote(spec.model, safe='')}"
            path = f"/openai/{deployment if spec.api_version else 'v1'}{path}"
        url = self.url(path)
        return url.copy_set_param("api-version", spec.api_version) if spec.api_version else url

    def parse(self, body: Any) -> Outcome:
        return parse_completion(body)


def parse_completion(body: Any) -> Outcome:
    if not body["choices"]:
        return Failure("lost", "no_choices", "the answer holds no choices")
    choice, usage = body["choices"][0], body.get("usage") or {}
    message = choice.get("message") or {"content": choice.get("text")}
    refusal = content_text(message.get("refusal"))
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    functions = functions or list(filter(None, [message.get("function_call")]))
    text, thoughts = _split_parts(message.get("content"))
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    reply = Reply(
        text=text or refusal,
        reasoning=content_text(reasoning) or thoughts or None,
        tool_calls=tuple(tool_call(f.get("name"), f.get("arguments")) for f in functions),
        logprobs=_first_token(choice.get("logprobs") or {}),
        prompt_tokens=count(usage.get("prompt_tokens")),
        completion_tokens=count(usage.get("completion_tokens")),
        reasoning_tokens=count(
            (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        ),
        model=label(body.get("model")),
        fingerprint=label(body.get("system_fingerprint")),
        id=label(body.get("id")),
    )
    reason = "error" if choice.get("error") else choice.get("finish_reason")
    return finished(reply, "refusal" if refusal else reason)


def _split_parts(content: Any) -> tuple[str, str]:
    """The answer and the reasoning, which some servers send as parts of one list."""
    if not isinstance(content, list):
        return content_text(content), ""
    thoughts = [p for p in content if isinstance(p, dict) and p.get("type") in _THOUGHTS]
    said = content_text([part for part in content if part not in thoughts])
    return said, "".join(content_text(p.get(p["type"]) or p.get("text")) for p in thoughts)


def _first_token(logprobs: Any) -> tuple[tuple[str, float], ...]:
    if content := logprobs.get("content"):
        entries = content[0].get("top_logprobs") or content[:1]
        found = [(entry["token"], entry["logprob"]) for entry in entries]
    else:
        chosen = zip(
            logprobs.get("tokens") or (), logprobs.get("token_logprobs") or (), strict=False
        )
        top = (logprobs.get("top_logprobs") or [{}])[0] or {}
        pairs = top.items() if isinstance(top, dict) else ((e["token"], e["logprob"]) for e in top)
        found = list(pairs) or list(chosen)[:1]
    # Servers write an impossible token's minus infinity as null, or as such.
    return tuple(
        (
            well_formed(str(token)),
            float(value) if value is not None and -100 < value < 1 else -100.0,
        )
        for token, value in found[:20]
    )
