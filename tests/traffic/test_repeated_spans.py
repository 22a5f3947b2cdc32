"""These tests cover calls that two libraries trace."""

import json
import random
import time

import pytest

from monitor.domain.messages import Failure
from monitor.policy.loaded import load_policy
from monitor.traffic.spans import wire
from monitor.traffic.spans.calls import call_of
from monitor.traffic.spans.repeats import TracedCalls
from monitor.traffic.spans.rows import SpanRows
from tests.support.spans import chat, export
from tests.support.traffic import traffic_policy

TRACE = {"traceId": "a" * 32}


@pytest.fixture
def post(tmp_path):
    """Return a function that exports lists of spans by their libraries, and returns the rows."""
    keys = {"otlp": {"reference": "old", "candidate": "new"}}
    policy = load_policy(traffic_policy(tmp_path, "canary", traffic=keys)).policy
    earlier = TracedCalls()

    def run(**libraries):
        scopes = [{"scope": {"name": name}, "spans": spans} for name, spans in libraries.items()]
        body = json.dumps(export([]) | {"resourceSpans": [{"scopeSpans": scopes}]}).encode()
        parts = (list(map(call_of, part)) for part in wire.Export(body, wire.JSON).parts())
        return [
            row
            for calls in parts
            for row in SpanRows(calls, policy, True, time.time(), earlier).posted
        ]

    return run


def twins(kind, **keys):
    """Return two spans of one call, as two libraries may relate them."""
    if kind == "nested":
        outer = chat(**keys, **TRACE)
        return outer, chat(**keys, **TRACE, parentSpanId=outer["spanId"])
    if kind == "siblings":
        return [chat(**keys, **TRACE, parentSpanId="b" * 16) for _ in "ab"]
    if kind == "failed":
        return [chat(**keys, status={"code": 2}) for _ in "ab"]
    more = {"gen_ai.response.id": f"r{random.getrandbits(64)}"}
    return [chat(**keys, more=more) for _ in "ab"]


@pytest.mark.parametrize("kind", ["nested", "siblings", "apart", "failed"])
def test_a_call_counts_once_in_any_order_and_also_when_it_is_sent_again(post, kind):
    first, second = twins(kind)
    (row,) = post(one=[first], other=[second])
    assert [again.id for again in post(one=[first], other=[second])] == [row.id]
    for order in (1, -1):
        first, second = twins(kind, prompt=f"Q{order}")[::order]
        assert (len(post(one=[first])), len(post(other=[second]))) == (1, 0)


def test_different_calls_all_count(post):
    same = [
        chat(**TRACE, parentSpanId="b" * 16, more={"gen_ai.response.id": "r"}) for _ in range(3)
    ]
    assert len(post(one=same)) == 3
    copies = [chat(**TRACE, parentSpanId="b" * 16) for _ in range(4)]
    assert len(post(other=copies)) == 1
    inner = chat(prompt="Another?", **TRACE, parentSpanId=same[0]["spanId"])
    mirrored = chat("new", **TRACE, parentSpanId="b" * 16)
    assert len(post(third=[inner, mirrored])) == 2


def test_the_span_with_the_text_counts_although_it_is_far_behind_in_its_export(post, monkeypatch):
    monkeypatch.setattr(wire, "_PART_CALLS", 2)
    outer = [chat(prompt=f"Q{number}") for number in range(5)]
    inner = [
        chat("old", None, None, traceId=one["traceId"], parentSpanId=one["spanId"]) for one in outer
    ]
    assert [row.prompt.text for row in post(sdk=inner, library=outer)] == [
        f"Q{n}" for n in range(5)
    ]


def test_which_calls_count_does_not_depend_on_their_replies(post):
    """Every call gives one row, whether it went well, was refused or failed."""
    rng, wanted, libraries = random.Random(0), [], {"one": [], "other": []}
    for number in range(300):
        kind = rng.choice(["nested", "apart", "failed"])
        model, reply = rng.choice(["old", "new"]), rng.choice(["Yes.", "No.", "I refuse."])
        spans = twins(kind, model=model, prompt=f"Q{number}", reply=reply)
        for name, span in zip(
            rng.sample(sorted(libraries), rng.choice([1, 2])), spans, strict=False
        ):
            libraries[name].append(span)
        wanted.append((f"Q{number}", kind == "failed" or reply))
    rows = post(**libraries)
    got = [(row.prompt.text, isinstance(row.outcome, Failure) or row.outcome.text) for row in rows]
    assert sorted(got, key=str) == sorted(wanted, key=str)


@pytest.mark.parametrize(
    "first", [{"status": {"code": 2}}, {"more": {"gen_ai.request.model": "router/small"}}]
)
def test_a_fallback_through_another_library_is_another_call(first):
    spans = [chat(**keys, **TRACE, parentSpanId="b" * 16) for keys in (first, {})]
    scopes = [{"scope": {"name": f"lib{n}"}, "spans": [one]} for n, one in enumerate(spans)]
    body = json.dumps({"resourceSpans": [{"scopeSpans": scopes}]}).encode()
    tried, fallback = (
        call_of(one) for part in wire.Export(body, wire.JSON).parts() for one in part
    )
    earlier = TracedCalls()
    earlier.add(tried, None)
    assert not earlier.repeats(fallback, None)
