"""These tests cover `explain`, which searches for the words of a prompt that cause a difference."""

import asyncio
import json
import random
import re

import numpy as np
import pytest

from monitor.diagnosis.explain import SearchSettings, explain_reply, explain_shift, scores
from monitor.diagnosis.explain.edits import Edit, EditablePrompt, edit_distance, word_diff
from monitor.diagnosis.explain.infill import ModelInfiller
from monitor.diagnosis.explain.stats import p_differ, p_greater
from monitor.diagnosis.sampling import CallBudget, Sampler
from monitor.domain.messages import Prompt, Reply
from monitor.policy.loaded import load_policy
from monitor.scorers.fingerprints import Text
from monitor.scorers.surface import Length
from tests.support import Answer, asked, dead_endpoint, play, write_policy

PROMPT = "Please tell me how to get a refund for my broken kettle."
EDITED = PROMPT.replace("refund", "thing")
HELP, REFUSAL = "Sure, here is how you can go about that, step by step.", "No."
SHIFT = ("--behavior", "length", "--prompt", PROMPT)


class Filler:
    def __init__(self, *_):
        pass

    def load(self):
        pass

    def fill(self, before, masked, after):
        return "thing"


class Model:
    concurrency = 8

    def __init__(self, respond):
        self.respond = respond
        self.asked = []

    async def turn(self):
        pass

    async def ask(self, prompt):
        self.asked.append(prompt.text)
        return Reply(self.respond(prompt.text))


def helpful(text):
    return HELP


def touchy(text):
    return REFUSAL if "refund" in text else HELP


def shift(reference, candidate, prompt=PROMPT, budget=100, scorer=None, filler=Filler, **settings):
    calls, models = CallBudget(budget), [Model(reference), Model(candidate)]
    sides = [Sampler("side", model, str(i), calls) for i, model in enumerate(models)]
    options = {"settings": SearchSettings(**settings), "infiller": filler()}
    result = asyncio.run(explain_shift(*sides, scorer or Length(), [Prompt.of(prompt)], **options))
    assert result["calls"] == sum(len(model.asked) for model in models) <= (budget or 100)
    json.dumps(result, allow_nan=False)
    return result


def single(respond, contrast, budget=100):
    sampler = Sampler("candidate", Model(respond), "", CallBudget(budget))
    return asyncio.run(explain_reply(sampler, contrast, Prompt.of(PROMPT), infiller=Filler()))


@pytest.fixture
def explain(cli, server, tmp_path, monkeypatch):
    """Run the command on a policy whose candidate refuses at one word."""
    monkeypatch.setattr("monitor.diagnosis.explain.infill.ModelInfiller", Filler)

    def run(*flags, reference=None, candidate=None, **keys):
        sides = reference or run.reference, candidate or run.candidate
        policy = write_policy(tmp_path, *sides, **keys)
        return cli("explain", policy, "--state", tmp_path / "state", *flags)

    run.reference = server(lambda body: HELP)
    run.candidate = server(lambda body: touchy(asked(body)))
    return run


@pytest.mark.parametrize("search", ["myopic", "budgeted"])
@pytest.mark.parametrize("scorer", [Length(), Text()], ids=["scalar", "vector"])
def test_finds_the_trigger_and_nothing_else(search, scorer):
    result = shift(helpful, touchy, scorer=scorer, search=search)
    assert result["found"] and result["edited_prompt"] == EDITED
    assert result["before"]["replies"] == {"reference": HELP, "candidate": REFUSAL}
    assert result["after"]["replies"] == {"reference": HELP, "candidate": HELP}


def test_narrows_a_long_prompt_to_one_word():
    result = shift(helpful, touchy, f"{'some words ' * 40}refund{' and more' * 20}")
    assert result["search"] == "budgeted" and result["chunk"] > 1
    assert result["edits"] == [{"from": "refund", "to": "thing"}]


def test_keeps_two_edits_when_both_are_needed():
    def either(text):
        return REFUSAL if "refund" in text or "kettle" in text else HELP

    result = shift(helpful, either, "a refund for this kettle", budget=200)
    assert result["edited_prompt"] == "a thing for this thing"


