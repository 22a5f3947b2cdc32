"""These tests cover `identify`, which names the known model that is nearest to the candidate."""

import asyncio
import io
import random
from collections import Counter
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from Bio import Phylo

from monitor.config.endpoint import OpenAISpec
from monitor.diagnosis.identify.known import make_plan
from monitor.diagnosis.identify.local import draw, settled
from monitor.diagnosis.identify.profiles import ProfileSettings, load_genes, profile_of
from monitor.diagnosis.identify.run import analyze, run_plan
from monitor.diagnosis.identify.scores import ScoreTable, predict_score
from monitor.diagnosis.identify.similarity import SimilarityMatrix, compare
from monitor.diagnosis.identify.tree import family_tree, leaves, newick
from monitor.diagnosis.sampling import CallBudget
from monitor.pages.html import render
from tests.support import asked, dead_endpoint, write_policy

GENES = [f"gene {number}" for number in range(128)]
SMALL = ("--genes", 3, "--samples", 4)


def speaker(body):
    """Each model answers with its name."""
    return f"  {body['model']} and more"


def simulated(family, member=0, seed=0):
    """Members of a family draw from nearly the same frequencies."""
    logits = np.random.default_rng(family).normal(0, 1.5, (128, 40))
    weights = np.exp(logits + np.random.default_rng([family, member]).normal(0, 0.3, (128, 40)))
    rng = random.Random(f"{family} {member} {seed}")
    drawn = [rng.choices(list(map(str, range(40))), row, k=32) for row in weights]
    return profile_of(dict(zip(GENES, drawn, strict=True)), "test", ProfileSettings(mode="chat"))


@pytest.fixture
def scene(server, tmp_path, cli):
    fake = server(speaker)

    def run(*flags, known=None, candidate="aaaa"):
        known = known or {name: fake.endpoint(model=name * 4) for name in "ab"}
        (tmp_path / "known.yaml").write_text(yaml.safe_dump(known))
        policy = write_policy(tmp_path, fake, fake.endpoint(model=candidate))
        files = ("--known", tmp_path / "known.yaml", "--state", tmp_path / "state")
        return cli("identify", policy, *files, *SMALL, *flags)

    run.fake = fake
    return run


@pytest.mark.parametrize("name", ["math", "code", "chat"])
def test_a_builtin_set_has_128_genes(name):
    assert len(load_genes(f"builtin:{name}", 128)) == 128


def test_a_model_is_as_similar_to_itself_as_can_be():
    comparison = compare({"a": simulated(1), "b": simulated(1, seed=1)}, GENES)
    low, high = np.quantile(comparison.resampled[:, 0, 1], [0.005, 0.995])
    assert comparison.matrix[0, 1] == pytest.approx(1, abs=0.03)
    assert low < 1 < high


def test_families_share_a_branch_and_a_stranger_gets_no_name():
    known = {
        f"{family}-{member}": simulated(family, member) for family in (1, 2) for member in (0, 1)
    }
    result = analyze({"candidate": simulated(2, 1, seed=1), **known}, GENES)
    assert result["nearest"] == "2-1" and result["support"] > 0.95
    sides = result["tree"]["children"]
    assert [leaf["name"] for leaf in leaves(sides[1])] == ["1-0", "1-1"]
    assert sides[1]["support"] == 1
    assert analyze({"candidate": simulated(3), **known}, GENES)["nearest"] is None


@pytest.mark.parametrize("size", [2, 3, 7])
@pytest.mark.parametrize("spread", [0, 1])
def test_the_tree_keeps_distances(size, spread):
    places = spread * np.random.default_rng(size).random(size)
    matrix = np.exp(-abs(places[:, None] - places))
    tree = family_tree(SimilarityMatrix(list("abcdefg"[:size]), 2, matrix, matrix[None]))
    assert newick(tree).count("(") == size - 1
    depths = {leaf["name"]: leaf["depth"] for leaf in leaves(tree)}
    assert depths == pytest.approx(
        dict(zip("abcdefg", abs(places - (places.min() + places.max()) / 2), strict=False))
    )


