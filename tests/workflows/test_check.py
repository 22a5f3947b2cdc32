"""These tests cover what `check` refuses, and what it says of a policy's power and cost."""

import json

import pytest

from tests.support import asked, completion, write_policy
from tests.support.scripted import BY_TAG, CORRECT, HISTORY, UNUSED, tagged_prompts

DAILY = {"every": "1h", "pairs": 10}


@pytest.fixture
def check(cli, tmp_path):
    def run(*flags, reference=UNUSED, candidate=UNUSED, behavior=CORRECT, tags=10, **keys):
        keys = {"prompts": tagged_prompts(tmp_path, 300, tags), "schedule": DAILY, **keys}
        path = write_policy(tmp_path, reference, candidate, behaviors=[behavior], **keys)
        done = cli("check", path, *flags)
        return done.json["policies"][0] if "--json" in flags else done

    return run


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ({"behavior": CORRECT | {"by": "tag"}}, "add `group_epsilon"),
        ({"behavior": CORRECT | {"group_epsilon": 0.1}}, "add `by: tag`"),
        ({"behavior": BY_TAG | {"topics": 4}}, "`by: topic`"),
        ({"behavior": BY_TAG | {"by": "topic", "topics": 200}}, "lower `topics`"),
        ({"behavior": BY_TAG, "tags": 257}, "the limit is 256"),
        ({"behavior": BY_TAG | {"scorer": "text", "direction": "any"}}, "each set of `tags`"),
        ({"behavior": BY_TAG | {"scorer": "latency"}}, "use `tags`"),
        ({"behavior": BY_TAG | {"direction": "any"}, "method": "paper"}, "the default method"),
        ({"reference": HISTORY, "behavior": {"scorer": "latency", "epsilon": 0.1}}, "two live"),
        ({"reference": HISTORY, "behavior": CORRECT | {"epsilon": 0}}, "must be above 0"),
    ],
)
def test_a_wrong_combination_is_refused_with_its_place_and_a_fix(check, keys, fix):
    done = check(**keys)
    assert done.status == 2 and "bot.yaml:" in done.err and fix in " ".join(done.err.split())


def test_failed_may_have_groups(check):
    done = check(behavior=BY_TAG | {"scorer": "failed", "direction": "up"})
    assert done.status == 0 and "in one group" in done.out


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"behavior": BY_TAG | {"group_epsilon": 0.01}}, "is not above `epsilon`"),
        ({"behavior": BY_TAG, "tags": 1}, "only repeats"),
        ({"behavior": BY_TAG, "tags": 250}, "hold one prompt"),
    ],
)
def test_it_warns_of_groups_that_serve_poorly(check, keys, expected):
    (warning,) = check("--json", **keys)["warnings"]
    assert expected in warning and not check("--json", behavior=BY_TAG)["warnings"]


def test_a_gate_refuses_a_history(cli, tmp_path):
    done = cli("gate", write_policy(tmp_path, HISTORY, UNUSED), "--max-pairs", 100)
    assert done.status == 2 and "recorded reference" in done.err


def test_a_remote_judge_is_doubted_against_a_history(check):
    judge = {"scorer": "judge", "endpoint": UNUSED, "rubric": "refusal", "epsilon": 0.1}
    (warning,) = check("--json", reference=HISTORY, behavior=judge)["warnings"]
    assert "remote judge" in warning and not check("--json", behavior=judge)["warnings"]


def test_larger_shifts_take_fewer_calls_and_follow_ups_less_time(check):
    slow, fast = (
        check("--json", behavior=BY_TAG, schedule=DAILY | {"follow_up": limit})["power"]["correct"]
        for limit in (0, 256)
    )
    assert [reach["in_group"] for reach in slow] == [False] * 3 + [True] * 3
    assert slow[0]["calls"] > slow[1]["calls"] > slow[2]["calls"]
    assert slow[1]["hours"] == pytest.approx(slow[1]["calls"] / 20, rel=0.1)
    assert all(x["hours"] > 2 * y["hours"] for x, y in zip(slow, fast, strict=True))
    assert "in one group" in check(behavior=BY_TAG).out


@pytest.mark.parametrize(
    ("keys", "beyond"),
    [({"reference": {"api": "past", "lag": "2d"}}, "lag"), ({"budget": {"calls": 100}}, "budget")],
)
def test_it_warns_of_a_shift_that_is_out_of_reach(check, keys, beyond):
    found = check("--json", **keys)
    small, _, large = found["power"]["correct"]
    assert (small["beyond"], large["beyond"]) == (beyond, None)
    assert any("shift of correct" in warning and beyond in warning for warning in found["warnings"])


def test_it_counts_what_is_left_of_a_baseline(check, cli, server, tmp_path):
    keys = {"reference": {"api": "recorded"}, "candidate": server(lambda _: "42")}
    state = "--state", tmp_path / "state"
    assert "no baseline was found" in check(*state, **keys).out
    cli("record", tmp_path / "bot.yaml", "--pairs", 100, *state)
    reaches = check("--json", *state, **keys)["power"]["correct"]
    assert [reach["beyond"] for reach in reaches] == ["baseline", "baseline", None]


@pytest.fixture
def priced(check, server, tmp_path):
    """Two prompts of 100 hold most of the tokens. A day's mean is 240 times 425 of them."""

    def respond(body):
        usage = {"prompt_tokens": len(asked(body)) // 4, "completion_tokens": 10}
        return completion("42") | {"usage": usage}

    def run(budget=None, **endpoint):
        texts = [f"{n:04}" * (20_025 if n < 2 else 25) for n in range(100)]
        rows = (json.dumps({"prompt": text, "expected": "42"}) for text in texts)
        (tmp_path / "long.jsonl").write_text("\n".join(rows))
        keys = {"reference": HISTORY, "prompts": "long.jsonl", "budget": budget}
        keys["schedule"] = DAILY | {"follow_up": 8}
        found = check("--json", "--probe", candidate=server(respond).endpoint(**endpoint), **keys)
        return found["probe"]["candidate"]

    return run


def test_a_probe_prices_a_day_by_prompt_length_and_within_the_budget(priced):
    found = priced(price={"input": 2, "output": 10})
    assert found["prompt_tokens_per_day"] == pytest.approx(240 * 425, rel=0.02)
    low, high = found["ranges"]["dollars"]
    assert low <= found["dollars_per_day"] <= high
    assert found["dollars_per_day"] == pytest.approx(240 * (425 * 2 + 10 * 10) / 1e6, rel=0.02)
    assert priced({"calls": 60})["calls_per_day"] == 60
    assert priced({"tokens": 10_000})["prompt_tokens_per_day"] < 10_000


def test_a_known_model_has_a_list_price_and_another_has_none(priced):
    assert priced()["dollars_per_day"] is None
    found = priced(model="gpt-4o-mini")
    assert "gpt-4o-mini" in found["price_source"] and 0.005 < found["dollars_per_day"] < 0.05


def test_a_probe_says_when_follow_ups_are_off(priced):
    assert any("cache: none" in warning for warning in priced()["warnings"])
    assert not any("cache" in warning for warning in priced(cache="none")["warnings"])
