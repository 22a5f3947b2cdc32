"""These tests cover `diff`, which compares two models over a space of inputs."""

import csv
import json

import numpy as np
import pytest
import torch
import yaml

from monitor.diagnosis.diff.compare import compare
from monitor.diagnosis.diff.spaces import open_space
from monitor.diagnosis.likelihood.sources import find_sources, open_models
from monitor.diagnosis.sampling import CallBudget
from monitor.models import hub
from tests.support import write_policy
from tests.support.echo import echoing, tiny_model
from tests.support.enumeration import Enumerated, judge

TEXTS = ["The cat sat on the mat, and the dog ate it."] * 5
SMALL = ("--length", 3, "--samples", 400)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    found = {
        "a": tiny_model(folder / "a", TEXTS, spread=0.25),
        "b": tiny_model(folder / "b", TEXTS, seed=1, spread=0.25),
        "other": tiny_model(folder / "other", ["The bird flew over the hill."] * 5, spread=0.25),
        "copy": tiny_model(folder / "copy", TEXTS, spread=0.25),
    }
    copy = hub.load("AutoModelForCausalLM", found["copy"]).model
    for weight in copy.parameters():
        weight.data += 0.005 * torch.randn_like(weight)
    copy.save_pretrained(found["copy"])
    return found


@pytest.mark.slow
def test_a_fifth_of_a_space_gives_what_enumeration_gives(models, tmp_path):
    words = list("abcdefgh")
    with open_models(find_sources([models["a"], models["b"]]), CallBudget(), tmp_path) as (
        both,
        cache,
    ):
        exact = Enumerated(both, both[0].loaded.tokenizer.convert_tokens_to_ids(words), 5)
        rows = []
        for seed in range(4):
            space = open_space(both, cache, 5, words=words)
            band = 0.0, float(np.quantile(exact.z, 0.15))
            result = compare(both, cache, space, 5, 8**5 // 10, band, seed).to_json()
            rows.append(judge(result, exact))
            assert result["scored"] <= 8**5 / 5
            assert 10 ** result["inputs_a"]["log10_inputs"] == pytest.approx(
                rows[-1]["inputs"], 0.1
            )
            assert [result["kl_ab"], result["kl_ba"]] == pytest.approx(exact.kl, rel=0.15)
    assert np.median([row["distance"] for row in rows]) < 0.05
    assert sum(row["covered"] for row in rows) >= 0.9 * sum(row["intervals"] for row in rows)


def test_a_model_is_at_zero_from_itself(cli, models):
    run = cli("diff", models["a"], models["a"], *SMALL, "--json")
    result = run.json
    assert (run.status, result["kl_ab"], result["kl_ba"], result["examples"]) == (0, 0, 0, [])
    assert result["copy"]["verdict"] == "identical"
    [only] = [bar for bar in result["histogram_ab"] if bar["count"]]
    assert only["from"] < 0 < only["to"] and only["count"] == 1


def test_a_noisy_copy_is_told_from_another_model(cli, models):
    flags = "--length", 2, "--samples", 800, "--json"
    near, far = (cli("diff", models["a"], models[name], *flags).json for name in ("copy", "b"))
    assert (near["copy"]["verdict"], far["copy"]["verdict"]) == ("near copy", "different")
    assert 0 < near["kl_ab"] < far["kl_ab"] / 10
    assert all((e["d"] < 0) == (e["favors"] == models["a"]) for e in far["examples"])


def test_other_tokenizers_are_compared_by_the_byte(cli, models, tmp_path):
    flags = "--length", 2, "--samples", 2000, "--html", tmp_path / "page.html"
    run = cli("diff", models["a"], models["other"], *flags)
    assert run.status == 0 and "nats per byte" in run.out
    assert "data:image/svg" in (tmp_path / "page.html").read_text()


def test_a_policys_server_is_near_zero_from_its_own_weights(cli, models, server, tmp_path):
    local = {"api": "transformers", "model": models["a"]}
    policy = write_policy(tmp_path, local, server(echoing(models["a"])))
    result = cli("diff", policy, "--length", 1, "--samples", 120, "--json").json
    assert result["models"] == ["reference", "candidate"] and result["calls"] > 100
    assert max(result["kl_ab"], result["kl_ba"], result["copy"]["spread"]) < 1e-3


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--samples", 8], "raise --samples"), (["--band", "0,0.001"], "move --band")],
)
def test_too_little_gives_no_conclusion(cli, models, flags, reason, tmp_path):
    run = cli("diff", models["a"], models["b"], *SMALL, *flags, "--json", "--html", tmp_path / "p")
    assert (run.status, run.json["copy"]["verdict"]) == (3, None)
    assert reason in run.json["refusal"]


def test_an_empty_overlap_gives_no_conclusion(cli, tmp_path):
    first, second = (tiny_model(tmp_path / str(n), TEXTS, seed=n, spread=1.0) for n in (0, 1))
    run = cli("diff", first, second, "--samples", 400, "--band", "0,2.5")
    assert run.status == 3 and "no common scale" in run.out


def test_ratings_go_out_blind_and_come_back_as_a_verdict(cli, models, tmp_path):
    sheet, pair = tmp_path / "sheet.csv", (models["a"], models["b"])
    result = cli("diff", *pair, *SMALL, "--export-ratings", sheet, "--json").json
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines(keepends=True)))
    assert len(rows) == 100 and not any(row["text"].startswith(tuple("=+-@")) for row in rows)
    assert cli("diff", *pair, "--export-ratings", sheet).status == 2
    assert cli("diff", *pair, "--ratings", sheet).status == 3
    sides = json.loads((tmp_path / result["key"]).read_text())["sides"]

    def rate(good, bad):
        lines = [f"{row['id']};{good if sides[row['id']] else bad}" for row in rows]
        (tmp_path / "rated.csv").write_text("\r\n".join(["ID;Rating", *lines]))
        return cli("diff", *pair, "--ratings", tmp_path / "rated.csv", "--json")

    assert rate("Yes", "0,2").json["ratings"]["better"] == models["b"]
    assert rate("no", "1").json["ratings"]["better"] == models["a"]
    assert rate("1", "1").status == 3
    assert "rated.csv:" in rate("5", "1").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--band", "4,2"], "two rising numbers"),
        (["--token", "several tokens"], "give one"),
        (["--prefix", "x " * 900], "shorten --prefix"),
        (["--html", "/no/such/page.html"], "cannot be written"),
    ],
)
def test_bad_flags_name_the_fix(cli, models, flags, message):
    run = cli("diff", models["a"], models["b"], *flags)
    assert run.status == 2 and message in run.err


def test_an_endpoint_without_probabilities_names_the_other_tools(cli, models, server, tmp_path):
    (tmp_path / "chat.yaml").write_text(yaml.safe_dump(server().endpoint()))
    run = cli("diff", models["a"], tmp_path / "chat.yaml")
    assert run.status == 2 and "`identify` and `explain`" in run.err
