"""This benchmark measures `init --from-logs` as it samples a log of a million rows in each format.

The baseline reads the first 200,000 rows in full, which are the most that a policy holds.
"""

import gzip
import json
import multiprocessing
import shutil
import tempfile
import time
from itertools import islice
from pathlib import Path

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from benchmarks.common import Table, arguments
from monitor.datasets.exchanges import log_layout
from monitor.datasets.logs import read_log
from monitor.datasets.prompts import MAX_PROMPTS
from monitor.files.rows import read_rows
from monitor.files.sampling import SAMPLE_ROWS, draw_sample
from monitor.files.source import FileSource
from monitor.workflows.init.from_logs import draft
from tests.support.exports import mebibytes, start_peak
from tests.support.helpdesk import KINDS, WORDS, question

NAMES = "log.jsonl", "log.jsonl.gz", "log.json", "log.csv", "log.parquet"


def write(folder, count):
    with (folder / "log.jsonl").open("w") as lines, (folder / "log.json").open("w") as listed:
        for number in range(count):
            row = {"id": f"r{number}", "prompt": question(number), "intent": KINDS[number % 5]}
            text = json.dumps(row | {"reply": " ".join(WORDS[number % 7 :] * 4)})
            lines.write(text + "\n")
            listed.write(("," if number else "[") + text)
        listed.write("]")
    with (
        (folder / "log.jsonl").open("rb") as plain,
        gzip.open(folder / "log.jsonl.gz", "wb") as file,
    ):
        shutil.copyfileobj(plain, file)
    table = pyarrow.json.read_json(folder / "log.jsonl")
    pyarrow.csv.write_csv(table, folder / "log.csv")
    pyarrow.parquet.write_table(table, folder / "log.parquet")


def sample(path):
    assert (
        len(draw_sample(FileSource(path), log_layout({}, None), SAMPLE_ROWS).drawn) == SAMPLE_ROWS
    )


def init(path):
    assert len(draft(path.with_name("policy.yaml"), [path], {}, None).groups) == len(KINDS)


def in_full(path):
    read_log(str(path), islice(read_rows(path, log_layout({}, None)), MAX_PROMPTS), {})


def measure(work, path):
    before, began = start_peak("self"), time.process_time()
    work(path)
    return f"{time.process_time() - began:.1f} s, {mebibytes('self', 'VmHWM') - before:,.0f} MiB"


def apart(function, *given):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, given)


def main():
    options = arguments(__doc__, rows=1_000_000)
    table = Table("samples", "log", "MiB", "drawing the sample", "all of init")
    with tempfile.TemporaryDirectory() as folder:
        apart(write, Path(folder), options.rows)
        for path in (Path(folder, name) for name in NAMES):
            found = (apart(measure, work, path) for work in (sample, init))
            table.row(path.name, f"{path.stat().st_size / 2**20:.0f}", *found)
        table.row("baseline", "", "", apart(measure, in_full, Path(folder, NAMES[0])))


if __name__ == "__main__":
    main()
