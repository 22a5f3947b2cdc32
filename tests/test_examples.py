"""An example shows the difference, whatever surrounds it."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from monitor.alerts.wording import example_lines
from monitor.audit.figures import example
from monitor.domain.evidence import Evidence
from monitor.domain.examples import call_text, reply_excerpt
from monitor.domain.probes import Pair, Prompt, Reply, ToolCall
from monitor.domain.status import BehaviorStatus
from monitor.domain.text import one_line, readable
from monitor.pages.examples import example_of
from monitor.pages.plots import draw_distributions

BEHAVIOR = BehaviorStatus("it", "match", 0.0, "any", Evidence(0, 0.0, 0.0))
FILLER = "and so on, " * 500
TURNS = {"system": FILLER, "assistant": "Hello", "user": "Which city?"}
PROMPT = Prompt(tuple({"role": k, "content": v} for k, v in TURNS.items()), expected=("Oslo",))


def long_reply(middle, city):
    call = ToolCall("book", json.dumps({"notes": FILLER, "city": city}))
    return Reply(f"{FILLER}{middle} {FILLER}Answer: {city}", tool_calls=(call,))


def test_the_question_the_difference_the_answer_and_the_call_survive_cutting():
    pair = Pair(PROMPT, long_reply("north", "Oslo"), long_reply("east", "東京"), {"it": (1, 0)})
    told = example(pair, BEHAVIOR)
    assert (told["prompt"], told["expected"]) == ("Which city?", ["Oslo"])
    assert len(told["candidate"]) <= 600
    assert all(part in told["candidate"] for part in ("east", "Answer: 東京", '"city": "東京"'))
    lines = dict(example_lines(told, 250))
    assert lines["expected"] == "Oslo" and "east" in lines["candidate"]
    assert "[calls book(" in lines["candidate"] and "東京" in lines["candidate"]
    shown = example_of(pair, "it")
    marked = [[p.text for p in (*own.words, *own.calls) if p.differs] for own in shown.sides]
    assert marked[1][0] == "east" and marked[1][-1] == "東京" and marked[0][0] == "north"
    assert [heading for heading, _ in shown.rest] == [*TURNS, "reference", "candidate"]


def test_unrelated_replies_are_not_marked():
    pair = Pair(PROMPT, Reply("It is in the north."), Reply("Sorry, I cannot help with that."))
    assert not any(piece.differs for own in example_of(pair, "it").sides for piece in own.words)


@given(st.text("ab \n", max_size=300), st.text("ab ", max_size=300), st.integers(40, 200))
def test_an_excerpt_keeps_to_its_limit(x, y, limit):
    one, other = (Reply(x + own, tool_calls=(ToolCall("f", own),)) for own in (y, y[::-1]))
    assert 0 < len(reply_excerpt(one, other, limit)) <= limit


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (json.dumps("é 😀"), '"é 😀"'),
        (r'"\\u00e9 \u0022"', r'"\\u00e9 \u0022"'),
        (r'{"cut": "\ud83d', '{"cut": "\ufffd'),
    ],
)
def test_escaped_letters_in_a_call_are_spelled(arguments, shown):
    assert call_text(ToolCall("f", arguments)) == f"f({shown})"


def test_text_keeps_its_direction_but_cannot_be_reversed_or_steer_a_terminal():
    text = "a\r\nb\rc \u2067שלום\u2069 \u202egpj.exe \x1b[2J"
    assert readable(text) == "a\nb\nc \u2067שלום\u2069 \\u202egpj.exe \\x1b[2J"
    assert one_line(text) == "a b c שלום \\u202egpj.exe \\x1b[2J"


def test_no_axis_of_shares_runs_past_all():
    axes = Figure().subplots()
    draw_distributions(axes, np.tile([-0.0, 1.0], (9, 1)))
    assert max(axes.get_yticks()) == 1
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "1"]
