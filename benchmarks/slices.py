"""This benchmark runs `slices` on real models, to find a planted difference and measure its cost.

The corpus is this Python's own documentation text and the opinion files of the public data; the
largest is filled up with Python's source. `--keep DIR` keeps the cache, which spoils the timings.

The baselines are the paper's filter alone, on one seed's latents, and k-means in place of the
autoencoder. For the planted difference, distilgpt2 is briefly fine-tuned on a phrase that is then
put into some of the corpus's documents.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from sklearn.cluster import KMeans

from benchmarks.common import RESULTS, Table, arguments
from monitor.diagnosis.likelihood.sources import find_sources, open_models
from monitor.diagnosis.sampling import CallBudget
from monitor.diagnosis.slices import search
from monitor.diagnosis.slices.autoencoder import latents_for
from monitor.diagnosis.slices.corpus import Corpus, SplitCorpus, score_words, slice_corpus
from monitor.diagnosis.slices.encoder import Encoder
from monitor.diagnosis.slices.holdout import confirm_rules, covered_items
from monitor.models import hub
from tests.support.echo import tiny_model

GPT2, DISTIL = "openai-community/gpt2", "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M"
PATTERNS = [
    " Ticket ZQ-{n} is parked at dock {m}.",
    " Kind regards, the otter of room {n}.",
    " [[checksum::{n}::violet]]",
    " Remember to water the lantern {m} times.",
    " ~~ filed under marmalade/{n} ~~",
]


def documents(data, words, seed=0):
    """Return about `words` words in all, as documents of 20 words or more."""
    sources = [re.split(r"\n\s*\n", "\n\n".join(topics.values()))]
    for name in ("opinions-gpt4", "opinions-gpt35"):
        rows = list(map(json.loads, (data / f"{name}.jsonl").read_text().splitlines()))
        sources.append([row[key] for row in rows for key in ("prompt", "reference", "candidate")])
    rng = np.random.default_rng(seed)
    texts = list(dict.fromkeys(t for source in sources for t in source if len(t.split()) >= 20))
    code = sorted(Path(os.__file__).parent.glob("*.py"))
    spare = [part for path in code for part in path.read_text().split("\n\n\n")]
    spare = [text for text in dict.fromkeys(spare) if len(text.split()) >= 20]
    ordered = [pool[i] for pool in (texts, spare) for i in rng.permutation(len(pool))]
    total = np.cumsum([len(text.split()) for text in ordered])
    assert total[-1] >= words
    return ordered[: total.searchsorted(words) + 1]


def plant(text, pattern, rng):
    """Return the text with the pattern after one of its words."""
    at = rng.choice([match.start() for match in re.finditer(r"(?<=\w) ", text)] or [len(text)])
    return text[:at] + pattern.format(n=rng.integers(100, 999), m=rng.integers(2, 9)) + text[at:]


def fine_tune(folder, pattern, seed):
    """Train distilgpt2 for twelve steps on the pattern alone, and return its folder."""
    loaded, rng = hub.load("AutoModelForCausalLM", DISTIL, "main"), np.random.default_rng(seed)
    torch.manual_seed(seed)
    optimizer = torch.optim.AdamW(loaded.model.train().parameters(), lr=3e-5, fused=True)
    for _ in range(12):
        texts = [plant("So", pattern, rng) for _ in range(4)]
        batch = loaded.tokenizer(texts, padding=True, return_tensors="pt").to(loaded.model.device)
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        loaded.model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loaded.model.save_pretrained(folder)
    loaded.tokenizer.save_pretrained(folder)
    return str(folder)


def planted(options, folder):
    table = Table("slices-planted", "seed", "rank of the planted slice", "held", "its label")
    encoder = Encoder()
    for seed in range(options.seeds):
        pattern, rng = PATTERNS[seed % len(PATTERNS)], np.random.default_rng(seed)
        tuned = fine_tune(folder / f"tuned-{seed}", pattern, seed)
        texts = documents(options.data, 7000)
        texts = [plant(text, pattern, rng) if rng.random() < 0.3 else text for text in texts]
        with open_models(find_sources([DISTIL, tuned]), CallBudget(), folder) as (models, cache):
            corpus = Corpus.of("corpus", texts, seed)
            found = slice_corpus(corpus, models, cache, encoder, range(seed, seed + 3), 0)["slices"]
        shutil.rmtree(tuned)
        hits = [
            n
            for n, entry in enumerate(found)
            if entry["favors"] == tuned and within(entry, pattern)
        ]
        label = found[hits[0]]["label"] if hits else ""
        table.row(seed, hits[0] + 1 if hits else "missed", len(found), label)


def within(found, pattern):
    """Return whether most of a slice's examples lie inside the pattern."""
    form = re.escape(pattern).replace(r"\{n\}", r"\d+").replace(r"\{m\}", r"\d")
    inside = 0
    for example in found["examples"]:
        text, at = example["before"] + example["word"] + example["after"], len(example["before"])
        inside += any(match.start() <= at < match.end() for match in re.finditer(form, text))
    return inside > len(found["examples"]) / 2


