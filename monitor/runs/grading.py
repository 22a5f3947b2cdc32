"""Scoring a run's replies afresh."""

import math
from collections.abc import Iterator
from itertools import islice

from monitor.audit.scoring import Calls, load_scorers, score_samples
from monitor.domain.errors import InputError
from monitor.domain.probes import Reply
from monitor.domain.threads import run_blocking
from monitor.endpoints.parts import tidy
from monitor.runs.readers.base import Reader, Record
from monitor.runs.readers.cells import MAX_SCORE
from monitor.scorers.base import Sample, Scorer

CHUNK = 500


def load(name: str, scorer: Scorer) -> None:
    if scorer.vector:
        raise InputError(f"{name} gives a vector, which has no mean to compare; use `replay`")
    if scorer.needs_epsilon or scorer.of_attempts:
        raise InputError(f"{name} needs live endpoints; use `gate`")
    run_blocking(load_scorers({name: scorer}))


def graded(reader: Reader, name: str, scorer: Scorer) -> Iterator[Record]:
    """Items that lack the scorer's tags are left out. A reply that gets no score has failed."""
    records = reader.records()
    while chunk := list(islice(records, CHUNK)):
        kept, samples = [], {}
        for record in chunk:
            if record.score is None:
                kept.append(record)
                continue
            place, prompt, reply, _ = reader.texts(record)
            if not scorer.applies_to(prompt):
                continue
            if reply is None:
                raise InputError(f"{place}: has no reply to score; leave out --scorer")
            if isinstance(reply, Reply) and not math.isnan(record.score):
                if problem := scorer.problem_with(prompt):
                    raise InputError(f"{place}: {problem}")
                samples[record.position] = Sample(prompt, tidy(reply))
            kept.append(record._replace(score=math.nan))
        scores = {}
        if samples:
            found = run_blocking(score_samples(name, scorer, [*samples.values()], Calls(), None))
            scores = dict(zip(samples, found.tolist(), strict=True))
        for record in kept:
            score = scores.get(record.position, math.nan)
            yield record._replace(score=score) if abs(score) <= MAX_SCORE else record
