"""`report` writes up a file of pairs, or adds diagnoses to a stored incident."""

import asyncio
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from monitor.betting.shift_test import MemberShiftTest, ShiftTest
from monitor.betting.size import size_of, size_of_all
from monitor.betting.state import Array
from monitor.config.policy import Diagnosis
from monitor.datasets.pairs import PairFile
from monitor.diagnosis.likelihood.base import ProgressBar
from monitor.diagnosis.sampling import CallBudget
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction
from monitor.domain.incidents import MOVED
from monitor.domain.messages import WITHHELD, Pair, Prompt, Reply
from monitor.incident import diagnoses
from monitor.incident.evidence import Case, incident_epoch
from monitor.incident.finding import Finding
from monitor.incident.report import Report
from monitor.policy.keys import load_with_keys
from monitor.rounds.extracts import with_extracts
from monitor.rounds.scoring import with_scores
from monitor.scorers.base import Scorer
from monitor.store.database import Database
from monitor.store.evidence import MAX_PAIRS, span
from monitor.store.incident_records import estimate_of
from monitor.workflows.replay.ordering import Order, replay_file

FILE_ALPHA = 0.05
_ORDER_FLAGS = {None: [], "shuffled": ["--shuffle"], "file": ["--in-order"]}


def replayed_report(
    file: PairFile,
    name: str | None,
    scorer: Scorer | None,
    epsilon: float,
    direction: Direction,
    asked: Order | None,
    flags: list[str],
    alpha: float = FILE_ALPHA,
) -> Report:
    """Test a file in the order `asked` for, and return its report. `name` is the scorer's, and
    `flags` are for display."""
    new_test: Callable[[], ShiftTest] = partial(ShiftTest, epsilon, alpha, direction)
    new_test = partial(MemberShiftTest, epsilon, alpha) if scorer and scorer.members else new_test
    tested = replay_file(file, scorer, new_test, asked)
    result, evidence, shuffled = tested.result, tested.result.evidence, tested.order == "shuffled"
    order = range(result.pairs) if tested.sequence is None else tested.sequence
    shown = range(min(result.pairs, MAX_PAIRS))  # Once shuffled, any pairs are as good as the next.
    if not shuffled:
        shown = span(evidence.onset, evidence.detected_at, result.pairs)[-MAX_PAIRS:]
    places = {int(order[index]): place for place, index in enumerate(shown)}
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
    command += ["--direction", direction, *_ORDER_FLAGS[asked]]
    command += ["--scorer", name] if name else []
    seen = range(1, evidence.pairs + 1)
    commands = f"{shlex.join(command)} {shlex.join(flags)}"
    case = Case(behavior, pairs, seen, result.log_wealth.tolist(), commands)
    if evidence.detected_at and not result.vector:
        first = 0 if shuffled else max(shown.start - MAX_PAIRS, 0)
        scores = result.scores[first : None if shuffled else shown.stop]
        case = _with_estimate(case, scores, evidence.detected_at - first, shuffled)
    return Report(file.path.name, [case], finding=Finding(tested.verdict, tested.doubt))


def empty_report(file: PairFile, epsilon: float, direction: Direction, why: str) -> Report:
    """Return the report of a file that has no pairs to test."""
    behavior = BehaviorStatus("score", "score", epsilon, direction, ShiftTest(epsilon).evidence)
    finding = Finding("untested", f"Nothing was tested. {why}.")
    return Report(file.path.name, [Case(behavior, [], [], [], "")], finding=finding)


def _with_estimate(case: Case, scores: Array, alert: int, shuffled: bool) -> Case:
    """Add the shift's size. A shuffled file has no onset and no end, so all of its pairs count."""
    complete = np.isfinite(scores[:, 0]) & np.isfinite(scores[:, 1])
    scores, alert = scores[complete], int(complete[:alert].sum())
    if alert < 2:
        return case
    size = size_of_all(scores) if shuffled else size_of(scores, alert)
    estimate = MOVED[size.way], estimate_of(size, scores)
    return replace(case, estimate=estimate, of_reference=size.of_reference)


def add_diagnoses(
    database: Database,
    name: str,
    number: int | None,
    policy: Path,
    wanted: Diagnosis,
    budget: int | None,
    progress: ProgressBar,
) -> None:
    """Run the `wanted` diagnoses on the epoch with that `number`, and store what they find."""
    loaded = load_with_keys(policy)
    if loaded.name != name:
        raise InputError(f"{policy}: is the policy {loaded.name!r}; pass the one for {name!r}")
    if not loaded.policy.privacy.text_in_store:
        raise InputError(f"{policy}: keeps text out of the store; run identify or explain alone")
    if configured := loaded.policy.diagnosis:
        wanted = configured.model_copy(update={"known": wanted.known, "explain": wanted.explain})
    with database.read() as connection:
        epoch = incident_epoch(connection, name, number)
    budget = budget or wanted.budget
    with progress("calls", budget) as advance:
        calls = CallBudget(budget, diagnoses.journal_path(database, name), advance)
        with calls.spending():
            result = asyncio.run(diagnoses.diagnose(database, loaded, epoch, wanted, calls))
            if result["problems"]:
                calls.journal = None  # The journal stays on disk, for the next try.
