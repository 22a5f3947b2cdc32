"""This module makes the report of an incident or of a pair file, without any model call."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import sqlalchemy as sa
import yaml

from monitor.diagnosis import contrast
from monitor.domain import sentences
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.episodes import MAX_SHOWN, ToolUse, tool_uses
from monitor.domain.incidents import MOVED
from monitor.domain.messages import SIDES, Pair, Reply
from monitor.domain.status import Epoch
from monitor.incident import page_data
from monitor.incident.evidence import Case, behavior_at, case_of, incident_epoch, worst_first
from monitor.incident.finding import Finding, finding_of
from monitor.pages import charts, groups
from monitor.pages.examples import Example, example_of, has_text
from monitor.pages.html import render
from monitor.rounds.figures import describe, example, most_different, summarize
from monitor.store import incidents, views

EXAMPLES = 4


@dataclass(frozen=True)
class Report:
    """A `Report` leads with its first case. Without a `finding`, the cases decide the verdict."""

    title: str
    cases: Sequence[Case]
    settings: Mapping[str, Any] = field(default_factory=dict)
    epoch: Epoch | None = None
    diagnosis: Mapping[str, Any] = field(default_factory=dict)
    finding: Finding | None = None

    @property
    def shifted(self) -> bool:
        return self.cases[0].behavior.evidence.shifted

    def to_json(self) -> dict[str, Any]:
        lead = self.cases[0]
        pairs = [pair for pair in lead.pairs if pair.complete and not pair.alone and has_text(pair)]
        return {
            "title": self.title,
            "shifted": self.shifted,
            **(self.finding or finding_of(self.cases))._asdict(),
            "epoch": self.epoch and self.epoch.number,
            "behaviors": [_describe(case) for case in self.cases],
            "traits": list(map(asdict, contrast.traits(pairs))),
            "words": list(map(asdict, contrast.phrases(pairs))),
            "text_pairs": len(pairs),
            "tools": [use._asdict() for use in _tools(lead)],
            "versions": _versions(lead),
            "settings": self.settings,
            **self.diagnosis,
        }

    def examples(self) -> list[tuple[Example, BehaviorStatus]]:
        """Return the leading case's examples, each with its behavior."""
        lead = _page_values(self.cases[0])
        return [(example, lead["behavior"]) for example in lead["examples"]]

    def to_html(self, facts: Mapping[str, Any], template: str = "report.html", **more: Any) -> str:
        """Render the `facts` from `to_json()`. `more` is for a template that extends this one."""
        # A trait is left out if a behavior has its scorer, since that has better figures.
        scorers = {case.behavior.scorer for case in self.cases if self.shifted} - {"regex"}
        covered = set(map(contrast.TRAITS.get, scorers))
        mover, other = SIDES if self.cases[0].of_reference else SIDES[::-1]
        return render(
            template,
            **{"identify": None, "explain": None, "slices": None, "problems": (), **facts, **more},
            mover=mover,
            other=other,
            gained=[row for row in facts["words"] if row[mover] > row[other]],
            lost=[row for row in facts["words"] if row[mover] < row[other]],
            other_traits=[row for row in facts["traits"] if row["name"] not in covered],
            period=self.epoch,
            history=bool(self.cases[0].behavior.history),
            views=list(map(_page_values, self.cases)),
            settings_text=yaml.safe_dump(dict(self.settings), sort_keys=False, allow_unicode=True),
        )


def stored_report(
    connection: sa.Connection, policy: str, number: int | None = None, incident: int | None = None
) -> Report:
    """Return the report of the epoch with this number, or of an incident, which then leads."""
    if incident is None:
        epoch = incident_epoch(connection, policy, number)
        behaviors = worst_first(connection, policy, epoch)
    else:
        lead = incidents.read_record(connection, policy, incident).incident
        epoch = views.epoch(connection, policy, lead.epoch)
        ranked = worst_first(connection, policy, epoch)
        others = (behavior for behavior in ranked if behavior.name != lead.behavior)
        behaviors = [behavior_at(epoch, lead), *others]
    settings = incidents.settings(connection, policy, epoch.number)
    if settings.get("seed") is None:
        settings["seed"] = epoch.seed
    cases = []
    for index, behavior in enumerate(behaviors):
        commands = _commands(policy, epoch, behavior, settings)
        cases.append(case_of(connection, policy, epoch, behavior, commands, brief=index > 0))
    diagnosis = incidents.diagnosis(connection, policy, epoch.number) or {}
    return Report(policy, cases, settings, epoch, diagnosis)


