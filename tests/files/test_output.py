"""These tests check that an output file is complete or absent.

A limit on the size of files stands in for a full disk.
"""

import os
import resource
import threading
from contextlib import contextmanager
from unittest import mock

import pytest

from monitor.files.output import write_atomically


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        # Python would otherwise keep a truncated bytecode file.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def test_init_leaves_no_truncated_policy(cli, folder):
    with room_for(300):
        failed = cli("init", folder / "policy.yaml")
    assert failed.status and "policy.yaml" in failed.err and not list(folder.iterdir())


@pytest.mark.slow
def test_export_leaves_no_truncated_file(cli, database, staged, folder):
    staged(script=lambda *_: "word " * 2000).play(2)
    with room_for(200_000):
        failed = cli("export", "bot", "--out", folder / "pairs.jsonl", "--state", database.location)
    assert failed.status == 4 and "pairs.jsonl" in failed.err and not list(folder.iterdir())


def test_compare_keeps_the_earlier_report(cli, tmp_path, folder):
    (run := tmp_path / "run.csv").write_text("id,score\na,1\nb,0\n")
    (report := folder / "report.html").write_text("earlier")
    with room_for(2000):
        failed = cli("compare", run, run, "--epsilon", 0.1, "--report", report)
    assert failed.status == 4 and "report.html" in failed.err
    assert [path.read_text() for path in folder.iterdir()] == ["earlier"]


def test_a_link_a_mode_and_a_pipe_stay_what_they_are(folder):
    private, link, pipe, read = folder / "private", folder / "link", folder / "pipe", []
    private.touch(0o600)
    link.symlink_to(private)
    write_atomically(link, "new")
    assert link.is_symlink() and (private.read_text(), private.stat().st_mode & 0o777) == (
        "new",
        0o600,
    )
    os.mkfifo(pipe)
    (reader := threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)).start()
    write_atomically(pipe, "piped")
    reader.join(10)
    assert read == ["piped"] and pipe.is_fifo()