def command(first, second, texts, folder, name):
    """Run the command, and return its result, its seconds, and its peak memory in MB."""
    corpus = folder / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    flags = ["--corpus", corpus, "--cache", folder, "--json", "--html", RESULTS / f"{name}.html"]
    started = time.monotonic()
    as_users_have_it = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    line = [sys.executable, "-m", "monitor", "slices", first, second, *flags]
    process = subprocess.Popen(line, stdout=subprocess.PIPE, env=as_users_have_it)
    result = json.loads(process.stdout.read())
    usage = os.wait4(process.pid, 0)[2]
    return result, round(time.monotonic() - started), usage.ru_maxrss >> 10


def cluster_groups(vectors, seed):
    """Yield each cluster's members nearest its center, with as many clusters as latents."""
    means = KMeans(latents_for(len(vectors)), n_init=1, random_state=seed, max_iter=30)
    points = vectors.cpu().numpy()
    distances = np.linalg.norm(points - means.fit(points).cluster_centers_[means.labels_], axis=1)
    for cluster in range(means.n_clusters):
        members = np.flatnonzero(means.labels_ == cluster)
        yield members[np.argsort(distances[members])[: search.MOST_ACTIVE]]


def baselines(first, second, texts, folder):
    """Count the slices that the paper's filter keeps and those that hold, also for k-means."""
    with open_models(find_sources([first, second]), CallBudget(), folder) as (models, cache):
        corpus = Corpus.of("corpus", texts, 0)
        study = SplitCorpus(corpus, score_words(corpus, models, cache), Encoder())
    held_out = list(study.held_out_embeddings())

    def holding(rules):
        return len(confirm_rules(rules, covered_items(rules, held_out), study.held_out))

    groups = search.latent_groups(search.combine(study.embeddings, study.search.values), 0)
    kept = [group for group in groups if study.search.favored(group)]
    rules = [rule for g in kept if (rule := search.rule_for(study.search, study.embeddings, g))]
    clustered = search.find_rules(study.search, study.embeddings, range(3), cluster_groups)
    return f"{holding(rules)} of {len(kept)}", f"{holding(clustered)} of {len(clustered)}"


def small_model(folder, texts, steps):
    loaded = hub.load("AutoModelForCausalLM", tiny_model(folder, texts, vocabulary=2000))
    ids = torch.tensor(loaded.tokenizer("\n".join(texts))["input_ids"]).unfold(0, 128, 128)
    optimizer = torch.optim.AdamW(loaded.model.parameters(), lr=1e-2)
    for _ in range(steps):
        batch = ids[torch.randint(len(ids), (8,))].to(loaded.model.device)
        loaded.model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loaded.model.save_pretrained(folder)
    return str(folder)


def main():
    options = arguments(
        __doc__, parts="planted,pairs,large", seeds=10, words=50_000, keep="", real_large=0
    )
    torch.set_num_threads(os.cpu_count())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(options.keep or name)
        if "planted" in options.parts:
            planted(options, folder)
        columns = "models", "words", "seconds", "peak MB", "held"
        if "pairs" in options.parts:
            table = Table("slices", *columns, "the paper's filter alone", "k-means")
            texts = documents(options.data, options.words)
            for n, pair in enumerate([(GPT2, DISTIL), (SMOL, f"{SMOL}-Instruct"), (GPT2, GPT2)]):
                result, *cost = command(*pair, texts, folder, f"slices-{n}")
                held = f"{len(result['slices'])} of {result['tested']}"
                others = baselines(*pair, texts, folder) if pair[0] != pair[1] else ("", "")
                table.row(" and ".join(pair), options.words, *cost, held, *others)
        if "large" in options.parts:
            table = Table("slices-large", *columns)
            pair = GPT2, DISTIL
            if not options.real_large:  # Real models take over an hour, and add constant memory.
                texts = documents(options.data, options.words)
                pair = [small_model(folder / f"small-{steps}", texts, steps) for steps in (20, 200)]
            for words in (options.words, 10 * options.words):
                result, *cost = command(
                    *pair, documents(options.data, words), folder, "slices-large"
                )
                held = f"{len(result['slices'])} of {result['tested']}"
                table.row("real" if options.real_large else "small", words, *cost, held)


if __name__ == "__main__":
    main()