def _commands(policy: str, epoch: Epoch, behavior: BehaviorStatus, settings: Any) -> str:
    """Return commands that reproduce a scalar's evidence, if retention has kept the whole epoch."""
    export = ["shiftwatch", "export", policy, "--epoch", epoch.number, "--out", "pairs.jsonl"]
    special = behavior.width or behavior.scorer in ("failed", "beyond_range", "tool_mix")
    if behavior.group is not None or behavior.history or special:
        # `replay` has only the overall test, on pairs of replies, so these can only be exported.
        group = [] if behavior.group is None else [f"--group={behavior.group}"]
        return shlex.join(map(str, [*export, "--behavior", behavior.name, *group]))
    tests = len(epoch.behaviors) * (2 if behavior.groups else 1)
    replay = ["shiftwatch", "replay", "pairs.jsonl", "--epsilon", behavior.epsilon]
    replay += ["--alpha", (epoch.alpha or settings["alpha"]) / tests, "--seed", settings["seed"]]
    replay += ["--direction", behavior.direction, "--method", settings.get("method", "default")]
    spec = next(spec for spec in settings["behaviors"] if spec["name"] == behavior.name)
    if spec.get("bins"):
        replay.append(f"--bins={','.join(map(str, spec['bins']))}")
    if behavior.scorer in ("text", "embedding"):
        replay += ["--scorer", behavior.scorer]
    else:
        export += ["--behavior", behavior.name]
    return "\n".join(shlex.join(map(str, command)) for command in (export, replay))


def _describe(case: Case) -> dict[str, Any]:
    behavior, incident = case.behavior, case.record and case.record.incident
    figures = describe(behavior, case.pairs, before=case.before)
    figures["examples"] = [example(pair, behavior) for pair in _examples(case)]
    summary = None
    if incident:
        figures["moved"], summary = incident.moved, sentences.summary(incident)
    elif behavior.evidence.shifted:
        if case.estimate:
            figures["moved"], figures["estimate"] = case.estimate
        summary = summarize(behavior, figures, of_reference=case.of_reference)
    estimate = incident.estimate if incident else figures.get("estimate")
    return {
        **behavior.to_json(),
        **figures,
        "estimate": estimate and estimate._asdict(),
        "incident": incident and incident.to_json(),
        "summary": summary,
        "began_at": case.began_at,
        "tags": list(map(asdict, contrast.tags(case.pairs, behavior.name))),
        "commands": case.commands,
    }


def _tools(case: Case) -> Sequence[ToolUse]:
    if case.record and case.record.incident.tools:
        return case.record.incident.tools
    sides = ([pair.outcomes[side] for pair in case.pairs] for side in range(2))
    return tool_uses(*sides)[:MAX_SHOWN]


def _examples(case: Case) -> list[Pair]:
    return most_different(case.behavior, list(filter(has_text, case.pairs)))[:EXAMPLES]


def _page_values(case: Case) -> dict[str, Any]:
    """Return what the page needs of a case, beyond its JSON."""
    behavior, record, status = case.behavior, case.record, case.unfocused or case.behavior
    its_incidents = [record.incident] if record else []
    members = record.groups if record else status.groups
    threshold, distance = behavior.evidence.log_threshold, behavior.evidence.distance_lower
    moved, estimate = case.estimate or (MOVED[0], None)
    return {
        "behavior": behavior,
        "incident": record and record.incident,
        "what": sentences.what_changed(
            behavior.name, "", moved, estimate, distance, of_reference=case.of_reference
        ),
        "estimate": estimate,
        "course": record and page_data.score_chart(record),
        "wealth": charts.evidence(case.seen, case.log_wealth, threshold, behavior.unit),
        "bars": charts.distribution(case.scores()),
        "groups": groups.rows_of(members, status.group_threshold, its_incidents),
        "examples": [example_of(pair, behavior.name) for pair in _examples(case)],
    }


def _versions(case: Case) -> list[dict[str, Any]]:
    """Return what each server called its model, before the onset and since."""

    def count(pairs: Sequence[Pair], index: int) -> dict[str, int]:
        replies = [reply for pair in pairs if isinstance(reply := pair.outcomes[index], Reply)]
        names = (" ".join(filter(None, (reply.model, reply.fingerprint))) for reply in replies)
        return dict(Counter(filter(None, names)).most_common(5))

    versions = []
    for index, side in enumerate(SIDES):
        before, since = count(case.before, index), count(case.pairs, index)
        if since and not (case.behavior.history and side == "reference"):
            changed = before.keys() != since.keys() if before else len(since) > 1
            versions.append({"side": side, "before": before, "since": since, "changed": changed})
    return versions
