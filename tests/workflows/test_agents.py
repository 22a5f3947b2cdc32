"""These tests gate and watch agents that are functions, and read their episodes from files."""

import csv
import json
import random
import re

import pytest
import yaml

import monitor
from monitor.domain.errors import InputError, WorkError
from monitor.reading.episodes import episode_in
from tests import ROOT
from tests.support.episodes import episode
from tests.support.scripted import HISTORY, UNUSED
from tests.support.viewing import Viewer, words_of

STEPS = {"scorer": "steps", "of": "mean", "range": [0, 50], "epsilon": 1, "direction": "up"}
MIX = {"scorer": "tool_mix"}
FUNCTION = {"api": "python", "call": "json:dumps"}


class MaxTurnsExceeded(Exception):
    pass


def agent(skips=0.0, loops=0.0, raises=None, seed=0):
    rng = random.Random(seed)

    def run(prompt, _=None):
        steps = rng.sample(["find", "verify_identity"], 2) + ["escalate"] * (rng.random() < 0.03)
        if rng.random() < skips:
            steps.remove("verify_identity")
        if rng.random() < loops:
            if raises:
                raise raises
            steps += ["find="] * 200
        return {"messages": episode(*steps, "refund"), "scores": {"success": rng.random() < 0.99}}

    return run


def gate(candidate, *behaviors, **keys):
    keys = {
        "prompts": ["Refund me", "Cancel it"],
        "seed": 0,
        "max_pairs": 1200,
        "schedule": {"every": 60, "pairs": 64},
        **keys,
    }
    return monitor.gate(reference=agent(seed=1), candidate=candidate, behaviors=behaviors, **keys)


def test_an_unchanged_agent_passes_in_any_order_and_rare_tools_are_named():
    verdict = gate(agent(), MIX, STEPS, {"name": "success", "scorer": "provided", "epsilon": 0.05})
    assert verdict.passed and verdict.reason.endswith("too rare for tool_mix to cover: escalate")
    assert [*verdict.behaviors] == ["tool_mix", "steps", "success", "steps_beyond_range"]
    steps = verdict.to_json()["behaviors"][1]
    assert (steps["epsilon"], steps["distance_upper"], round(steps["mean_reference"])) == (1, 1, 4)
    assert "1 in the mean up" in str(verdict)


def test_a_skipped_tool_is_named_and_shown(tmp_path):
    verdict = gate(agent(skips=0.5), MIX, report=tmp_path / "gate.html")
    assert verdict.verdict == "shift" and verdict.pairs <= 128
    assert re.search(
        r"verify_identity: in 100% of episodes, now in [3-6]\d%", verdict.shifts[0]["summary"]
    )
    assert "verify_identity" not in verdict.shifts[0]["examples"][0]["candidate_steps"]
    page = words_of((tmp_path / "gate.html").read_text())
    assert "The tools whose use changed most" in page and "first difference" in page


@pytest.mark.parametrize("raises", [None, MaxTurnsExceeded()])
def test_rare_loops_never_pass(raises):
    verdict = gate(agent(loops=0.04, raises=raises), STEPS | {"epsilon": 5}, max_pairs=2500)
    assert verdict.reason == "shifted: steps_beyond_range"


def test_a_candidate_that_always_reaches_its_step_limit_has_shifted():
    endless = agent(loops=1, raises=MaxTurnsExceeded())
    assert gate(endless, {"scorer": "looped"}).reason == "shifted: looped"
    with pytest.raises(WorkError, match=r"no data: .*unfinished"):
        monitor.gate(reference=endless, candidate=endless, prompts=["Hi"], behaviors=[STEPS])


def test_unfinished_episodes_count_as_just_beyond_the_range():
    verdict = gate(agent(loops=0.5, raises=MaxTurnsExceeded()), STEPS)
    assert 15 < verdict.behaviors["steps"].mean_candidate < 40


def test_a_misspelled_second_tool_lets_nothing_pass():
    first = {"scorer": "used_tool", "tool": "verify_identity", "epsilon": 0.1, "direction": "down"}
    assert gate(agent(), first | {"before": "refund"}).passed
    verdict = gate(agent(skips=0.5), first | {"before": "refnd"})
    assert verdict.verdict == "undecided" and "needs refnd" in verdict.reason


def test_a_report_on_episodes_needs_no_scorer(cli, tmp_path):
    gate(agent(skips=0.5), MIX, out=(pairs := tmp_path / "pairs.jsonl"))
    report = cli("report", pairs, "--json", status=1).json
    assert report["behaviors"][0]["name"] == "tool_mix"


