"""These tests run `replay --policy` and `calibrate` on recorded rows."""

import csv
import json
import random

import pytest

from monitor.domain.messages import WITHHELD
from monitor.domain.times import timestamp
from tests.support import write_policy
from tests.support.scripted import HISTORY, MIDNIGHT, UNUSED

TRAFFIC = {"api": "traffic"}
UNUSUAL = {"scorer": "unusual", "learn": 5}
REFUSAL = {"scorer": "refusal", "epsilon": 0.05, "direction": "up"}
NO = "I'm sorry, but I can't help with that."


def stream(count=700, onset=600):
    rng = random.Random(0)
    asked = (rng.randrange(5) for _ in range(count))
    return [
        {"prompt": f"Q{q}", "reply": f"{'AB'[n >= onset]}{q}", "at": timestamp(MIDNIGHT + 60 * n)}
        for n, q in enumerate(asked)
    ]


def pairs(count=500, onset=300):
    return [
        {
            "prompt": f"Q{n}",
            "reference": "Sure.",
            "candidate": NO if n >= onset else "Sure.",
            "at": MIDNIGHT + 5 * n,
        }
        for n in range(count)
    ]


@pytest.fixture
def written(tmp_path):
    def write(rows, name="rows.jsonl"):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            if name.endswith("csv"):
                csv.writer(file, delimiter=";").writerows(
                    [rows[0], *(row.values() for row in rows)]
                )
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        return tmp_path / name

    return write


@pytest.fixture
def replay(cli, written, tmp_path):
    def run(rows, *flags, status, sides=(HISTORY, UNUSED), name="rows.jsonl", **keys):
        keys = {"behaviors": [UNUSUAL], "schedule": {"every": "10m", "pairs": 50}, **keys}
        path = write_policy(tmp_path, *sides, **keys)
        if TRAFFIC in sides:
            path.write_text(path.read_text().replace("prompts: builtin:starter\n", ""))
        return cli("replay", written(rows, name), "--policy", path, *flags, status=status)

    return run


def test_a_stream_is_taken_in_order_of_time_and_nothing_is_called(replay, server):
    host, rows = server(), stream()
    keys = {"sides": (HISTORY, host), "alerts": [{"type": "webhook", "url": host.url}]}
    (alert,) = replay(rows, "--json", status=1, **keys).json["alerts"]
    assert (alert["behavior"], alert["group"], alert["severity"]) == ("unusual", None, "page")
    assert 600 < alert["row"] < 620 and alert["at"] == rows[alert["row"] - 1]["at"]
    (same,) = replay(rows[::-1], "--json", status=1, name="rows.csv").json["alerts"]
    assert (same["row"], same["at"]) == (701 - alert["row"], alert["at"])
    assert f"Row {alert['row']}, {alert['at']}: [page]" in replay(rows, status=1).out
    assert not host.requests
    assert f"It began about {rows[600]['at'][:13].replace('T', ' ')}:0" in alert["summary"]
    untimed = replay([row | {"at": None} for row in rows], status=1).out
    assert "No row has a time" in untimed and "It began" not in untimed


def test_quiet_rows_exit_with_0_and_too_few_with_3(replay):
    assert replay(stream(400), "--json", status=0).json["alerts"] == []
    assert "unusual was not tested, since it had too few rows" in replay(stream(32), status=3).out


def test_labels_and_groups_come_from_the_policy(replay):
    prompts = [{"prompt": f"Q{n}", "expected": f"A{n}", "tags": [f"t{n}"]} for n in range(5)]
    rows = [
        row | {"reply": "A" + row["prompt"][1]} if row["prompt"] != "Q3" else row
        for row in stream(1000)
    ]
    behavior = {
        "scorer": "match",
        "direction": "down",
        "epsilon": 0.3,
        "by": "tag",
        "group_epsilon": 0.3,
    }
    keys = {"prompts": prompts, "behaviors": [behavior | {"severity": "ticket"}]}
    (alert,) = replay(rows, "--json", status=1, **keys).json["alerts"]
    assert (alert["group"], alert["severity"], rows[alert["row"] - 1]["prompt"]) == (
        "t3",
        "ticket",
        "Q3",
    )


@pytest.mark.parametrize(
    ("sides", "keys"),
    [
        ((UNUSED, UNUSED), {}),
        (({"api": "recorded"}, UNUSED), {}),
        (({"api": "past", "lag": "1d"}, UNUSED), {}),
        ((HISTORY, UNUSED), {}),
        ((TRAFFIC, UNUSED), {}),
        ((TRAFFIC, TRAFFIC), {"traffic": {"pair_by": "id"}}),
    ],
)
def test_pairs_serve_any_policy(replay, sides, keys):
    (alert,) = replay(pairs(), "--json", status=1, sides=sides, behaviors=[REFUSAL], **keys).json[
        "alerts"
    ]
    assert alert["behavior"] == "refusal" and 300 < alert["row"] <= 450


