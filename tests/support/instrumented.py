"""This application knows nothing of shiftwatch. Run `python instrumented.py MODULE:CLASS URL`.

It asks the server at that URL. All else comes from OpenTelemetry's environment variables.
"""

import sys
from contextlib import suppress
from pkgutil import resolve_name

import openai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}
BEFORE = [
    {"role": "user", "content": "And in Oslo?"},
    {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "c1", "content": "rain"},
]


def converse(client):
    def ask(text, before=(), **keys):
        messages = [*before, {"role": "user", "content": text}]
        return client.chat.completions.create(model="old", messages=messages, **keys)

    ask("plain", [{"role": "system", "content": "Be brief."}], temperature=0.5, max_tokens=9)
    ask("call", BEFORE, tools=[TOOL])
    list(ask("stream", stream=True))
    ask("empty")
    ask("json", response_format={"type": "json_object"})
    with suppress(openai.APIError):
        ask("fail")
    with suppress(openai.APIError):
        list(ask("break", stream=True))
    client.embeddings.create(model="old", input="embed")


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    resolve_name(sys.argv[1])().instrument()
    with trace.get_tracer("app").start_as_current_span("request"):
        converse(openai.OpenAI(base_url=sys.argv[2], api_key="none", max_retries=0))
    provider.shutdown()
