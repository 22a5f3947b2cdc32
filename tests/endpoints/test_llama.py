"""These tests read a real server's streams. benchmarks/streaming.py has the long quiet run."""

import json

import pytest

from monitor.datasets.prompts import inline_prompts
from monitor.policy.loaded import load_policy
from tests.support import ask, play
from tests.support.llama import (
    CALLING,
    CITY,
    calling_server,
    calls_broke,
    dropping_proxy,
    streaming_policy,
)

pytestmark = [pytest.mark.models, pytest.mark.xdist_group("llama")]


@pytest.fixture(scope="module")
def url():
    with calling_server() as url:
        yield url


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_a_stream_gives_the_reply_that_comes_whole(url, api):
    def both(prompt):
        spec = {"api": api, "url": f"{url}/v1", "model": "m"}
        x, y = (
            ask(spec | {"stream": stream}, prompt, max_tokens=30, temperature=0)
            for stream in (False, True)
        )
        assert (x.text, x.finish, x.completion_tokens) == (y.text, y.finish, y.completion_tokens)
        assert x.prompt_tokens == y.prompt_tokens and 0 < y.first_token < y.latency
        return x, y

    assert "Paris" in both("What is the capital of France?")[1].text
    for reply in both(inline_prompts(CALLING)[0]):
        (call,) = reply.tool_calls
        assert (call.name, list(json.loads(call.arguments))) == ("weather", ["city"])


def test_a_rows_format_and_logprobs_reach_the_server(url):
    shape = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
    (prompt,) = inline_prompts([{"prompt": "Name a city.", "response_format": shape}])
    spec = {"api": "openai", "url": f"{url}/v1", "model": "m"}
    x, y = (
        ask(spec | {"stream": stream}, "Say yes.", max_tokens=3, top_logprobs=3)
        for stream in (False, True)
    )
    assert len(x.logprobs) == 3 and dict(x.logprobs) == pytest.approx(dict(y.logprobs), abs=0.3)
    assert '"city"' in ask(spec | {"stream": True}, prompt, max_tokens=30, temperature=0).text


def test_a_proxy_that_drops_a_chunk_of_arguments_fires(url, database, tmp_path):
    with dropping_proxy(url) as proxy:
        path = streaming_policy(tmp_path, proxy.url, 4, prompts=CALLING, alpha=0.05)
        status = play(database, load_policy(path), 15, calls_broke)
    assert calls_broke(status) and not any(key.startswith("failures") for key in status.totals)