@pytest.mark.parametrize(("onset", "status"), [(600, 1), (9999, 0)])
def test_traffic_goes_through_the_queue(replay, onset, status):
    rng = random.Random(0)
    sides = [rng.choice(["reference", "candidate"]) for _ in range(1200)]
    rows = [
        {
            "side": side,
            "prompt": f"Q{n}",
            "at": MIDNIGHT + 2 * n,
            "reply": NO if side == "candidate" and n >= onset else "Sure.",
        }
        for n, side in enumerate(sides)
    ]
    keys = {"sides": (TRAFFIC, TRAFFIC), "traffic": {"pair_by": "time"}, "behaviors": [REFUSAL]}
    said = replay(rows, "--json", status=status, schedule={"every": "1m"}, **keys).json
    assert all(alert["row"] > onset for alert in said["alerts"])
    assert said["behaviors"][0]["pairs"] > 400
    assert "use a policy whose sides are" in replay(rows, status=2).err


def test_what_the_rows_cannot_feed_is_named(replay):
    judge = {"scorer": "judge", "endpoint": UNUSED, "rubric": "Is it good?"}
    behaviors = [UNUSUAL, judge, {"scorer": "prompt_tokens", "learn": 5}]
    skipped = replay(stream(), "--json", status=1, behaviors=behaviors).json["skipped"]
    assert [*skipped] == ["judge", "prompt_tokens"]
    assert "none can be replayed" in replay(stream(), status=2, behaviors=[judge]).err


def test_a_wrong_file_gets_its_cause_and_fix(replay, cli, written):
    rows, private = (
        stream(5),
        {"reference": WITHHELD, "candidate": WITHHELD, "candidate_finish": ""},
    )
    assert "as --policy" in cli("replay", written(rows), status=2).err
    assert "has no text, since its policy had" in replay([private], status=2).err
    assert "has one side's replies" in replay(rows, status=2, sides=(UNUSED, UNUSED)).err
    assert "'soon' is no time" in replay([*rows, rows[0] | {"at": "soon"}], status=2).err
    assert "row 6 has no time" in replay([*rows, {"prompt": "Q", "reply": "A"}], status=2).err
    assert "--epsilon" in replay(rows, "--epsilon", "0.1", status=2).err
    assert "--column" in replay([{"frage": "Q", "antwort": "A"}], status=2).err


def swinging(low, high):
    """Return a stream whose share of refusals swings between two levels."""
    rng = random.Random(0)
    return [
        row | {"reply": NO if rng.random() < (low, high)[n // 400 % 2] else "Sure."}
        for n, row in enumerate(stream(2400))
    ]


def test_calibrate_proposes_a_tolerance_that_covers_a_streams_swings(cli, written, replay):
    rows, flags = swinging(0.05, 0.3), ("--scorer", "refusal", "--json")
    epsilon = cli("calibrate", written(rows), *flags, status=0).json["epsilon"]
    assert 0.25 <= epsilon <= 0.45
    replay(rows, status=1, behaviors=[REFUSAL])
    replay(rows, status=0, behaviors=[REFUSAL | {"epsilon": epsilon}])
    assert cli("calibrate", written(swinging(0.2, 0.2)), *flags, status=0).json["epsilon"] < 0.05
    assert "it takes 400" in cli("calibrate", written(rows[:99]), *flags, status=2).err


def test_calibrate_reads_the_swings_of_a_history_from_the_state(cli, staged, tmp_path):
    stage = staged(HISTORY, [REFUSAL | {"epsilon": 0.5}])
    for share in (0.05, 0.3) * 2:
        stage.candidate.script = lambda _, rng, share=share: NO if rng.random() < share else "Sure."
        stage.play(12)
    said = cli(
        "calibrate", tmp_path / "bot.yaml", "--state", tmp_path / "state", "--json", status=0
    )
    assert 0.25 <= said.json["behaviors"]["refusal"]["epsilon"] <= 0.45


def test_a_log_with_prompts_that_are_asked_once_is_replayed_on_the_others(replay):
    rows = [row | {"prompt": f"Once {n}"} if n % 3 == 0 else row for n, row in enumerate(stream())]
    behaviors = [UNUSUAL, {"scorer": "text", "tags": ["wavering"]}]
    said = replay(rows, "--json", status=1, behaviors=behaviors).json
    assert said["skipped"] == {"text": "has no row with its tags"}
    assert "needs a prompt with over 5 rows" in replay(rows[::3], status=2).err
