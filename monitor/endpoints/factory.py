"""From a spec to its endpoint."""

from collections.abc import Callable
from typing import Any

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.probes import Endpoint
from monitor.endpoints.anthropic import AnthropicEndpoint
from monitor.endpoints.function import FunctionEndpoint
from monitor.endpoints.local import LocalEndpoint
from monitor.endpoints.openai import OpenAIEndpoint
from monitor.endpoints.template import TemplateEndpoint

ENDPOINTS: dict[str, Callable[[Any, Generation], Endpoint]] = {
    "anthropic": AnthropicEndpoint,
    "azure": OpenAIEndpoint,
    "http": TemplateEndpoint,
    "openai": OpenAIEndpoint,
    "python": FunctionEndpoint,
    "transformers": LocalEndpoint,
}
"""By the spec's `api`."""


def open_endpoint(spec: LiveSpec, generation: Generation | None = None) -> Endpoint:
    """`generation` is the policy's, which the endpoint's own overrides."""
    return ENDPOINTS[spec.api](spec, (generation or Generation()).under(spec.generation))
