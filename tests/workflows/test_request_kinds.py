"""These tests cover the kinds of request that `init --from-logs` finds, and gates that name one."""

import csv
import json
import random

import pytest

import monitor
from monitor.domain.concentration import concentrated_in
from monitor.policy.loaded import load_policy
from monitor.reading.replies import message_of
from tests.support import REJECTED, asked, completion
from tests.support.helpdesk import write_rows
from tests.support.shop import KINDS, NINE, Shop

TWENTY = list(KINDS)
NOISE = 0.053
"""Two sides that are each wrong this often disagree in a tenth of their pairs."""


@pytest.fixture
def init(cli, tmp_path):
    def run(rows, *flags):
        log = rows if hasattr(rows, "suffix") else write_rows(tmp_path / "log.jsonl", rows)
        done = cli("init", tmp_path, "--from-logs", log, "--json", *flags)
        assert done.status == 0, done.err
        run.said = done.json
        return tmp_path / "policy.yaml"

    return run


@pytest.fixture
def gate(init):
    def run(shop, column=None, fault=None, seed=0, **keys):
        sides = {"reference": shop.model("x", NOISE), "candidate": shop.model("y", NOISE, fault)}
        return monitor.gate(init(shop.rows(column)), seed=seed, **sides | keys)

    return run


def kinds_in(path):
    loaded = load_policy(path)
    return loaded.policy.prompts.columns.get("tags"), set(loaded.groups["failed"])


@pytest.mark.parametrize("column", ["request_type", "bucket", "type", "properties.Flow"])
def test_the_column_for_the_kind_is_found_by_its_values(init, column):
    assert kinds_in(init(Shop(count=200).rows(column))) == (column.lower(), set(NINE))


def test_the_column_is_found_in_a_spreadsheet(init, tmp_path):
    with (tmp_path / "log.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["Handler", "Question", "Answer", "Queue"])
        for row in Shop(count=200).rows("queue"):
            writer.writerow(
                [row["handler"], *(m["content"] for m in row["messages"]), row["queue"]]
            )
    assert kinds_in(init(tmp_path / "log.csv")) == ("queue", set(NINE))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("customer_name", lambda kind: f"The {kind} company"),
        ("traceId", lambda kind: kind),
        ("user", lambda kind: {"name": kind}),
        ("sent", lambda kind: f"2026-03-0{NINE.index(kind) + 1}"),
        ("model", lambda kind: f"tuned-for-{kind}"),
        ("contact", lambda kind: f"{kind}@shop.example"),
        ("tokens", lambda kind: NINE.index(kind)),
        ("reply_category", lambda kind: kind),
        ("how", lambda kind: "stop" if kind < "p" else "length"),
    ],
)
def test_ids_people_dates_models_and_facts_of_the_reply_are_no_kinds(init, name, value):
    rows = [row | {"x": None, name: value(row["x"])} for row in Shop(count=200).rows("x")]
    assert kinds_in(init(rows))[0] is None


def test_a_column_that_says_more_goes_before_tags_and_languages(init):
    rng = random.Random(0)
    extra = ({"tags": [rng.choice(["web", "app"])], "lang": rng.choice("ab")} for _ in range(200))
    rows = [row | more for row, more in zip(Shop(count=200).rows("bucket"), extra, strict=True)]
    path = init(rows)
    assert kinds_in(path) == ("bucket", set(NINE))
    path.unlink()
    assert "web" not in kinds_in(init(row | {"bucket": None} for row in rows))[1]
    path.unlink()
    assert kinds_in(init(rows, "--column", "tags=lang")) == ("lang", {"a", "b"})


def test_without_a_column_calls_go_by_tool_and_words_by_topic(init):
    path = init(Shop(calling=NINE[1:5], count=300).rows())
    column, groups = kinds_in(path)
    tools = {f"do_{kind}" for kind in NINE[1:5]}
    assert column is None and tools < groups and any("warranty" in name for name in groups)
    assert init.said["groups"] == sorted(groups) and len(groups) <= 16
    path.write_text(path.read_text() + "privacy: {text_in_alerts: false}\n")
    assert all(name.startswith("topic ") for name in kinds_in(path)[1] - tools)


def test_by_tool_needs_a_log_of_calls(cli, init):
    path = init(Shop(count=100).rows("intent"))
    path.write_text(path.read_text().replace("by: tag", "by: tool"))
    assert "has a logged tool call; use `by: tag`" in " ".join(cli("check", path).err.split())


def test_init_tells_of_kinds_that_are_too_small_and_of_rows_without_one(init):
    rows = list(Shop(weights={"refund": 0}, count=100).rows("intent"))
    init([*rows[:-3], *(row | {"intent": None} for row in rows[-3:])])
    small, without = init.said["warnings"]
    assert small.endswith("log more of them: refund") and without.startswith("3 of 100 prompts")


@pytest.mark.parametrize(
    ("column", "calling"), [(None, ()), (None, NINE), ("request_type", ()), ("request_type", NINE)]
)
@pytest.mark.slow
def test_nonsense_for_one_kind_is_a_shift_that_names_it(gate, column, calling):
    done = gate(Shop(calling=calling), column, "nonsense")
    assert done.verdict == "shift" and "refund" in done.reason and done.drawn < 1000


