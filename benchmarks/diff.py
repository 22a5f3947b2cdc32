"""This benchmark checks `diff` against exact enumeration, and its copy check on real models.

The exact answer comes from every sequence of five tokens out of a vocabulary of eight, under gpt2
and distilgpt2. The logits are computed once and then looked up. The error is the total variation of
the worse histogram. The baseline is parallel tempering, as in the Model-diff paper, with as many
draws.

The copy check compares gpt2 with itself, with noisy copies and with other models. The noise is a
share of each weight's standard deviation.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.special import logsumexp

from benchmarks.common import Table, arguments
from monitor.diagnosis.diff.compare import compare
from monitor.diagnosis.diff.counts import BINS
from monitor.diagnosis.diff.spaces import open_space
from monitor.diagnosis.likelihood.sources import find_sources, open_models
from monitor.diagnosis.sampling import CallBudget
from monitor.models import hub
from tests.support.enumeration import Enumerated, judge

GPT2, DISTIL = "openai-community/gpt2", "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M"
WORDS = [" the", " a", " it", " is", " on", " to", " and", "."]
LENGTH = 5


def tempering(result, exact, seed):
    """Return the worse total variation of the paper's method, with as many sequences scored.

    The paper uses parallel tempering and histogram reweighting.
    """
    rng, size, distances = np.random.default_rng(seed), len(WORDS), []
    betas = np.array([0.0, 0.33, 0.67, 1.0])
    for side in (0, 1):
        energy, visited = exact.z[:, side] * LENGTH, []
        state = rng.integers(len(energy), size=len(betas))
        for step in range(result["samples"] // len(betas)):
            place = size ** rng.integers(LENGTH, size=len(betas))
            digit = state // place % size
            moved = state + ((digit + rng.integers(1, size, len(betas))) % size - digit) * place
            taken = -rng.exponential(size=len(betas)) < betas * (energy[state] - energy[moved])
            state = np.where(taken, moved, state)
            pair = step % (len(betas) - 1) + np.arange(2)
            if -rng.exponential() < np.diff(betas[pair])[0] * np.diff(energy[state[pair]])[0]:
                state[pair] = state[pair[::-1]]
            visited.append(state.copy())
        rows, free = np.concatenate(visited[20:]), np.zeros(len(betas))
        for _ in range(200):
            log_weights = -logsumexp(free - np.outer(energy[rows], betas), axis=1)
            free = -logsumexp(log_weights[:, None] - np.outer(energy[rows], betas), axis=0)
        inside, places = exact.binned(result)
        weights = np.exp(log_weights - log_weights.max()) * inside[rows, side]
        found = np.bincount(places[rows], weights, BINS)
        truth = np.bincount(places, inside[:, side], BINS)
        distances.append(abs(found / found.sum() - truth / truth.sum()).sum() / 2)
    return max(distances)


def restricted(options, folder):
    columns = "band", "A's inputs", "scored", "total variation: median, worst", "counts covered"
    table = Table("diff-exact", *columns, "KL covered", "tempering: median")
    with open_models(find_sources([GPT2, DISTIL]), CallBudget(), folder) as (models, cache):
        tokens = sorted(ids[0] for ids in models[0].loaded.tokenizer(WORDS)["input_ids"])
        exact = Enumerated(models, tokens, LENGTH)
        # The models draw many of the same sequences, so together they score under a fifth.
        samples = len(exact.z) // 8
        bands = [None, *((0.0, float(np.quantile(exact.z[:, 0], q))) for q in (0.02, 0.1, 0.3))]
        for band in bands:
            rows = []
            with exact.looking_up():
                for seed in range(options.runs):
                    space = open_space(models, cache, LENGTH, words=WORDS)
                    found = compare(models, cache, space, LENGTH, samples, band, seed).to_json()
                    chains = tempering(found, exact, seed) if seed < 10 else np.nan
                    rows.append(judge(found, exact) | {"scored": found["scored"], "chains": chains})
            column = {key: np.array([row[key] for row in rows]) for key in rows[0]}
            table.row(
                f"0 to {band[1]:.2f}" if band else "default",
                f"{np.median(column['inputs']):,.0f}",
                f"{column['scored'].max() / len(exact.z):.0%}",
                f"{np.median(column['distance']):.3f}, {column['distance'].max():.3f}",
                f"{column['covered'].sum() / column['intervals'].sum():.1%}",
                f"{column['kl_covered'].mean():.1%}",
                f"{np.nanmedian(column['chains']):.3f}",
            )


def perturbed(folder, scale):
    """Save gpt2 with noise of `scale` standard deviations in each weight, and return its folder."""
    loaded = hub.load("AutoModelForCausalLM", GPT2, "main")
    torch.manual_seed(0)
    for weight in loaded.model.parameters():
        weight.data += scale * weight.data.std() * torch.randn_like(weight)
    loaded.model.save_pretrained(folder)
    loaded.tokenizer.save_pretrained(folder)
    return str(folder)


def copies(options, folder):
    columns = "A", "B", "verdict", "spread", "KL both ways", "effective samples"
    table = Table("diff", *columns)
    noisy = [(GPT2, perturbed(folder / f"noise-{scale}", scale)) for scale in (0.01, 0.02)]
    for pair in [*noisy, (GPT2, GPT2), (GPT2, DISTIL), (SMOL, f"{SMOL}-Instruct"), (GPT2, SMOL)]:
        with open_models(find_sources(pair), CallBudget(), folder) as (models, cache):
            found = compare(models, cache, open_space(models, cache, 8), 8, options.samples)
        result = found.to_json()
        table.row(
            *(Path(name).name for name in pair),
            result["copy"]["verdict"],
            f"{result['copy']['spread']:.3f}",
            f"{result['kl_ab']:.3f}, {result['kl_ba']:.3f} {result['kl_unit']}",
            ", ".join(f"{census.effective:.0f}" for census in found.band_samples),
        )


def main():
    options = arguments(
        __doc__, parts="restricted,copies", runs=25, samples=400, threads=os.cpu_count()
    )
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as name:
        for part in options.parts.split(","):
            {"restricted": restricted, "copies": copies}[part](options, Path(name))


if __name__ == "__main__":
    main()
