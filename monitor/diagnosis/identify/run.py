"""This module samples the models of a plan, and works out the answer from their profiles."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from monitor.diagnosis.identify import scores, similarity, tree
from monitor.diagnosis.identify.known import IdentifyPlan
from monitor.diagnosis.identify.profiles import Profile, profile_of, sample_alleles
from monitor.diagnosis.sampling import CallBudget


class Analysis(similarity.IdentityVerdict):
    summary: str
    models: Sequence[str]
    matrix: list[list[float]]
    newick: str | None
    tree: tree.Node | None
    tree_depth: float | None
    prediction: scores.Prediction | None
    notes: list[str]
    genes: int


class Identification(Analysis):
    gene_set: str
    samples: int
    settings: dict[str, Any]
    calls: int


async def run_plan(
    plan: IdentifyPlan,
    budget: CallBudget,
    threshold: float = similarity.MIN_SIMILARITY,
    table: scores.ScoreTable | None = None,
    on_profile: Callable[[str, Profile], None] = lambda name, profile: None,
) -> Identification:
    """Identify the candidate. `on_profile` gets each new profile as soon as it is complete."""
    before, profiles = budget.calls, {}
    # The models take turns, so that local ones do not pile up in memory.
    for name, source in plan.models.items():
        if not isinstance(source, Profile):
            drawn = await sample_alleles(
                name, source, plan.settings, plan.genes, plan.samples, budget
            )
            source = profile_of(drawn, plan.gene_set, plan.settings)
            on_profile(name, source)
        profiles[name] = source
    result = await asyncio.to_thread(analyze, profiles, plan.genes, threshold, table)
    return {
        **result,
        "gene_set": plan.gene_set,
        "samples": plan.samples,
        "settings": plan.settings.model_dump(),
        "calls": budget.calls - before,
    }


def analyze(
    profiles: dict[str, Profile],
    genes: list[str],
    threshold: float = similarity.MIN_SIMILARITY,
    table: scores.ScoreTable | None = None,
) -> Analysis:
    """Compare the first profile, which is the candidate's, with the others."""
    comparison = similarity.compare(profiles, genes)
    result = similarity.verdict(comparison, threshold)
    notes = []
    if lost := len(genes) - comparison.genes:
        notes.append(f"{lost} of {len(genes)} genes were left out, because calls failed")
    family = prediction = None
    if tree.has_biopython():
        family = tree.family_tree(comparison)
    else:
        notes.append(tree.NEEDS_EXTRA)
    if table:
        prediction = scores.predict_score(comparison, table)
        if result["nearest"] is None:
            notes.append("no known model is close, so the predicted score is an extrapolation")
    return {
        **result,
        "summary": similarity.summary(result),
        "models": comparison.names,
        "matrix": comparison.matrix.clip(max=1).tolist(),
        "newick": family and tree.newick(family),
        "tree": family,
        "tree_depth": family and max(leaf["depth"] for leaf in tree.leaves(family)),
        "prediction": prediction,
        "notes": notes,
        "genes": comparison.genes,
    }
