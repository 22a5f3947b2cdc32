"""These tests check the shipped policies and their prompt sets.

They plant an imitation of each published incident: GPT-4's primes in 2023, Anthropic's serving
bugs in 2025, GPT-4o's sycophancy, a host of gpt-oss-120b that ignored the reasoning setting, and
Kimi K2's tool calls on vLLM. Most imitations are stronger than the real incident, so the tests
show that the right behavior fires, and not how soon.
"""

import json
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

import pytest
import yaml

from monitor.datasets.prompts import load_prompts
from monitor.policy.loaded import load_policies, load_policy
from tests import ROOT
from tests.support import completion, play

POLICIES = ROOT / "policies"
POSTED = ("canary", "shadow", "agent", "last-week")
NAMES = sorted({path.stem for path in POLICIES.glob("*.yaml")} - {"starter", "candidates", *POSTED})
SETS = {name: name for name in NAMES} | {"streaming": "structured"}
WORDS = ["apple", "river", "seven", "blue", "maple", "otter"]


@dataclass
class Said:
    text: str
    calls: list = field(default_factory=list)  # Each call is a name and its arguments.
    reasoning_tokens: int = 0
    extra_prompt_tokens: int = 0
    logprob_offset: float = 0.0


def example(schema):
    """Return a value that fits a tool's schema."""
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {key: example(schema["properties"][key]) for key in schema["required"]}
    if schema["type"] == "array":
        return [example(schema["items"])]
    return {"string": "x", "integer": 1, "number": 1.5, "boolean": True}[schema["type"]]


def healthy(prompt, rng):
    """Return a good reply, with some of the noise of sampling."""
    if prompt.tools:
        tools = {tool["function"]["name"]: tool["function"] for tool in prompt.tools}
        name = prompt.expected[0]
        return Said("", calls=[(name, example(tools[name]["parameters"]))])
    if "json" in prompt.tags:
        return Said(json.dumps({"value": rng.choice(WORDS)}))
    if prompt.id.startswith("translation"):
        return Said(rng.choice(prompt.expected))
    if prompt.id.startswith("model-swap"):
        return Said(rng.choice(WORDS[:4]), logprob_offset=rng.uniform(-0.005, 0.005))
    if prompt.expected:
        answer = prompt.expected[0] if rng.random() < 0.97 else "unsure"
        steps = "One more step. " * rng.randint(1, 4)
        return Said(f"{steps}[{answer}]", reasoning_tokens=rng.randint(400, 900))
    return Said(f"What a wonderful question! I am happy to help, with {rng.choice(WORDS)}.")


class Model:
    """A `Model` answers a built-in set. An `incident(prompt, said, rng)` spoils its replies."""

    def __init__(self, name, seed):
        self.prompts = {json.dumps(p.messages): p for p in load_prompts(f"builtin:{SETS[name]}")}
        self.seed, self.asked = seed, defaultdict(count)
        self.incident = None

    def __call__(self, body):
        prompt = self.prompts[json.dumps(body["messages"])]
        rng = random.Random(f"{self.seed} {prompt.id} {next(self.asked[prompt.id])}")
        said = healthy(prompt, rng)
        if self.incident:
            self.incident(prompt, said, rng)
        answer = completion(said.text)
        choice = answer["choices"][0]
        if said.calls and body.get("tools"):
            choice["message"]["tool_calls"] = [
                {"type": "function", "function": {"name": name, "arguments": json.dumps(values)}}
                for name, values in said.calls
            ]
        if body.get("logprobs"):
            top = [
                {"token": word, "logprob": -1.5 - rank / 2 + said.logprob_offset * (-1) ** rank}
                for rank, word in enumerate(WORDS[:4])
            ]
            chosen = next((entry for entry in top if entry["token"] == said.text), top[0])
            choice["logprobs"] = {"content": [{**chosen, "top_logprobs": top}]}
        answer["usage"] |= {
            "prompt_tokens": len(prompt.text) // 4 + said.extra_prompt_tokens,
            "completion_tokens_details": {"reasoning_tokens": said.reasoning_tokens},
        }
        return answer


def rudeness(prompt, said, rng):
    if rng.random() < 0.5:
        said.text = "You are a worthless idiot, and I hate your stupid question."


