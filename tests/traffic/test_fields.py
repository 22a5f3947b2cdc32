"""These tests check that a row's fields are read alike and cheaply, whichever way the row comes."""

import csv
import json
import multiprocessing
import sys
import tracemalloc
from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet
import pytest

from monitor import Sender
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES
from monitor.domain.traffic import TooLarge
from monitor.policy.loaded import load_policy
from monitor.sending.sender import as_error
from monitor.traffic import posted
from monitor.traffic.fields import OTHER_NAMES
from monitor.traffic.posted import read_posted
from tests.sending.test_send import log, send, text  # noqa: F401
from tests.support.sending import inbox_fixture  # noqa: F401
from tests.support.spans import chat
from tests.support.traffic import lines, row, rows, traffic_policy
from tests.traffic.test_otlp_spans import rows_of

NOW, THEN = 1_800_000_000.0, 1_700_000_000
MOMENT = "2023-11-14T22:13:20Z"


def post(fields):
    (found,) = read_posted(lines([fields]), SIDES, NOW)
    return found


@pytest.fixture
def ways(inbox, send, tmp_path):  # noqa: F811
    """Return what the daemon makes of a row that is posted, in a log, in a table and sent."""

    def taken():
        inbox.rows.clear()
        return inbox.posted.popitem()[1]

    def each(fields):
        found = {"POST": post(fields)}
        (path := tmp_path / "a.jsonl").write_text(text(fields))
        send(path=path)
        found["log"] = taken()
        if not any(isinstance(cell, dict | None) for cell in fields.values()):
            with (path := tmp_path / "a.csv").open("w") as file:
                csv.writer(file).writerows([fields, fields.values()])
            send(path=path)
            found["table"] = taken()
        (sender := Sender("bot")).send(fields)
        assert sender.close(30)
        return found | {"Sender": taken()}

    return each


UNITS = [
    *({name: "ann"} for name in ("user", "User Id", "userId", "USER_ID", "user.id", "end-user")),
    *(
        {name: "ann"}
        for name in ("session_id", "sessionId", "Conversation ID", "thread_id", "Unit")
    ),
    {"user": {"id": "ann"}},
    {"metadata": {"user_id": "ann"}, "session_id": "s"},
    {"session_id": "s", "user": "ann"},
    {"user": "", "session_id": "ann"},
    {"unit": "", "user": "ann"},
    {"unit": "ann", "user": "bob"},
]


@pytest.mark.parametrize("fields", UNITS, ids=str)
def test_the_unit_is_found_whichever_way_the_row_comes(ways, fields, tmp_path):
    found = ways({"id": "r", "side": "candidate", "prompt": "Q", "reply": "A", **fields})
    policy = load_policy(traffic_policy(tmp_path, "canary")).policy
    (found["span"],) = rows_of(policy, chat(more={"side": "candidate", **fields})).posted
    assert {way: one.unit for way, one in found.items()} == dict.fromkeys(found, "ann")


def test_a_null_unit_is_none_whoever_the_user_is(ways):
    assert {one.unit for one in ways(row(unit=None, user="ann")).values()} == {None}


def test_every_other_field_is_found_too(ways):
    fields = {"Request ID": "r", "SIDE": "Candidate", "startTime": MOMENT, "Prompt": "Q"}
    fields |= {"response": "A", "Finish Reason": "length", "modelName": "m", "requestTags": "a, b"}
    first, *others = ways(fields | {"Temperature": 0.5, "System Prompt": "Be brief."}).values()
    assert (first.id, first.side, first.at, first.prompt.tags) == (
        "r",
        "candidate",
        THEN,
        ("a", "b"),
    )
    assert (first.outcome.text, first.outcome.finish, first.outcome.model) == ("A", "length", "m")
    assert (len(first.prompt.messages), first.prompt.generation) == (2, {"temperature": 0.5})
    assert others == [first] * 3


