"""Which model is this? PhyloLM (arXiv 2404.04671), from sampled text alone."""

from pathlib import Path
from typing import Any

from monitor.config.endpoint import LiveSpec
from monitor.diagnosis.identify.known import make_plan
from monitor.diagnosis.identify.run import run_plan
from monitor.diagnosis.sampling import CallBudget


async def identify_candidate(
    candidate: LiveSpec, known: Path, purse: CallBudget, genes: int, samples: int
) -> dict[str, Any]:
    """What `identify --json` prints, with the default gene set."""
    return dict(await run_plan(make_plan(candidate, known, genes, samples), purse))
