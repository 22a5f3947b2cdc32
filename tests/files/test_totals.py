"""These tests cover the rows of totals with which people close a sheet."""

import json

import pytest

from monitor import InputError
from monitor.datasets.pairs import PairFile
from monitor.datasets.prompts import load_prompts

BODY = "a,1,0\nb,1,1\nc,0,1\nd,1,0\n"
PAIRS = [(1, 0), (1, 1), (0, 1), (1, 0)]


@pytest.fixture
def pairs(tmp_path):
    def pairs(text, name="a.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return PairFile(tmp_path / name)

    return pairs


@pytest.mark.parametrize("first", ["id", "item", ""])
@pytest.mark.parametrize(
    "end",
    [
        "Total,3,2",
        "GRAND TOTAL:,3,2\n,,\n\n",
        "Sum,3,2",
        'Average,"0,75","0,5"',
        "Mean score,75%,50%",
        "Avg (n=4),0.8,0.5",
        "Total,,",
        "\nMin,0,0\nTotal,3,2\nMean,0.75,0.5\nStd,0.5,0.58\nFrom run 7,,",
    ],
)
def test_a_closing_total_is_no_pair(pairs, first, end):
    file = pairs(f"{first},reference,candidate\n{BODY}{end}")
    assert list(file.scores()) == PAIRS and len(list(file.replies())) == 4


def test_the_label_may_be_in_any_column_and_format(pairs):
    assert len(list(pairs("reference,candidate,note\n1,0,\n1,1,\n2,1,Total").scores())) == 2
    rows = [("a", 1, 0), ("b", 1, 1), ("Total", 2, 1)]
    lines = (json.dumps({"item": a, "reference": b, "candidate": c}) for a, b, c in rows)
    assert list(pairs("\n".join(lines), "a.jsonl").scores()) == PAIRS[:2]


@pytest.mark.parametrize(
    "text",
    [
        f"id,reference,candidate\n{BODY}Total,30,20",
        f"task,reference,candidate\n{BODY}sum,1,0",
        f"id,reference,candidate\n{BODY},3,2",
        f"item,reference,candidate\n{BODY},0.75,0.5",
        f"prompt,reference,candidate\n{BODY}Total,3,2",
        f"prompt,reference,candidate\n{BODY}Total,0,1",
        f"id,reference,candidate\n{BODY}e,Total,2",
        "id,prompt,reference,candidate\n1,a,1,0\n2,b,1,1\nTotal,both questions,2,1",
        "question,reference,candidate\na,1,0\nb,1,0\nTotal,1,0",
        "reference,candidate\n" + "1,1\n0,1\n" * 3 + "3,6",
    ],
)
def test_a_row_that_may_be_either_is_named(pairs, text):
    line = text.count("\n") + 1
    with pytest.raises(InputError, match=rf"a\.csv:{line}: .* may be a closing total"):
        list(pairs(text).replies())


@pytest.mark.parametrize(
    "text",
    [
        "prompt,reference,candidate\nHi,a,b\nTotal,Of what?,Sum",
        "prompt,reference,candidate\nHi,a,b\nSay total,Total,3",
        "kind,prompt,reference,candidate\nadd,a,1,0\nadd,b,1,1\ntotal,Add these,0,1",
        "id,reference,candidate\n1,a,b\n2,Total,Total",
        "prompt,reference,candidate\na,1,0\nTotal,1,0\nb,0,0",
        "level,reference,candidate\naverage,1,0\nhard,1,2\naverage,1,1",
        "level,reference,candidate\nhard,1,0\naverage,1,1\naverage,0,1",
        f"user,reference,candidate\n{BODY}Max,1,1",
        "reference,candidate\n0,0\n1,1\n2,2\n3,3",
    ],
)
def test_a_true_last_row_is_kept(pairs, text):
    assert len(list(pairs(text).replies())) == text.count("\n")


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("prompt\nHi\nTotal", "Total"),
        ("id,prompt,expected\n1,Hi,\n2,Total,42", "Total"),
        ("id,prompt\n1,Hi\nsum,Add 2 and 3", "Add 2 and 3"),
        ("prompt,expected\n7,prime\n12,sum", "12"),
        ("id,prompt\n1,7\n2,8\n,15", "15"),
        ("id,prompt\n1,Hi\n2,Bye\nTotal,2", "Bye"),
    ],
)
def test_prompt_files_lose_only_a_count(pairs, text, last):
    assert load_prompts(str(pairs(text).path))[-1].text == last