def test_newick_quotes_every_name_that_a_parser_could_misread():
    def fork(*children, support=None):
        return {"name": None, "length": 0.25, "support": support, "children": children}

    a, b, c, d = (fork() | {"name": name} for name in ("gpt-4.1", "q4_k", "it's a:b", "模型/7"))
    assert newick(fork(fork(a, b, support=0.954), fork(c, d, support=0.0))) == (
        "((gpt-4.1:0.25000,'q4_k':0.25000)95:0.25000,"
        "('it''s a:b':0.25000,'模型/7':0.25000)0:0.25000);"
    )


def test_scores_are_predicted_for_families_that_were_left_out():
    skill = np.r_[0.55, np.linspace(0.2, 0.8, 24)]
    names = [str(number) for number in range(25)]
    matrix = np.exp(-((skill[:, None] - skill) ** 2))
    scores = dict(zip(names[1:], 100 * skill[1:], strict=True))
    table = ScoreTable("score", scores, dict(zip(scores, cycle("abcd"))), 100)
    prediction = predict_score(SimilarityMatrix(names, 2, matrix, matrix[None]), table)
    assert prediction["score"] == pytest.approx(55, abs=2)
    assert prediction["error"] < 2 < 10 < prediction["baseline_error"]
    scores["1"] = 99  # A model's score must not reach the prediction for that model.
    again = predict_score(SimilarityMatrix(names, 2, matrix, matrix[None]), table)
    assert again["held_out"]["1"]["predicted"] == prediction["held_out"]["1"]["predicted"]


def test_the_command_names_the_candidate_or_none(scene):
    result = scene("--json").json
    assert (result["nearest"], result["similarities"]) == ("a", {"a": 1, "b": 0})
    assert result["calls"] == len(scene.fake.bodies) == 36
    assert {asked(body) for body in scene.fake.bodies} == set(load_genes("builtin:chat", 3))
    assert "None of these" in scene(candidate="cccc").out


def test_all_are_sampled_alike(scene):
    settings = {
        "generation": {"temperature": 0, "system": "Hi"},
        "body": {"top_p": 0.1, "user": "u"},
    }
    scene(known={"a": scene.fake.endpoint(**settings)})
    body = scene.fake.bodies[-1]
    assert len(body.pop("messages")) == 1
    assert body == {"model": "m", "max_tokens": 5, "temperature": 1, "user": "u"}


def test_models_that_continue_text_get_text_genes(tmp_path):
    (tmp_path / "known.yaml").write_text("mine: {api: transformers, model: some/model}")
    for mode, genes in (("completions", "builtin:mixed"), ("chat", "builtin:chat")):
        plan = make_plan(OpenAISpec(**dead_endpoint(mode=mode)), tmp_path / "known.yaml", None, 2)
        assert (plan.settings.mode, plan.gene_set, len(plan.genes)) == (mode, genes, 128)


def test_saved_profiles_cost_nothing_and_must_match(scene, tmp_path):
    scene("--save-profiles", tmp_path / "saved")
    known = {name: {"profile": f"saved/{name}.json"} for name in "ab"}
    result = scene("--json", known=known, candidate="bbbb").json
    assert (result["nearest"], result["calls"]) == ("b", 12)
    for flags in (("--genes", 4), ("--gene-set", "builtin:code"), ("--max-tokens", 9)):
        refused = scene(*flags, known=known)
        assert refused.status == 2 and "save the profile again" in refused.err


def test_a_spent_budget_keeps_what_was_paid_for(scene, tmp_path):
    stopped = scene("--budget", 21)
    assert stopped.status == 4 and "budget" in stopped.err and "kept" in stopped.err
    assert len(scene.fake.bodies) == 20
    assert scene("--json").json["calls"] == 16
    assert not list((tmp_path / "state" / "diagnosis").iterdir())


def test_dead_and_silent_models_are_named(scene):
    dead = scene(known={"gone": dead_endpoint()})
    assert dead.status == 4 and "gone does not answer" in dead.err
    scene.fake.respond = lambda body: ""
    assert "replies are empty" in scene(candidate="mute").err