def test_a_pass_by_the_share_leads_with_the_mean_and_gives_a_line_that_works():
    verdict = gate(agent(loops=0.04), {"scorer": "steps"}, min_pairs=500)
    assert verdict.passed and verdict.reason.startswith("the mean of steps went up from 4")
    line = yaml.safe_load(re.search(r"\{.*\}", verdict.reason)[0])
    assert gate(agent(loops=0.04), line, max_pairs=2500).verdict == "shift"
    assert "mean" not in gate(agent(), {"scorer": "steps"}).reason


def test_a_misspelled_tool_and_a_function_without_messages_are_noticed():
    verdict = gate(agent(), {"scorer": "used_tool", "tool": "verify_identy", "epsilon": 0.2})
    assert "no episode has called verify_identy" in verdict.warnings[0]
    with pytest.raises(WorkError, match="have each function return its list of messages"):
        gate(lambda prompt: "Done.", STEPS)
    with pytest.raises(WorkError, match="the score 'success' is no number"):
        gate(lambda prompt: {"messages": episode(), "scores": {"success": "sure"}}, STEPS)


@pytest.mark.parametrize(
    ("behavior", "fix"),
    [
        ({"scorer": "steps", "of": "mean"}, "write `range: [0, 50]`"),
        ({"scorer": "steps", "range": [0, 50]}, "write `of: mean"),
        (STEPS | {"range": [5, 5]}, "write `range: [0, 50]`"),
        (STEPS | {"epsilon": 50}, "below the range's width, 50"),
        (STEPS | {"bins": [3]}, "does not apply to a mean"),
        (MIX | {"of": "mean", "range": [0, 1]}, "no score whose mean"),
        ({"scorer": "steps", "epsilon": 1}, "below 1"),
    ],
)
def test_a_wrong_tolerance_gets_its_fix(behavior, fix):
    with pytest.raises(InputError, match=re.escape(fix)):
        gate(agent(), behavior)


def test_a_models_api_has_no_episodes():
    with pytest.raises(InputError, match="reads an agent's messages"):
        gate(UNUSED, STEPS)


def played(run):
    return lambda prompt, _: episode_in(run(prompt))


@pytest.mark.parametrize("reference", [FUNCTION, HISTORY])
@pytest.mark.parametrize(
    ("behavior", "fault", "words"),
    [
        (MIX | {"epsilon": 0.2}, {"skips": 0.8}, "verify_identity: in 100% of episodes, now in "),
        (STEPS | {"epsilon": 5}, {"loops": 0.5}, "steps went up from 4"),
    ],
)
def test_a_daemon_pages_and_recovers(staged, database, reference, behavior, fault, words):
    stage = staged(reference, [behavior], played(agent()), FUNCTION, prompts=["Refund me"])
    assert not stage.play(12).alerts
    stage.candidate.script = played(agent(**fault))
    alerts = stage.play(6, until=lambda _: stage.behavior.evidence.shifted).alerts
    (alert,) = (one for one in alerts if one.behavior == behavior["scorer"])
    assert words in alert.summary and alert.evidence["epsilon"] == behavior["epsilon"]
    with Viewer(database) as site:
        page = site.words(f"/policies/bot/incidents/{alert.evidence['incident']['number']}")
        assert "first difference" in page and "Share of episodes that use each tool" in page
        assert (
            f'shiftwatch_epsilon{{behavior="{alert.behavior}",policy="bot"}} '
            f"{float(behavior['epsilon'])}" in site.client.get("/metrics").text
        )
    stage.candidate.script = played(agent())
    stage.play(25, until=lambda _: not stage.behavior.open)
    assert not stage.behavior.open


def test_privacy_keeps_the_tools_names_and_nothing_else(staged):
    privacy = {"text_in_store": False}
    stage = staged(FUNCTION, [MIX], played(agent()), FUNCTION, prompts=["Q"], privacy=privacy)
    stage.candidate.script = lambda *_: episode_in(
        episode("find", "refund", "<secret!>", words="secret")
    )
    (alert,) = stage.play(2).alerts
    assert re.search(r"(verify_identity|odd name\)): in", alert.summary) and "secret" not in repr(
        stage.pairs()
    )


def log(path, run, tasks=30):
    rows = [
        {
            "task": task,
            "trial": trial,
            "success": ended["scores"]["success"],
            "messages": [
                {"role": "user", "content": f"Task {task}"},
                *ended["messages"],
                {"role": "user", "content": "Bye"},
            ],
        }
        for task in range(tasks)
        for trial, ended in enumerate(map(run, range(2)))
    ]
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            cells = (
                (*map(row.get, ("task", "trial", "success")), json.dumps(row["messages"]))
                for row in rows
            )
            csv.writer(file).writerows([rows[0], *cells])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