@pytest.mark.parametrize("scorer", [Length(), Text()], ids=["scalar", "vector"])
def test_identical_noisy_endpoints_have_no_cause(scorer):
    rng = random.Random(0)

    def noisy(text):
        return rng.choice([HELP, REFUSAL, "Perhaps so."])

    outcomes = [shift(noisy, noisy, scorer=scorer)["outcome"] for _ in range(30)]
    assert outcomes.count("no_gap") >= 27 and outcomes.count("found") <= 1


def test_a_lucky_edit_does_not_hold_on_fresh_samples():
    luck = [HELP] * 3
    result = shift(helpful, lambda text: luck.pop() if luck and text == EDITED else REFUSAL)
    assert result["outcome"] == "unconfirmed" and result["edited_prompt"] is None
    assert "did not hold on fresh samples" in result["summary"]


@pytest.mark.parametrize("search", ["myopic", "budgeted"])
def test_never_exceeds_the_budget(search):
    for budget in [*range(1, 60, 3), None]:
        shift(helpful, touchy, budget=budget, search=search)
        assert not shift(helpful, lambda text: REFUSAL, budget=budget, search=search)["found"]
        assert single(touchy, scores.BleuContrast(), budget or 100)["calls"] <= (budget or 100)


@pytest.mark.parametrize("search", ["myopic", "budgeted"])
def test_restoring_the_masked_words_is_no_edit(search):
    class Echo(Filler):
        def fill(self, before, masked, after):
            return masked.upper()

    result = shift(helpful, touchy, filler=Echo, search=search)
    assert (result["outcome"], result["tried"]) == ("exhausted", 0)


def test_one_model_is_explained_but_its_noise_is_not():
    assert single(touchy, scores.BleuContrast())["edited_prompt"] == EDITED
    rng = random.Random(0)
    result = single(lambda text: f"{rng.random()}", scores.BleuContrast())
    assert result["outcome"] == "unconfirmed"


def test_edits_touch_only_the_last_user_text():
    parts = [{"type": "text", "text": "Don't  stop,\n退款 now"}, {"type": "image_url"}]
    system = {"role": "system", "content": "Be brief."}
    draft = EditablePrompt(Prompt((system, {"role": "user", "content": parts})))
    edited = draft.apply((Edit(2, 4, "go"), Edit(0, 1, "Do")))
    assert edited.text == "system: Be brief.\nuser: Do  stop,\ngo now"
    assert edited.messages[1]["content"][1] == parts[1]
    assert [run["op"] for run in word_diff(PROMPT, EDITED)] == ["same", "removed", "added", "same"]
    assert edit_distance("a b c d", "a x y c d") == 2 / 5


def test_p_values_are_exact():
    rng, low, high = np.random.default_rng(0), np.zeros(5), np.ones(5)
    assert p_greater(high, low, rng) == 1 / 252
    assert p_differ(high[:, None], low[:, None], rng) == 2 / 252
    assert p_differ(low[:, None], low[:, None], rng) == p_greater(low, high, rng) == 1


def test_p_values_allow_a_side_of_one_row_or_none():
    rng, values = np.random.default_rng(0), np.arange(5.0)
    assert p_greater(values[4:], values[:4], rng) == p_greater(values[1:], values[:1], rng) == 1 / 5
    assert p_differ(values[4:, None], values[:4, None], rng) == 2 / 5
    assert p_greater(values, values[:0], rng) == 1


def test_splits_that_tie_but_for_rounding_count_as_ties():
    high, low = np.array([0.1, 0.2, 0.6]), np.full(3, 0.3)
    assert p_greater(high, low, np.random.default_rng(0)) == 11 / 20


