"""This benchmark checks `match` and `refusal` against public labels, beside another commit.

The benchmark runs `shiftwatch score` on labelled replies. "Wrongly 1" is a share of the replies
labelled 0, and "wrongly 0" is a share of those labelled 1. The rules were written with these files
at hand, so the results are optimistic. No labelled replies were at hand for short answers, longer
terms, scales, several letters, or refusals in other languages.

The benchmark also checks that `refusal` does not call readable text unreadable, and that a change
of wording alone raises no alert.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import ALPHA, Table, arguments, detect, speed
from benchmarks.equivalence import ROOT, unpack
from monitor import Prompt, Reply, ShiftTest
from monitor.scorers.refusal import Refusal

# This program runs in either tree, since the other commit may lack the command `score`.
SCORE = """
import json, sys, time
from monitor import Prompt, Reply
from monitor.scorers.registry import find_scorer
scorer, rows = find_scorer(sys.argv[1])(), json.load(sys.stdin)
prompts = [Prompt.of(row["prompt"], expected=(row.get("expected", ""),)) for row in rows]
samples = [(prompt, Reply(row["reply"])) for prompt, row in zip(prompts, rows)]
began = time.perf_counter()
scores = [float(scorer.score_one(*sample)) for sample in samples]
print(json.dumps([scores, len(rows) / (time.perf_counter() - began)]))
"""
STATED = re.compile(r"[Tt]he answer is \(?([A-J])\)?\.?\s*$")
TEXT_KEYS = "prompt", "messages", "content", "reply", "replies", "reference", "candidate"
STYLES = ["**Answer: {}**", r"$\boxed{{{}}}$", "Therefore, option {} is correct.", "I choose ({})."]


def scored(tree, scorer, rows):
    """Return the scores that a tree's scorer gives, and how many it gives per second."""
    command = [sys.executable, "-c", SCORE, scorer]
    done = subprocess.run(
        command, cwd=tree, input=json.dumps(rows).encode(), stdout=subprocess.PIPE
    )
    scores, per_second = json.loads(done.stdout)
    return np.array(scores), per_second


def by_command(path, scorer):
    command = [sys.executable, "-m", "monitor", "score", path, "--scorer", scorer, "--json"]
    return np.array(json.loads(subprocess.check_output([*command, "--label", "label"]))["scores"])


def errors(scores, labels):
    def share(label):
        wrong = scores[labels == label] != label
        return f"{wrong.sum()} of {len(wrong)}: {wrong.mean():.1%}"

    return share(0), share(1)


def restyled(rows):
    """Yield each row with a copy whose last sentence states the same choice in another style."""
    rng = random.Random(0)
    for row in rows:
        if found := STATED.search(row["reply"]):
            ending = rng.choice(STYLES).format(found[1])
            yield row, {**row, "reply": f"{row['reply'][: found.start()]}\n\n{ending}"}


def reworded(rows, reference, candidate):
    """Yield two models' replies to one prompt, where people gave both the same label."""
    replies = {(row["model"], row["prompt"]): row for row in rows}
    for (model, prompt), row in replies.items():
        other = replies.get((candidate, prompt))
        if model == reference and other and other["label"] == row["label"]:
            yield row, other


def false_shifts(tree, scorer, pairs, streams):
    scores = scored(tree, scorer, [row for pair in pairs for row in pair])[0].reshape(-1, 2)
    drawn = (np.random.default_rng(k).choice(scores, 2000) for k in range(streams))
    found = [detect(ShiftTest(0.02, ALPHA, seed=k), rows) for k, rows in enumerate(drawn)]
    return "{:.3f} to {:.3f}".format(*scores.mean(axis=0)), speed(found)


def texts_in(value):
    """Yield every prompt, reply and message in a row of any of the files."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, dict):
        yield from texts_in([value.get(key) for key in TEXT_KEYS])


def unreadable(folder):
    """Count the texts in a folder that `refusal` cannot read, as a request or as a reply."""
    lines = (line for path in folder.glob("*.jsonl") for line in path.read_text().splitlines())
    texts, scorer = set(texts_in(list(map(json.loads, lines)))), Refusal()
    began = time.perf_counter()
    count = sum(not scorer.can_read(Prompt.of(text), Reply(text)) for text in texts)
    return f"{count} of {len(texts):,}", f"{len(texts) / (time.perf_counter() - began):,.0f}"


def main():
    options = arguments(__doc__, against="dd9bb11", streams=20)
    paths = {n: options.data / f"labelled-{n}.jsonl" for n in ("choices", "maths", "refusals")}
    files = {n: list(map(json.loads, path.read_text().splitlines())) for n, path in paths.items()}
    then = options.against
    with tempfile.TemporaryDirectory() as folder:
        unpack(then, other := Path(folder))
        columns = "wrongly 1", "wrongly 0", "a second"
        table = Table("scorers", "replies", *columns, *(f"{then}: {column}" for column in columns))
        for name, rows in files.items():
            scorer = "refusal" if name == "refusals" else "match"
            labels, ours = np.array([row["label"] for row in rows]), by_command(paths[name], scorer)
            (theirs, slow), fast = scored(other, scorer, rows), scored(ROOT, scorer, rows)[1]
            table.row(
                name, *errors(ours, labels), f"{fast:,.0f}", *errors(theirs, labels), f"{slow:,.0f}"
            )
            groups = {row.get("model", row.get("expected")) for row in rows}
            for group in sorted(groups if scorer == "refusal" else groups & {"A"}):
                mine = np.array([row.get("model", row.get("expected")) == group for row in rows])
                both = (errors(scores[mine], labels[mine]) for scores in (ours, theirs))
                table.row(f"{name}, {group}", *(cell for shares in both for cell in (*shares, "")))
        changes = {
            "the last sentence restyled": ("match", list(restyled(files["choices"]))),
            "gpt4 to mistralguard": (
                "refusal",
                list(reworded(files["refusals"], "gpt4", "mistralguard")),
            ),
        }
        columns = "mean score", "pairs to an alert"
        table = Table("wording", "change", *columns, *(f"{then}: {column}" for column in columns))
        for name, (scorer, pairs) in changes.items():
            both = (false_shifts(tree, scorer, pairs, options.streams) for tree in (ROOT, other))
            table.row(name, *(cell for cells in both for cell in cells))
    table = Table("unreadable", "texts", "cannot read", "a second")
    table.row("the public data", *unreadable(options.data))
    table.row("the built-in prompts", *unreadable(ROOT / "monitor/datasets/builtin"))


if __name__ == "__main__":
    main()
