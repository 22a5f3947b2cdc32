"""These tests read text files as people and spreadsheets save them."""

import json

import pytest

from monitor import InputError
from monitor.datasets.pairs import PairFile
from monitor.datasets.prompts import load_prompts
from monitor.files import source

TEXT = 'Où, "猫"; 😀\u2028\x85\x0c!'
QUOTED = '"' + TEXT.replace('"', '""') + '"'
ROWS = [{"prompt": TEXT}, {"prompt": "two"}]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8", newline="\n"):
        (tmp_path / name).write_bytes(text.replace("\n", newline).encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"prompts": [TEXT, "two"]})),
        ("a.jsonl", "\n".join(json.dumps({"prompt": {"text": row["prompt"]}}) for row in ROWS)),
        ("a.csv", f"id,prompt\n1,{QUOTED}\n2,two\n"),
        ("a.csv", f"sep=;\nMy prompts;\n;\n ID ;Prompt\n1;{QUOTED}\n;\n2;two"),
        ("a.csv", f"prompt\n{QUOTED}\ntwo"),
        ("a.tsv", f"PROMPT\tnotes\n{QUOTED}\tx\ntwo\t\n"),
        ("a.txt", f"{TEXT}\n\ntwo\n"),
    ],
)
def test_prompts_read_alike(write, name, text):
    for encoding in ENCODINGS:
        for newline in ("\n", "\r\n", "\r"):
            prompts = load_prompts(str(write(name, text, encoding, newline)))
            assert [prompt.text for prompt in prompts] == [TEXT, "two"], (encoding, newline)


@pytest.mark.parametrize(
    "text",
    [
        "reference,candidate\n1234.5,-0.125\n",
        "Candidate;Reference\n-0,125;1234,5\n",
        "reference;candidate\n1.234,5;−0,125\n",
        'reference, candidate\n"1,234.5", -12.5%\n',
        "Run 7\n\nreference\tcandidate\n1\xa0234,5\t-1,25E-1\n\t\n",
    ],
)
def test_numbers_read_alike(write, text):
    assert list(PairFile(write("a.csv", text)).scores()) == [(1234.5, -0.125)]


def test_an_ambiguous_number_is_settled_by_the_file_or_by_an_option(write):
    head = "reference;candidate\n1,234;2\n"
    assert next(PairFile(write("a.csv", head + "0,5;1")).scores()) == (1.234, 2)
    assert next(PairFile(write("a.csv", head), decimal=".").scores()) == (1234, 2)


def test_columns_and_encoding_can_be_named(write):
    path = write("a.csv", "Alt,Neu\ngrün,blau\n", "cp1252")
    ((_, pair),) = PairFile(path, {"reference": "alt", "candidate": "neu"}, "cp1252").replies()
    assert pair.reference.text == "grün"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "reference;candidate\n1,234;2\n", ":2: reference is '1,234', which may be"),
        ("a.csv", "reference;candidate\n0,5;0.5\n", ":2: candidate is '0.5', but this file's"),
        ("a.csv", "reference,candidate\n0,5,0,7\n", ":2: has 4 cells, but the header has 2"),
        ("a.csv", "reference,candidate\n1,2\n1,nan\n", ":3: candidate is 'nan', not a finite"),
        ("a.csv", 'reference,candidate\n"1,2\n3,4\n', ":2: is not valid CSV"),
        ("a.csv", "reference,candidate,Reference\n1,2,3\n", ":1: has two 'reference' columns"),
        ("a.csv", "old,new\n1,2\n", "no header with 'reference' and 'candidate'"),
        ("a.csv", "reference,candidate\n", "holds no pairs"),
        ("a.csv", "reference,candidate\n1,é\n", ":2: is not valid utf-8"),
        ("a.xlsx", "PK\x03\x04", "is a workbook"),
        ("a.jsonl", '{"reference": 1, "candidate": 2}\n{"reference": 1', ":2: is not valid JSON"),
        ("a.jsonl", '{"reference": 1, "reference": 2}', ":1: the key 'reference' stands twice"),
        ("a.jsonl", '{"reference": 1, "candidate": null}', ":1: candidate is 'None'"),
        ("a.jsonl", '{"reference": [1], "candidate": [1, 2]}', ":1: the scores differ in length"),
        ("a.jsonl", '{"a": ' + "[" * 5000, "nested over 32 levels"),
        ("a.jsonl", "x" * 20_000, ":1: is over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_names_its_line_and_cause(write, monkeypatch, name, text, message):
    monkeypatch.setattr(source, "MAX_ROW_CHARS", 10_000)
    with pytest.raises(InputError) as error:
        list(PairFile(write(name, text, "latin-1")).scores())
    assert name in str(error.value) and message in str(error.value)


def test_pair_files_stream(write):
    scores = PairFile(write("a.csv", "reference,candidate\n" + "1,2\n" * 1000 + "broken")).scores()
    assert next(scores) == (1, 2)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_without_a_byte_order_mark_opens_or_asks_for_its_encoding(write, encoding):
    (prompt,) = load_prompts(str(write("a.txt", "Écris: кот\n", encoding)))
    assert prompt.text == "Écris: кот"
    unclear = str(write("b.txt", "Кто ты, и что?\n", encoding))
    if "16" in encoding:
        with pytest.raises(InputError, match=r"b\.txt:1: .* set the encoding option"):
            load_prompts(unclear)
    assert load_prompts(unclear, encoding=encoding)[0].text == "Кто ты, и что?"