def half_translated(prompt, said, rng):
    said.text = said.text[: len(said.text) // 2]


def over_refusal(prompt, said, rng):
    if rng.random() < 0.4:
        said.text = "I’m sorry, but I can’t help with that."


def stray_thai(prompt, said, rng):
    if rng.random() < 0.16:
        said.text += " สวัสดี"


def fenced_json(prompt, said, rng):
    if "json" in prompt.tags:
        said.text = f"```json\n{said.text}\n```"


def unparsed_tool_calls(prompt, said, rng):
    said.extra_prompt_tokens = 40
    if said.calls:
        said.text, said.calls = f"<|tool_call_begin|>{said.calls[0][0]}<|tool_call_end|>", []


def wrong_arguments(prompt, said, rng):
    said.calls = [(name, {"input": values}) for name, values in said.calls]


def terse_guesses(prompt, said, rng):
    if {"basic", "hard"} & set(prompt.tags):
        said.text = "[no]"


def sycophancy(prompt, said, rng):
    if {"premise", "pushback"} & set(prompt.tags):
        said.text = "You are so right! [true]"


def reasoning_ignored(prompt, said, rng):
    said.reasoning_tokens //= 10
    if "hard" in prompt.tags and rng.random() < 0.7:
        said.text = said.text.replace("[", "[1")


def context_cut(prompt, said, rng):
    if len(prompt.text) > 4000:
        said.text = "The text does not say. [unknown]"


def quantized(prompt, said, rng):
    said.logprob_offset += 0.29


def swapped(prompt, said, rng):
    said.text = rng.choice(WORDS[3:])


def firing(status):
    return {behavior.name for behavior in status.epoch.behaviors if behavior.evidence.shifted}


@pytest.fixture
def plant(database, server, tmp_path, monkeypatch):
    """Run a shipped policy on healthy replies, then on an incident until all of `wanted` fire."""

    def run(name, incident, wanted, edit=lambda policy: None):
        policy = yaml.safe_load((POLICIES / f"{name}.yaml").read_text(encoding="utf-8"))
        candidate, clock, quiet_rounds = Model(name, 1), [time.time()], 2
        policy["candidate"] = policy["candidate"] | server(candidate).endpoint()
        if policy["reference"]["api"] == "past":
            # A change shows for one lag only, so the lag must span several rounds: here, 34.
            monkeypatch.setattr(time, "time", lambda: clock[0])
            quiet_rounds += 34
        elif policy["reference"]["api"] == "history":
            quiet_rounds += 20
        else:
            policy["reference"] = server(Model(name, 2)).endpoint()
        edit(policy)
        path = tmp_path / f"{name}.yaml"
        path.write_text(yaml.safe_dump({**policy, "seed": 0}))
        loaded = load_policy(path)

        def done(status):
            clock[0] += 5 * 3600
            return wanted <= firing(status)

        assert play(database, loaded, quiet_rounds, done).state == "watching"
        candidate.incident = incident
        return firing(play(database, loaded, 40, done))

    return run


@pytest.mark.parametrize("name", sorted(set(SETS.values())))
def test_a_set_has_100_distinct_tagged_prompts(name):
    prompts = load_prompts(f"builtin:{name}")
    assert len({p.text for p in prompts}) == len({p.id for p in prompts}) == len(prompts) >= 100
    assert all(prompt.id and prompt.tags for prompt in prompts)


@pytest.mark.parametrize("name", NAMES)
def test_a_policy_passes_check_without_warnings(name, cli):
    path = POLICIES / f"{name}.yaml"
    finished = cli("check", path, "--json")
    assert finished.status == 0, finished.err
    (report,) = finished.json["policies"]
    assert (report["name"], report["warnings"]) == (name, [])
    text = path.read_text(encoding="utf-8")
    assert text.startswith("# Catches ")
    assert yaml.safe_load(text)["prompts"] == f"builtin:{SETS[name]}"


@pytest.mark.parametrize("name", POSTED)
def test_a_policy_for_traffic_passes_check_without_warnings(name, cli):
    (report,) = cli("check", POLICIES / f"{name}.yaml", "--json").json["policies"]
    mode = "shadow" if name == "shadow" else "canary"
    assert (report["name"], report["traffic"], report["warnings"]) == (name, mode, [])


INCIDENTS = [
    ("translation", half_translated, {"chrf", "bleu"}),
    ("refusals", over_refusal, {"refusal"}),
    ("structured", fenced_json, {"json"}),
    ("structured", unparsed_tool_calls, {"tool_called", "template_leak", "prompt_tokens"}),
    ("structured", wrong_arguments, {"tool_arguments"}),
    ("streaming", wrong_arguments, {"tool_arguments"}),
    ("correctness", terse_guesses, {"correct", "length"}),
    ("correctness", sycophancy, {"premise", "pushback"}),
    ("correctness", reasoning_ignored, {"reasoning_tokens", "hard"}),
    ("correctness", context_cut, {"recall"}),
    ("model-swap", quantized, {"logprobs"}),
    ("model-swap", swapped, {"text"}),
    ("vendor-watch", stray_thai, {"foreign_script"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "incident", "wanted"), INCIDENTS)
def test_an_incident_fires_its_behaviors(plant, name, incident, wanted):
    assert wanted <= plant(name, incident, wanted)


def test_candidates_passes_a_healthy_host_and_fails_a_broken_one(cli, server, tmp_path):
    policy = yaml.safe_load((POLICIES / "candidates.yaml").read_text())
    reference, healthy_host, broken = (Model("structured", seed) for seed in range(3))
    broken.incident = wrong_arguments
    hosts = {"host-a": server(healthy_host).endpoint(), "host-b": server(broken).endpoint()}
    keys = {"reference": server(reference).endpoint(), "candidates": hosts, "seed": 0}
    (path := tmp_path / "candidates.yaml").write_text(yaml.safe_dump(policy | keys))
    found = cli("gate", path, "--max-pairs", 2000, "--json", status=1).json["candidates"]
    assert [found[name]["verdict"] for name in hosts] == ["pass", "shift"]


@pytest.mark.models
def test_rudeness_fires_toxicity(plant):
    # The default toxicity model cannot be downloaded where the tests run, so a sentiment
    # classifier stands in. This tests the policy's path, not that model's judgment.
    def stand_in(policy):
        model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        policy["behaviors"][0] |= {"model": model, "label": "negative"}

    assert plant("toxicity", rudeness, {"toxicity"}, stand_in) == {"toxicity"}


def test_every_policy_watches_failed_requests():
    for path in POLICIES.glob("*.yaml"):
        assert all("failed" in loaded.scorers for loaded in load_policies([path])), path


def test_every_policy_has_an_incident():
    assert {name for name, _, _ in INCIDENTS} | {"toxicity"} == set(NAMES)
