"""A gate, `check` and `compare` can each take several candidates."""

import asyncio
import json
import random
import time
from collections import Counter
from functools import partial

import pytest
import yaml

import monitor
from monitor.config.candidates import MAX_CANDIDATES
from monitor.policy.loaded import load_policies
from monitor.workflows.gate.run import GateOptions, run
from tests.support import asked, dead_endpoint, sometimes, write_policy
from tests.support.scripted import UNUSED
from tests.support.viewing import words_of

PROMPTS = [{"prompt": f"Q{number}", "expected": "4"} for number in range(50)]
CORRECT = {"scorer": "match", "epsilon": 0.1, "direction": "down"}


class Hosts:
    """`Hosts` makes endpoints, and records what each was asked."""

    def __init__(self):
        self.asked = {}

    def __call__(self, name, accuracy=1.0, price=1, before=None):
        rng, asked = random.Random(name), self.asked.setdefault(name, [])

        async def answer(prompt):
            asked.append(prompt.text)
            if before:
                await before()
            text = "4" if rng.random() < accuracy else "5"
            return monitor.Reply(text, prompt_tokens=1000, completion_tokens=0)

        return {"api": "python", "call": answer, "price": {"input": price, "output": 1}}

    def gate(self, candidates, **keys):
        keys = {"prompts": PROMPTS, "behaviors": [CORRECT], "seed": 0, **keys}
        return monitor.gate(reference=self("reference"), candidates=candidates, **keys)


@pytest.fixture
def hosts():
    return Hosts()


def family(folder, reference, candidates, **keys):
    """Write a policy with `candidates`, and return its path."""
    keys = {"prompts": PROMPTS, "behaviors": [CORRECT], **keys}
    path = write_policy(folder, reference, UNUSED, candidates=candidates, **keys)
    policy = yaml.safe_load(path.read_text())
    del policy["candidate"]
    path.write_text(yaml.safe_dump(policy, sort_keys=False))
    return path


async def down():
    raise OSError


def test_the_reference_is_asked_once_and_a_decided_candidate_no_more(hosts):
    candidates = {"dear": hosts("dear", price=3), "bad": hosts("bad", 0), "cheap": hosts("cheap")}
    verdict = hosts.gate(candidates, alpha=0.03)
    verdicts = {name: one.verdict for name, one in verdict.candidates.items()}
    assert [*verdicts.items()] == [("cheap", "pass"), ("dear", "pass"), ("bad", "shift")]
    assert (verdict.verdict, bool(verdict)) == ("shift", False)
    calls = {name: Counter(asked) for name, asked in hosts.asked.items()}
    assert calls["reference"] == calls["cheap"] == calls["dear"] > calls["bad"]
    assert verdict.calls == sum(map(len, hosts.asked.values()))
    assert verdict.dollars == pytest.approx((verdict.calls + 2 * calls["dear"].total()) / 1000)
    assert {one.alpha for one in verdict.candidates.values()} == {0.01}
    assert verdict.candidates["dear"].dollars_per_1000 == pytest.approx(3)


def test_the_reference_is_judged_once(hosts, server):
    judge = server(lambda _: "Grade: 5")
    behavior = {"scorer": "judge", "endpoint": judge.endpoint(), "rubric": "It is polite."}
    verdict = hosts.gate(
        {name: hosts(name) for name in "abc"}, behaviors=[behavior | {"epsilon": 0.2}]
    )
    assert verdict.passed and len(judge.requests) == 4 * verdict.candidates["a"].pairs


def test_a_candidate_that_is_down_is_undecided_and_stops_no_other(hosts):
    verdict = hosts.gate({"down": hosts("down", before=down), "up": hosts("up")})
    assert [one.verdict for one in verdict.candidates.values()] == ["pass", "undecided"]
    assert verdict.verdict == "undecided"
    assert "raised OSError" in verdict.candidates["down"].reason


def test_a_slow_candidate_delays_no_other(hosts):
    alone = hosts.gate({"a": hosts("a"), "b": hosts("b")}).candidates["a"].pairs

    async def until_the_other_has_ended():
        while len(hosts.asked["quick"]) < alone:
            await asyncio.sleep(0.01)

    slow = hosts("slow", before=until_the_other_has_ended)
    assert hosts.gate({"slow": slow, "quick": hosts("quick")}, schedule={"deadline": 20}).passed


def test_replies_that_stall_the_judge_cost_no_other_candidate_its_scores(hosts, server):
    def grade(body):
        time.sleep(3 * ("LOOP" in str(body)))
        return "Grade: 5"

    async def loops(prompt):
        return "LOOP"

    judge = {"scorer": "judge", "endpoint": server(grade).endpoint(), "rubric": "ok"}
    candidates = {"loops": loops, "good": hosts("good", before=partial(asyncio.sleep, 0.02))}
    keys = {"behaviors": [judge | {"epsilon": 0.3}], "schedule": {"deadline": 1}, "max_pairs": 96}
    assert hosts.gate(candidates, **keys).candidates["good"].verdict == "pass"


