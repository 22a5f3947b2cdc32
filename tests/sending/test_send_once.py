"""`send` delivers each row once, through copies, edits and rotations, or else it fails."""

import bz2
import gzip
import json
import logging.handlers
import lzma
import random
from contextlib import closing

import pytest

from monitor.sending import bookmarks, tail
from tests.sending.test_send import add, log, said, send, text  # noqa: F401
from tests.support.sending import inbox_fixture  # noqa: F401
from tests.support.traffic import row

# ruff: noqa: F811


def chats(numbers, **fields):
    """Return rows without ids, each with a different request."""
    return [{"side": "reference", "prompt": f"Q{n}", "reply": f"A{n}", **fields} for n in numbers]


def votes(count, seed):
    """Return rows that have nothing but a side and a score."""
    choose = random.Random(seed).choice
    sides = ["reference", "candidate"]
    return [{"side": choose(sides), "scores": {"ok": choose([0, 1])}} for _ in range(count)]


def timed(rows, start=1_700_000_000):
    """Give the rows times, so that three share each second."""
    return [fields | {"at": start + index // 3} for index, fields in enumerate(rows)]


@pytest.fixture
def put(send, tmp_path):
    def put(name, rows, *flags, **keys):
        (path := tmp_path / name).write_text(text(*rows))
        return send(*flags, path=path, **keys)

    return put


PINGS = chats([0] * 81)
KINDS = {
    "chats": chats(range(100)),
    "repeated chats": chats(random.Random(0).choices(range(9), k=100)),
    "votes": votes(100, 0),
    "timed chats": timed(chats(range(100))),
    "timed equal rows": timed(chats([0] * 100)),
    "timed votes": timed(votes(100, 0)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_trimmed_copied_or_grown_counts_nothing_twice(put, kind):
    rows = KINDS[kind]
    assert put("a.log", rows[:80]) == {"accepted": 80}
    assert put("a.log", rows[1:80]) == {"duplicates": 79}
    assert put("a.log", rows[20:90]) == {"duplicates": 60, "accepted": 10}
    assert put("b.jsonl", rows) == {"duplicates": 90, "accepted": 10}
    assert put("b.jsonl", rows, "--from-start") == {"duplicates": 100}


@pytest.mark.parametrize("kind", ["chats", "timed chats", "timed equal rows"])
def test_a_row_whose_outcome_was_edited_is_the_same_row(put, kind):
    rows = [fields | {"prompt": "x" * 200 + fields["prompt"]} for fields in KINDS[kind]]
    put("a.log", rows)
    for index in (0, 50):
        rows[index] = rows[index] | {"reply": "mended", "scores": {"ok": 1}}
        assert put("a.log", rows) == {"duplicates": 100}


def test_without_the_record_a_trimmed_or_edited_copy_still_adds_nothing(put, monkeypatch, tmp_path):
    put("a.log", chats(range(100)))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    assert put("a.log", chats(range(1, 100), reply="mended")) == {"duplicates": 99}


@pytest.mark.parametrize("tuesday", ["monday.log", "tuesday.log"])
def test_daily_files_that_share_some_rows_are_both_taken(put, tuesday):
    put("monday.log", chats([0, 0, 0, *range(1, 80)]))
    assert put(tuesday, chats([0, 0, 0, 5, *range(80, 158)])) == {"accepted": 82}
    for day in range(2):
        assert put(tuesday, timed(PINGS, 1_700_000_000 + 86_400 * day)) == {"accepted": 81}
        dated = chats([0] * 81, date=f"2024-01-0{day + 1}")
        assert put(tuesday, dated) == {"accepted": 81}


DOUBTS = {
    "begin alike": (PINGS + chats([1]), PINGS + chats([2])),
    "one begins the other": (PINGS, PINGS + chats([2])),
    "equal rows, trimmed": (PINGS, PINGS[1:]),
    "other replies": (chats(range(50)), chats(range(50), reply="other")),
    "a row taken out": (chats(range(50)), chats([*range(20), *range(21, 50)])),
    "sorted": (chats(range(50)), chats(range(50)[::-1])),
    "votes": (votes(50, 1), votes(50, 2)),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_rows_that_cannot_be_told_apart_are_an_error_that_says_what_to_add(put, inbox, name):
    monday, tuesday = DOUBTS[name]
    put("monday.log", monday)
    for _ in range(2):
        error = " ".join(put("tuesday.log", tuesday, status=2).split())
        assert "add an `id` or an `at`" in error and "monday.log" in error
    assert len(inbox.rows) == len(monday)
    assert put("tuesday.log", tuesday, "--all-new") == {"accepted": len(tuesday)}


def test_files_that_are_joined_are_not_counted_again(put):
    put("monday.log", chats(range(50)))
    put("tuesday.log", chats(range(50, 100)))
    assert "which are new" in " ".join(put("week.log", chats(range(100)), status=2).split())


def test_an_export_that_differs_only_in_its_middle_is_read_again(put, inbox):
    edge = [row(reply="x" * 5000)]
    put("a.jsonl", [*edge, row(id="monday!"), *edge])
    assert put("a.jsonl", [*edge, row(id="tuesday"), *edge])["accepted"] == 1


PACK = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


class Rotating:
    """This log is rotated as logrotate does it. `name` gives an archive's name from its number,
    which is 1 for the latest, and from its day."""

    def __init__(self, path, name, copy=False, header=""):
        self.path, self._name, self._copy, self._header = path, name, copy, header
        self.archives = []
        path.write_text(header)

    def rotate(self):
        self.archives.append(self.path)
        for day, old in enumerate(self.archives):
            new = self.path.parent / self._name(len(self.archives) - day, day + 1)
            new.parent.mkdir(exist_ok=True)
            if new.suffix in PACK and new.suffix != old.suffix:
                new.write_bytes(PACK[new.suffix](old.read_bytes()))
                if old != self.path or not self._copy:
                    old.unlink()
            elif old == self.path and self._copy:
                new.write_bytes(old.read_bytes())
            elif old.exists():
                old.rename(new)
            self.archives[day] = new
        self.path.write_text(self._header)


SCHEMES = {
    "numbered": lambda number, day: f"app.log.{number}",
    "from zero": lambda number, day: f"app.log.{number - 1}",
    "numbered upwards": lambda number, day: f"app.{day}.log",
    "compressed later": lambda number, day: f"app.log.{number}" + ".gz" * (number > 1),
    "dated": lambda number, day: f"app.log-202601{day:02}.xz",
    "dated within": lambda number, day: f"app-2026-01-{day:02}T00-00-00.000.log",
    "in a folder": lambda number, day: f"old/app.log.{number}.bz2",
}


@pytest.mark.parametrize("copy", [False, True], ids=["renamed", "copied and cut"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_log_that_is_rotated_many_times_loses_no_row(send, inbox, log, scheme, copy):
    writer, numbers = Rotating(log, SCHEMES[scheme], copy), iter(range(1000))

    def write(rotations):
        for _ in range(rotations):
            add(log, text(*chats([next(numbers), next(numbers)])))
            writer.rotate()

    write(2)  # These rows are from before the first run.
    send()
    write(2)
    assert send() == {"accepted": 4}
    add(log, text(*chats([next(numbers)])))
    send()
    log.with_name("app-errors.log").write_text(said("other"))
    write(5)
    writer.rotate()  # An empty archive is no gap.
    write(6)
    add(log, text(*chats([next(numbers)])))
    assert (send(), send()) == ({"accepted": 23}, {})
    assert inbox.column("prompt") == [f"Q{n}" for n in range(4, next(numbers))]


def test_a_log_of_equal_lines_is_followed_through_pythons_rotation(send, log):
    line = json.dumps(PINGS[0])
    with closing(logging.handlers.RotatingFileHandler(log, backupCount=5)) as handler:
        for rotations in (0, 2, 3):
            for turn in range(rotations + 1):
                if turn:
                    handler.doRollover()
                for _ in range(100):
                    handler.emit(logging.makeLogRecord({"msg": line}))
            assert send() == {"accepted": 100 * (rotations + 1)}


def test_a_link_to_the_latest_file_is_followed(send, inbox, log):
    for day in range(1, 5):
        (target := log.with_name(f"worker1-2026-01-0{day}.jsonl")).write_text(text(*chats([day])))
        log.with_name(f"worker2-2026-01-0{day}.jsonl").write_text(said("other"))
        log.unlink(missing_ok=True)
        log.symlink_to(target)
        if day in (1, 4):
            send()
    assert inbox.column("prompt") == ["Q1", "Q2", "Q3", "Q4"]


def test_a_table_is_rotated_too(send, inbox, tmp_path):
    path = tmp_path / "app.csv"
    writer = Rotating(path, lambda number, day: f"app.csv.{number}", header="side,prompt,reply\n")
    for number in range(7):
        add(path, f"reference,Q{number},A\n")
        if number in (0, 6):
            send(path=path)
        elif number % 2:
            writer.rotate()
    assert inbox.column("prompt") == [f"Q{number}" for number in range(7)]


@pytest.mark.parametrize(
    ("removed", "sent", "words"),
    [
        ([3], [0, 2, 3, 4], "up to its line 1 is gone"),
        ([2], [0, 1, 3, 4], "rows of app.log.2 are missing"),
        ([1], [0, 1, 2, 4], "rows of app.log.1 are missing"),
        ([1, 2, 3], [0, 4], "up to its line 1 is gone"),
    ],
)
def test_a_gap_is_named_once_and_all_else_is_sent(send, inbox, log, removed, sent, words):
    writer = Rotating(log, SCHEMES["numbered"])
    for number in range(5):
        add(log, text(*chats([number])))
        if not number:
            send()
        elif number < 4:
            writer.rotate()
    for number in removed:
        log.with_name(f"app.log.{number}").unlink()
    assert words in " ".join(send(status=4).split()) and send() == {}
    assert inbox.column("prompt") == [f"Q{number}" for number in sent]


def test_archives_with_names_of_no_known_scheme_are_a_gap(send, log):
    for number, name in enumerate(["app.log.first", "app.log.second"]):
        add(log, text(*chats([number])))
        if not number:
            send()
        log.rename(log.with_name(name))
    log.write_text(text(*chats([2])))
    assert "rotated to app.log.second" in " ".join(send(status=4).split())


def test_a_damaged_archive_stops_the_run_until_it_is_mended(send, inbox, log):
    writer = Rotating(log, lambda number, day: f"app.log.{number}.gz")
    for number in range(2):
        add(log, text(*chats([number])))
        if not number:
            send()
        writer.rotate()
    whole = (archive := writer.archives[-1]).read_bytes()
    archive.write_bytes(whole[:-9])
    assert "app.log.1.gz: " in send(status=2)
    archive.write_bytes(whole)
    assert send() == {"accepted": 1}


def test_an_archive_that_was_sent_by_hand_and_a_backup_count_once(send, inbox, log):
    writer = Rotating(log, SCHEMES["numbered"])
    for start in (0, 5):
        add(log, text(*chats(range(start, start + 5))))
        if not start:
            send()
        writer.rotate()
    add(log, text(*chats(range(10, 15))))
    assert send(path=writer.archives[-1]) == {"accepted": 5}
    assert send() == {"accepted": 5, "duplicates": 5}
    log.rename(log.with_name("app.log.bak"))
    log.write_text(text(*chats(range(11, 16))))
    assert send() == {"accepted": 1, "duplicates": 4}


def test_a_run_that_is_cut_short_in_an_archive_goes_on_there(send, inbox, log):
    writer = Rotating(log, SCHEMES["compressed later"])
    add(log, text(*votes(5, 0)))
    send()
    for seed in (1, 2, 3):
        writer.rotate()
        add(log, text(*votes(400, seed)))
    inbox.refuse = lambda body: len(inbox.rows) > 5 and (429, {"retry-after": "600"})
    send(status=4)
    writer.rotate()
    inbox.refuse = lambda body: None
    assert send() == {"accepted": 700}


def test_a_follower_that_lags_behind_two_rotations_catches_up(log):
    writer, found = Rotating(log, SCHEMES["compressed later"]), []
    with closing(tail.Tail(log, bookmarks.Bookmark(), found.append, found.append)) as reader:
        for number in range(7):
            add(log, text(*chats([number])))
            while number in (0, 6) and (lines := reader.read()):
                found += [json.loads(line.text)["prompt"] for line in lines]
            if number % 2:
                writer.rotate()
    assert found == [f"Q{number}" for number in range(7)]


def test_a_position_of_the_last_release_is_taken_up(send, inbox, log, tmp_path):
    writer = Rotating(log, SCHEMES["numbered"])
    log.write_text(first := text(row(id=0)))
    edges = bookmarks.digest(first.encode(), first.encode())
    old = {"lines": 1, "chain": bookmarks.chained("", first.encode()), "offset": len(first)}
    (position := tmp_path / "position").write_text(json.dumps(old | {"edges": edges}))
    for number in (1, 2):
        add(log, text(row(id=number)))
        writer.rotate()
    send("--position", position)
    assert inbox.column("id") == [1, 2]


def test_a_log_that_keeps_its_last_lines_at_a_rotation_counts_them_once(put, log):
    put("app.log", chats(range(10)))
    log.with_name("app.log.1").write_bytes(log.read_bytes())
    assert put("app.log", chats(range(5, 12))) == {"accepted": 2, "duplicates": 5}


def test_a_log_of_equal_lines_that_was_copied_and_cut_is_told_from_a_mere_copy(put, send, log):
    put("app.log", PINGS)
    log.with_name("app.log.1").write_bytes(log.read_bytes())
    assert put("app.log", PINGS * 2) == {"accepted": 81}
    log.with_name("app.log.1").write_text(text(*PINGS * 3))
    assert send() == {"accepted": 81 + 162}


def test_a_copy_may_lack_the_last_lines_but_not_be_damaged(put, send, log):
    put("app.log", chats(range(100)))
    packed = gzip.compress(text(*chats(range(99))).encode())
    (archive := log.with_name("app.log.1.gz")).write_bytes(packed[:-9])
    assert "app.log.1.gz: " in put("app.log", chats([100]), status=2)
    archive.write_bytes(packed)
    assert send() == {"accepted": 1}
