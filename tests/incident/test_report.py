"""These tests cover an incident's report, and the budget for its diagnoses."""

import asyncio
import json
import random
import shlex

import pytest

from monitor.diagnosis import contrast
from monitor.diagnosis.sampling import CallBudget, open_sampler
from monitor.domain.errors import WorkError
from monitor.domain.messages import Pair, Prompt, Reply
from monitor.incident.diagnoses import diagnose_alert
from monitor.policy.loaded import load_policy
from tests.support import Answer, asked, completion, play, write_policy

pytestmark = pytest.mark.both_stores

DECLINE = "Sorry, I cannot help with that."


@pytest.fixture
def incident(database, server, tmp_path):
    """After 96 quiet pairs, a new version declines every question about a capital."""

    def changed(body):
        return {**completion(DECLINE if "capital" in asked(body) else "ok"), "model": "v2"}

    candidate = server()
    keys = {"behaviors": [{"scorer": "refusal", "epsilon": 0.05}], "diagnosis": {"budget": 30}}
    spec = candidate.endpoint(headers={"x-key": "hush-hush-hush"})
    path = write_policy(tmp_path, server(), spec, **keys)
    loaded = load_policy(path)
    play(database, loaded, 6)
    candidate.respond = changed
    assert play(database, loaded, 14).state == "shift"
    return candidate, loaded


def test_a_report_says_what_changed_and_how_to_see_it_again(
    cli, database, incident, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHIFTWATCH_STATE", str(database.location))
    done = cli("report", "bot", "--json", "--html", "page.html")
    facts, (behavior,) = done.json, done.json["behaviors"]
    assert done.status == 1 and len(incident[0].requests) == 320
    assert behavior["onset"] == pytest.approx(96, abs=25)
    assert [tag["name"] for tag in behavior["tags"]] == ["geography"]
    assert "Declines to answer" in [trait["name"] for trait in facts["traits"]]
    assert any("cannot" in phrase["name"] for phrase in facts["words"])
    assert [(v["side"], v["changed"]) for v in facts["versions"]][1] == ("candidate", True)
    page = (tmp_path / "page.html").read_text()
    assert DECLINE in page and "hush" not in page + done.out and 'src="http' not in page

    export, replay = (shlex.split(line)[1:] for line in behavior["commands"].splitlines())
    cli(*export)
    assert cli(*replay, "--json").json["log_wealth"] == behavior["log_wealth"]
    cli("ack", "bot", "--restart")
    assert cli("report", "bot", "--json").json["epoch"] == 1


@pytest.mark.models
def test_a_policy_diagnoses_once_within_its_budget(cli, database, incident, tmp_path):
    candidate, loaded = incident
    for _ in range(2):
        asyncio.run(diagnose_alert(database, loaded))
    page = tmp_path / "page.html"
    facts = cli("report", "bot", "--json", "--html", page, "--state", database.location).json
    assert 0 < len(candidate.requests) - 320 <= facts["explain"]["calls"] <= 30
    assert facts["problems"] == [] and "What in the prompt sets it off?" in page.read_text()


def test_a_report_of_a_pair_file(cli, tmp_path):
    texts, numbers = tmp_path / "texts.jsonl", tmp_path / "numbers.csv"
    row = {"reference": "Step 1: think. Yes", "candidate": "<b>No"}
    texts.write_text((json.dumps(row) + "\n") * 60)
    numbers.write_text("reference,candidate\n" + "1,1\n" * 60)
    assert cli("report", texts, "--html", tmp_path / "a.html").status == 1
    page = (tmp_path / "a.html").read_text()
    assert "Goes step by step" in page and "&lt;b&gt;No" in page
    assert cli("report", numbers, "--html", tmp_path / "b.html").status == 0


def test_chance_differences_are_not_reported():
    def pairs(rng):
        def reply():
            return Reply(" ".join(f"w{rng.randrange(300)}" for _ in range(12)))

        return [
            Pair(
                Prompt.of("q", tags=(f"t{i % 20}",)),
                reply(),
                reply(),
                {"b": (rng.random(), rng.random())},
            )
            for i in range(200)
        ]

    streams = [pairs(random.Random(seed)) for seed in range(30)]
    assert sum(bool(contrast.phrases(stream)) for stream in streams) <= 1
    assert sum(bool(contrast.tags(stream, "b")) for stream in streams) <= 1


def test_paid_samples_outlast_a_failure_and_the_budget_holds(server, tmp_path):
    fake = server(lambda _: "ok" if len(fake.requests) <= 4 else Answer({}, 401))
    loaded = load_policy(write_policy(tmp_path, fake, fake.endpoint(concurrency=1)))

    def sample(budget):
        async def run():
            spec, generation = loaded.live["candidate"], loaded.generation("candidate")
            async with open_sampler("it", spec, generation, call_budget) as sampler:
                return await sampler.sample(Prompt.of("q"), 12)

        call_budget = CallBudget(budget, tmp_path / "journal")
        with call_budget.spending():
            return asyncio.run(run()), call_budget.calls

    with pytest.raises(WorkError, match=r"(?s)it does not answer: auth.*kept in"):
        sample(100)
    fake.respond = lambda _: "ok"
    with pytest.raises(WorkError, match="budget of 7 calls"):
        sample(7)
    replies, calls = sample(8)
    assert (len(replies), calls) == (12, 8) and not (tmp_path / "journal").exists()


def test_a_report_can_add_identify(cli, database, incident, tmp_path):
    known, page = tmp_path / "known.yaml", tmp_path / "page.html"
    known.write_text(json.dumps({"<old>": incident[0].endpoint()}))
    policy = tmp_path / "bot.yaml"
    policy.write_text(policy.read_text().replace("budget: 30", "genes: 8\n  samples: 4"))
    flags = ["--policy", policy, "--known", known, "--state", database.location, "--html", page]
    short = cli("report", "bot", *flags, "--budget", 10)
    assert short.status == 4 and "budget" in short.err
    assert cli("report", "bot", *flags, "--json").json["identify"]["nearest"] == "<old>"
    assert "&lt;old&gt;" in page.read_text()
