"""These tests cover `slices`, which finds the kinds of text on which two models differ."""

import asyncio
import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, strategies
from torch.nn.functional import normalize

from monitor.datasets.corpus import read_corpus
from monitor.diagnosis.likelihood.base import TextLikelihood
from monitor.diagnosis.slices import words
from monitor.diagnosis.slices.holdout import confirm_rules, covered_items
from monitor.diagnosis.slices.search import Items, combine, find_rules, latent_groups
from monitor.incident.diagnoses import diagnose_alert
from monitor.models import hub
from monitor.policy.loaded import load_policy
from tests.support import asked, play, write_policy
from tests.support.echo import tiny_model

NOUNS = ["river", "garden", "teacher", "window", "market", "letter", "engine", "island", "doctor"]
PATTERN = " zebra <script> violet"


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    frame = "The {} saw a {} near the {}, and the {} was glad."
    return [frame.format(*rng.choice(NOUNS, 4)) for _ in range(count)]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Give a corpus, a model, and the same model after learning one pattern of that corpus."""
    folder = tmp_path_factory.mktemp("slices")
    texts = [text + PATTERN * (n % 3 == 0) for n, text in enumerate(sentences(160))]
    (folder / "corpus.txt").write_text("\n".join(texts))
    tiny_model(folder / "base", texts)
    loaded = hub.load("AutoModelForCausalLM", str(folder / "base"), device="cpu")
    optimizer = torch.optim.AdamW(loaded.model.parameters(), lr=1e-2)
    for name, lessons in (("base", sentences(32, 1)), ("tuned", texts[:32])):
        batch = loaded.tokenizer(lessons, padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        for _ in range(40):
            loaded.model(**batch, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loaded.model.save_pretrained(folder / name)
        loaded.tokenizer.save_pretrained(folder / name)
    return folder


@given(strategies.text(max_size=60), strategies.integers(1, 60))
def test_words_and_passages_lose_no_text(text, times):
    assert "".join(words.split_words(text)) == text
    pieces = list(words.passages(text * times))
    assert "".join("".join(pieces).split()) == "".join((text * times).split())
    assert all(len(piece.encode()) <= words.PASSAGE_BYTES for piece in pieces)


def test_words_are_aligned_across_tokenizers():
    def scored(ends, logprobs):
        return TextLikelihood(np.array(ends), np.array(logprobs, dtype=np.float32))

    text = "So unhappy, it's so"
    first = scored([2, 5, 10, 11, 14, 16, 19], [np.nan, -1, -2, -3, -4, -5, -6])
    second = scored([2, 10, 11, 14, 15, 16, 19], [-9, -7, -1, -1, -2, -2, -8])
    spans, logprobs = words.align(text, [first, second])
    assert [text[start:end] for start, end in spans] == [" unhappy", ",", " it", "'s", " so"]
    assert logprobs.tolist() == [[-3, -7], [-3, -1], [-4, -1], [-5, -4], [-6, -8]]


def test_latents_spread_over_the_text_though_probabilities_have_most_of_the_norm():
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(60, 256))[rng.integers(60, size=4000)]
    embeddings = normalize(torch.tensor(kinds + rng.normal(size=kinds.shape)).float())
    values = rng.beta(0.2, 0.8, size=(4000, 1)).repeat(2, axis=1).astype(np.float32)
    assert len(set(np.concatenate(list(latent_groups(combine(embeddings, values), 0))))) > 1500


@pytest.mark.parametrize("lead", [0.0, 1.5])
def test_gaps_that_ignore_the_text_make_no_slice(lead):
    """The paper's filter passes many latents here. Each document also has a separate gap."""
    tested = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        documents = np.arange(3000) // 30
        kinds = rng.normal(size=(25, 16))[(documents + rng.integers(3, size=3000)) % 25]
        embeddings = normalize(torch.tensor(kinds + 0.3 * rng.normal(size=(3000, 16))).float())
        gaps = (lead + rng.normal(size=100)[documents] + rng.normal(size=3000)).astype(np.float32)
        values = np.exp(np.minimum(np.c_[gaps, -gaps] / 2 - 2, 0))
        items = Items(values, gaps, documents)
        rules = find_rules(items[:1500], embeddings[:1500], [seed])
        tested += len(rules)
        assert not confirm_rules(rules, covered_items(rules, [embeddings[1500:]]), items[1500:])
    assert tested >= 8


