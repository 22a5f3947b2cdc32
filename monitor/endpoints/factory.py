"""This module opens the endpoint that a policy's spec names."""

from typing import Any, Protocol

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.messages import Endpoint, Prompt
from monitor.endpoints.conversation import settings_for
from monitor.endpoints.function import FunctionEndpoint
from monitor.endpoints.local import LocalEndpoint
from monitor.endpoints.providers.anthropic import AnthropicEndpoint
from monitor.endpoints.providers.gemini import GeminiEndpoint
from monitor.endpoints.providers.openai import OpenAIEndpoint
from monitor.endpoints.providers.responses import ResponsesEndpoint
from monitor.endpoints.providers.template import TemplateEndpoint


class EndpointClass(Protocol):
    def __call__(self, spec: Any, generation: Generation) -> Endpoint: ...

    def body(self, spec: Any, generation: Generation, prompt: Prompt) -> Any: ...


ENDPOINTS: dict[str, EndpointClass] = {
    "anthropic": AnthropicEndpoint,
    "azure": OpenAIEndpoint,
    "gemini": GeminiEndpoint,
    "http": TemplateEndpoint,
    "openai": OpenAIEndpoint,
    "python": FunctionEndpoint,
    "responses": ResponsesEndpoint,
    "transformers": LocalEndpoint,
}


def open_endpoint(spec: LiveSpec, generation: Generation | None = None) -> Endpoint:
    """Open an endpoint. The spec's settings override `generation`, which is the policy's."""
    return ENDPOINTS[spec.api](spec, (generation or Generation()).with_overrides(spec.generation))


def request_body(spec: LiveSpec, generation: Generation, prompt: Prompt) -> Any:
    """Return what such an endpoint would be sent for the prompt. Raise Inexpressible."""
    settings = settings_for(prompt, generation.with_overrides(spec.generation), spec)
    return ENDPOINTS[spec.api].body(spec, settings, prompt)
