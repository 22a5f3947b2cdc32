"""`identify` says which known model a policy's candidate is, and writes the files asked for."""

import asyncio
from pathlib import Path
from urllib.parse import quote

from monitor.config.endpoint import LiveSpec, RemoteSpec
from monitor.config.load import read_policy_file
from monitor.diagnosis.identify.known import IdentifyPlan
from monitor.diagnosis.identify.profiles import Profile
from monitor.diagnosis.identify.run import Identification, run_plan
from monitor.diagnosis.identify.scores import ScoreTable
from monitor.diagnosis.likelihood.base import ProgressBar
from monitor.diagnosis.sampling import CallBudget
from monitor.files.output import write_atomically
from monitor.pages.html import render
from monitor.store.location import local_folder


def read_candidate(policy: Path) -> tuple[str, LiveSpec]:
    """Return a policy's name and its candidate, which must be live and have its key."""
    file = read_policy_file(policy)
    if not (candidate := file.policy.live.get("candidate")):
        problem = "takes traffic, and cannot be asked; in a copy, name its live endpoint here"
        raise file.document.error(("candidate",), problem)
    if isinstance(candidate, RemoteSpec):
        with file.document.at("candidate"):
            candidate.secrets()
    return file.policy.name, candidate


def identify(
    name: str,
    plan: IdentifyPlan,
    min_similarity: float,
    scores: ScoreTable | None,
    *,
    profiles: Path | None,
    newick: Path | None,
    html: Path | None,
    budget: int | None,
    state: str,
    progress: ProgressBar,
) -> Identification:
    """Run the plan. Until its files are written, the replies are kept for another try."""
    if profiles:
        profiles.mkdir(parents=True, exist_ok=True)

    def save(model: str, profile: Profile) -> None:
        if profiles:
            write_atomically(profiles / f"{quote(model, safe='')}.json", profile.model_dump_json())

    journal = local_folder(state) / "diagnosis" / f"identify-{name}.jsonl"
    with progress("replies", plan.calls) as advance:
        calls = CallBudget(budget, journal, advance)
        with calls.spending():
            result = asyncio.run(run_plan(plan, calls, min_similarity, scores, save))
            if newick:
                write_atomically(newick, f"{result['newick']}\n")
            if html:
                write_atomically(html, render("identify.html", name=name, identify=result))
    return result
