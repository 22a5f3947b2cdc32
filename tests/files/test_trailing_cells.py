"""These tests read tables whose rows have more cells than their header."""

import openpyxl
import pytest

from monitor.datasets.exchanges import log_layout
from monitor.datasets.labels import read_labels
from monitor.datasets.logs import read_log
from monitor.datasets.prompts import load_prompts
from monitor.files.rows import read_rows
from monitor.workflows.compare.api import compare

LOG = [["prompt", "reply", "id", "topic"]]
LOG += [[f"question {n}", f"answer {n}", str(n), ("billing", "login")[n % 2]] for n in range(12)]
REPEATS = [["id", "score"], *([str(n // 2), str(n % 2)] for n in range(20))]
READERS = {
    "prompts": (LOG, lambda path: load_prompts(str(path), unread=set())),
    "labels": (LOG, lambda path: read_labels(path, {}, None)),
    "log": (LOG, lambda path: read_log("log", read_rows(path, log_layout({}, None)), {})),
    "repeats": (REPEATS, lambda path: compare(path, path).to_json()),
}


@pytest.mark.parametrize("reader", READERS)
def test_trailing_commas_change_nothing(tmp_path, reader):
    rows, read = READERS[reader]
    header, *lines = map(",".join, rows)
    path = tmp_path / "a.csv"
    path.write_text("\n".join([header, *lines]))
    clean = read(path)
    path.write_text("\n".join([header, *(f"{line},," for line in lines)]))
    assert read(path) == clean


@pytest.mark.parametrize("reader", READERS)
def test_the_cell_beside_a_workbooks_table_changes_nothing(tmp_path, reader):
    rows, read = READERS[reader]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, rows)))
    assert read(tmp_path / "a.xlsx") == read(tmp_path / "a.csv")
