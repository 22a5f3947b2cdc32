"""These tests read gzip, Parquet and workbooks, and pipes that carry any format."""

import gzip
import io
import json
import os
import random
import sys
import threading
import tracemalloc
import zipfile
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from monitor import InputError, Prompt
from monitor.betting.shift_test import ShiftTest
from monitor.cli.pairfile import is_pair_file
from monitor.datasets import corpus
from monitor.datasets.pairs import PairFile
from monitor.datasets.prompts import load_prompts
from monitor.files import pipes, source
from monitor.files.formats import jsons, workbook
from monitor.files.formats import parquet as parquet_format
from monitor.policy.loaded import load_policy
from monitor.workflows.replay.ordering import replay_file
from tests.support import write_policy

SIDE = {"api": "openai", "url": "http://127.0.0.1:1/v1", "model": "m"}
HEADER = ["id", "reference", "candidate"]
SHEET = "xl/worksheets/sheet1.xml"


def parquet(rows, **options):
    table = pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else pyarrow.table(rows)
    pyarrow.parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def xlsx(*sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"S{number}")
        sheet.sheet_state = "hidden" if number in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def patched(data, old, new):
    """Return the workbook with a replacement in the XML of its first sheet."""
    with (
        zipfile.ZipFile(io.BytesIO(data)) as before,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as after,
    ):
        assert old in before.read(SHEET)
        for name in before.namelist():
            part = before.read(name)
            after.writestr(name, part.replace(old, new) if name == SHEET else part)
    return file.getvalue()


def saved(rows, suffix):
    if suffix.endswith(".gz"):
        return gzip.compress(saved(rows, suffix.removesuffix(".gz")))
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    items = ("- " + "\n  ".join(f"{k}: {v}" for k, v in row.items()) for row in rows)
    return {
        ".csv": lambda: "".join(",".join(map(str, row)) + "\n" for row in table).encode(),
        ".jsonl": lambda: "\n".join(map(json.dumps, rows)).encode(),
        ".json": lambda: json.dumps(rows, indent=1).encode("utf-16"),
        ".yaml": lambda: "\n".join(items).encode(),
        ".parquet": lambda: parquet(rows, row_group_size=100),
        ".xlsx": lambda: xlsx(table),
    }[suffix]()


