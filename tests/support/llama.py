"""This module runs a real llama-server with SmolLM2, and has a policy that compares its streams
with whole replies."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests import ROOT
from tests.support import Answer, FakeServer, free_port, wait_for, write_policy
from tests.support.gguf_export import export
from tests.support.services import program
from tests.support.wires import streamed

ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# The model's own template has no tools. The server learns from this one how a call is written.
TEMPLATE = """
{%- if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool.function.name }} {% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}
EXAMPLE = {
    "id": "c",
    "type": "function",
    "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
}
CALLING = [
    {
        "messages": [
            {"role": "user", "content": "Weather in Oslo?"},
            {"role": "assistant", "content": "", "tool_calls": [EXAMPLE]},
            {"role": "tool", "tool_call_id": "c", "content": "Rain."},
            {"role": "user", "content": question},
        ],
        "tools": [{"name": "weather", "parameters": CITY}],
        "tool_choice": "required",
        "generation": {"max_tokens": 40},
        "tags": ["tools"],
    }
    for question in ("Weather in Rome?", "Weather in Oslo?")
]
TALKING = [{"prompt": text} for text in ("Name a color.", "Say thank you in Japanese.")]


def weights(kind):
    """Return the model's file at this precision, which is made on first use."""
    path = ROOT / ".tools" / f"smollm2-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "F16":
            export(partial)
        else:
            command = [program("llama-quantize"), weights("F16"), partial, kind, "1"]
            subprocess.run(command, capture_output=True, check=True)
        partial.rename(path)
    return path


@contextmanager
def llama_server(kind, *flags, slots=8, port=None):
    """Yield the URL of a server with one thread, on which each of a few prompts stays cached."""
    port = port or free_port()
    url = f"http://127.0.0.1:{port}"
    command = [program("llama-server"), "--model", weights(kind), "--offline", *flags]
    command += f"--host 127.0.0.1 --port {port} --threads 1 --poll 0 --cache-ram 0".split()
    command += f"--parallel {slots} --ctx-size {slots * 256} --slot-prompt-similarity 0.99".split()
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=ONE_THREAD)

        def ready():
            assert process.poll() is None, Path(log.name).read_text(errors="replace")
            return httpx.get(f"{url}/health", trust_env=False).status_code == 200

        try:
            wait_for(ready)
            yield url
        finally:
            process.kill()
            process.wait()


def calling_server():
    return llama_server("Q8_0", "--jinja", "--chat-template", TEMPLATE)


def dropping_proxy(url):
    """Relay a server's streams, but for the last chunk of a tool call's arguments."""

    def has_arguments(event):
        data = event.removeprefix(b"data: ")
        choices = json.loads(data)["choices"] if data.startswith(b"{") else ()
        calls = (call for choice in choices for call in choice["delta"].get("tool_calls") or ())
        return any(call["function"].get("arguments") for call in calls)

    def respond(body):
        answer = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=300, trust_env=False)
        if not body.get("stream"):
            return Answer(answer.content, answer.status_code)
        events = answer.content.split(b"\n\n")
        last = max((n for n, event in enumerate(events) if has_arguments(event)), default=None)
        return streamed(event + b"\n\n" for n, event in enumerate(events) if event and n != last)

    return FakeServer(respond)


def calls_broke(status):
    return any(b.evidence.shifted for b in status.epoch.behaviors if b.name == "tool_arguments")


def streaming_policy(folder, url, pairs, **keys):
    """Write a policy with `text`, and with the shipped policy's behaviors that suit these
    prompts."""
    side = {"api": "openai", "url": f"{url}/v1", "model": "smollm2", "concurrency": 2}
    calls = {"tags": ["tools"], "epsilon": 0.02, "direction": "down"}
    behaviors = [
        *({"scorer": name, **calls} for name in ("tool_called", "tool_arguments")),
        *({"scorer": name, "epsilon": 0.05} for name in ("length", "text", "completion_tokens")),
        {"scorer": "failed", "epsilon": 0.02, "direction": "up"},
    ]
    keys |= {"behaviors": behaviors, "schedule": {"every": "1s", "pairs": pairs}}
    keys = {
        "prompts": CALLING + TALKING,
        "generation": {"max_tokens": 8, "temperature": 0.7},
    } | keys
    return write_policy(folder, side, side | {"stream": True}, **keys)