@pytest.mark.slow
def test_http_400_for_every_refund_is_a_shift_that_names_refunds(cli, init, server):
    shop, rng = Shop(), random.Random(0)

    def good(body):
        return completion(**message_of(shop.answer(asked(body), rng)))

    sides = (
        server(good),
        server(lambda b: REJECTED if "refund" in shop.asked[asked(b)] else good(b)),
    )
    path = init(shop.rows("intent"))
    text = path.read_text() + "seed: 0\n"
    for port, side in zip((8001, 8002), sides, strict=True):
        text = text.replace(f"http://127.0.0.1:{port}", side.url)
    path.write_text(text)
    done = cli("gate", path, "--max-pairs", 1000)
    assert done.status == 1 and "shifted: failed/refund." in done.out.split("\n\n")[1]


@pytest.mark.parametrize(("kinds", "seed"), [(NINE, 0), (NINE, 1), (NINE[:2], 0)])
def test_the_headline_names_the_kind_that_is_refused(gate, kinds, seed):
    done = gate(Shop(kinds), "intent", "refusal", seed)
    headline = done.to_markdown().split("\n\n")[1]
    assert headline.startswith("**Failed.**") and "refund" in headline
    assert "refund" in done.to_json()["reason"]


def test_a_change_lies_in_a_large_group_only_if_the_rest_has_hardly_moved():
    def changes(rest):
        return [({"a"}, 1.0)] * 60 + [({"b"}, float(n < 40 * rest)) for n in range(40)]

    assert (concentrated_in(changes(0.1)), concentrated_in(changes(0.45))) == (("a",), ())


@pytest.mark.parametrize("calling", [(), TWENTY[:8], TWENTY])
@pytest.mark.slow
def test_a_healthy_candidate_with_20_kinds_passes_within_1500_pairs(gate, calling):
    done = gate(Shop(TWENTY, calling), "intent")
    assert done.passed and done.groups_cleared and done.drawn <= 1500


@pytest.mark.parametrize("fault", [None, "nonsense", "error"])
@pytest.mark.slow
def test_a_rare_kind_neither_holds_up_a_pass_nor_passes_unseen(gate, fault):
    # Only the rare kind is answered in words, which `same_call` does not read.
    done = gate(Shop(calling=NINE[1:], weights={"refund": 0.04}), "intent", fault)
    assert done.verdict == ("shift" if fault else "pass") and done.drawn < 1200
    assert ("refund" in done.reason) == bool(fault)


def test_calls_that_no_side_can_make_are_no_pass(init):
    rows = [row | {"tools": None} for row in Shop(calling=NINE[:6], count=100).rows()]
    done = monitor.gate(init(rows), reference=lambda _: "Hm.", candidate=lambda _: "Hm.", seed=0)
    assert done.verdict == "undecided" and "logged_calls is at 0%" in done.reason


def test_a_kind_whose_calls_never_match_the_log_is_told_of_and_still_guarded(init):
    shop = Shop(calling=NINE, count=200)
    rows = list(shop.rows("intent"))
    for row in (row for row in rows if row["intent"] == "refund"):
        row["messages"][1]["tool_calls"][0]["function"]["arguments"] = json.dumps({"order": 0})
    path, keys = init(rows), {"reference": shop.model("x"), "seed": 0}
    done = monitor.gate(path, candidate=shop.model("y"), **keys)
    assert done.passed and "logged calls in the group refund" in done.warnings[0]
    done = monitor.gate(path, candidate=shop.model("y", fault="nonsense"), **keys)
    assert done.verdict == "shift" and "refund" in done.reason


def garbage_in_one_of_20(seed, **keys):
    """The overall test is well within its tolerance."""
    shop = Shop(TWENTY, count=400)
    prompts = [{"prompt": text, "tags": [about[0]]} for text, about in shop.asked.items()]
    behavior = {"scorer": "regex", "pattern": "As for", "direction": "down", "epsilon": 0.3}
    keys["behaviors"] = [behavior | {"by": "tag", "group_epsilon": 0.3}]
    sides = {"reference": shop.model("x"), "candidate": shop.model("y", fault="nonsense")}
    return monitor.gate(prompts=prompts, seed=seed, **sides, **keys)


@pytest.mark.parametrize("seed", range(4))
def test_garbage_in_one_topic_of_20_never_passes(seed):
    assert garbage_in_one_of_20(seed).reason == "shifted: regex/refund"


def test_a_group_that_is_not_cleared_is_named_unless_the_gate_is_told_not_to_wait():
    short = garbage_in_one_of_20(0, max_pairs=96)
    assert short.verdict == "undecided" and "regex/refund" in short.not_cleared
    assert "regex/refund" in short.reason and "regex" not in short.not_cleared
    opted_out = garbage_in_one_of_20(0, max_pairs=96, clear_groups=False)
    assert opted_out.passed and opted_out.groups_cleared is False
