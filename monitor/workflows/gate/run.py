"""This module runs a gate, and writes the files that were asked for."""

import asyncio
import shlex
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from monitor.domain.errors import InputError, WorkError
from monitor.files.output import write_atomically
from monitor.incident.report import stored_report
from monitor.policy.keys import require_secrets
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources import source_of
from monitor.store.database import Database
from monitor.workflows.gate import rounds, wording
from monitor.workflows.gate.figures import verdict_of
from monitor.workflows.gate.pairs import GatePairs, pair_file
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

    def __post_init__(self) -> None:
        if not isinstance(self.max_pairs, int) or self.max_pairs < 1:
            raise InputError("max_pairs must be a whole number, 1 or more")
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
    loaded: LoadedPolicy, options: GateOptions, progress: Callable[[int], None]
) -> GateVerdict:
    require_secrets(loaded)
    _refuse_overwriting(loaded, options)
    with ExitStack() as stack:
        banked = source_of(loaded).bank is not None
        folder = options.state if banked else stack.enter_context(tempfile.TemporaryDirectory())
        file = stack.enter_context(pair_file(options.out)) if options.out else None
        database = stack.enter_context(closing(Database(folder)))
        async with rounds.private_policy(database, loaded) as private:
            collected = GatePairs(database, private, file)

            def advance(pairs: int) -> None:
                collected.catch_up()
                progress(pairs)

            limits = options.max_pairs, options.min_pairs
            try:
                result = await rounds.run_rounds(
                    database, private, *limits, advance, clear_groups=options.clear_groups
                )
            except WorkError as error:
                if options.markdown:  # Otherwise an earlier pass would stay in the file.
                    text = wording.without_verdict(loaded.name, str(error))
                    write_atomically(options.markdown, text + "\n")
                raise
            return await asyncio.to_thread(_finish, database, private, result, collected, options)


def _refuse_overwriting(loaded: LoadedPolicy, options: GateOptions) -> None:
    policy, prompts = loaded.document.path, loaded.policy.prompts
    used = {path.resolve() for path in (policy, *prompts.files(policy.parent))}
    for path in options.files:
        if path.resolve() in used:
            raise InputError(f"{path}: is another of this gate's files too; choose another name")
        used.add(path.resolve())


def _finish(
    database: Database,
    loaded: LoadedPolicy,
    result: rounds.GateResult,
    collected: GatePairs,
    options: GateOptions,
) -> GateVerdict:
    with database.read() as connection:
        report = stored_report(connection, loaded.name, 1) if options.report else None
    verdict = verdict_of(loaded, result, collected)
    if options.markdown:
        write_atomically(options.markdown, verdict.to_markdown() + "\n")
    if options.report and report:
        command = ["shiftwatch", "gate", loaded.document.path.name]
        commands = shlex.join([*command, "--max-pairs", str(options.max_pairs)])
        cases = [replace(case, commands=commands) for case in report.cases]
        report = replace(report, title=verdict.policy, cases=cases)
        page = report.to_html(report.to_json(), "gate.html", verdict=verdict, wording=wording)
        write_atomically(options.report, page)
    return verdict
