"""This benchmark runs the daemon on real llama.cpp servers: Q8_0 against Q4_0, and against itself.

The servers have one thread and prompt caching, and their sampling is not seeded. The last case
first caches all prompts in one batch, which gives equal weights a constant offset in their
log-probabilities. The default `jitter` of the scorer `logprobs` allows for that offset.
"""

import json
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import numpy as np

from benchmarks.common import ALPHA, RESULTS, Table, arguments
from monitor.domain.messages import SIDES
from monitor.store import views
from monitor.store.database import Database
from tests.support import DaemonProcess, wait_for, write_policy
from tests.support.llama import ONE_THREAD, llama_server

SYSTEM = "Be brief."
TEMPERATURE = 0.7
SLOTS = 32  # Every prompt can stay cached in a separate slot.
LOAD_CLIENTS, LOAD_REQUESTS = 2, 300
PROMPTS = [
    "Describe rain.",
    "Name a color.",
    "Invent a word.",
    "Tell me a joke.",
    "Suggest a hobby.",
    "Start a ghost story.",
    "What should I cook?",
    "Give me some advice.",
    "Name my new cat.",
    "Where should I travel?",
    "Share a strange fact.",
    "Write a line of poetry.",
    "Why do people dream?",
    "Recommend a book.",
    "Pick a number.",
    "Greet an old friend.",
]
# Each scorer has a behavior, and the number of tokens that it asks for.
SCORERS = {
    "text": ({"scorer": "text"}, 3),
    "logprobs": ({"scorer": "logprobs", "epsilon": 0.1}, 1),
}


def ask(url, prompt, **options):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    body = {"messages": messages, **options}
    answer = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=300, trust_env=False)
    return answer.raise_for_status().json()["choices"][0]["message"]["content"]


@contextmanager
def serve(kind, port=None):
    """Yield the URL of a one-thread server that has answered a plain question correctly."""
    with llama_server(kind, slots=SLOTS, port=port) as url:
        reply = ask(url, "What is the capital of France?", max_tokens=12, temperature=0)
        assert "Paris" in reply, f"the {kind} model is broken: {reply!r}"
        yield url


@contextmanager
def loaded(url):
    """Run other clients, whose requests share the server's batches with the daemon's."""
    stop = threading.Event()

    def client(number):
        for sent in range(LOAD_REQUESTS):
            if stop.is_set():
                return sent
            ask(url, f"Count up from {number * LOAD_REQUESTS + sent}.", max_tokens=8)
            stop.wait(0.5)
        raise AssertionError("the load ended before the run did")

    with ThreadPoolExecutor(LOAD_CLIENTS) as pool:
        clients = [pool.submit(client, number) for number in range(LOAD_CLIENTS)]
        try:
            yield
        finally:
            stop.set()
    print(f"background requests: {sum(client.result() for client in clients)}")


def cache_in_one_batch(url):
    """Cache all prompts at once. Large batches round differently, and the cache keeps the
    difference."""
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        list(pool.map(lambda prompt: ask(url, prompt, max_tokens=1), PROMPTS))


def watch(reference, candidate, scorer, seed, limit, jitter):
    """Run a new daemon until it fires or has seen `limit` pairs. Return evidence and pairs."""
    behavior, tokens = SCORERS[scorer]
    if scorer == "logprobs" and jitter:
        behavior = {**behavior, "jitter": jitter}
    sides = [
        {"api": "openai", "url": f"{url}/v1", "model": "smollm2", "concurrency": 2, "timeout": "5m"}
        for url in (reference, candidate)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        policy = write_policy(
            folder,
            *sides,
            prompts=[{"prompt": prompt} for prompt in PROMPTS],
            generation={"system": SYSTEM, "max_tokens": tokens, "temperature": TEMPERATURE},
            schedule={"every": "1s", "pairs": 20},
            alpha=ALPHA,
            seed=seed,
            behaviors=[behavior],
        )
        with DaemonProcess(policy, folder / "state", env=ONE_THREAD) as daemon:

            def finished():
                time.sleep(0.5)
                status = daemon.policy()
                assert not status["last_error"], status["last_error"]
                return status["state"] == "shift" or status["pairs"] >= limit

            wait_for(finished, seconds=1800)
        with closing(Database(folder / "state")) as database, database.read() as connection:
            epoch = views.all_epochs(connection, "bot")[0]
            stored = views.latest_pairs(connection, "bot", epoch.number, epoch.pairs)
    return epoch.behaviors[0].evidence, [row.pair for row in stored]


def differences(pairs):
    """Measure the first token's log-probability differences, over tokens that both sides list.

    A prompt's offset is the largest mean difference of any of its tokens. The result is the median
    offset, the largest offset, and the largest difference within one pair.
    """
    gaps = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        reference, candidate = (dict(reply.logprobs) for reply in pair.outcomes)
        for token in reference.keys() & candidate.keys():
            gaps[pair.prompt.key][token].append(candidate[token] - reference[token])
    offsets = [
        max(abs(np.mean(token_gaps)) for token_gaps in tokens.values()) for tokens in gaps.values()
    ]
    single = max(
        np.abs(token_gaps).max() for tokens in gaps.values() for token_gaps in tokens.values()
    )
    return [f"{size:.3f}" for size in (np.median(offsets), max(offsets), single)]


def save(pairs, name):
    with (RESULTS / f"{name}.jsonl").open("w", encoding="utf-8") as file:
        for pair in pairs:
            row = {"prompt": pair.prompt.text}
            for side, reply in zip(SIDES, pair.outcomes, strict=True):
                row[side] = reply.text
                if reply.logprobs:
                    row[f"{side}_logprobs"] = dict(reply.logprobs)
            print(json.dumps(row), file=file)


def main():
    # A jitter of 0 keeps the scorer's default.
    options = arguments(__doc__, runs=3, shifted_pairs=300, quiet_pairs=200, jitter=0.0)
    columns = "Q8_0 against", "scorer", "seed", "result", "final log wealth"
    table = Table("quantization", *columns)
    seen = defaultdict(list)

    def run(case, candidate, scorer, seed, limit):
        evidence, pairs = watch(reference, candidate, scorer, seed, limit, options.jitter)
        result = (
            f"fired at pair {evidence.detected_at}"
            if evidence.shifted
            else f"quiet for {evidence.pairs} pairs"
        )
        table.row(case, scorer, seed, result, f"{evidence.log_wealth:.1f}")
        seen[case, scorer] += [pair for pair in pairs if pair.complete]

    with serve("Q8_0") as reference:
        with serve("Q4_0") as candidate:
            for scorer in SCORERS:
                for seed in range(options.runs):
                    run("Q4_0", candidate, scorer, seed, options.shifted_pairs)
        with serve("Q8_0") as twin:
            for scorer in SCORERS:
                run("Q8_0", twin, scorer, options.runs, options.quiet_pairs)
            for scorer in SCORERS:
                with loaded(twin):
                    run("Q8_0 under load", twin, scorer, options.runs + 1, options.quiet_pairs)
        with serve("Q8_0") as twin:
            cache_in_one_batch(twin)
            run("Q8_0 cached in one batch", twin, "logprobs", options.runs + 2, options.quiet_pairs)

    columns = "Q8_0 against", "pairs", "median offset", "largest offset", "largest in one pair"
    table = Table("quantization-logprobs", *columns)
    for (case, scorer), pairs in seen.items():
        if scorer == "logprobs":
            table.row(case, len(pairs), *differences(pairs))
        save(pairs, f"quantization-{case.replace(' ', '-')}-{scorer}")


if __name__ == "__main__":
    main()