@pytest.mark.parametrize("name", ["runs.jsonl", "runs.csv"])
def test_init_score_and_compare_read_a_log_of_episodes(cli, tmp_path, name):
    old = log(tmp_path / name, agent())
    cli("init", tmp_path, "--from-logs", old, status=0)
    behaviors = {
        one["scorer"]: one
        for one in yaml.safe_load((tmp_path / "policy.yaml").read_text())["behaviors"]
    }
    assert behaviors["provided"]["name"] == "success" and behaviors["provided"]["epsilon"] >= 0.05
    assert behaviors["steps"]["of"] == "mean" and behaviors.keys() > {"tool_mix", "looped"}
    sides = {"reference": agent(), "candidate": agent(skips=0.6)}
    verdict = monitor.gate(tmp_path / "policy.yaml", **sides)
    assert verdict.reason == "shifted: tool_mix"
    assert round(cli("score", old, "--scorer", "steps", "--json", status=0).json["mean"]) == 4
    outcomes = cli("score", old, "--scorer", "provided", "--option", "score=success", "--json").json
    assert outcomes["mean"] > 0.9 and not outcomes["unscored"]
    new = log(tmp_path / f"new-{name}", agent(skips=1))
    assert cli("compare", old, new, "--json").json["metric"] == "success"
    used = "--scorer", "used_tool", "--option", "tool=verify_identity", "--json"
    assert cli("compare", old, new, *used, status=1).json["difference"] == -1


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.csv"])
def test_a_gates_pairs_are_replayed_with_their_episodes(cli, tmp_path, name):
    gate(agent(skips=0.5, loops=0.05, raises=MaxTurnsExceeded()), MIX, out=(out := tmp_path / name))
    cli("replay", out, "--scorer", "tool_mix", "--epsilon", "0.1", status=1)
    assert cli("replay", out, "--scorer", "looped", "--json").json["mean_candidate"] > 0
    assert (
        cli("replay", out, "--scorer", "provided", "--option", "score=success", "--json").json[
            "mean_reference"
        ]
        > 0.9
    )
    assert (
        cli("report", out, "--scorer", "tool_mix", "--json", "--html", tmp_path / "r.html").json[
            "tools"
        ][0]["name"]
        == "verify_identity"
    )


def test_a_stream_of_episodes_is_replayed(cli, tmp_path):
    rows = [log(tmp_path / "part.jsonl", run, 150).read_text() for run in (agent(), agent(skips=1))]
    (path := tmp_path / "runs.jsonl").write_text("".join(rows))
    behaviors = [
        {"scorer": "used_tool", "tool": "verify_identity"},
        {"name": "success", "scorer": "provided"},
    ]
    policy = {
        "name": "p",
        "reference": HISTORY,
        "candidate": FUNCTION,
        "prompts": ["Q"],
        "behaviors": behaviors,
    }
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(policy))
    said = cli("replay", path, "--policy", tmp_path / "p.yaml", "--json", status=1).json
    assert [(one["behavior"], one["row"] // 50) for one in said["alerts"]] == [("used_tool", 6)]
    assert not said["skipped"] and not said["behaviors"][1]["losses"]


def test_the_gate_of_the_guide_names_the_skipped_tool(cli, tmp_path):
    guide = (ROOT / "docs/guides/test-an-agent.md").read_text()
    code, policy = re.findall(r"```\w+\n(.*?)```", guide, re.S)[:2]
    (tmp_path / "guides_agent.py").write_text(code)
    (tmp_path / "policy.yaml").write_text(policy.replace('"agent:', '"guides_agent:'))
    verdict = cli("gate", tmp_path / "policy.yaml", "--max-pairs", 2000, "--json", status=1).json
    assert "verify_identity: in 100% of episodes, now in" in verdict["shifts"][0]["summary"]


def test_a_history_is_not_kept_for_another_range(staged):
    prompts = [f"Q{number}" for number in range(100)]
    staged(HISTORY, [STEPS], played(agent()), FUNCTION, prompts=prompts).play(20)
    narrow = [STEPS | {"range": [0, 10]}]
    edited = staged(HISTORY, narrow, played(agent()), FUNCTION, prompts=[*prompts, "New"])
    assert not edited.play(4).alerts


def test_an_incidents_shares_of_tools_are_refined(staged):
    stage = staged(FUNCTION, [MIX], played(agent()), FUNCTION, prompts=["Refund me"])
    stage.candidate.script = played(agent(skips=0.5))
    stage.play(12, until=lambda _: False)
    (incident,) = stage.status.incidents
    assert incident.tool_pairs == 300 and abs(incident.tools[0].candidate - 0.5) < 0.08
