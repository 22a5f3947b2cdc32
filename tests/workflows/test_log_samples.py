"""These tests check that logs of any size are sampled evenly, and always alike."""

import csv
import gzip
import io
import json
import tracemalloc
from collections import Counter

import openpyxl
import pyarrow
import pytest
import yaml
from pyarrow.parquet import write_table

from monitor.config.policy import PromptSource
from monitor.datasets import logs
from monitor.domain.errors import InputError
from monitor.files import raw_rows, sampling, source
from monitor.policy import prompt_sets
from monitor.policy.prompt_sets import read_prompts
from monitor.workflows.init import from_logs
from tests.support.helpdesk import write_rows

WORDS = {"refund": "money back please", "delivery": "where is my parcel", "login": "lost password"}


def exchanges(count, asked="prompt", said="reply"):
    """Return a log in which each kind of request has a third to itself."""
    kinds = [list(WORDS)[3 * n // count] for n in range(count)]
    return [
        {"id": f"{n}", asked: f'{WORDS[kind]},\n"é" {n}', said: f"{kind}!", "intent": kind}
        for n, kind in enumerate(kinds)
    ]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(rows):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
    writer.writeheader()
    writer.writerows(rows)
    return "Exported today\r\n" + file.getvalue()


def write_workbook(path, rows):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Log")
    for cells in (rows[0], *(row.values() for row in rows)):
        sheet.append(list(cells))
    book.save(path)


def text(write, encoding="utf-8"):
    def save(path, rows):
        data = write(rows).encode(encoding)
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)

    return save


WRITERS = {
    "log.jsonl": text(as_lines),
    "log.jsonl.gz": text(as_lines),
    "log": text(as_lines, "utf-16"),
    "log.json": text(json.dumps, "utf-8-sig"),
    "log.json.gz": text(lambda rows: json.dumps({"next": [], "data": rows, "n": 1}, indent=1)),
    "log.csv": text(as_csv, "utf-8-sig"),
    "log.csv.gz": text(as_csv),
    "log.parquet": lambda path, rows: write_table(pyarrow.Table.from_pylist(rows), path, 100),
    "log.xlsx": write_workbook,
}


@pytest.fixture
def small_limits(monkeypatch):
    """A log is too large at 300 prompts, and its sample has 100 rows."""
    for module in (from_logs, prompt_sets, sampling):
        monkeypatch.setattr(module, "SAMPLE_ROWS", 100)
    for module in (logs, prompt_sets):
        monkeypatch.setattr(module, "MAX_PROMPTS", 300)


def read(path, **keys):
    return read_prompts(PromptSource(path=path.name, logged=True, **keys), path.parent)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_sample_from_all_over_the_log(tmp_path, small_limits, name):
    rows = exchanges(600)
    WRITERS[name](tmp_path / name, rows)
    found = read(tmp_path / name)
    assert found.prompts == read(write_rows(tmp_path / "other.jsonl", rows)).prompts
    assert len(found.prompts) == 100 and "100 of its 600 rows" in found.notes[0]
    assert all(prompt.text == rows[int(prompt.id)]["prompt"] for prompt in found.prompts)
    assert min(Counter(prompt.logged.text for prompt in found.prompts).values()) > 20


@pytest.mark.parametrize("name", ["log.csv.gz", "log.json", "log.parquet", "log.xlsx"])
def test_init_finds_columns_and_kinds_in_a_sample(cli, tmp_path, small_limits, monkeypatch, name):
    WRITERS[name](tmp_path / name, exchanges(600, "question", "answer"))
    passes, fill = [], sampling._fill
    monkeypatch.setattr(sampling, "_fill", lambda *arguments: passes.append(fill(*arguments)))
    done = cli("init", tmp_path / "gate", "--from-logs", tmp_path / name, "--json")
    assert (done.json["prompts"], sorted(done.json["groups"])) == (100, sorted(WORDS))
    assert "100 of its 600 rows" in done.json["warnings"][0] and len(passes) == 1
    checked = cli("check", tmp_path / "gate/policy.yaml")
    assert checked.status == 0 and "sample" in checked.out + checked.err


@pytest.mark.slow
def test_init_takes_a_log_over_the_limit_of_prompts(cli, tmp_path):
    log = write_rows(tmp_path / "log.jsonl", exchanges(200_001))
    done = cli("init", tmp_path, "--from-logs", log, "--json")
    assert done.status == 0, done.err
    assert (done.json["prompts"], sorted(done.json["groups"])) == (10_000, sorted(WORDS))


def test_a_log_within_the_limit_is_read_whole(tmp_path, small_limits):
    found = read(write_rows(tmp_path / "log.jsonl", exchanges(300)))
    assert (len(found.prompts), found.notes) == (300, ())


def test_a_log_without_replies_is_sampled_too(cli, tmp_path, small_limits):
    (tmp_path / "log.txt").write_text("".join(f"Where is order {n}?\n" for n in range(600)))
    said = cli("init", tmp_path, "--from-logs", tmp_path / "log.txt", "--json").json
    assert (said["prompts"], said["logged"]) == (100, False) and "sample" in said["warnings"][0]
    assert yaml.safe_load((tmp_path / "policy.yaml").read_text())["prompts"]["sample"] == 100


def test_a_batchs_requests_and_replies_are_drawn_together(cli, tmp_path, small_limits):
    names = [f"é-{n}" for n in range(600)]
    asked = [{"custom_id": name, "body": {"model": "m", "prompt": name}} for name in names]
    said = [
        {"custom_id": name, "response": {"body": {"choices": [{"message": {"content": name}}]}}}
        for name in reversed(names)
    ]
    (output := tmp_path / "out.jsonl").write_text(as_lines(said))
    requests = write_rows(tmp_path / "in.jsonl", asked)
    both = write_rows(tmp_path / "both.jsonl", asked + said)
    for found, count in ((read(requests, replies="out.jsonl"), 100), (read(both), 50)):
        assert [prompt.text == prompt.logged.text for prompt in found.prompts] == [True] * count
        assert not any("left out" in note for note in found.notes)
    done = cli("init", tmp_path, "--from-logs", output, "--from-logs", requests, "--json")
    assert (done.json["prompts"], done.json["logged"]) == (100, True)


def test_a_custom_id_that_many_rows_share_does_not_decide_the_sample(tmp_path, small_limits):
    rows = [row | {"custom_id": "shop"} for row in exchanges(600)]
    assert len(read(write_rows(tmp_path / "log.jsonl", rows)).prompts) == 100


def test_rows_that_give_too_many_prompts_are_thinned_further(tmp_path, small_limits):
    turns = [{"role": role, "content": role} for role in ("user", "assistant")] * 5
    log = write_rows(tmp_path / "log.jsonl", [{"messages": turns}] * 200)
    found = read(log, every_turn=True)
    assert 50 < len(found.prompts) <= 300 and "of its 200 rows" in found.notes[0]


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("log.jsonl", lambda n: f":{n + 1}"),
        ("log.csv", lambda n: f":{2 * n + 3}"),
        ("log.json", lambda n: f": item {n + 1}"),
        ("log.parquet", lambda n: f": row {n + 1}"),
        ("log.xlsx", lambda n: f": sheet 'Log', row {n + 2}"),
    ],
)
def test_a_row_of_a_sample_is_named_by_its_place_in_the_log(tmp_path, name, place):
    path, rows = tmp_path / name, exchanges(60)
    WRITERS[name](path, rows)
    number = int(read(path, sample=10).prompts[5].id)
    rows[number]["reply"] = ""
    WRITERS[name](path, rows)
    assert read(path, sample=10).notes[1].endswith(f"({path}{place(number)})")