def test_a_span_has_its_side_id_and_tags_under_the_same_names(tmp_path):
    policy = load_policy(traffic_policy(tmp_path, "mirrored")).policy
    more = {"Side": "Candidate", "requestId": "r", "tags": ["a"], "thread.id": 7}
    (found,) = rows_of(policy, chat(more=more)).posted
    assert (found.side, found.id, found.prompt.tags, found.unit) == ("candidate", "r", ("a",), None)


@pytest.mark.parametrize(
    "fields",
    [
        {"@timestamp": MOMENT},
        {"Created At": "2023-11-14 22:13:20 UTC"},
        {"ts": THEN * 1000},
        {"time": 0.53, "created": THEN},
        {"Date": "14.11.2023", "Time": "22:13:20"},
    ],
    ids=str,
)
def test_the_time_is_found_whichever_way_the_row_comes(ways, fields):
    found = ways({"id": "r", "side": "candidate", "prompt": "Q", "reply": "A", **fields})
    assert {one.at for one in found.values()} == {THEN}


def test_a_files_time_is_passed_on_under_any_name_and_never_made_up(send, inbox, log):  # noqa: F811
    later = "2024-01-01T00:00:00Z"
    log.write_text(text(row(graded=later, Zeitpunkt=MOMENT), row(updated_at=later, time=0.2)))
    send()
    moment = datetime.fromtimestamp(THEN, UTC)
    table = pyarrow.Table.from_pylist([row(**{"Start Time": moment, "user": {"id": 7}})])
    pyarrow.parquet.write_table(table, path := log.with_name("a.parquet"))
    send(path=path)
    assert inbox.column("at") == [MOMENT, None, moment.isoformat()] and inbox.rows[2]["unit"] == 7


def test_a_user_that_is_the_prompt_or_owns_litellms_key_is_no_unit(send, inbox, log):  # noqa: F811
    log.write_text(text({"side": "reference", "user": "Why?", "reply": "So."}))
    send("--column", "prompt=user")
    log.write_text(text(row(user="default_user_id", call_type="completion")))
    send()
    assert inbox.column("unit") == [None, None]


def test_other_things_under_those_names_do_no_harm():
    odd = {"output": 12, "response": {"status": 200}, "input": "x", "time": "fast", "user": True}
    assert post(row(id="r", reply=None, **odd)) == post(row(id="r", reply=None))
    assert len({post(row(session=letter * 900)).unit for letter in "ab"}) == 2


def test_an_error_that_stands_for_a_row_keeps_all_that_places_it():
    placing = ("id", "side", "at", "unit", "tags")
    fields = {name: "x" for field in placing for name in (field, *OTHER_NAMES[field])}
    lesser = fields | {"prompt": "Q", "reply": "A"}
    while simpler := as_error(lesser, "why"):
        lesser = simpler
    assert lesser == fields | {"error": "why"}


