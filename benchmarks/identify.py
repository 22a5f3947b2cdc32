"""This benchmark checks that `identify` names real models and quantized copies, but no stranger.

Each candidate is a fresh sample. It is compared with all five models, and then with the other
family only, where the right answer is "none of these". The threshold of similarity was fixed before
the first run. The quantized copies have the weights of their linear layers rounded in blocks of 32.
The smaller runs are random parts of the same draws, so they are not independent trials.
"""

import asyncio
import gc
import json
import random
import time

import torch

from benchmarks.common import RESULTS, Table, arguments
from monitor.config.endpoint import TransformersSpec
from monitor.diagnosis.identify.profiles import (
    ProfileSettings,
    load_genes,
    profile_of,
    sample_alleles,
)
from monitor.diagnosis.identify.run import analyze
from monitor.diagnosis.identify.similarity import compare, verdict
from monitor.diagnosis.sampling import CallBudget
from monitor.models import hub
from monitor.pages.html import render

MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M",
    "SmolLM2-135M-Instruct": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM2-360M-Instruct": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
PARENT = "SmolLM2-135M-Instruct"
SETTINGS = ProfileSettings(mode="completions")
GENE_SET = "builtin:mixed"


def quantize(model, bits):
    """Round each block of 32 weights to a symmetric grid, as GGUF's Q8_0 and Q4_0 roughly do."""
    top = 2 ** (bits - 1) - 1
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            blocks = layer.weight.data.view(-1, 32)
            step = blocks.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / top
            blocks.copy_((blocks / step).round() * step)


def alleles(name, genes, samples, bits=None, settings=SETTINGS):
    """Return a model's alleles, which are drawn once and saved. Delete the folder to draw again."""
    kind = "chat" if settings.mode == "chat" else bits or "full"
    path = RESULTS / "identify" / f"{name}-{kind}-{len(genes)}x{samples}.json"
    if not path.exists():
        spec = TransformersSpec(api="transformers", model=MODELS[name], device="cpu")
        # The sampler shares this copy.
        loaded = hub.load("AutoModelForCausalLM", spec.model, None, "cpu")
        if bits:
            quantize(loaded.model, bits)
        torch.manual_seed(10 * list(MODELS).index(name) + (bits or 0))
        started = time.process_time()
        drawn = asyncio.run(sample_alleles(name, spec, settings, genes, samples, CallBudget()))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"seconds": time.process_time() - started, "alleles": drawn}))
        del loaded
        gc.collect()  # Otherwise a later load could be handed the rounded weights.
    saved = json.loads(path.read_text())
    print(f"{path.name}: {saved['seconds']:.0f} CPU seconds", flush=True)
    return saved["alleles"]


def part(alleles, start, samples):
    sliced = {gene: row[start : start + samples] for gene, row in alleles.items()}
    return profile_of(sliced, GENE_SET, SETTINGS)


def strangers(known, truth):
    return {name: known[name] for name in known if ("gpt2" in name) != ("gpt2" in truth)}


def uncorrected(first, second):
    """Return the paper's estimate of similarity, with plain squares."""

    def dot(a, b):
        return sum(n * b[gene].get(allele, 0) for gene in a for allele, n in a[gene].items())

    a, b = first.counts, second.counts
    return dot(a, b) / (dot(a, a) * dot(b, b)) ** 0.5


def smaller(drawn, genes, trials=40):
    """Measure smaller runs. They are random parts of the same draws, and so not independent."""
    rng = random.Random(0)
    table = Table("identify-sizes", "G", "N", "named", "none without its family", "within 0.03")
    for count, samples in ((16, 8), (32, 8), (32, 32), (128, 8), (128, 32)):
        if count > len(genes) or 2 * samples > len(drawn[PARENT][genes[0]]):
            continue
        named = refused = close = 0
        for _ in range(trials):
            chosen, known, fresh = rng.sample(genes, count), {}, {}
            for name in MODELS:
                rows = {gene: rng.sample(drawn[name][gene], 2 * samples) for gene in chosen}
                known[name], fresh[name] = part(rows, 0, samples), part(rows, samples, samples)
            for name in MODELS:
                comparison = compare({"candidate": fresh[name], **known}, chosen)
                named += verdict(comparison)["nearest"] == name
                close += abs(comparison.matrix[0, comparison.names.index(name)] - 1) <= 0.03
                comparison = compare({"candidate": fresh[name], **strangers(known, name)}, chosen)
                refused += verdict(comparison)["nearest"] is None
        total = trials * len(MODELS)
        table.row(count, samples, *(f"{n / total:.1%}" for n in (named, refused, close)))


def chat(genes, samples):
    """Compare the two models that have a chat template."""
    names = [name for name in MODELS if name.endswith("Instruct")]
    drawn = {
        n: alleles(n, genes, 2 * samples, settings=ProfileSettings(mode="chat")) for n in names
    }
    known = {name: part(drawn[name], 0, samples) for name in names}
    table = Table("identify-chat", "candidate", "nearest", *names)
    for name in names:
        comparison = compare({"candidate": part(drawn[name], samples, samples), **known}, genes)
        row = (f"{value:.3f}" for value in comparison.matrix[0, 1:])
        table.row(name, verdict(comparison)["nearest"] or "none", *row)


def main():
    options = arguments(__doc__, genes=128, samples=32, chat_genes=64)
    torch.set_num_threads(1)
    genes, samples = load_genes(GENE_SET, options.genes), options.samples
    # Draws are independent, so the two halves are two samples that share the cost of the genes.
    drawn = {name: alleles(name, genes, 2 * samples) for name in MODELS}
    copies = {bits: alleles(PARENT, genes, samples, bits) for bits in (4, 8)}

    known = {name: part(drawn[name], 0, samples) for name in MODELS}
    cases = [(name, name, part(drawn[name], samples, samples)) for name in MODELS]
    cases += [
        (f"{PARENT}, {bits} bits", PARENT, part(copy, 0, samples)) for bits, copy in copies.items()
    ]
    columns = ("nearest", "support", "S to true model", "next best", "family left out", "its best")
    table = Table("identify", "candidate", *columns, "uncorrected S")
    for title, truth, profile in cases:
        result = analyze({"candidate": profile, **known}, genes)
        without = analyze({"candidate": profile, **strangers(known, truth)}, genes)
        similarity = compare({"candidate": profile, truth: known[truth]}, genes).matrix[0, 1]
        table.row(
            title,
            result["nearest"] or "none",
            f"{result['support']:.0%}",
            "{:.3f} ({:.3f} to {:.3f})".format(similarity, *result["intervals"][truth]),
            f"{max(s for name, s in result['similarities'].items() if name != truth):.3f}",
            without["nearest"] or "none",
            f"{max(without['similarities'].values()):.3f}",
            f"{uncorrected(profile, known[truth]):.3f}",
        )
    five = analyze(known, genes)
    table = Table("identify-matrix", "", *known)
    for name, row in zip(known, five["matrix"], strict=True):
        table.row(name, *(f"{value:.3f}" for value in row))
    print(five["newick"])
    smaller(drawn, genes)
    chat(load_genes("builtin:chat", options.chat_genes), samples)
    result |= {"gene_set": GENE_SET, "samples": samples, "settings": SETTINGS, "calls": 0}
    (RESULTS / "identify.html").write_text(render("identify.html", name=title, identify=result))


if __name__ == "__main__":
    main()
