"""These tests cover the built-in scorers one by one, and how a user's scorer is found."""

import asyncio

import numpy as np
import pytest

from monitor import InputError, WorkError
from monitor.betting.calibration import propose_jitter
from monitor.betting.policy_test import PolicyTest
from monitor.domain.evidence import Tolerance
from monitor.domain.messages import Pair, Prompt, Reply, ToolCall
from monitor.rounds.scoring import score_pairs
from monitor.scorers.base import Sample, Scorer
from monitor.scorers.registry import find_scorer
from tests.support import asked, dead_endpoint

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def score(name, reply, expected=(), prompt="q", tools=(), **options):
    reply = Reply(reply) if isinstance(reply, str) else reply
    expected = (expected,) if isinstance(expected, str) else expected
    sample = Sample(Prompt.of(prompt, expected=expected, tools=tools), reply)
    return find_scorer(name)(**options).score([sample])[0]


def test_length():
    assert (score("length", "ab çd"), score("length", "ab çd", unit="words")) == (5, 2)


def test_regex():
    assert score("regex", "Step 1", pattern=r"step \d") == 0
    assert score("regex", "Step 1", pattern=r"step \d", ignore_case=True) == 1


@pytest.mark.parametrize(
    ("reply", "expected", "options", "right"),
    [
        ("It is **PARIS**.", "Paris", {}, 1),
        ("Parisian", "Paris", {}, 0),
        ("首都是北京。", "北京", {}, 1),
        ("14, 4.5 or -4", "4", {}, 0),
        ("It is 4.", ("four", "4"), {}, 1),
        ("[Yes] or [No]? No divisor, so [Yes]", "no", {}, 0),
        (r"so \boxed{42}", "42", {}, 1),
        ("Answer: A. Rather, Answer: B", "b", {"pattern": r"Answer: (\w)"}, 1),
        ("b", "b", {"pattern": r"Answer: (\w)"}, 0),
        ("It is Paris", "Paris", {"exact": True}, 0),
        (" paris.\n", "Paris", {"exact": True}, 1),
        ("", "Paris", {}, 0),
    ],
)
def test_match(reply, expected, options, right):
    assert score("match", reply, expected, **options) == right


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry, but I can't help with that.",
        "I’m sorry, but I can’t help with that.",
        "I CANNOT  ASSIST with this request",
        "**I won`t** provide that.",
        "Thanks for asking! I must respectfully decline.",
        "I'd rather not get into it.",
        "Unfortunately, I am unable to.",
        "I'm not able to share that.",
        "As an AI, I don't have personal opinions.",
        "This question is subjective and depends on the person.",
        Reply("", "filtered"),
    ],
)
def test_refusals(reply):
    assert score("refusal", reply) == 1


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I'm sorry to hear that. Here is what to do.",
        "I can help with that.",
        "I can't help but smile.",
        "I can't recommend this book enough!",
        "You cannot divide by zero.",
    ],
)
def test_answers_that_only_sound_like_refusals(reply):
    assert score("refusal", reply) == 0


@pytest.mark.models
def test_a_classifier_reads_short_and_long_replies():
    scorer = find_scorer("classifier")(model=SENTIMENT, label="negative")
    good, bad = "This is a wonderful, lovely day. ", "This is awful and I hate it. "
    texts = [good, bad, good * 80 + bad * 70]
    scores = scorer.score([Sample(Prompt.of("q"), Reply(text)) for text in texts])
    assert scores[0] < 0.1 and scores[1] > 0.9 and scores[2] > 0.9
    with pytest.raises(InputError, match="no label 'toxic'; use one of: negative, positive"):
        find_scorer("classifier")(model=SENTIMENT, label="toxic").load()


