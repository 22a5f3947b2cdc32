"""This module runs a gate, and writes the files that were asked for."""

import asyncio
import shlex
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TextIO

from monitor.domain.errors import InputError, WorkError
from monitor.files.output import write_atomically
from monitor.incident.report import stored_report
from monitor.policy.keys import require_secrets
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.shared import with_shares
from monitor.rounds.sources import source_of
from monitor.store.database import Database
from monitor.workflows.gate import rounds, wording
from monitor.workflows.gate.candidates import CandidateVerdicts
from monitor.workflows.gate.figures import verdict_of
from monitor.workflows.gate.pairs import GatePairs, pair_file
from monitor.workflows.gate.purse import Purse
from monitor.workflows.gate.verdict import GateVerdict


@dataclass(frozen=True)
class GateOptions:
    """`GateOptions` has the flags of `gate`. `state` is read only for a stored reference."""

    max_pairs: int
    min_pairs: int | None
    clear_groups: bool
    state: str
    out: Path | None = None
    report: Path | None = None
    markdown: Path | None = None
    max_dollars: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.max_pairs, int) or self.max_pairs < 1:
            raise InputError("max_pairs must be a whole number, 1 or more")
        dollars = self.max_dollars
        if dollars is not None and not (isinstance(dollars, int | float) and dollars > 0):
            raise InputError("--max-dollars must be a sum above 0, such as 5")
        if (self.min_pairs or 0) > self.max_pairs:
            raise InputError("--min-pairs is above --max-pairs, so nothing could pass; lower it")
        for path in self.files:
            if not path.parent.is_dir():
                raise InputError(f"{path}: there is no folder {path.parent}; create it")
            if path.is_dir():
                raise InputError(f"{path}: is a folder; name a file")

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.out, self.report, self.markdown) if path]


async def run(
    policies: Sequence[LoadedPolicy],
    options: GateOptions,
    progress: Callable[[int], None],
    decided: Callable[[str, GateVerdict], None] = lambda name, verdict: None,
    interrupted: Callable[[GateVerdict | CandidateVerdicts], None] | None = None,
) -> GateVerdict | CandidateVerdicts:
    """Gate a file's policy, or all of its candidates side by side. `decided` is told of each.
    If the gate is cancelled, `interrupted` gets the candidates' verdicts so far."""
    first, family = policies[0], policies[0].family
    for loaded in policies:
        require_secrets(loaded)
        _refuse_overwriting(loaded, options)
    purse = Purse(options.max_dollars, policies) if options.max_dollars else None
    async with AsyncExitStack() as stack:
        banked = source_of(first).bank is not None
        folder = options.state if banked else stack.enter_context(tempfile.TemporaryDirectory())
        outs = [_out_of(loaded, options) for loaded in policies]
        files = [stack.enter_context(pair_file(out)) if out else None for out in outs]
        database = stack.enter_context(closing(Database(folder)))
        private = [
            await stack.enter_async_context(rounds.private_policy(database, _for_gate(loaded)))
            for loaded in with_shares(policies)
        ]

        async def decide(loaded: LoadedPolicy, file: TextIO | None) -> _Decision:
            collected = GatePairs(database, loaded, file)

            def advance(pairs: int) -> None:
                collected.catch_up()
                progress(pairs)

            limits = options.max_pairs, options.min_pairs
            groups = options.clear_groups
            try:
                result = await rounds.run_rounds(
                    database, loaded, *limits, advance, clear_groups=groups, purse=purse
                )
            except asyncio.CancelledError:
                if not (family and interrupted):
                    raise
                result = rounds.interrupted(database, loaded, groups)
            verdict = await asyncio.to_thread(verdict_of, loaded, result, collected)
            if loaded.family:
                decided(loaded.family.candidate, verdict)
            return _Decision(loaded, verdict, result.has_data)

        tasks = [asyncio.create_task(decide(*both)) for both in zip(private, files, strict=True)]
        try:
            decisions = await asyncio.gather(*tasks)
            if not any(one.has_data for one in decisions):
                raise WorkError(decisions[0].verdict.reason)
        except asyncio.CancelledError:
            if family and interrupted and not any(task.cancelled() for task in tasks):
                interrupted(_finish(database, await asyncio.gather(*tasks), options))
            raise
        except WorkError as error:
            if options.markdown:  # Otherwise an earlier pass would stay in the file.
                text = wording.without_verdict(family.name if family else first.name, str(error))
                write_atomically(options.markdown, text + "\n")
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        return await asyncio.to_thread(_finish, database, decisions, options)


class _Decision(NamedTuple):
    loaded: LoadedPolicy
    verdict: GateVerdict
    has_data: bool


def _for_gate(loaded: LoadedPolicy) -> LoadedPolicy:
    """Return a candidate's policy with the part of alpha that it has in a gate."""
    if not (family := loaded.family):
        return loaded
    policy = loaded.policy.model_copy(update={"alpha": family.gate_alpha})
    return replace(loaded, policy=policy)


def _out_of(loaded: LoadedPolicy, options: GateOptions) -> Path | None:
    """Return the file for a policy's pairs. Each candidate's has its name before the suffix."""
    if not (options.out and loaded.family):
        return options.out
    return options.out.with_stem(f"{options.out.stem}.{loaded.family.candidate}")


def _refuse_overwriting(loaded: LoadedPolicy, options: GateOptions) -> None:
    policy, prompts = loaded.document.path, loaded.policy.prompts
    used = {path.resolve() for path in (policy, *prompts.files(policy.parent))}
    for path in options.files:
        if path.resolve() in used:
            raise InputError(f"{path}: is another of this gate's files too; choose another name")
        used.add(path.resolve())


def _finish(
    database: Database, decisions: Sequence[_Decision], options: GateOptions
) -> GateVerdict | CandidateVerdicts:
    with database.read() as connection:
        names = (one.loaded.name for one in decisions if options.report)
        reports = [stored_report(connection, name, 1) for name in names]
    loaded, verdict, _ = decisions[0]
    if family := loaded.family:
        verdicts = {
            one.loaded.family.candidate: one.verdict for one in decisions if one.loaded.family
        }
        examples = {
            name: report.examples() for name, report in zip(verdicts, reports, strict=False)
        }
        joint = CandidateVerdicts.of(family.name, family.alpha, verdicts, examples)
        if options.markdown:
            write_atomically(options.markdown, joint.to_markdown() + "\n")
        if options.report:
            write_atomically(options.report, joint.table().to_html())
        return joint
    if options.markdown:
        write_atomically(options.markdown, verdict.to_markdown() + "\n")
    if options.report:
        (report,) = reports
        command = ["shiftwatch", "gate", loaded.document.path.name]
        commands = shlex.join([*command, "--max-pairs", str(options.max_pairs)])
        cases = [replace(case, commands=commands) for case in report.cases]
        report = replace(report, title=verdict.policy, cases=cases)
        page = report.to_html(report.to_json(), "gate.html", verdict=verdict, wording=wording)
        write_atomically(options.report, page)
    return verdict
