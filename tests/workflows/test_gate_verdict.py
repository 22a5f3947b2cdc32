"""These tests cover what a gate leaves behind: its verdict, its pairs and its report."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt

import monitor
from monitor.betting.upper_bound import distance_upper
from monitor.domain.evidence import Tolerance
from monitor.pages import markdown
from tests import ROOT
from tests.support import BROKEN, Answer, dead_endpoint, sometimes, write_policy
from tests.support.helpdesk import conversations, responder, write_rows
from tests.support.viewing import PHONE, chromium, emulate, words_of

PRICE = {"input": 2, "output": 10}
SAME_CALL = {"scorer": "same_call", "ignore": "summary", "epsilon": 0.1, "direction": "down"}
HOSTILE = "```\n# h\n<img src=x> [a](http://x.invalid) ![i](x) @all #1 **b** | $x$ www.x.invalid"


@pytest.fixture
def policy(server, tmp_path):
    def write(wrong=0.0, candidate=None, **keys):
        write_rows(tmp_path / "log.jsonl", conversations(40))
        sides = server(responder()), server(candidate or responder(wrong, 1))
        write.sides = sides
        keys = {"prompts": {"path": "log.jsonl", "logged": True}, "behaviors": [SAME_CALL], **keys}
        return write_policy(tmp_path, *(side.endpoint(price=PRICE) for side in sides), **keys)

    return write


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.csv"])
def test_a_failure_gives_its_cost_means_bound_examples_pairs_and_report(
    cli, policy, tmp_path, name
):
    out, report = tmp_path / name, tmp_path / "report.html"
    flags = "--max-pairs", 400, "--json", "--out", out, "--report", report
    done = cli("gate", policy(0.6, budget={"calls": 800}), *flags).json
    (behavior,), pairs = done["behaviors"], done["pairs"]
    assert done["calls"] == sum(len(side.requests) for side in policy.sides) == 2 * pairs
    read, written = 10 * done["calls"], done["tokens"] - 10 * done["calls"]
    assert written > 0 and done["dollars"] == pytest.approx((2 * read + 10 * written) / 1e6)
    assert 0.1 <= behavior["distance_lower"] < 0.48 and behavior["distance_upper"] is None
    assert done["shifts"][0]["examples"][0]["logged"].startswith("[calls ")
    scores = [f"--column={side}={side}_score_same_call" for side in ("reference", "candidate")]
    for how in (["--scorer", "same_call", "--option", "ignore=summary"], scores):
        replayed = cli("replay", out, *how, "--json").json
        assert (replayed["pairs"], replayed["mean_reference"]) == (pairs, 1)
        assert replayed["mean_candidate"] == pytest.approx(behavior["mean_candidate"])
    page = words_of(report.read_text())
    assert page.startswith("bot shift") and "same_call went down" in page and "bot@" not in page


def test_a_pass_and_an_undecided_gate_have_upper_bounds_and_reports(cli, policy, tmp_path):
    path, report = policy(behaviors=[SAME_CALL, {"scorer": "text"}]), tmp_path / "r.html"
    for pairs, verdict, low, high in ((64, "undecided", 0.11, 0.3), (160, "pass", 0.1, 0.1)):
        done = cli("gate", path, "--max-pairs", pairs, "--json", "--report", report).json
        scalar, vector = done["behaviors"]
        assert done["verdict"] == verdict and low <= scalar["distance_upper"] <= high
        assert vector["mean_reference"] is vector["distance_upper"] is None
        assert f"below {scalar['distance_upper']}" in words_of(report.read_text())


def test_an_upper_bound_holds_wherever_the_pairs_end_and_with_lost_replies():
    """The distance is just over 0.2. A stream ends at the look that flatters it most."""
    tolerance, rng, bounds = Tolerance(0.16, "down"), np.random.default_rng(0), []
    for _ in range(40):
        scores = (rng.random((400, 2)) < [0.9, 0.699]).astype(float)
        scores[(scores[:, 1] == 0) & (rng.random(400) < 0.3), 1] = np.nan
        gaps = np.nancumsum(scores[:, 0] - scores[:, 1])[199:] / np.arange(200, 401)
        bounds.append(distance_upper(tolerance, 0.05, scores[: 200 + gaps.argmin()]))
    assert np.mean(np.array(bounds) <= 0.2) <= 0.1 and np.median(bounds) <= 0.35


def test_retries_are_paid_for_and_requests_that_are_turned_away_are_not(cli, policy):
    answers = itertools.cycle([BROKEN, "ok", Answer({}, 429, {"retry-after": 0}), "ok"])
    done = cli("gate", policy(candidate=lambda _: next(answers)), "--max-pairs", 16, "--json").json
    paid = len(policy.sides[1].requests) - (len(policy.sides[1].requests) + 1) // 4
    assert done["spent"]["candidate"]["calls"] == paid > 16


def test_dollars_are_unknown_without_every_price():
    sides = {"reference": {"api": "python", "call": str, "price": PRICE}, "candidate": str}
    done = monitor.gate(**sides, prompts=["Hi?"], behaviors=[{"scorer": "empty"}], max_pairs=4)
    assert done.dollars is None and done.spent["reference"].dollars > 0
    assert "8 calls and about" in done.to_markdown() and "unknown" in done.to_markdown()


def test_pairs_outlast_a_gate_that_fails_and_replace_nothing(cli, policy, server, tmp_path):
    calls, respond, out = itertools.count(), responder(), tmp_path / "pairs.jsonl"
    path = policy(candidate=lambda body: respond(body) if next(calls) < 32 else Answer({}, 401))
    assert cli("gate", path, "--max-pairs", 400, "--out", out).status == 4
    assert len(out.read_text().splitlines()) == 32
    asked = len(policy.sides[0].requests)
    for flag, file in (("--out", out), ("--report", path), ("--markdown", tmp_path / "log.jsonl")):
        before = file.read_bytes()
        assert cli("gate", path, "--max-pairs", 400, flag, file).status == 2
        assert (file.read_bytes(), len(policy.sides[0].requests)) == (before, asked)
    dead = write_policy(tmp_path, server(), dead_endpoint())
    files = "--out", tmp_path / "none.csv", "--markdown", tmp_path / "verdict.md"
    assert cli("gate", dead, "--max-pairs", 9, *files).status == 4
    assert "which is no pass" in files[-1].read_text()
    assert not (tmp_path / "none.csv").exists()


def test_privacy_holds_for_all_that_a_gate_writes(cli, policy, tmp_path):
    files = {flag: tmp_path / flag for flag in ("out", "report", "markdown")}
    path = policy(candidate=lambda _: "confidential", privacy={"text_in_store": False})
    done = cli("gate", path, "--max-pairs", 99, *(f"--{f}={file}" for f, file in files.items()))
    assert done.status == 1
    assert not any("confidential" in file.read_text() for file in files.values())


def test_a_behavior_that_the_reference_always_fails_is_no_pass():
    behavior = {"scorer": "json", "epsilon": 0.2, "direction": "down"}
    done = monitor.gate(reference=str, candidate=str, prompts=["Hi?"], behaviors=[behavior])
    assert not done.passed and "json is at 0% even for the reference" in done.to_markdown()
    rows = {"rows": list(conversations(5)), "logged": True}
    done = monitor.gate(reference=str, candidate=str, prompts=rows, behaviors=[SAME_CALL])
    assert done.passed and "even the reference makes the logged calls" in done.warnings[0]


@pytest.mark.parametrize(
    ("epsilon", "shown"), [(0.02, "| match/t1 | has most of the shift |"), (0.5, "| match/t1 |")]
)
def test_a_verdict_names_the_models_and_the_broken_group(epsilon, shown):
    async def old(_):
        return "42"

    async def new(prompt):
        return "17" if prompt.tags == ("t1",) else "42"

    prompts = [{"prompt": "Q", "expected": "42", "tags": f"t{n % 4}"} for n in range(8)]
    behavior = {"scorer": "match", "epsilon": epsilon, "by": "tag", "group_epsilon": 0.6}
    keys = {"prompts": prompts, "behaviors": [behavior], "min_pairs": 400, "seed": 0}
    text = monitor.gate(reference=old, candidate=new, **keys).to_markdown()
    assert "**Failed.**" in text and re.search(r"new, was compared .*old, on .* 8 prompts", text)
    assert (
        re.search(rf"{re.escape(shown)}.*100.0%.* 0.0%", text)
        and "- match: The score is 1 if " in text
    )


def tags_in(text):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    return set(re.findall(r"<(\w+)", html))


def test_text_from_outside_makes_no_markup_and_mentions_nobody(cli, policy, tmp_path):
    assert tags_in(markdown.text(HOSTILE)) == {"p"} and "@a" not in markdown.text(HOSTILE)
    rows = [{"prompt": HOSTILE, "tags": [HOSTILE]}, {"prompt": "b", "tags": ["b"]}]
    behavior = {"scorer": "length", "epsilon": 0.9, "by": "tag", "group_epsilon": 0.1}
    respond = sometimes(0.02, Answer({"error": HOSTILE}, 400), HOSTILE)
    path = policy(candidate=respond, prompts=rows, behaviors=[behavior])
    policy.sides[0].respond = lambda _: "ok"
    done = cli("gate", path, "--max-pairs", 400, "--report", tmp_path / "r.html")
    ours = {"h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td", "pre", "code", "ul", "li"}
    ours.add("strong")
    assert done.status == 1 and "img src" in done.out and tags_in(done.out) <= ours
    assert "<img" not in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_the_most_behaviors_and_long_replies_fit_in_a_comment():
    behaviors = [{"scorer": "length", "name": f"{n}" + "n" * 90} for n in range(64)]
    sides = {"reference": lambda _: "a" * 900, "candidate": lambda _: "b" * 999}
    done = monitor.gate(
        **sides, prompts=["q" * 999 + letter for letter in "abc"], behaviors=behaviors
    )
    assert len(done.shifts) == 64 and len(done.to_markdown()) < 65_536


@pytest.mark.services
def test_the_report_fits_a_phone(cli, policy, tmp_path):
    cli("gate", policy(0.6), "--max-pairs", 400, "--report", tmp_path / "r.html")
    with chromium() as browser:
        emulate(browser, PHONE, "dark")
        browser.get((tmp_path / "r.html").as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth") == PHONE


@pytest.mark.slow
@pytest.mark.parametrize(("wrong", "status"), [(0.0, 0), (0.6, 1)])
def test_the_ci_example_leaves_its_files_and_fails_with_the_gate(policy, tmp_path, wrong, status):
    workflow = yaml.safe_load((ROOT / "deploy/ci/github.yaml").read_text())
    steps = {step.get("id"): step for step in workflow["jobs"]["gate"]["steps"]}
    policy(wrong).rename(tmp_path / "policy.yaml")
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= workflow["jobs"]["gate"]["env"]
    env["GITHUB_STEP_SUMMARY"] = str(tmp_path / "summary")
    done = subprocess.run(["bash", "-ec", steps["gate"]["run"]], cwd=tmp_path, env=env)
    assert done.returncode == status and (tmp_path / "summary").read_text().startswith("## ")
    files = steps["keep"]["with"]["path"].split()
    assert len(files) == 3 and all((tmp_path / name).stat().st_size for name in files)
    assert json.loads((tmp_path / files[0]).read_text().splitlines()[0])["position"] == 1