@pytest.fixture
def file(tmp_path):
    def file(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return file


@pytest.fixture
def fifo(tmp_path):
    def fifo(data):
        def feed():
            with suppress(BrokenPipeError), path.open("wb") as pipe:
                pipe.write(data)

        os.mkfifo(path := tmp_path / f"fifo{len(list(tmp_path.iterdir()))}")
        threading.Thread(target=feed, daemon=True).start()
        return path

    return fifo


@pytest.mark.parametrize(
    "suffix",
    [".csv", ".jsonl", ".json", ".yaml", ".parquet", ".xlsx", ".csv.gz", ".jsonl.gz", ".json.gz"],
)
def test_every_format_reads_alike_from_a_file_and_from_a_pipe(file, fifo, suffix):
    rows = [
        {"id": n, "prompt": f"Où est {n}?", "text": f"t{n}", "reference": n / 8, "candidate": -1}
        for n in range(300 if suffix in (".csv", ".parquet", ".jsonl.gz") else 30)
    ]
    data = saved(rows, suffix)
    for path in (lambda: file(f"A{suffix.upper()}", data), lambda: fifo(data)):
        wanted = tuple(Prompt.of(row["prompt"], id=str(row["id"])) for row in rows)
        assert load_prompts(str(path())) == wanted
        pairs = PairFile(path())
        assert list(pairs.scores()) == [(row["reference"], -1) for row in rows]
        assert tuple(pair.prompt for _, pair in pairs.replies()) == wanted
        assert corpus.read_corpus(path()) == [row["text"] for row in rows]
    assert is_pair_file(f"a{suffix}") is (suffix != ".yaml")


def test_a_pipe_of_texts_is_told_by_its_lines(fifo):
    for data in (b"One.\nTwo, too.\n", b'["One.",\n"Two, too."]', b"set:\n- One.\n- Two, too.\n"):
        assert [prompt.text for prompt in load_prompts(str(fifo(data)))] == ["One.", "Two, too."]
    with pytest.raises(InputError, match="no header with 'prompt'"):
        load_prompts(str(fifo(b"topic,question\nfood,Why salt?\n")))
    with pytest.raises(InputError, match=":1: is not valid JSON"):
        load_prompts(str(fifo(b'// exported\n{"prompt": "One."}\n')))
    assert len(load_prompts(str(fifo(b"Add 1,2\nAdd 3,4\n")))) == 2


def test_the_search_for_a_decimal_mark_takes_no_rows_from_a_pipe(fifo):
    data = b"reference;candidate\n" + b"1,250;2\n" * 3000 + b"0,5;1\n"
    assert list(PairFile(fifo(data)).scores()) == [(1.25, 2)] * 3000 + [(0.5, 1)]


@pytest.mark.parametrize(
    "command",
    [["replay", "--shuffle"], ["report"], ["report", "--scorer", "length"], ["calibrate"]],
    ids=" ".join,
)
def test_a_command_gives_the_same_for_a_pipe(cli, file, fifo, monkeypatch, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("monitor.betting.calibration.SIMULATION", {"default": (1, 100)})
    rows = [{"id": "x" * 99, "reference": n % 7, "candidate": n % 11} for n in range(200)]
    pipe = fifo(data := saved(rows, ".csv")).name
    through = cli(*command, pipe, "--json")
    (tmp_path / pipe).unlink()
    assert json.loads(through.out) == json.loads(cli(*command, file(pipe, data).name, "--json").out)


def test_a_policy_keeps_the_prompts_that_came_through_a_pipe(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, b"One.\nTwo.\n")
    os.close(writing)
    policy = write_policy(tmp_path, SIDE, SIDE, prompts=f"/dev/fd/{reading}")
    assert [len(load_policy(policy).prompts) for _ in range(2)] == [2, 2]
    os.close(reading)


def test_a_pipe_has_a_limit(fifo, monkeypatch):
    monkeypatch.setattr(pipes, "MAX_PIPE_BYTES", 100_000)
    with pytest.raises(InputError, match="limit for a pipe"):
        load_prompts(str(fifo((b"x" * 999 + b"\n") * 200)))
    with pytest.raises(InputError, match="limit for a pipe"):  # The sampler's try is not the last.
        load_prompts(str(fifo((b"x" * 999 + b"\n") * 200)), sample=10)


def test_parquet_holds_nested_values_and_nulls(file):
    user, system = {"role": "user", "content": "Hi"}, {"role": "system", "content": "Be kind"}
    columns = {
        "prompt": ["Hum", None, None],
        "messages": [None, None, [{**system, "name": "house"}, user]],
        "id": [date(2024, 1, 2), None, None],
        "answers": [{"text": [Decimal("1.10")]}, None, {"text": []}],
        "picture": [b"\xff", None, None],
    }
    path = file("a.parquet", parquet(columns))
    first, second = load_prompts(str(path), columns={"expected": "answers.text"})
    assert first == Prompt.of("Hum", id="2024-01-02", expected=("1.10",))
    assert second == Prompt(({**system, "name": "house"}, user))
    path = file("b.parquet", parquet([{"conversation": [{**user, "toxic": False}]}]))
    assert load_prompts(str(path)) == (Prompt.of("Hi"),)


def test_a_workbook_as_people_keep_it(file):
    rows = [
        *(["Run 7"], [], [None, " ID", "Reference", "Candidate", "Prompt"]),
        [None, 1, 0.25, True, "a_x000D_\nb", None, "a note"],
        [None, None, None, None, None, None, "another"],
        [None, datetime(2024, 1, 2), "0,5", "=1+1"],
        *([], [None, "Total", 0.75, 3], [None] * 5),
    ]
    data = xlsx([["Read me"]], rows, [HEADER, [1, 9, 9]], hidden=[3])
    with pytest.raises(InputError, match="sheet 'S2', row 6: D6 is a formula that was saved"):
        list(PairFile(file("a.xlsx", data)).scores())
    data = patched(xlsx(rows, [["Read me"]]), b"<f>1+1</f><v></v>", b"<f>1+1</f><v>2</v>")
    pairs = PairFile(
        file("a.xlsx", patched(data, b'<dimension ref="A1:G9"', b'<dimension ref="A1"'))
    )
    assert list(pairs.scores()) == [(0.25, 1), (0.5, 2)]
    prompts = [pair.prompt for _, pair in pairs.replies()]
    assert prompts == [Prompt.of("a\nb", id="1"), Prompt.of("", id="2024-01-02")]


def test_an_empty_cell_of_a_workbook_is_an_empty_reply(file):
    data = xlsx([HEADER, [1, "=A1", "b"], [2, "a"]])
    data = patched(data, b'"B2"><f>A1</f>', b'"B2" t="str"><f>""</f>')
    data = patched(data, b"</row></sheetData>", b'<c r="C3" s="0"/></row></sheetData>')
    replies = [pair.outcomes for _, pair in PairFile(file("a.xlsx", data)).replies()]
    assert [(x.text, y.text) for x, y in replies] == [("", "b"), ("a", "")]


ROW = [{"reference": 1, "candidate": 2}]
CSV = gzip.compress(b"reference,candidate\n" + b"".join(b"%d,2\n" % n for n in range(999)))
BOOK = xlsx([HEADER, [1, 2, 3]])
END = b"</sheetData>"
BAD = {
    "cut.csv.gz": (CSV[:-20], "is a gzip archive that is cut off or damaged"),
    "sum.csv.gz": (CSV[:-8] + bytes(8), "is a gzip archive that is cut off or damaged"),
    "bits.csv.gz": (CSV[:10] + b"\xff" * 99, "is a gzip archive that is cut off or damaged"),
    "twice.csv.gz": (gzip.compress(CSV), "unpack it"),
    "rows.csv.gz": (gzip.compress(b"reference,candidate\n" + b"1,2\n" * 10**6), "inflates past"),
    "line.csv.gz": (gzip.compress(b"x" * 200_000), ":1: is over the limit of 100,000 characters"),
    "blank.csv.gz": (CSV + gzip.compress(b",\n\n" * 999), "limit of 1,000 blank lines"),
    "big.json.gz": (saved(ROW * 2000, ".json.gz"), "over the 64 MiB limit for JSON"),
    "a.csv.zst": (b"\x28\xb5\x2f\xfd", "unpack it"),
    "cut.parquet": (parquet(ROW)[:-9], "is a Parquet file that is cut off or damaged"),
    "page.parquet": (b"PAR1" + bytes(30) + parquet(ROW)[34:], "cut off or damaged"),
    "null.parquet": (parquet([*ROW, {"reference": 1}]), "row 2: candidate is 'None'"),
    "nulls.parquet": (parquet([{"n": 1, **ROW[0]}, {"n": 2}]), "row 2: reference is 'None'"),
    "other.parquet": (
        parquet({"old": [1], "at": pyarrow.array([1], "timestamp[ns]")}),
        "keys: old",
    ),
    "cell.parquet": (parquet([{**ROW[0], "id": "x" * 200_000}]), "row 1: has a cell over"),
    "wide.parquet": (parquet({"id": ["x" * 2**21]}, compression="zstd"), "inflates past"),
    "same.parquet": (parquet([{**ROW[0], "id": "x" * 9999}] * 999), "its values inflate past"),
    "long.parquet": (parquet({"id": pyarrow.repeat(1, 10**6)}), "its values inflate past"),
    "blank.parquet": (parquet(ROW + [{}] * 1001), "row 1002: is over the limit of 1,000 blank"),
    "text.parquet": (b"reference,candidate\n1,2\n", "is text, and not what its name says"),
    "cut.xlsx": (BOOK[:-30], "is a workbook that is damaged"),
    "xml.xlsx": (patched(BOOK, END, b"<"), "is a workbook that is damaged"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
    "bomb.xlsx": (patched(BOOK, END, b"<row/>" * 10**6 + END), "inflates past the limit"),
    "far.xlsx": (
        patched(BOOK, END, b'<row r="4000000000"/>' + END),
        "past the limit of 1,000 rows",
    ),
    "two.xlsx": (xlsx([HEADER], [HEADER]), "the sheets 'S1', 'S2' each have"),
    "none.xlsx": (xlsx([["old", "new"]]), "no header with 'reference' and 'candidate'"),
    "error.xlsx": (xlsx([HEADER, [1, "#N/A", 1]]), "row 2: B2 holds the error #N/A"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_archive_is_refused_with_its_cause(file, monkeypatch, name):
    for module in (source, parquet_format, workbook):
        monkeypatch.setattr(module, "FREE_BYTES", 1 << 20)
        monkeypatch.setattr(module, "MAX_ROW_CHARS", 100_000)
    for module in (source, parquet_format):
        monkeypatch.setattr(module, "MAX_BLANK_LINES", 1000)
    monkeypatch.setattr(jsons, "MAX_JSON_BYTES", 100_000)
    monkeypatch.setattr(parquet_format, "MAX_REPETITION", 500)
    monkeypatch.setattr(workbook, "MAX_ROWS", 1000)
    with pytest.raises(InputError) as error:
        list(PairFile(file(name, BAD[name][0])).scores())
    assert name in str(error.value) and BAD[name][1] in str(error.value)


@pytest.mark.parametrize("suffix", [".jsonl.gz", ".parquet"])
def test_the_limit_of_a_corpus_counts_what_it_inflates_to(file, monkeypatch, suffix):
    monkeypatch.setattr(corpus, "MAX_BYTES", 10_000)
    path = file(f"a{suffix}", saved([{"text": "word " * 50}] * 99, suffix))
    with pytest.raises(InputError, match="over the limit of 64 MiB"):
        corpus.read_corpus(path)


@pytest.mark.parametrize(("extra", "module"), [("parquet", "pyarrow"), ("xlsx", "openpyxl")])
def test_a_missing_library_names_its_extra(file, monkeypatch, extra, module):
    path = file("a", saved(ROW, f".{extra}"))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install '\.\[{extra}\]'"):
        list(PairFile(path).scores())


@pytest.mark.parametrize("suffix", [".jsonl.gz", ".parquet"])
def test_an_archive_streams(file, suffix):
    rng = random.Random(0)
    rows = [{"reference": rng.randbytes(2000).hex(), "candidate": ""} for _ in range(2500)]
    if suffix == ".parquet":  # The file has one row group.
        data = parquet(rows, use_dictionary=False, write_batch_size=16)
    else:
        data = gzip.compress(saved(rows, ".jsonl"), 0)
    path, arrow = file(f"a{suffix}", data), pyarrow.total_allocated_bytes()
    tracemalloc.start()
    try:
        held = [pyarrow.total_allocated_bytes() - arrow for _ in PairFile(path).replies()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(held) == 2500 and peak + max(held) < len(data) / 2


def test_a_replay_without_history_keeps_nothing_for_each_pair(file):
    rows = [{"reference": n % 3, "candidate": n % 5, "candidate_finish": ""} for n in range(450)]
    rows[7]["candidate_finish"] = rows[440]["candidate_finish"] = "lost"
    pairs = PairFile(file("a.csv", saved(rows, ".csv")))
    full, bare = (
        replay_file(pairs, None, ShiftTest, "file", limit=300, history=kept).result
        for kept in (True, False)
    )
    assert (len(full.scores), len(bare.scores), len(bare.log_wealth)) == (300, 0, 0)
    assert (bare.evidence, bare.incomplete) == (full.evidence, 1)
    assert bare.means == full.means == [1, 898 / 448]