def test_a_pair_begins_only_when_the_reference_has_its_turn(hosts, server):
    reference = server(lambda _: "4")
    keys = {"prompts": PROMPTS, "behaviors": [CORRECT], "schedule": {"pairs": 64, "deadline": 1}}
    keys |= {"reference": reference.endpoint(requests_per_minute=120), "max_pairs": 64}
    monitor.gate(candidates={"a": hosts("a"), "b": hosts("b")}, **keys)
    assert 0 < len(hosts.asked["a"]) <= len(reference.requests) + 1 < 64


def test_an_interrupted_gate_gives_the_verdicts_so_far(server, tmp_path):
    host, stuck = server(lambda _: "4"), server(lambda _: time.sleep(0.5) or "4")
    path = family(tmp_path, host, {"a": host.endpoint(), "b": stuck.endpoint(concurrency=1)})
    given = []

    async def interrupt():
        task, options = asyncio.current_task(), GateOptions(2000, None, True, "")
        await run(
            load_policies([path]),
            options,
            int,
            lambda name, _: name == "a" and asyncio.get_running_loop().call_soon(task.cancel),
            given.append,
        )

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(interrupt())
    assert [one.verdict for one in given[0].candidates.values()] == ["pass", "undecided"]


def test_the_forecast_counts_judges_against_its_sum(cli, server, tmp_path):
    host = server(lambda _: "4").endpoint(price={"input": 0, "output": 0})
    judge = server(lambda _: "Grade: 5")
    graded = {"scorer": "judge", "rubric": "ok", "epsilon": 0.3}
    graded["endpoint"] = judge.endpoint(price={"input": 2000, "output": 0})
    path = family(tmp_path, host, {"a": host, "b": host}, behaviors=[graded])
    first, second = json.loads(cli("check", path, "--probe", "--json").out)["policies"]
    assert first["gate"]["probed"] == 16
    assert second["dollars_per_day"] == pytest.approx(first["dollars_per_day"] / 2)


def test_a_recording_serves_all_candidates_and_is_used_once(cli, server, tmp_path):
    good, state = server(lambda _: "4"), ["--state", tmp_path / "state"]
    recording = write_policy(tmp_path, good, good, prompts=PROMPTS, behaviors=[CORRECT])
    cli("record", recording, "--pairs", 400, *state, status=0)
    candidates = {name: good.endpoint() for name in "abc"}
    path = family(tmp_path, {"api": "recorded"}, candidates)
    for _ in range(2):  # Three candidates that used up replies separately would need more.
        found = cli("gate", path, "--max-pairs", 400, "--json", *state, status=0).json
    assert 400 / 6 < found["candidates"]["a"]["pairs"] <= 200


@pytest.mark.parametrize(
    ("replies", "status"), [("44", 0), ("45", 1), ("4-", 3), ("5-", 1), ("--", 4)]
)
def test_the_exit_status(cli, server, tmp_path, replies, status):
    candidates = {
        f"host-{number}": server(lambda _, text=text: text).endpoint()
        if text != "-"
        else dead_endpoint()
        for number, text in enumerate(replies)
    }
    path = family(tmp_path, server(lambda _: "4"), candidates)
    cli("gate", path, "--max-pairs", 300, status=status)


def test_the_table_is_in_every_output(cli, server, tmp_path):
    candidates = {
        "bad": server(lambda _: "<b>5</b>").endpoint(),
        "good": server(lambda _: "4").endpoint(price={"input": 100, "output": 0}),
    }
    path, files = family(tmp_path, server(lambda _: "4"), candidates), tmp_path / "out"
    files.mkdir()
    flags = ["--markdown", files / "v.md", "--report", files / "r.html", "--out", files / "p.jsonl"]
    shown = cli("gate", path, "--max-pairs", 300, *flags, status=1).out
    markdown, page = (files / "v.md").read_text(), (files / "r.html").read_text()
    for text in (shown, markdown, words_of(page)):
        assert "Passed: good. Shifted: bad." in text and "$1.00" in text
    assert "| match | failures | median latency | 1,000 requests |" in markdown
    assert "&lt;b&gt;" in page and "<b>5" not in page
    (first, *_) = map(json.loads, (files / "p.bad.jsonl").read_text().splitlines())
    assert first["candidate"] == "<b>5</b>" and (files / "p.good.jsonl").exists()
    alone = cli("gate", f"{path}#good", "--max-pairs", 300, "--json", status=0).json
    assert [*alone["candidates"]] == ["good"]


@pytest.mark.parametrize("names", ["a", "abc"])
def test_a_gate_stops_at_a_sum(hosts, names):
    candidates = {name: hosts(name) for name in names}
    verdict = hosts.gate(candidates, max_dollars=0.1, behaviors=[CORRECT | {"epsilon": 0.01}])
    assert 0.08 < sum(map(len, hosts.asked.values())) / 1000 == pytest.approx(verdict.dollars)
    assert verdict.dollars <= 0.1 and verdict.verdict == "undecided"
    assert "--max-dollars" in verdict.candidates["a"].reason


