"""This module posts a file's rows in order, and saves a bookmark after each accepted batch."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from monitor.domain.errors import InputError, WorkError
from monitor.domain.text import one_line
from monitor.reading.outcomes import UNRECOGNIZED
from monitor.sending import bookmarks
from monitor.sending.sender import BATCH_BYTES, BATCH_ROWS, PostResult, as_error, encoded, post
from monitor.sending.traffic_file import FileRow

_TOKEN = "give the daemon's token with --token-file, or in SHIFTWATCH_TRAFFIC_TOKEN"
_FIXES = {401: _TOKEN, 404: "check NAME and --url"}


@dataclass
class Totals:
    """Of these counts, `errors` are among the accepted rows, and `skipped` lines gave no row."""

    accepted: int = 0
    duplicates: int = 0
    errors: int = 0
    skipped: int = 0
    left_out: Counter[str] = field(default_factory=Counter)


@dataclass
class Upload:
    """An `Upload` waits `patience` seconds for a busy daemon. With `follow`, it waits without end,
    even for a daemon that is down."""

    url: str
    policy: str
    token: str = field(repr=False)
    position: Path
    warn: Callable[[str], None]
    follow: bool = False
    skip_bad: bool = False
    patience: float = 60.0
    totals: Totals = field(default_factory=Totals)
    _unreadable: int = 0
    _reached: bool = False
    _warned_unsaved: bool = False
    _warned_lost: bool = False

    def run(self, file_rows: Iterable[FileRow | None]) -> None:
        self._post([])  # A wrong token then shows at once, and not with the first row.
        batch, size = list[tuple[FileRow, bytes]](), 0
        try:
            for file_row in file_rows:
                if file_row:
                    if file_row.problem:
                        self._report_bad_row(file_row.problem)
                    batch.append(self._with_line(file_row))
                    size += len(batch[-1][1])
                if not file_row or len(batch) >= BATCH_ROWS or size >= BATCH_BYTES:
                    full, batch, size = batch, [], 0
                    self._deliver(full)
        except InputError:
            self._deliver(batch)  # The next run then begins at the bad row.
            raise
        self._deliver(batch)
        if self._unreadable > self.totals.accepted + self.totals.duplicates:
            problem = f"most rows cannot be read ({self._unreadable:,}), like the one above"
            raise InputError(f"{problem}; mend that, and send them with --from-start")

    def _report_bad_row(self, problem: str) -> None:
        if not (self.follow or self.skip_bad):
            raise InputError(f"{problem}\nthe rows before it were sent; --skip-bad goes past it")
        self.warn(problem)

    def _with_line(self, file_row: FileRow) -> tuple[FileRow, bytes]:
        if file_row.row is None:
            return file_row, b""
        try:
            line, replaced = encoded(file_row.row)
        except ValueError as error:
            self._report_bad_row(problem := f"{file_row.place}: {error}; shorten them")
            return file_row._replace(row=None, problem=problem), b""
        return file_row._replace(row=json.loads(line)) if replaced else file_row, line

    def _deliver(self, batch: list[tuple[FileRow, bytes]]) -> None:
        limit = len(batch)
        while part := batch[:limit]:
            indices = [index for index, (_, line) in enumerate(part) if line]
            answer = self._post([part[i][1] for i in indices]) if indices else PostResult(202)
            if answer.status == 202:
                self._record_accepted([file_row for file_row, _ in part], answer.duplicates)
                batch, limit = batch[limit:], 2 * limit
                continue
            count, last_is_bad = answer.split(len(indices))
            last = indices[count - 1]
            if not last_is_bad:
                limit = last + 1
            elif last:
                limit = last  # The rows before the bad one go first, and move the bookmark.
            else:
                batch[0], limit = self._substitute([file_row for file_row, _ in batch], answer), 1

    def _substitute(self, file_rows: list[FileRow], answer: PostResult) -> tuple[FileRow, bytes]:
        """Return what to send in place of the first of these rows, which was refused."""
        refused, rows = file_rows[0], [other.row for other in file_rows if other.row]
        problem = f"{refused.place}: {one_line(answer.problem, 300)}"
        sides = {str(row.get("side")) for row in rows}
        first = not (self.totals.accepted or self.totals.duplicates)
        if "side" in answer.problem.split("`") + answer.problem.split('"') and first:
            fix = "set --side, or --column side=KEY with --reference and --candidate"
            problem += f" ({fix})"
            if len(sides) == 1 and len(rows) > 1:  # Every row would be skipped.
                raise InputError(problem)
        if answer.status != 413 and not refused.problem:
            self._report_bad_row(problem)
        reduced = as_error(rows[0], "the daemon refused the row")
        return self._with_line(refused._replace(row=reduced, problem=problem))

    def _record_accepted(self, file_rows: list[FileRow], duplicates: int) -> None:
        totals, rows = self.totals, [file_row.row for file_row in file_rows if file_row.row]
        totals.accepted += len(rows) - duplicates
        if duplicates and not (totals.duplicates or all("at" in row for row in rows)):
            same = "a row without a time is taken for an earlier one with its id and its request"
            self.warn(f"{file_rows[0].place}: {same}; if these rows are new, give each an `at`")
        totals.duplicates += duplicates
        totals.errors += sum(bool(row.get("error")) for row in rows)
        totals.skipped += sum(bool(file_row.problem) and not file_row.row for file_row in file_rows)
        for file_row in file_rows:
            if why := file_row.left_out:
                totals.left_out[str(why)] += 1
                if why.problem and not self._unreadable:
                    self.warn(f"{file_row.place}: is left out, since {why.problem}")
                self._unreadable += bool(why.problem)
            elif (file_row.row or {}).get("error") == UNRECOGNIZED.detail and not self._warned_lost:
                self._warned_lost, fix = True, "name its text, as in --column reply=output.text"
                self.warn(f"{file_row.place}: {UNRECOGNIZED.detail}, and so is lost; {fix}")
        try:
            bookmarks.save(self.position, file_rows[-1].mark)
        except OSError as error:
            if not self._warned_unsaved:
                fix = "the next run reads the file again, unless --position names a better place"
                self.warn(f"{self.position}: {error.strerror}; {fix}")
            self._warned_unsaved = True

    def _post(self, lines: list[bytes]) -> PostResult:
        """Post the lines until they are accepted, or are refused for their content."""
        failures, waited, reported = 0, 0.0, None
        while True:
            answer = post(self.url, self.policy, self.token, lines)
            if answer.status == 202 or (answer.is_refusal and lines):
                self._reached = True
                if reported is not None and self.follow:
                    self.warn("the daemon takes rows again")
                return answer
            host, status = urlsplit(self.url).netloc, answer.status
            problem = f"{host} answers {status}" if status else f"cannot reach {host}"
            problem += f": {one_line(answer.problem, 300)}"
            transient = not status or status in (408, 429) or status >= 500
            # A daemon that has taken rows may be restarting, with a proxy answering for it.
            if not transient and not (self.follow and self._reached):
                fix = "no redirect is followed, so set --url to its target" * (status // 100 == 3)
                raise InputError("; ".join(filter(None, [problem, _FIXES.get(status, fix)])))
            wait = answer.wait(failures)
            if not self.follow and (not status or waited + wait > self.patience):
                fix = "run this again later" if status else "start the daemon, or set --url"
                raise WorkError(f"{problem}\n{fix}; it goes on where it stopped")
            if reported != status:
                self.warn(f"{problem}; waiting")
            time.sleep(wait)
            failures, waited, reported = failures + 1, waited + wait, status