def test_a_broken_line_of_a_sample_is_named_by_its_place_in_the_log(tmp_path):
    path = write_rows(tmp_path / "log.jsonl", exchanges(60))
    number, lines = int(read(path, sample=10).prompts[5].id), path.read_text().splitlines()
    lines[number] = "{"
    path.write_text("\n".join(lines))
    assert read(path, sample=10).notes[-1].endswith(f"log.jsonl:{number + 1})")


def test_json_on_one_long_line_is_read_and_a_truncated_one_refused(tmp_path, monkeypatch):
    for module in (raw_rows, source):
        monkeypatch.setattr(module, "MAX_ROW_CHARS", 1000)
    (path := tmp_path / "log.json").write_text(whole := json.dumps(exchanges(60)))
    assert (len(read(path).prompts), read(path).notes) == (60, ())
    path.write_text(whole[:-20])
    with pytest.raises(InputError, match="is not valid JSON at or after item 60"):
        read(path)


def test_long_rows_make_a_smaller_sample_however_far_the_log_inflates(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "FREE_BYTES", 1 << 20)
    monkeypatch.setattr(sampling, "_MIN_BYTES", 1 << 20)
    path = tmp_path / "log.jsonl.gz"
    path.write_bytes(
        gzip.compress(as_lines([{"prompt": "x" * 100_000, "reply": "A"}] * 300).encode())
    )
    tracemalloc.start()
    try:
        found, (_, peak) = read(path, sample=100), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(found.prompts) == 10 and peak < 28 << 20
