"""This module collects a gate's pairs as they come in, and writes them to the `--out` file."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from monitor.betting.witnesses.base import TIE
from monitor.datasets.export import (
    episode_columns,
    is_csv,
    only_attempted,
    open_for_pairs,
    origin,
    stored_row,
    write_csv,
    write_json_lines,
)
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES, Pair, Reply
from monitor.policy.loaded import LoadedPolicy
from monitor.store import schema, views
from monitor.store.database import Database


class GatePairs:
    """`GatePairs` keeps what the verdict needs to know of the pairs.

    Attributes:
        scores: By behavior, both sides' scores for each pair that its overall test has seen.
        models: By side, the model that its server last named.
        uncounted: The sides that sent a reply without its token counts.
        tools: The tools that any episode has called.
        latencies: The seconds that each of the candidate's replies took.
    """

    def __init__(self, database: Database, loaded: LoadedPolicy, file: TextIO | None) -> None:
        self.scores: defaultdict[str, list[list[float]]] = defaultdict(list)
        self.models: dict[str, str] = {}
        self.uncounted: set[str] = set()
        self.tools: set[str] = set()
        self.latencies: list[float] = []
        self._database, self._loaded, self._file = database, loaded, file
        self._of_attempts = {name for name, scorer in loaded.scorers.items() if scorer.of_attempts}
        self._position = self._written = 0

    def catch_up(self) -> None:
        """Take in the last round's pairs, so that a killed gate still leaves what it paid for."""
        rows = []
        with self._database.read() as connection:
            new = schema.pairs.c.position > self._position
            for stored in views.all_pairs(connection, self._loaded.name, 1, new):
                self._position = stored.position
                self._add(stored.pair)
                if self._file and not only_attempted(stored.pair, self._of_attempts):
                    rows.append(self._row(stored))
        if self._file:
            if is_csv(Path(self._file.name)):
                self._written += write_csv(rows, self._file, header=not self._written)
            else:
                self._written += write_json_lines(rows, self._file)
            self._file.flush()

    def _add(self, pair: Pair) -> None:
        for name, both in pair.scores.items():
            tie = both == (None, None) and (pair.tie or pair.turned_down)
            if pair.counts_for(name):
                self.scores[name].append(
                    [TIE if tie else math.nan if score is None else score for score in both]
                )
        if isinstance(pair.candidate, Reply) and pair.candidate.latency is not None:
            self.latencies.append(pair.candidate.latency)
        for side, reply in zip(SIDES, pair.outcomes, strict=True):
            if isinstance(reply, Reply) and not reply.turned_down:
                self.models |= {side: reply.model} if reply.model else {}
                self.tools.update(reply.tools)
                self.uncounted |= {side} if reply.completion_tokens is None else set()

    def _row(self, stored: views.StoredPair) -> dict[str, Any]:
        pair, loaded = stored.pair, self._loaded
        row = stored_row(stored.position, stored.at, pair)
        row |= episode_columns(pair) if loaded.policy.candidate.api == "python" else {}
        for name, scorer in loaded.scorers.items():
            if not (scorer.vector or scorer.of_attempts):
                scores = zip(SIDES, pair.scores.get(name, (None, None)), strict=True)
                row |= {f"{side}_score_{name}": score for side, score in scores}
        uneven = loaded.policy.schedule.follow_up or loaded.groups
        return row | (origin(pair, None, None) if uneven else {})


@contextmanager
def pair_file(path: Path) -> Iterator[TextIO]:
    """Open the file for pairs. It never replaces other pairs, and is removed if it gets none."""
    if path.is_file() and path.stat().st_size:
        raise InputError(f"{path}: exists, and pairs are never overwritten; choose another name")
    made = not path.exists()
    try:
        file = open_for_pairs(path, as_csv=is_csv(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; choose another name") from None
    try:
        with file:
            yield file
    finally:
        if made and not path.stat().st_size:
            path.unlink()
