"""A policy with its prompts read and its scorers built."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from monitor.audit.behaviors import build_scorer
from monitor.audit.grouping import PromptSets, find_groups
from monitor.config.document import Document
from monitor.config.endpoint import Generation, LiveSpec
from monitor.config.load import load_policy, policy_paths
from monitor.config.policy import Policy
from monitor.datasets.prompts import inline_prompts, load_prompts
from monitor.domain.errors import InputError, explain
from monitor.domain.probes import Prompt, Side, digest
from monitor.domain.status import Epoch
from monitor.scorers import beside
from monitor.scorers.base import Scorer
from monitor.store.lasting import Members

Prompts = tuple[Prompt, ...]


@dataclass(frozen=True)
class Experiment:
    """`name` is what the store knows it by. With `fleet_alpha`, its epochs draw on that. `code` has
    the files of scorers that lie beside the policy, as they were when read. `groups` is by
    behavior, and with `clear_groups`, each of them must be cleared for a pass."""

    name: str
    policy: Policy
    document: Document
    prompts: tuple[Prompt, ...]
    scorers: Mapping[str, Scorer]
    fleet_alpha: float | None = None
    code: Mapping[Path, bytes | None] = field(default_factory=dict)
    groups: Mapping[str, Members] = field(default_factory=dict)
    clear_groups: bool = False

    @property
    def live(self) -> dict[Side, LiveSpec]:
        return self.policy.live

    def generation(self, side: Side) -> Generation:
        """What a live side is asked with."""
        generation = self.policy.generation.under(self.live[side].generation)
        top = max(scorer.logprobs_needed() for scorer in self.scorers.values())
        if top > (generation.top_logprobs or 0):
            return generation.model_copy(update={"top_logprobs": top})
        return generation

    @cached_property
    def prompts_digest(self) -> str:
        return digest(sorted(prompt.key for prompt in self.prompts))

    @cached_property
    def identities(self) -> dict[str, Mapping[str, Any]]:
        """What each scorer says that it is. It is asked once, so the answer cannot wander."""
        return {name: scorer.identity() for name, scorer in self.scorers.items()}

    @cached_property
    def sets(self) -> dict[str, PromptSets]:
        """Where rounds keep these for each other, since they follow from the stored groups."""
        return {}

    def seed(self, epoch: Epoch) -> int:
        return epoch.seed if self.policy.seed is None else self.policy.seed


def load_experiment(path: Path, shared: dict[str, Prompts] | None = None) -> Experiment:
    """Policies that are loaded with the same `shared` hold a prompt file in memory once."""
    file = load_policy(path)
    policy, document = file.policy, file.document
    shared, key = {} if shared is None else shared, repr((path.parent, policy.prompts))
    prompts = shared[key] = shared.get(key) or _read_prompts(policy, document)
    scorers = {b.name: build_scorer(file, i, prompts) for i, b in enumerate(policy.behaviors)}
    own_code = any(":" in behavior.scorer for behavior in policy.behaviors)
    code = beside.sources(path.parent) if own_code else {}
    groups = {}
    for index, own in enumerate(policy.behaviors):
        if own.by:
            with document.at("behaviors", index, "by"):
                groups[own.name] = find_groups(own, scorers[own.name], prompts, policy.privacy)
    return Experiment(policy.name, policy, document, prompts, scorers, code=code, groups=groups)


def load_experiments(paths: Iterable[Path]) -> list[Experiment]:
    """All of the policies, or one error that lists every bad file."""
    experiments: dict[str, Experiment] = {}
    shared: dict[str, Prompts] = {}
    problems = []
    for path in policy_paths(paths):
        try:
            experiment = load_experiment(path, shared)
            first = experiments.setdefault(experiment.name, experiment)
            if first is not experiment:
                problem = f"is also the name in {first.document.path}; rename one"
                raise experiment.document.error(("name",), problem)
        except InputError as error:
            problems.append(str(error))
        except Exception as error:  # such as from a method of a user's scorer
            problems.append(f"{path}: {explain(error, 'reading it')}")
    if problems:
        raise InputError("\n".join(problems))
    return list(experiments.values())


def _read_prompts(policy: Policy, document: Document) -> tuple[Prompt, ...]:
    source = policy.prompts
    with document.at("prompts"):
        if source.path is None:
            return inline_prompts(source.rows or (), source.split)
        options = source.columns, source.encoding, source.split
        return load_prompts(source.path, document.path.parent, *options, keep_pipe=True)
