"""This benchmark gates a recorded agent against itself, with planted faults, at alpha 0.01.

Each side draws one of a task's four runs at random. The policy is the one that `init` writes. The
baseline is a policy that reads no episodes: `tool_name` on the first call, and the outcome.
"""

import json
import random
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import yaml

import monitor
from benchmarks.common import Table, arguments
from monitor.workflows.init.from_logs import draft


def calls(message):
    return [call["function"]["name"] for call in message.get("tool_calls") or ()]


def without(tool, messages):
    return [one for one in messages if tool not in (*calls(one), one.get("name"))]


def looping(messages):
    call = {"id": "c", "type": "function", "function": {"name": "think", "arguments": "{}"}}
    asks = {"role": "assistant", "content": None, "tool_calls": [call]}
    return messages + [asks, {"role": "tool", "tool_call_id": "c", "content": ""}] * 200


def agent(runs, seed, fault=None):
    rng = random.Random(seed)

    def run(prompt):
        row = rng.choice(runs[prompt.id])
        messages = fault(row["messages"], rng) if fault else row["messages"]
        return {"messages": messages[1:], "scores": {"reward": row["reward"]}}

    return run


def first_call(prompt, reply):
    """Stand in for `tool_name`, which reads one call."""
    return sum(map(ord, next((name for one in reply.messages for name in calls(one)), "")))


def main():
    options = arguments(__doc__, runs=100, others=20)
    path, runs = options.data / "episodes-airline.jsonl", defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines()):
        runs[str(row["task"])].append(row)
    every = [row["messages"] for rows in runs.values() for row in rows]
    used = Counter(name for run in every for name in {n for one in run for n in calls(one)})
    tool = next(name for name, _ in used.most_common() if name.startswith("get_"))
    with tempfile.TemporaryDirectory() as folder:
        written = draft(Path(folder) / "policy.yaml", [path], {}, None)
    behaviors = yaml.safe_load(written.text)["behaviors"]
    baseline = [behaviors[0], {"scorer": first_call, "epsilon": 0.1}]
    prompts = [
        {"id": task, "prompt": rows[0]["messages"][0]["content"]} for task, rows in runs.items()
    ]
    faults = {
        "unchanged": None,
        f"skips {tool} in half": lambda run, rng: without(tool, run) if rng.random() < 0.5 else run,
        "4% loop for 200 steps": lambda run, rng: looping(run) if rng.random() < 0.04 else run,
    }
    table = Table("episodes", "candidate", "policy", "verdicts", "median pairs", "first to fire")
    for title, fault in faults.items():
        for name, tested in (("from init", behaviors), ("baseline", baseline)):
            count = options.others if fault or name == "baseline" else options.runs
            verdicts = [
                monitor.gate(
                    reference=agent(runs, f"x{seed}"),
                    candidate=agent(runs, f"y{seed}", fault),
                    prompts=prompts,
                    behaviors=tested,
                    seed=seed,
                    max_pairs=3000,
                )
                for seed in range(count if name != "baseline" else count // 4)
            ]
            shifts = (one.shifts[0]["incident"] for one in verdicts if one.shifts)
            first = Counter(
                one["behavior"] + f" ({one['tools'][0]['name']})" * (one["behavior"] == "tool_mix")
                for one in shifts
            )
            pairs = statistics.median(one.pairs for one in verdicts)
            table.row(
                title,
                name,
                dict(Counter(one.verdict for one in verdicts)),
                f"{pairs:,.0f}",
                dict(first),
            )


if __name__ == "__main__":
    main()
