"""The report of a pair file."""

import shlex
from dataclasses import replace

import numpy as np

from monitor.audit.extracts import with_extracts
from monitor.audit.replay import replay
from monitor.audit.scoring import with_scores
from monitor.betting.shift_test import ShiftTest
from monitor.betting.size import size_of, size_of_all
from monitor.betting.state import Array
from monitor.datasets.pairs import PairFile
from monitor.domain.evidence import Direction
from monitor.domain.incidents import MOVED, Estimate, Moved
from monitor.domain.probes import WITHHELD, Pair, Prompt, Reply
from monitor.domain.status import BehaviorStatus
from monitor.incident.evidence import Case
from monitor.incident.report import Report
from monitor.scorers.base import Scorer
from monitor.store.dossiers import estimate_of
from monitor.store.evidence import MAX_PAIRS, span


def replayed_report(
    file: PairFile,
    name: str | None,
    scorer: Scorer | None,
    epsilon: float,
    direction: Direction,
    shuffle: bool,
    flags: str,
) -> Report:
    """`name` is the scorer's. `flags` go into the shown command."""
    result = replay(file, scorer, ShiftTest(epsilon, direction=direction), 0 if shuffle else None)
    evidence = replace(result.evidence, onset=None) if shuffle else result.evidence
    order = np.random.default_rng(0).permutation(result.pairs) if shuffle else range(result.pairs)
    shown = range(min(result.pairs, MAX_PAIRS))  # once shuffled, any are as good as the next
    if not shuffle:
        shown = span(evidence.onset, evidence.detected_at, result.pairs)[-MAX_PAIRS:]
    places = {order[index]: place for place, index in enumerate(shown)}
    pairs = [Pair(Prompt.of(""), Reply(WITHHELD), Reply(WITHHELD))] * len(places)
    if scorer:
        rows = (pair for _, pair in file.replies() if scorer.looks_at(pair))
        for row, pair in enumerate(rows):
            if row in places:
                pairs[places[row]] = pair
    title = name or "score"
    pairs = with_extracts(pairs, {title: scorer} if scorer else {})
    pairs = with_scores(pairs, {title: range(len(pairs))}, {title: result.scores[shown]})
    behavior = BehaviorStatus(title, title, epsilon, direction, evidence, vector=result.vector)
    command = ["shiftwatch", "replay", file.path.name, "--epsilon", str(epsilon)]
    command += ["--direction", direction, *["--shuffle"] * shuffle]
    command += ["--scorer", name] if name else []
    seen = range(1, evidence.pairs + 1)
    case = Case(behavior, pairs, seen, result.log_wealth.tolist(), f"{shlex.join(command)} {flags}")
    if evidence.detected_at and not result.vector:
        first = 0 if shuffle else max(shown.start - MAX_PAIRS, 0)
        scores = result.scores[first : None if shuffle else shown.stop]
        case = replace(case, estimate=_estimate(scores, evidence.detected_at - first, shuffle))
    return Report(file.path.name, [case])


def _estimate(scores: Array, alert: int, shuffled: bool) -> tuple[Moved, Estimate] | None:
    """A shuffled file has no onset and no end, so all of its pairs count."""
    whole = np.isfinite(scores[:, 0]) & np.isfinite(scores[:, 1])
    scores, alert = scores[whole], int(whole[:alert].sum())
    if alert < 2:
        return None
    size = size_of_all(scores) if shuffled else size_of(scores, alert)
    return MOVED[size.way], estimate_of(size, scores)