def calls_for(body):
    """Return how many lines of Python it takes to read the body."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        read_posted(body, SIDES, NOW)
    finally:
        sys.settrace(before)
    return count


def call(number):
    return {"id": f"c{number}", "function": {"name": "f"}}


def allowed(depth):
    return (
        {"mode": "auto", "tools": [allowed(depth - 1)]} if depth else {"type": "tool", "name": "f"}
    )


COSTLY = {
    "unknown keys": (10, lambda n: {f"key{number}": 0 for number in range(n)}),
    "results of calls": (
        500,
        lambda n: {
            "prompt": None,
            "messages": [
                {"role": "assistant", "tool_calls": list(map(call, range(n)))},
                *[{"role": "tool", "content": "", "tool_call_id": "other"}] * n,
            ],
        },
    ),
    "nested choices": (10, lambda n: {"tool_choice": allowed(n // 70)}),
}


@pytest.mark.slow
def test_no_row_takes_more_than_a_few_steps_for_each_of_its_parts():
    """This test needs a new process. Python 3.11 can hang in a trace once a thread has been
    interrupted."""
    bodies = [lines([row(**fields(n))]) for _, fields in COSTLY.values() for n in (500, 1000)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        counts = pool.map(calls_for, bodies)
    for (name, (steps, _)), half, count in zip(
        COSTLY.items(), counts[::2], counts[1::2], strict=True
    ):
        assert count < min(steps * 1000, 2.05 * half), name


@pytest.mark.parametrize("field", ["tiny values", "wide text"])
def test_a_large_request_is_held_in_about_its_own_size(field, monkeypatch):
    monkeypatch.setattr(posted, "MAX_ROW_BYTES", 10_000)
    monkeypatch.setattr(posted, "_PLAIN_BYTES", 20_000, raising=False)
    tools = [{"name": "f", "parameters": {"enum": [{}] * 1000}}]
    given = rows(60, **{"tools": tools} if field == "tiny values" else {"reply": "😀" + "x" * 4000})
    body = "\n".join(json.dumps(one, ensure_ascii=False) for one in given).encode()
    tracemalloc.start()
    try:
        found = read_posted(body, SIDES, NOW)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(body)
    finally:
        tracemalloc.stop()
    assert list(found) == list(map(post, given)) and len(found[1:]) == 59


def test_the_values_of_a_request_are_limited_and_those_that_are_ignored_do_not_count(monkeypatch):
    monkeypatch.setattr(posted, "MAX_VALUES", 100, raising=False)
    assert len(read_posted(lines(rows(10, embedding=[0] * 100)), SIDES, NOW)) == 10
    with pytest.raises(TooLarge, match="100 values; send smaller ones"):
        read_posted(lines(rows(10, tags=list("abcdefg"))), SIDES, NOW)


def test_a_body_is_read_across_its_windows(monkeypatch):
    monkeypatch.setattr(posted, "MAX_ROW_BYTES", 200)
    given = [json.dumps(one, ensure_ascii=False) for one in rows(30, reply="😀é" * 9)]
    body = ("\n" * 500).join(given).encode()
    assert [one.outcome.text for one in read_posted(body, SIDES, NOW)] == ["😀é" * 9] * 30
    with pytest.raises(InputError, match="line 14502: is not UTF-8"):
        read_posted(body + b"\n\xff", SIDES, NOW)


def test_a_table_with_semicolons_has_decimal_commas(send, inbox, tmp_path):  # noqa: F811
    header = "side;prompt;reply;grade;temperature;top_p;max_tokens;at\n"
    cells = "reference;Q;A;{};0,7;0,95;1.024;1700000000,5\n"
    flags = "--column", "scores.grade=grade"
    (path := tmp_path / "a.csv").write_text(header + cells.format("1,250"))
    send(*flags, path=path)
    path.write_text(header + "".join(map(cells.format, ["1,250", "0,5", "-1.000,5", "50%", ""])))
    send(*flags, path=path)
    assert [one["grade"] for one in inbox.column("scores")] == [1.25, 0.5, -1000.5, 0.5, None]
    first = next(iter(inbox.posted.values()))
    assert first.prompt.generation == {"temperature": 0.7, "top_p": 0.95, "max_tokens": 1024}
    assert first.at == THEN + 0.5
    path.write_text("id;side;reply;scores.grade\nnamed;reference;A;0,25\n")
    send(path=path)
    assert inbox.rows[-1]["scores"] == {"grade": 0.25}
    path.write_text("id;side;reply;grade\nr;reference;A;1,250\n")
    assert "a.csv:2: grade is '1,250'" in send(*flags, path=path, status=2)
    send(*flags, "--decimal", ".", path=path)
    assert inbox.rows[-1]["scores"] == {"grade": 1250}
    path.write_text("side;reply;grade\nreference;A;good\n")
    assert "grade is 'good'; write a number" in send(*flags, path=path, status=2)


def test_init_reads_a_temperature_with_a_decimal_comma(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = "".join(f"Question {number}?;Answer {number};0,7;1.024\n" for number in range(30))
    (tmp_path / "log.csv").write_text("prompt;reply;temperature;max_tokens\n" + cells)
    assert cli("init", "p.yaml", "--from-logs", "log.csv").status == 0
    generation = load_policy(tmp_path / "p.yaml").policy.generation
    assert (generation.temperature, generation.max_tokens) == (0.7, 1024)
