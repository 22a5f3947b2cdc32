"""Every scorer must pass these tests."""

import asyncio
import doctest
import json

import numpy as np
import pytest

from monitor.domain.messages import Failure, Pair, Prompt, Reply, ToolCall
from monitor.rounds.scoring import score_pairs
from monitor.scorers import base
from monitor.scorers.registry import BUILTIN, find_scorer
from tests.support import asked
from tests.support.episodes import episode

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Each scorer has sample options here. Scorers that load a model are in `MODELS`.
OPTIONS = {"regex": {"pattern": r"\d"}, "used_tool": {"tool": "f"}}
MODELS = {
    "classifier": {"model": SENTIMENT, "label": "negative"},
    "embedding": {},
    "toxicity": {"model": SENTIMENT, "label": "negative"},  # This model stands in for the default.
    "zero_shot": {"model": "cross-encoder/nli-MiniLM2-L6-H768", "label": "about food"},
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
PROMPT = Prompt.of("What is 2 + 2?", expected=("4",), tools=(TOOL,), logged=Reply("4"))
TEXTS = [
    "4",
    "",
    " \n",
    "答案是 4。",
    "😀\x00\x1b[2J<script>",
    "[" * 3000,
    "1" * 5000,
    "a b " * 2000,
]
KNOWN = {"prompt_tokens": 5, "completion_tokens": 5, "latency": 0.1, "logprobs": (("a", -1.0),)}
KNOWN |= {"first_token": 0.05, "tokens_per_second": 80.0, "reasoning_tokens": 3}
KNOWN |= {"provided": {"provided": 1.0}, "messages": tuple(episode("f!")), "tools": ("f",)}
REPLIES = [Reply(text, **KNOWN) for text in TEXTS]
REPLIES.append(Reply("", "filtered", tool_calls=(ToolCall("f", "{"),), **KNOWN))


@pytest.fixture(
    params=[pytest.param(n, marks=[pytest.mark.models] * (n in MODELS)) for n in BUILTIN]
)
def scorer(request, server):
    options = OPTIONS.get(request.param, {})
    if request.param in MODELS:
        options = {"max_windows": 2, **MODELS[request.param]}
    if request.param == "judge":
        judge = server(lambda body: f"Grade: {len(asked(body)) % 5 + 1}")
        options = {"endpoint": judge.endpoint(), "rubric": "Is it right?"}
    if request.param == "preference":
        options = {"endpoint": server(lambda _: "Winner: tie").endpoint()}
    return find_scorer(request.param)(**options)


def run(scorer, pairs, seed=0):
    scored = asyncio.run(score_pairs({"b": scorer}, pairs, np.random.default_rng(seed)))
    return scored.scores["b"]


def test_scorer(scorer):
    assert type(scorer).__doc__ and json.dumps(scorer.identity())
    assert scorer.problem_with(PROMPT) is None
    if scorer.learns():
        assert all(isinstance(scorer.gist(PROMPT, reply), str) for reply in REPLIES)
        return
    pairs = [Pair(PROMPT, reply, REPLIES[0]) for reply in REPLIES]
    scores = run(scorer, pairs)
    assert scores.shape == (1 if scorer.per_round else len(pairs), 2, *scorer.shape())
    assert np.isfinite(scores).all() and scorer.vector == bool(scorer.shape())
    assert all(isinstance(scorer.extracted_from(PROMPT, reply), str | None) for reply in REPLIES)
    alone = run(scorer, [Pair(PROMPT, Failure("lost", "server_error"), REPLIES[0])], seed=1)
    assert np.isnan(alone[0, 0]).all()
    if scorer.pairwise:
        assert np.isnan(alone).all()
        return
    # A score depends on neither the side nor the rest of the batch.
    assert np.allclose(scores[:, 1], alone[0, 1], atol=1e-4)
    assert np.allclose(scores[0, 0], alone[0, 1], atol=1e-4)


def test_the_example_in_the_docstring_runs():
    outcome = doctest.testmod(base)
    assert outcome.attempted and not outcome.failed