def test_a_sum_needs_prices(cli, server, tmp_path):
    path = write_policy(tmp_path, server(), server())
    assert "price" in cli("gate", path, "--max-pairs", 9, "--max-dollars", 1, status=2).err


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"candidate": UNUSED}, "move it there, under a name"),
        ({"candidates": [UNUSED]}, "must name endpoints"),
        ({"candidates": {"a b": UNUSED}}, "is no name"),
        ({"candidates": {f"h{n}": UNUSED for n in range(33)}}, "the limit is 32"),
        ({"candidates": {"a": UNUSED, "b": UNUSED | {"modle": "m"}}}, "candidates.b.modle"),
        ({"reference": {"api": "history"}}, "use a live or a recorded one"),
    ],
)
def test_an_error_names_the_fix(cli, tmp_path, keys, words):
    path = family(tmp_path, UNUSED, {"a": UNUSED})
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys))
    assert words in " ".join(cli("check", path, status=2).err.split())


def test_the_daemon_splits_alpha_by_the_limit_and_the_budget_by_the_count(tmp_path):
    path = family(tmp_path, UNUSED, dict.fromkeys("ab", UNUSED), budget={"calls": 1000})
    found = [(one.name, one.policy.alpha, one.policy.budget.calls) for one in load_policies([path])]
    assert found == [(f"bot.{name}", 0.01 / MAX_CANDIDATES, 500) for name in "ab"]


def test_the_forecast_goes_by_the_noise_and_matches_the_gate(cli, server, tmp_path):
    def forecast(noise):
        host = server(sometimes(noise, "5", "4")).endpoint(price={"input": 10, "output": 0})
        path = family(tmp_path, host, {"a": host, "b": host})
        report = cli("check", path, "--probe", "--max-pairs", 150, "--json", status=0).json
        real = cli("gate", path, "--max-pairs", 2000, "--json", status=0).json
        gate, warnings = report["policies"][0]["gate"], report["policies"][-1]["warnings"]
        for key in ("calls", "dollars"):
            assert real[key] / 2 < gate["to_pass"][key] < real[key] * 2
        assert gate["to_fail"]["pairs"]
        return gate["disagrees"], any("--max-pairs 150 is too low" in one for one in warnings)

    assert forecast(0.0) == (0, False)
    assert forecast(0.3) == (pytest.approx(0.42, abs=0.15), True)


def test_check_says_the_cost_in_words(cli, server, tmp_path):
    host = server(lambda body: str(len(asked(body))))
    shown = cli("check", write_policy(tmp_path, host, host), "--probe", status=0).out
    assert "likely to pass a candidate that is unchanged, after about" in " ".join(shown.split())
    host.requests.clear()
    assert "gate" not in cli("check", tmp_path / "bot.yaml", "--probe", "--no-forecast").out
    assert len(host.requests) < 30


def test_check_shows_the_reference_once_and_forecasts_for_those_that_answer(cli, server, tmp_path):
    host = server(lambda _: "4").endpoint()
    path = family(tmp_path, host, {"a": host, "b": host, "down": dead_endpoint()})
    shown = " ".join(cli("check", path, "--probe", status=4).out.split())
    assert shown.count("reference, sample 1") == 1 and "pass all 2 candidates" in shown


def test_compare_takes_several_runs(cli, tmp_path):
    runs = {"old": [1] * 400, "worse": [0] * 60 + [1] * 340, "same": [1] * 400}
    for name, scores in runs.items():
        rows = (json.dumps({"id": n, "score": score}) for n, score in enumerate(scores))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
    command = ["compare", *(tmp_path / f"{name}.jsonl" for name in runs), "--epsilon", 0.03]
    found = cli(*command, "--json", status=1).json["candidates"]
    assert {name: (one["verdict"], one["alpha"]) for name, one in found.items()} == {
        "worse": ("shift", 0.025),
        "same": ("pass", 0.025),
    }
    shown = cli(*command, "--report", tmp_path / "r.html", status=1).out
    assert "Passed: same. Shifted: worse." in shown
    assert "Passed: same." in words_of((tmp_path / "r.html").read_text())
    assert "given twice" in cli(*command, tmp_path / "same.jsonl", status=2).err
    assert monitor.compare(runs["old"], candidates={"same": runs["same"]}, epsilon=0.03).passed


def test_compare_takes_several_columns_of_one_file(cli, tmp_path):
    (path := tmp_path / "runs.csv").write_text(
        "id,old,a,b\n" + "".join(f"{n},1,1,{int(n > 80)}\n" for n in range(400))
    )
    flags = ["--reference", "old", "--candidate", "a", "--candidate", "b", "--epsilon", 0.03]
    found = cli("compare", path, *flags, "--json", status=1).json["candidates"]
    assert [one["verdict"] for one in found.values()] == ["pass", "shift"]
