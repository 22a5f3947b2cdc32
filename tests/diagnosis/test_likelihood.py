"""These tests cover the likelihoods that local weights and servers give, and their cache."""

import math
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import yaml
from transformers import AutoTokenizer

from monitor.diagnosis.likelihood.served import align
from monitor.diagnosis.likelihood.sources import find_sources, open_models
from monitor.diagnosis.sampling import CallBudget
from monitor.domain.errors import InputError, WorkError
from tests.support import Answer, write_policy
from tests.support.echo import echoing, tiny_model

TEXTS = [
    "The cat sat on the mat.",
    "  Naïve café,\n\n日本語 🙂 ok",
    "a",
    "ends in 語",
    "one two " * 9,
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"), TEXTS[:1] * 5)


@pytest.fixture
def opened(tmp_path):
    @contextmanager
    def both(*sides, budget=None, device="auto"):
        arguments = []
        for index, side in enumerate(sides):
            if isinstance(side, dict):
                (path := tmp_path / f"{index}.yaml").write_text(yaml.safe_dump(side))
                side = path
            arguments.append(str(side))
        sources = find_sources(arguments, device)
        with open_models(sources, CallBudget(budget), tmp_path / "cache") as found:
            yield found

    return both


def test_batched_scores_equal_the_models_own_loss(opened, model):
    with opened(model, model) as ([local, _], cache):
        for text, scored in zip(TEXTS, cache.score(local, TEXTS), strict=True):
            ids = torch.tensor([local.loaded.tokenizer(text)["input_ids"]])
            assert scored.ends[-1] == len(text) and math.isnan(scored.logprobs[0])
            if len(text) > 1:
                ids = ids.to(local.loaded.model.device)
                loss = local.loaded.model(ids, labels=ids).loss.item()
                assert -scored.logprobs[1:].mean() == pytest.approx(loss, abs=1e-4)


def test_a_server_gives_what_the_weights_give(opened, model, server):
    with opened(model, server(echoing(model)).endpoint()) as (models, cache):
        for local, served in zip(*(cache.score(m, TEXTS) for m in models), strict=True):
            np.testing.assert_allclose(served.logprobs, local.logprobs, atol=1e-4)
            assert set(served.ends) <= set(local.ends)
        assert len(cache.generate(models[1], ["The", "cat"], 3, seed=0)) == 2


@pytest.mark.parametrize(
    ("tokens", "ends"),
    [
        (["<s>", "▁a", "▁é", "!"], [1, 3, 4]),
        (["a", "Ġ", "bytes:\\xc3", "bytes:\\xa9", "!"], [1, 2, 3, 3, 4]),
        (["a", " ", "", "é", "!"], [1, 2, 3, 3, 4]),
        (["<s>", "a", "é", "!"], [1, 3, 4]),  # vLLM writes a SentencePiece tokenizer's tokens so.
        (["<s>", "a", "", "\ufffd", "\ufffd", "!"], [1, 2, 3, 3, 4]),
        (["a", " other", "!"], None),
        (["a"], None),
    ],
)
def test_tokens_are_found_however_a_server_writes_them(tokens, ends):
    scored = align("a é!", [(token, -1.0) for token in tokens])
    assert (scored and scored.ends.tolist()) == ends


@pytest.mark.models
@pytest.mark.parametrize("text", ["The cat sat on 12 mats, unquestionably.", "1 café, 2 x = y"])
def test_sentencepiece_tokens_that_were_decoded_one_by_one(text):
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    tokens = [tokenizer.decode([token]) for token in encoded["input_ids"]]
    assert " " not in "".join(tokens)
    ends = align(text, [(token, -1.0) for token in tokens]).ends.tolist()
    whole = [
        end for token, (_, end) in zip(tokens, encoded["offset_mapping"], strict=True) if token
    ]
    assert set(whole) <= set(ends) and ends[-1] == len(text)


def test_a_stopped_run_resumes_and_a_finished_one_asks_anew(opened, model, server):
    echo, texts = server(echoing(model)), [f"cat {number}" for number in range(12)]
    sides = model, echo.endpoint(concurrency=1)

    def calls(budget=None):
        echo.requests.clear()
        with opened(*sides, budget=budget) as (models, cache):
            assert len(list(cache.score(models[1], texts))) == 12
        return len(echo.requests)

    with pytest.raises(WorkError, match=r"(?s)budget.*run the same command"):
        calls(budget=10)
    assert (calls(), calls()) == (1 + 4, 1 + 12)


def test_overwritten_weights_are_scored_anew(opened, tmp_path):
    def score(seed):
        folder = tiny_model(tmp_path / "model", TEXTS, seed=seed)
        with opened(folder, folder) as (models, cache):
            return next(cache.score(models[0], TEXTS)).logprobs[1]

    assert score(0) != score(1)


@pytest.mark.parametrize(
    "answer",
    [
        Answer({"error": "echo is not supported"}, 400),
        Answer({"error": "no such route"}, 404),
        {"choices": [{"text": " seven", "logprobs": None}]},
        {"choices": [{"text": "x", "logprobs": {"tokens": ["x"], "token_logprobs": [-1.0]}}]},
    ],
)
def test_a_server_that_cannot_echo_is_sent_to_the_other_tools(opened, model, server, answer):
    endpoint = server(lambda body: answer).endpoint()
    with pytest.raises(InputError, match="`identify` and `explain`"), opened(model, endpoint):
        pass


def test_so_is_an_api_that_never_can(tmp_path, server):
    policy = write_policy(
        tmp_path, server(), server().endpoint(api="anthropic"), generation={"max_tokens": 9}
    )
    with pytest.raises(InputError, match=r"bot.yaml:\d+.*anthropic.*`identify` and `explain`"):
        find_sources([str(policy)])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_the_gpu_gives_what_the_cpu_gives(opened, model):
    found = []
    for device in ("cpu", "cuda"):
        with opened(model, model, device=device) as (models, _):
            found.append(dict(models[0].score(TEXTS))[0].logprobs)
    np.testing.assert_allclose(*found, atol=1e-3)
