"""A policy with its prompts read and its scorers built."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monitor.alerts.base import Notifier
from monitor.alerts.notifiers import open_notifier
from monitor.audit.behaviors import build_scorer
from monitor.audit.fingerprint import former_hashes, hash_of
from monitor.config.document import Document, Place
from monitor.config.endpoint import Generation, LiveSpec, PastSpec, RecordedSpec, RemoteSpec
from monitor.config.load import load_policy, policy_paths
from monitor.config.policy import Policy
from monitor.datasets.prompts import inline_prompts, load_prompts
from monitor.domain.errors import InputError, explain
from monitor.domain.evidence import Evidence, Tolerance
from monitor.domain.probes import SIDES, Prompt, Side, digest
from monitor.domain.status import BehaviorStatus
from monitor.scorers import beside
from monitor.scorers.base import Scorer
from monitor.store import bank

if TYPE_CHECKING:
    from monitor.betting.policy_test import PolicyTest

_TEST_KEYS = {"scorer", "epsilon", "direction", "bins"}
Prompts = tuple[Prompt, ...]


@dataclass(frozen=True)
class Experiment:
    """`name` is what the store knows it by. With `fleet_alpha`, its epochs draw on that. `code` has
    the files of scorers that lie beside the policy, as they were when read."""

    name: str
    policy: Policy
    document: Document
    prompts: tuple[Prompt, ...]
    scorers: Mapping[str, Scorer]
    fleet_alpha: float | None = None
    code: Mapping[Path, bytes | None] = field(default_factory=dict)

    @property
    def live(self) -> dict[Side, LiveSpec]:
        """The sides that can be asked."""
        reference, candidate = self.policy.reference, self.policy.candidate
        if isinstance(reference, RecordedSpec | PastSpec):
            return {"candidate": candidate}
        return {"reference": reference, "candidate": candidate}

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

    def baseline_source(self) -> str:
        """A baseline serves only the prompts and settings that it was recorded for."""
        reference = self.policy.reference
        name = reference.baseline if isinstance(reference, RecordedSpec) else None
        settings = self.policy.generation.model_dump(exclude_none=True)
        top = self.generation("candidate").top_logprobs
        return f"recorded/{name or self.policy.name}/{digest([self.prompts_digest, settings, top])}"

    @property
    def bank_source(self) -> str | None:
        """Where references come from, unless a live endpoint gives them."""
        if isinstance(self.policy.reference, PastSpec):
            return bank.past_source(self.name)
        return self.baseline_source() if isinstance(self.policy.reference, RecordedSpec) else None

    def empty_bank_advice(self) -> str:
        if isinstance(self.policy.reference, PastSpec):
            return "the replies from before the shift are used up; `ack --restart` banks new ones"
        return (
            "no recorded replies are left for these prompts and settings; run `shiftwatch record`"
        )

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """A hash of each part whose change begins a new epoch."""
        parts = {name: hash_of(part) for name, part in self._parts().items()}
        return {
            **{side: parts[side] for side in SIDES},
            "prompts": self.prompts_digest,
            "behaviors": parts["behaviors"],
            "test settings": digest(
                self.policy.model_dump(include={"alpha", "method", "seed"}, exclude_defaults=True)
            ),
            **({"fleet alpha": digest(self.fleet_alpha)} if self.fleet_alpha else {}),
        }

    def former_fingerprints(self) -> dict[str, set[str]]:
        return {name: former_hashes(part) for name, part in self._parts().items()}

    def _parts(self) -> dict[str, Any]:
        """Those that may hold an endpoint."""
        behaviors = {
            b.name: [
                b.model_dump(include=_TEST_KEYS, exclude_defaults=True),
                self.scorers[b.name].identity(),
            ]
            for b in self.policy.behaviors
        }
        return {**{side: self._identity(side) for side in SIDES}, "behaviors": behaviors}

    def _identity(self, side: Side) -> Any:
        if side not in self.live:
            return self.policy.reference.identity()
        return [self.live[side].identity(), self.generation(side).model_dump(exclude_none=True)]

    def limits(self) -> dict[str, float]:
        """Settings that the metrics and pages show beside what has been used."""
        budget, schedule = self.policy.budget, self.policy.schedule
        rounds = schedule.rounds_per_day()
        return {
            "round_seconds": 86400 / rounds,
            "daily_pairs": rounds * schedule.pairs,
            **(budget.model_dump(exclude_none=True) if budget else {}),
        }

    def fresh_behaviors(self) -> list[BehaviorStatus]:
        behaviors, tolerances = self.policy.behaviors, self.tolerances()
        evidence = Evidence(0, 0.0, math.log(len(behaviors) / self.policy.alpha))
        return [
            BehaviorStatus(
                b.name,
                b.scorer,
                b.epsilon,
                b.direction,
                evidence,
                vector=self.scorers[b.name].vector,
                unit="rounds" if self.scorers[b.name].per_round else "pairs",
                severity=b.severity,
                clearable=tolerances[b.name].clearable
                and not self.scorers[b.name].vector
                and self.policy.method == "default",
            )
            for b in behaviors
        ]

    def tolerances(self) -> dict[str, Tolerance]:
        scorers = (self.scorers[behavior.name] for behavior in self.policy.behaviors)
        return {
            b.name: replace(b.tolerance, jitter=scorer.slack(), means=scorer.of_attempts)
            for b, scorer in zip(self.policy.behaviors, scorers, strict=True)
        }

    def new_test(self, seed: int, alpha: float | None = None) -> "PolicyTest":
        from monitor.betting.policy_test import PolicyTest

        policy, alpha = self.policy, alpha or self.policy.alpha
        try:
            return PolicyTest(self.tolerances(), alpha, seed, policy.method, policy.device)
        except InputError as error:
            raise self.document.error(("device",), str(error)) from None

    def same_as(self, other: "Experiment") -> bool:
        mine, theirs = ((own.policy, own.fingerprint, own.code) for own in (self, other))
        return mine == theirs

    def notifiers(self) -> dict[str, Notifier]:
        found = {}
        for index, name in enumerate(self.policy.route_names()):
            try:
                found[name] = open_notifier(self.policy.alerts[index])
            except InputError as error:
                raise self.document.error(("alerts", index), str(error)) from None
        return found

    def remotes(self) -> dict[Place, RemoteSpec]:
        """The sides and judges that are reached over HTTP."""
        specs: dict[Place, object] = {(side,): spec for side, spec in self.live.items()}
        specs |= {("behaviors", i): s.helper() for i, s in enumerate(self.scorers.values())}
        return {place: spec for place, spec in specs.items() if isinstance(spec, RemoteSpec)}

    def missing_secrets(self, *, routes: bool = True) -> list[str]:
        """A message for each key or URL that this environment lacks."""
        readers: dict[Place, Callable[[], object]] = {
            place: spec.secrets for place, spec in self.remotes().items()
        }
        if routes:
            readers |= {
                ("alerts", i): partial(open_notifier, r) for i, r in enumerate(self.policy.alerts)
            }
        messages = []
        for place, read in readers.items():
            try:
                read()
            except InputError as error:
                messages.append(f"{self.document.locate(place)}: {error}")
        return messages

    def require_secrets(self, *, routes: bool = False) -> None:
        if missing := self.missing_secrets(routes=routes):
            raise InputError("\n".join(missing))


def load_experiment(path: Path, shared: dict[str, Prompts] | None = None) -> Experiment:
    """Policies that are loaded with the same `shared` hold a prompt file in memory once."""
    file = load_policy(path)
    policy, document = file.policy, file.document
    shared, key = {} if shared is None else shared, repr((path.parent, policy.prompts))
    prompts = shared[key] = shared.get(key) or _read_prompts(policy, document)
    scorers = {b.name: build_scorer(file, i, prompts) for i, b in enumerate(policy.behaviors)}
    own_code = any(":" in behavior.scorer for behavior in policy.behaviors)
    code = beside.sources(path.parent) if own_code else {}
    return Experiment(policy.name, policy, document, prompts, scorers, code=code)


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
    try:
        if source.path is None:
            return inline_prompts(source.rows or ())
        return load_prompts(source.path, document.path.parent, source.columns, source.encoding)
    except InputError as error:
        raise document.error(("prompts",), str(error)) from None
