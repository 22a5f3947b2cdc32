"""`init` and `check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from monitor.cli.common import FAILED, Json, Paths, emit, out, say, show_scored, table
from monitor.domain.errors import InputError, suggest


def shipped_policies() -> dict[str, Path]:
    """A wheel carries the checkout's `policies` folder inside the package."""
    here = Path(__file__).parent
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "policies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def init(
    path: Annotated[
        Path, typer.Argument(metavar="[PATH]", help="The file to write, or a folder for it.")
    ] = Path(),
    policy: Annotated[
        str, typer.Option(metavar="NAME", help="The shipped policy to start from.")
    ] = "starter",
    show: Annotated[bool, typer.Option("--list", help="List the shipped policies.")] = False,
    as_json: Json = False,
) -> None:
    """Write a starter policy."""
    texts = {name: file.read_text(encoding="utf-8") for name, file in shipped_policies().items()}
    if show:
        purposes = {name: text.splitlines()[0].lstrip("# ") for name, text in texts.items()}
        if as_json:
            emit(purposes)
        else:
            out.print(table(["policy", "purpose"], purposes.items()))
        return
    if policy not in texts:
        raise InputError(f"--policy {policy}: is not shipped; {suggest(policy, texts)}")
    if path.suffix.lower() not in (".yaml", ".yml"):
        path /= "policy.yaml"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(texts[policy])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; choose another path") from None
    if as_json:
        emit({"path": str(path)})
    else:
        say(f"Wrote {path}. Put in your endpoints, then:")
        say(f"  shiftwatch check {path} --probe\n  shiftwatch run {path}")


def check(
    paths: Paths,
    probe: Annotated[
        bool, typer.Option("--probe", help="Ask each endpoint, and show scores and daily tokens.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Validate policies."""
    import asyncio

    from monitor.audit import preflight, samples
    from monitor.audit.experiment import load_experiments

    reports = []
    for experiment in load_experiments(paths):
        probes = asyncio.run(preflight.probe(experiment)) if probe else {}
        seen = {side: own.samples for side, own in probes.items() if not own.error}
        report = {
            "name": experiment.name,
            "path": str(experiment.document.path),
            "ok": not any(side.error for side in probes.values()),
            "prompts": len(experiment.prompts),
            "behaviors": list(experiment.scorers),
            "warnings": [*preflight.warnings(experiment), *samples.doubts(experiment, seen)],
            "scoring_versions": {n: own.scoring_version for n, own in experiment.scorers.items()},
            "probe": {side: asdict(result) for side, result in probes.items()},
        }
        reports.append(report)
        if not as_json:
            _show(report)
    ok = all(report["ok"] for report in reports)
    if as_json:
        emit({"ok": ok, "policies": reports})
    raise typer.Exit(0 if ok else FAILED)


def _show(report: dict[str, Any]) -> None:
    verdict = "ok" if report["ok"] else "FAILED"
    behaviors = ", ".join(report["behaviors"])
    say(f"{report['path']}: {verdict} ({report['name']}; {report['prompts']} prompts; {behaviors})")
    for side, probe in report["probe"].items():
        for number, sample in enumerate(probe["samples"], 1):
            say(f"  {side}, sample {number}", "bold")
            show_scored(sample, sample["scores"], indent=4)
    for warning in report["warnings"]:
        say(f"  warning: {warning}", "yellow")
    for side, probe in report["probe"].items():
        if probe["error"]:
            say(f"  {side}: {probe['error']}", "red")
            continue
        say(
            f"  {side}: {probe['model'] or 'answers'} in {probe['latency_seconds']:.2f} s; a day "
            f"takes {probe['calls_per_day']:,} calls, about {probe['prompt_tokens_per_day']:,} "
            f"prompt and {probe['completion_tokens_per_day']:,} completion tokens"
        )
        for warning in probe["warnings"]:
            say(f"  warning: {side}: {warning}", "yellow")