@pytest.mark.models
def test_a_planted_pattern_is_the_top_slice(cli, scene, server, tmp_path):
    page, judge = tmp_path / "page.html", tmp_path / "judge.yaml"
    flags = scene / "base", scene / "tuned", "--corpus", scene / "corpus.txt", "--seeds", 2
    run = cli("slices", *flags, "--html", page, "--json")
    top = run.json["slices"][0]
    assert (run.status, top["favors"], top["stability"]) == (0, str(scene / "tuned"), 1)
    assert top["q_value"] < 0.001 and all(e["word"] in PATTERN for e in top["examples"])
    assert any(found["generation"]["verdict"] == "agrees" for found in run.json["slices"])
    assert "␣" in page.read_text() and "<script>" not in page.read_text()

    judge.write_text(yaml.safe_dump(server(lambda body: "\x1b[2Jodd animals").endpoint()))
    shown = cli("slices", *flags, "--judge", judge).out
    assert "1. \\x1b[2Jodd animals" in shown and "\x1b" not in shown


@pytest.mark.models
def test_a_model_has_no_slice_against_its_copy(cli, scene, tmp_path):
    copy = shutil.copytree(scene / "base", tmp_path / "copy")
    run = cli("slices", scene / "base", copy, "--corpus", scene / "corpus.txt", "--json")
    assert (run.status, run.json["slices"]) == (0, [])


@pytest.mark.models
def test_a_policys_slices_reach_its_report(cli, database, server, tmp_path):
    frames = "How long do I bake {} loaves?", "Fix my Python loop over {} lists.", "Is {} a prime?"
    rows = [json.dumps({"prompt": frame.format(n)}) for n in range(40) for frame in frames]
    (tmp_path / "prompts.jsonl").write_text("\n".join(rows))
    candidate = server(lambda body: "no" if "Python" in asked(body) else "a long answer")
    keys = {"prompts": "prompts.jsonl", "schedule": {"every": "1m", "pairs": 200}}
    keys["diagnosis"] = {"explain": False, "slices": True}
    policy = write_policy(tmp_path, server(lambda body: "a long answer"), candidate, **keys)
    play(database, loaded := load_policy(policy))
    state = "--state", database.location
    asyncio.run(diagnose_alert(database, loaded))
    automatic = cli("report", "bot", *state, "--json").json
    [found] = cli("slices", policy, *state, "--json").json["slices"]
    assert automatic["slices"]["slices"] == [found] and not automatic["problems"]
    assert found["favors"] == "reference" and found["values"] == [13, 2]
    assert all("Python" in example["prompt"] for example in found["examples"])
    cli("report", "bot", *state, "--html", tmp_path / "report.html")
    assert found["label"] in (tmp_path / "report.html").read_text()
    assert "did you mean 'length'" in cli("slices", "bot", *state, "--behavior", "lenght").err


def test_corpus_files(tmp_path):
    def read(name, data):
        (tmp_path / name).write_bytes(data)
        return read_corpus(tmp_path / name)

    assert read("a.txt", "one\r\ntext\r\none\r\n".encode("utf-16")) == ["one", "text"]
    assert read("b.jsonl", b'{"text": "x\\ny"}\n\n{"text": ""}\n') == ["x\ny"]
    paragraphs = [f"line\n  {n}" for n in range(30)]
    assert read("c.md", "\n\n".join(paragraphs).encode()) == paragraphs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": 5}', "corpus.jsonl:1: text must be a string"),
        ('{"body": "x"}', "corpus.jsonl:1: has no 'text'"),
        ('{"text": "too little"}', "too small"),
        (None, "check the path"),
    ],
)
def test_a_bad_corpus_is_refused_before_any_model_loads(cli, tmp_path, content, message):
    if content:
        (tmp_path / "corpus.jsonl").write_text(content)
    run = cli("slices", "no/model", "no/other", "--corpus", tmp_path / "corpus.jsonl")
    assert run.status == 2 and message in run.err