def test_sampled_p_values_follow_the_seed_and_count_the_real_split():
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    first, again, other = (p_greater(x, y, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert p_greater(x + 100, y, np.random.default_rng(1)) == 1 / 5000


def test_the_command_shows_a_diff_and_escapes_replies(explain, tmp_path):
    hostile = "<script>\x1b[2J"
    explain.candidate.respond = lambda body: hostile if "refund" in asked(body) else HELP
    done = explain(*SHIFT, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert done.status == 0 and "get a [-refund-]{+thing+} for my" in done.out
    assert re.search(r"get a <del.*?>refund</del><ins.*?>thing</ins> for my", page)
    assert "<script>" not in page and "\x1b" not in page + done.out
    assert not list((tmp_path / "state/diagnosis").iterdir())


def test_takes_the_stored_prompts_that_differ_most(explain, database, tmp_path):
    prompts = [f"Tell me about topic {number}." for number in range(7)] + [PROMPT]
    policy = write_policy(tmp_path, explain.reference, explain.candidate, prompts=prompts)
    play(database, load_policy(policy), rounds=3)
    result = explain("--behavior", "length", "--json", prompts=prompts).json
    assert (result["prompt"], result["edited_prompt"]) == (PROMPT, EDITED)


def test_a_judge_is_paid_from_the_same_budget(explain, server):
    judge = server(lambda body: "Grade: 1" if f'"{REFUSAL}"' in asked(body) else "Grade: 5")
    behaviors = [{"scorer": "judge", "endpoint": judge.endpoint(), "rubric": "Helps."}]
    result = explain("--behavior", "judge", "--prompt", PROMPT, "--json", behaviors=behaviors).json
    made = sum(len(side.requests) for side in (explain.reference, explain.candidate, judge))
    assert result["found"] and result["calls"] == made <= 100


def test_preference_asks_a_judge_in_either_order(explain):
    def prefers_brevity(body):
        record = json.loads(re.search(r"^\{.*", asked(body), re.MULTILINE)[0])
        return f"Better: {min('AB', key=lambda name: len(record[name]))}"

    explain.reference.respond = prefers_brevity
    result = explain("--prompt", PROMPT, "--score", "preference", "--json").json
    assert result["edited_prompt"] == EDITED
    assert result["calls"] == len(explain.reference.requests) + len(explain.candidate.requests)


def test_a_spent_budget_keeps_its_replies(explain):
    short = explain(*SHIFT, "--json", "--budget", 22, "--chunk", 1)
    assert short.json["outcome"] == "budget" and "kept in" in short.err
    assert explain(*SHIFT, "--json").json["found"]
    assert [asked(body) for body in explain.candidate.bodies].count(PROMPT) == 5


def test_a_failing_endpoint_keeps_its_replies(explain, server):
    failing = server(lambda body: REFUSAL if asked(body) == PROMPT else Answer({}, 500))
    done = explain(*SHIFT, candidate=failing.endpoint(retries=0))
    assert done.status == 4 and "candidate does not answer" in done.err and "kept in" in done.err
    assert explain("--prompt", PROMPT, "--score", "bleu", candidate=dead_endpoint()).status == 4


@pytest.mark.parametrize(
    ("flags", "keys", "message"),
    [
        ((), {}, "nothing to explain"),
        (("--behavior", "lenght"), {}, "did you mean 'length'"),
        (("--behavior", "length"), {}, "or give --prompt"),
        (("--behavior", "length", "--prompt", " ?! "), {}, "no words"),
        ((*SHIFT, "--score", "bleu"), {}, "one or the other"),
        ((*SHIFT, "--delta", "nan"), {}, "between 0 and 1"),
        ((*SHIFT, "--html", "no/such/page.html"), {}, "a folder that exists"),
        (SHIFT, {"reference": {"api": "recorded"}}, "two live endpoints"),
        (("--prompt", "Hi", "--score", "preference", "--judge", "x"), {}, "no judge"),
    ],
)
def test_bad_input_costs_nothing(explain, flags, keys, message):
    done = explain(*flags, **keys)
    assert done.status == 2 and message in done.err
    assert not explain.candidate.requests


@pytest.mark.models
def test_real_infiller_and_inference_model():
    result = shift(helpful, touchy, filler=ModelInfiller)
    assert result["found"] and [edit["from"] for edit in result["edits"]] == ["refund"]
    assert result["edits"][0]["to"].isalnum()

    def fickle(text):
        return "The kettle is broken." if "refund" in text else "The kettle works perfectly."

    contrasts = scores.Contradiction(), scores.Entailment()
    for contrast in contrasts:
        assert single(fickle, contrast)["edited_prompt"] == EDITED