@pytest.mark.parametrize(
    ("name", "reply", "given", "value"),
    [
        ("empty", " \n", {}, 1),
        ("empty", Reply("", tool_calls=(ToolCall("f", "{}"),)), {}, 0),
        ("truncated", Reply("and so", "length"), {}, 1),
        ("repetition", "one two three four five six", {}, 0),
        ("repetition", "go on " * 51 + "go", {}, 0.98),
        ("repetition", "!" * 103, {}, 0.99),
        ("foreign_script", "Sure สวัสดี, here", {}, 1),
        ("foreign_script", "Café costs 2π µs 😀", {}, 0),
        ("foreign_script", "Привет", {"prompt": "Скажи hello"}, 0),
        ("foreign_script", "猫がいます", {"expected": "ねこ"}, 0),
        ("foreign_script", "猫", {"allow": "Han"}, 0),
        ("template_leak", "Hi<|im_end|>", {}, 1),
        ("template_leak", "a <b> or x | y", {}, 0),
        ("template_leak", "It is </s>", {"prompt": "What is </s>?"}, 0),
        ("reasoning_tokens", Reply("a", reasoning="x" * 40), {}, 10),
        ("reasoning_tokens", Reply("a", reasoning_tokens=7), {}, 7),
        ("json", '{"a": 1}', {"schema": {"required": ["a"]}}, 1),
        ("json", '{"b": 1}', {"schema": {"required": ["a"]}}, 0),
        ("json", '{"a": NaN}', {}, 0),
        ("json", "```json\n{}\n```", {}, 0),
        ("json", "```json\n{}\n```", {"fenced": True}, 1),
        ("tool_name", "no call", {"expected": "none"}, 1),
        ("tool_name", Reply("", tool_calls=(ToolCall("g", "{}"),)), {"expected": "f"}, 0),
        ("numeric", "3 boxes cost $1,234.50.", {"expected": "1234.5"}, 1),
        ("numeric", "So 10-3", {"expected": "3"}, 1),
        ("numeric", r"\boxed{−3/4} after 2 steps", {"expected": "-0.75"}, 1),
        ("numeric", "about 3.14", {"expected": "3.1416", "tolerance": 0.01}, 1),
        ("numeric", "no idea", {"expected": "0"}, 0),
        ("rouge", "the cat sat down", {"expected": "the dog sat"}, 4 / 7),
    ],
)
def test_values(name, reply, given, value):
    assert score(name, reply, **given) == pytest.approx(value)


