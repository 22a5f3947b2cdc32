"""These tests check that `compare` joins equal ids only if they stand for the same question."""

import json
import random

import pytest

from monitor.domain.errors import InputError
from monitor.workflows.compare.api import compare
from tests import ROOT

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in ("ld", "mp", "nk", "st")]
RULES = "You are a careful assistant. Think step by step, and end with your final answer. " * 5


def prose(number):
    return f"What is the {' '.join(random.Random(number).sample(WORDS, 7))}?"


def with_examples(seed):
    def prompt(number):
        examples = random.Random(seed * 5000 + number).sample(range(5000, 9000), 5)
        return "\n\n".join(f"Q: {prose(shown)}\nA:" for shown in [*examples, number])

    return prompt


def run_of(prompt, count=300, column="prompt", **more):
    return [{"id": n, column: prompt(n), "score": 1, **more} for n in range(count)]


DIFFERENT = {
    "other subjects": (lambda n: f"What is {n} + {n}?", lambda n: f"Write poem {n} on the sea."),
    "numbered alike": (
        lambda n: f"Question {n}: name a river in Peru.",
        lambda n: f"Question {n}: how is pasta cooked?",
    ),
    "numbered in the template": (
        lambda n: f"This is question {n} of 300. {prose(n)}",
        lambda n: f"This is question {n} of 300. {prose(n + 1000)}",
    ),
    "moved by one": (prose, lambda n: prose(n + 1)),
    "other sums": (lambda n: f"What is {n} + 1?", lambda n: f"What is {n + 7} + 1?"),
    "in one long template": (lambda n: RULES + prose(n), lambda n: RULES + prose(n + 1000)),
    "a few of them": (prose, lambda n: prose(n + 1000 * (n % 100 == 0))),
    "Chinese": (
        lambda n: f"{chr(0x4E00 + n)}山有多高？",
        lambda n: f"请写一首关于{chr(0x6000 + n)}的诗。",
    ),
}
SAME = {
    "wrapped": (prose, lambda n: f"{RULES}\nQuestion: {prose(n)}\nAnswer:"),
    "two templates": (lambda n: f"Q: {prose(n)}\nA:", lambda n: f"{RULES}{prose(n)} Be brief."),
    "one word": (
        lambda n: f"Translate: {WORDS[n % 240]}",
        lambda n: f"What is the French for '{WORDS[n % 240]}'?",
    ),
    "short sums": (lambda n: f"Solve: {n}+{n}", lambda n: f"Work out {n} + {n}, please."),
    "one number": (lambda n: f"Q: Is {n} prime? A:", lambda n: f"{RULES}Is {n} prime? Yes or no."),
    "a bare number": (str, lambda n: f"Spell out {n} in words."),
    "other examples": (with_examples(1), with_examples(2)),
    "upper case": (prose, lambda n: prose(n).upper()),
    "one typo mended": (prose, lambda n: prose(n).replace("What is", "What was", n == 3)),
    "names of templates": (lambda n: "v1", lambda n: "v2"),
    "Chinese": (
        lambda n: f"问题{chr(0x4E00 + n)}山有多高",
        lambda n: f"请回答{chr(0x4E00 + n)}山有多高谢谢",
    ),
}


def test_wholly_different_prompts_are_an_error_that_shows_two_of_them(cli, tmp_path):
    paths = tmp_path / "old.jsonl", tmp_path / "new.jsonl"
    for path, prompt in zip(paths, DIFFERENT["other subjects"], strict=True):
        path.write_text("\n".join(map(json.dumps, run_of(prompt, 1000))))
    done = cli("compare", *paths, "--epsilon", 0.02)
    assert done.status == 2 and "different questions" in done.err and "old.jsonl" in done.err
    assert done.err.count("What is ") == done.err.count("Write poem ") == 2
    assert cli("compare", *paths, "--epsilon", 0.02, "--column", "prompt=").status == 0


@pytest.mark.parametrize("case", DIFFERENT)
def test_different_questions_are_refused(case):
    with pytest.raises(InputError, match="different questions"):
        compare(*map(run_of, DIFFERENT[case]))


@pytest.mark.parametrize("count", [1, 3, 300])
@pytest.mark.parametrize("case", SAME)
def test_a_changed_template_is_fine(case, count):
    if case == "names of templates":
        count += 1  # A single prompt cannot be recognized as a template.
    assert compare(*(run_of(prompt, count) for prompt in SAME[case])).items == count


def test_the_error_shows_where_the_prompts_part_and_keeps_them_text():
    old, new = (
        run_of(lambda n, start=start: f"{RULES}\x1b[2J{prose(n + start)}{RULES}", 2)
        for start in (0, 9)
    )
    with pytest.raises(InputError) as raised:
        compare(old, new)
    assert prose(0)[12:] in str(raised.value) and "\x1b" not in str(raised.value)


def test_targets_vouch_for_a_rewording_only_if_they_tell_items_apart():
    old, new = map(run_of, DIFFERENT["other subjects"])
    with pytest.raises(InputError, match="different questions"):
        compare(*([{**row, "expected": "yes"} for row in rows] for rows in (old, new)))
    translated = ([{**row, "expected": row["id"] * 2} for row in rows] for rows in (old, new))
    assert compare(*translated).items == 300


def test_conversations_are_checked_too():
    old, new = (
        run_of(lambda n, ask=ask: [{"role": "user", "content": ask(n)}], column="messages")
        for ask in DIFFERENT["moved by one"]
    )
    with pytest.raises(InputError, match="different questions"):
        compare(old, new)


def test_runs_of_two_tools_are_checked_too():
    (samples,) = (ROOT / "tests/fixtures/runs").glob("lm-eval/old/samples_sums*")
    rows = map(json.loads, samples.read_text().splitlines())
    asked = {row["doc_id"]: row["doc"]["question"] for row in rows}
    assert compare(samples, run_of(asked.get, 8)).items == 8
    with pytest.raises(InputError, match="different questions"):
        compare(samples, run_of(prose, 8))
