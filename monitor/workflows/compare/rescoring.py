"""This module scores a run's replies afresh."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.messages import Reply
from monitor.domain.reasoning import tidy
from monitor.domain.threads import run_blocking
from monitor.rounds.scoring import Calls, load_scorers, score_samples
from monitor.scorers.base import Sample, Scorer
from monitor.scorers.registry import as_scorer, scorer_from_flags
from monitor.workflows.compare.readers.base import Reader, Record
from monitor.workflows.compare.readers.cells import MAX_SCORE
from monitor.workflows.compare.run import Run, collect_run

CHUNK = 500


class Rescorer:
    """A `Rescorer` is given a scorer, a scorer's name, or a function of a prompt and a reply."""

    def __init__(self, given: Any, options: Mapping[str, Any]) -> None:
        if isinstance(given, str):
            self.name, scorer = given, scorer_from_flags(given, options)
        elif isinstance(given, Scorer):
            self.name, scorer = type(given).__name__, given
        else:
            self.name = getattr(given, "__name__", "the scorer")
            scorer = as_scorer(given, self.name)()
        if scorer.vector:
            raise InputError(f"{self.name} gives a vector, which has no mean; use `replay`")
        if scorer.needs_epsilon or scorer.of_attempts or scorer.pairwise:
            raise InputError(f"{self.name} does not score one recorded reply; use it in `gate`")
        run_blocking(load_scorers({self.name: scorer}))
        self._scorer = scorer
        self.range = (0.0, 1.0) if scorer.yes_no() else None
        self.of_faults = scorer.flags_faults

    def read(self, reader: Reader) -> Run:
        """Return the run's items that have the scorer's tags. A reply with no score has failed."""
        return collect_run(reader, self._rescored(reader))

    def _rescored(self, reader: Reader) -> Iterator[Record]:
        records = reader.records()
        while chunk := list(islice(records, CHUNK)):
            samples: list[tuple[Record, Sample]] = []
            for record in chunk:
                if record.score is None:
                    yield record
                    continue
                place, prompt, reply, _ = reader.texts(record)
                if not self._scorer.applies_to(prompt):
                    continue
                if reply is None:
                    raise InputError(
                        f"{place}: has no reply to score; name other files, or leave out --scorer"
                    )
                if math.isnan(record.score) or not isinstance(reply, Reply):
                    yield record._replace(score=math.nan)
                elif problem := self._scorer.problem_with(prompt):
                    hint = " (--column expected=NAME names its column)" * ("`expected`" in problem)
                    raise InputError(f"{place}: {problem}{hint}")
                else:
                    samples.append((record, Sample(prompt, tidy(reply))))
            scores = self._scores([sample for _, sample in samples]) if samples else []
            for (record, _), score in zip(samples, scores, strict=True):
                yield record._replace(score=score if abs(score) <= MAX_SCORE else math.nan)

    def _scores(self, samples: list[Sample]) -> list[float]:
        return run_blocking(score_samples(self.name, self._scorer, samples, Calls(), None)).tolist()