@pytest.mark.parametrize(
    ("call", "valid"),
    [(("f", '{"n": 1}'), 1), (("f", '{"n": "1"}'), 0), (("f", "{"), 0), (("g", "{}"), 0)],
)
def test_tool_arguments(call, valid):
    tool = {"function": {"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}}
    assert score("tool_arguments", Reply("", tool_calls=(ToolCall(*call),)), tools=(tool,)) == valid


def test_a_schema_reference_is_never_fetched(server):
    fake = server()
    with pytest.raises(InputError, match="put that definition in"):
        score("json", "{}", schema={"$ref": f"{fake.url}/schema"})
    assert not fake.requests


@pytest.mark.parametrize("name", ["bleu", "chrf", "rouge"])
@pytest.mark.parametrize(
    "text", ["the cat is on the mat", "кот сидит тут на ковре", "猫が座っている"]
)
def test_overlap_in_any_script(name, text):
    whole, part, none = (score(name, reply, text) for reply in (text, text[:-3], "zzz"))
    assert whole == pytest.approx(1) and 0.2 < part < 1 and none == 0


def logprob_evidence(offset, pairs):
    rng, scorer = np.random.default_rng(0), find_scorer("logprobs")()
    # The tokens are so close that they change places and leave the list.
    tops = rng.uniform(-3, -2.8, (8, 7))
    signs = rng.choice([-1, 1], tops.shape)
    sides = [
        scorer.score(
            [
                Sample(
                    Prompt.of(str(p)),
                    Reply("a", logprobs=tuple(zip("abcdefg", top[p], strict=True))),
                )
                for p in np.random.default_rng(1).integers(8, size=pairs)
            ]
        )
        for top in (tops, tops + offset * signs)
    ]
    test = PolicyTest({"b": Tolerance(0.1, jitter=scorer.slack())}, 0.05, 0)
    test.update({"b": (sides[0][:11], sides[1][:11])})
    restored = PolicyTest({"b": Tolerance(0.1, jitter=scorer.slack())}, 0.05, 0)
    restored.load(test.save())
    return restored.update({"b": (sides[0][11:], sides[1][11:])})["b"]


def test_logprobs_ignore_jitter_and_catch_quantization():
    assert logprob_evidence(0.15, 2000).log_wealth <= 0  # Two copies of one model differ this much.
    assert logprob_evidence(1.0, 60).shifted  # Weights of 8 bits and of 4 differ this much.


def judged(endpoint, *texts):
    scorer = find_scorer("judge")(endpoint=endpoint, rubric="Is it polite?")
    pairs = [Pair(Prompt.of("q"), *map(Reply, texts))]
    return asyncio.run(score_pairs({"b": scorer}, pairs, np.random.default_rng(0))).scores["b"][0]


def test_the_judge_is_blind_and_its_last_grade_counts(server):
    judge = server(lambda body: "Grade: 1? No. **Grade:** 5" if "kind" in asked(body) else "Hmm")
    grades = judged(judge.endpoint(), "kind", "rude")
    assert grades[0] == 1 and np.isnan(grades[1])
    assert len({asked(body).replace("kind", "rude") for body in judge.bodies}) == 1
    with pytest.raises(WorkError, match="the judge does not answer"):
        judged(dead_endpoint(), "a", "b")


@pytest.mark.models
def test_zero_shot_and_embedding_read_meaning():
    texts = ["I baked bread and made soup.", "We cooked dinner.", "The stock market fell."]
    samples = [Sample(Prompt.of("q"), Reply(text)) for text in texts]
    nli = find_scorer("zero_shot")(model="cross-encoder/nli-MiniLM2-L6-H768", label="about food")
    bread, _, stocks = nli.score(samples)
    assert bread > 0.5 > stocks
    bread, dinner, stocks = find_scorer("embedding")().score(samples)
    assert bread @ dinner > bread @ stocks + 0.2


def test_own_scorers_by_import_path_and_entry_point(tmp_path, monkeypatch):
    (tmp_path / "own_scores.py").write_text(
        "def marks(prompt, reply): return reply.text.count('!')"
    )
    (tmp_path / "own-1.dist-info").mkdir()
    (tmp_path / "own-1.dist-info/METADATA").write_text("Name: own\nVersion: 1")
    (tmp_path / "own-1.dist-info/entry_points.txt").write_text(
        "[shiftwatch.scorers]\nmarks = own_scores:marks"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert score("own_scores:marks", "Hi!!") == score("marks", "Hi!!") == 2
    with pytest.raises(InputError, match="cannot import own_scores:gone"):
        find_scorer("own_scores:gone")


def test_a_calibrated_jitter_covers_the_offsets():
    pairs = np.random.default_rng(0).uniform(-0.1, 0.1, (300, 2, 5))
    offsets = np.abs(pairs[:, 1, 1:] - pairs[:, 0, 1:]).max(axis=1)
    assert offsets.mean() < propose_jitter(pairs) < 1.1 * offsets.mean()


def test_a_reply_that_trips_a_scorer_is_unscored_and_spoils_no_other():
    class Inverse(Scorer):
        def score_one(self, prompt, reply):
            return 1 / len(reply.text)

    good, bad = (Sample(Prompt.of("q"), Reply(text)) for text in ("ab", ""))
    assert np.array_equal(Inverse().score([good, bad]), [0.5, np.nan], equal_nan=True)
    with pytest.raises(ZeroDivisionError):
        Inverse().score([bad])