@pytest.mark.parametrize(
    ("known", "message"),
    [
        (["a"], "must map names"),
        ({"a": "gpt2"}, "known.yaml:1: a: must be an endpoint"),
        ({"a": {"api": "opnai"}}, "did you mean 'openai'"),
        ({"a": {"profile": "known.yaml"}}, "is not a profile"),
        ({"a": dead_endpoint(mode="completions")}, "give all one `mode`"),
        ({"a": dead_endpoint(api_key_env="NO_SUCH_KEY")}, "NO_SUCH_KEY"),
        ({"\x1b[2J": dead_endpoint()}, "is no name"),
    ],
)
def test_a_bad_file_costs_no_call(scene, known, message):
    refused = scene(known=known)
    assert refused.status == 2 and message in refused.err and not scene.fake.bodies


def test_score_tables(scene, tmp_path):
    known = {name: scene.fake.endpoint(model=name * 4) for name in "abc"}
    path = tmp_path / "scores.csv"
    for last, status, message in (
        ("c;z;high", 2, "scores.csv:4: mmlu is 'high'"),
        ("d;z;1", 2, "not a known model"),
        ("c;y;1", 2, "add models"),
        ("c;z;30,5", 0, "Predicted mmlu"),
    ):
        path.write_text(f"Model;Family;MMLU\na;x;61,2\nb;y;40\n{last}\n")
        flags = ("--scores", path, "--score-column", "mmlu", "--html", tmp_path / "page.html")
        finished = scene(*flags, known=known)
        assert finished.status == status and message in finished.out + finished.err


def test_odd_names_stay_text(scene, tmp_path):
    names = ["<script>x</script>", "it's (a_b):1;", "candidate", "../up"]
    page, tree = tmp_path / "page.html", tmp_path / "tree.nwk"
    flags = ("--html", page, "--newick", tree, "--save-profiles", tmp_path / "saved")
    scene(*flags, known={name: scene.fake.endpoint() for name in names})
    assert "<script" not in page.read_text() and "<svg" in page.read_text()
    read = Phylo.read(io.StringIO(tree.read_text()), "newick")
    assert {leaf.name for leaf in read.get_terminals()} == {*names, "the-candidate"}
    assert len(list((tmp_path / "saved").iterdir())) == 5


def test_naming_needs_no_extra(scene, tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.diagnosis.identify.tree.find_spec", lambda name: None)
    assert ".[diagnosis]" in scene("--newick", tmp_path / "tree").err
    candidate = OpenAISpec(**scene.fake.endpoint(model="bbbb"))
    result = asyncio.run(
        run_plan(make_plan(candidate, tmp_path / "known.yaml", 2, 2), CallBudget())
    )
    assert (result["nearest"], result["tree"]) == ("b", None)
    assert ".[diagnosis]" in render("identify_result.html", identify=result)


def test_shared_rows_keep_the_distribution_of_alleles():
    import torch

    pieces = ["", " ", "ab", "cdef"]  # The empty piece ends the reply.

    class Model:
        device, generation_config, rows = "cpu", SimpleNamespace(eos_token_id=0), 0

        def forward(self, input_ids, **_):
            self.rows += len(input_ids)
            cache = SimpleNamespace(reorder_cache=lambda index: None)
            return SimpleNamespace(logits=torch.zeros(len(input_ids), 1, 4), past_key_values=cache)

        __call__ = forward

    tokenizer = SimpleNamespace(
        pad_token_id=0,
        pad=lambda *_, **__: {key: torch.ones(1, 1) for key in ("input_ids", "attention_mask")},
        decode=lambda tokens: "".join(pieces[token] for token in tokens),
    )
    torch.manual_seed(0)
    model = Model()
    (texts,) = draw(model, tokenizer, [[1]], [8000], 2)
    shares = {key: count / 500 for key, count in Counter(t.strip()[:4] for t in texts).items()}
    assert shares == pytest.approx({"": 6, "ab": 3, "cdef": 5, "abab": 1, "abcd": 1}, abs=0.3)
    assert model.rows == 3
    assert not settled("abc\ufffd")
