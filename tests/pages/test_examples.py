"""An example shows the difference, whatever surrounds it."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from monitor.alerts.wording import example_lines
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.evidence import Evidence
from monitor.domain.examples import call_text, reply_excerpts
from monitor.domain.excerpts import Alignment, TextRange, excerpts
from monitor.domain.messages import Pair, Prompt, Reply, ToolCall
from monitor.domain.text import one_line, readable
from monitor.pages.examples import example_of
from monitor.pages.plots import draw_distributions
from monitor.rounds.figures import example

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
    marked = [[p.text for p in (*side.words, *side.calls) if p.differs] for side in shown.sides]
    assert marked[1][0] == "east" and marked[1][-1] == "東京" and marked[0][0] == "north"
    assert [heading for heading, _ in shown.rest] == [*TURNS, "reference", "candidate"]


def test_unrelated_replies_are_not_marked():
    pair = Pair(PROMPT, Reply("It is in the north."), Reply("Sorry, I cannot help with that."))
    assert not any(piece.differs for side in example_of(pair, "it").sides for piece in side.words)


@given(st.text("ab \n", max_size=300), st.text("ab ", max_size=300), st.integers(40, 200))
def test_an_excerpt_keeps_to_its_limit(x, y, limit):
    one, other = (Reply(x + ending, tool_calls=(ToolCall("f", ending),)) for ending in (y, y[::-1]))
    assert all(0 < len(text) <= limit for text in reply_excerpts(one, other, limit))


WORDS = st.sampled_from(["so ", "and so on, ", "東京", "é\u0301", "\n", "x" * 40, "17 ", "…"])
PASSAGES = st.builds(
    lambda words, times: "".join(words) * times, st.lists(WORDS), st.integers(0, 30)
)


@given(st.lists(st.tuples(PASSAGES, PASSAGES, PASSAGES), max_size=4), st.integers(20, 600))
@settings(max_examples=60)
def test_what_is_aligned_as_equal_is_equal(passages, limit):
    x, y = ("".join(passage[0] + passage[side] for passage in passages) for side in (1, 2))
    aligned = Alignment(x, y)
    ends = [0, *(end for change in aligned.changes for end in change), aligned.width]
    assert ends == sorted(ends) and bool(aligned.changes) == (x != y)
    for columns in map(TextRange, ends[::2], ends[1::2]):
        assert x[slice(*aligned.span(0, columns))] == y[slice(*aligned.span(1, columns))]
    assert [aligned.span(n, TextRange(0, aligned.width)) for n in (0, 1)] == [
        (0, len(x)),
        (0, len(y)),
    ]
    assert all(len(text) <= limit for text in excerpts(x, y, limit, ("17", "東京")))
    assert len(set(excerpts(x, x, limit))) == 1
    example_of(Pair(PROMPT, Reply(x), Reply(y)), "it")


@pytest.mark.parametrize(
    "unit", ["word ", "a ", "and so on, ", "はい、そうです。", "lorem ipsum\n"]
)
def test_an_alert_and_a_page_have_every_difference_and_no_other(unit):
    filler, changes = unit * (27_000 // len(unit)), {"Sure": "Certainly", "granted": "denied"}
    x, y = (f"{first} {filler} {middle} {filler}" for first, middle in (changes, changes.values()))
    pair = Pair(PROMPT, Reply(x), Reply(y), {"it": (1, 0)})
    told = example(pair, BEHAVIOR)
    for shown in (told, dict(example_lines(told, 250)), dict(example_lines(told, 160))):
        old, new = shown["reference"], shown["candidate"]
        assert "granted" in old and new == old.replace("Sure", "Certainly").replace(
            "granted", "denied"
        )
    marked = [[p.text for p in side.words if p.differs] for side in example_of(pair, "it").sides]
    assert marked == [list(changes), list(changes.values())]


def test_what_the_score_went_by_is_shown_among_many_differences():
    def reply(seed, answer):
        words = [f"w{n}" for n in np.random.default_rng(seed).integers(5000, size=9000)]
        words.insert(3000 * seed, f"the fee is {answer} euros")
        return Reply(" ".join(words), extracted=(("it", answer),))

    pair = Pair(PROMPT, reply(1, "42"), reply(2, "17"), {"it": (1, 0)})
    told = example(pair, BEHAVIOR)
    page = {s.side: "".join(p.text for p in s.words) for s in example_of(pair, "it").sides}
    for shown in (page, told, dict(example_lines(told, 160))):
        assert "is 42 euros" in shown["reference"] and "is 17 euros" in shown["candidate"]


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
