"""Loading a policy reads its prompts, builds its scorers and finds its groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from monitor.config import user_modules
from monitor.config.candidates import Family, documents_in, one_of
from monitor.config.document import Document, Place, read_document
from monitor.config.endpoint import Generation, LiveSpec, PythonSpec, RemoteSpec
from monitor.config.load import PolicyFile, policy_in, policy_paths
from monitor.config.policy import Policy
from monitor.domain.errors import InputError, explain
from monitor.domain.messages import Prompt, Side, digest
from monitor.domain.sharing import Share
from monitor.domain.status import Epoch
from monitor.domain.text import one_line
from monitor.endpoints.function import hosted_function
from monitor.isolation.proxies import Hosts, ObjectProxy
from monitor.policy.behaviors import beyond_range, build_scorer
from monitor.policy.costs import token_prices
from monitor.policy.grouping import Grouper
from monitor.policy.prompt_sets import PromptSet, read_prompts
from monitor.policy.request_checks import require_sendable
from monitor.scorers.base import Scorer
from monitor.scorers.hosted import HostedScorer
from monitor.store.groups import Members


@dataclass(frozen=True)
class LoadedPolicy:
    """A loaded policy is ready to run.

    Attributes:
        name: The name in the store, which differs from the policy's during a gate.
        fleet_alpha: The alpha that all policies share, if they do.
        code: The user's Python files, as they were when the policy was read.
        groups: Each behavior's groups, with their prompts.
        default_epsilons: The behaviors that take their scorer's default epsilon.
        notes: Messages about rows of a log that were left out.
        unread: The settings that rows have, and that are not sent.
        queue_secret: The secret that encrypts queued traffic whose text is private.
        family: If its file has `candidates`, which of them it is. While they run, it has a `share`.
        proxies: The user's scorers and functions that run in child processes.
    """

    name: str
    policy: Policy
    document: Document
    prompts: tuple[Prompt, ...]
    scorers: Mapping[str, Scorer]
    fleet_alpha: float | None = None
    code: Mapping[Path, bytes | None] = field(default_factory=dict)
    groups: Mapping[str, Members] = field(default_factory=dict)
    default_epsilons: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    unread: frozenset[str] = frozenset()
    queue_secret: str | None = field(default=None, repr=False)
    proxies: tuple[ObjectProxy, ...] = ()
    family: Family | None = None
    share: Share | None = None

    @property
    def live(self) -> dict[Side, LiveSpec]:
        return self.policy.live

    @property
    def endpoints(self) -> list[LiveSpec]:
        """Return all that is called: the live sides and the judges."""
        judges = (scorer.helper() for scorer in self.scorers.values())
        return [*self.live.values(), *filter(None, judges)]

    @property
    def reads_text(self) -> bool:
        return any(scorer.reads_text or scorer.of_episodes for scorer in self.scorers.values())

    @property
    def wanted_tags(self) -> set[str]:
        """Return the tags by which some behavior chooses or groups its rows."""
        chosen = {tag for scorer in self.scorers.values() for tag in scorer.tags}
        return chosen.union(*self.groups.values())

    def generation(self, side: Side) -> Generation:
        """Return the settings with which a live side is asked."""
        generation = self.policy.generation.with_overrides(self.live[side].generation)
        top = max(scorer.logprobs_needed() for scorer in self.scorers.values())
        if top > (generation.top_logprobs or 0):
            return generation.model_copy(update={"top_logprobs": top})
        return generation

    @cached_property
    def prompts_digest(self) -> str:
        return digest(sorted(prompt.key for prompt in self.prompts))

    @cached_property
    def requests(self) -> dict[str, list[Prompt]]:
        """Return the prompts by their `request_key`."""
        by_key = defaultdict(list)
        for prompt in self.prompts:
            by_key[prompt.request_key].append(prompt)
        return dict(by_key)

    @cached_property
    def identities(self) -> dict[str, Mapping[str, Any]]:
        """Return what defines each scorer. Each is asked only once, so its answer cannot change."""
        return {name: scorer.identity() for name, scorer in self.scorers.items()}

    def seed(self, epoch: Epoch) -> int:
        return epoch.seed if self.policy.seed is None else self.policy.seed


def load_policy(
    path: Path, hosts: Hosts | None = None, *, any_candidate: bool = False
) -> LoadedPolicy:
    """Load a policy file. With `any_candidate`, one that has several gives the first."""
    document = read_document(path)
    chosen = documents_in(document)[0] if any_candidate else one_of(document)
    return load_all(chosen, hosts=hosts)[0]


def load_all(
    document: Document, shared: dict[str, PromptSet] | None = None, hosts: Hosts | None = None
) -> list[LoadedPolicy]:
    """Load a file's policy, or that of each of its candidates. Policies that are loaded with the
    same `shared` hold a prompt file in memory once. With `hosts`, the user's code runs in child
    processes, and never in this one."""
    host_function = partial(hosted_function, hosts, document.path) if hosts else None
    shared, policies = {} if shared is None else shared, []
    for one in documents_in(document):
        file = policy_in(replace(one, host_function=host_function))
        policies.append(replace(build_policy(file, shared, hosts), document=one))
    return policies


def build_policy(
    file: PolicyFile,
    shared: dict[str, PromptSet] | None = None,
    hosts: Hosts | None = None,
    *,
    prompts: tuple[Prompt, ...] = (),
    only: Mapping[int, Set[str] | None] | None = None,
) -> LoadedPolicy:
    """Build a policy. It may be given other `prompts`, and `only` the behaviors at some indexes,
    each with the keys of the prompts that it is limited to."""
    policy, document, folder = file.policy, file.document, file.document.path.parent
    shared, key = {} if shared is None else shared, repr((folder, policy.prompts))
    with document.at("prompts"):
        prompts, notes, unread = shared[key] = shared.get(key) or (
            PromptSet(prompts) if policy.mode or prompts else read_prompts(policy.prompts, folder)
        )
    scorers, unset, behaviors = {}, set(), []
    for index, behavior in enumerate(policy.behaviors):
        if only is not None and index not in only:
            continue
        keys = only[index] if only else None
        scorers[behavior.name], with_epsilon = build_scorer(file, index, prompts, hosts, keys)
        behaviors.append(with_epsilon)
        if "epsilon" not in behavior.model_fields_set:
            unset.add(behavior.name)
    for index, behavior in enumerate(list(behaviors)):
        if behavior.range:
            scorer, second = beyond_range(behavior, scorers[behavior.name])
            if scorers.setdefault(second.name, scorer) is not scorer:
                problem = f"its mean needs the name {second.name}; rename the behavior that has it"
                raise document.error(("behaviors", index), problem)
            behaviors.append(second)
    policy = policy.model_copy(update={"behaviors": tuple(behaviors)})
    for side, spec in policy.live.items():
        require_sendable(document, (side,), spec, policy.generation, prompts)
    for index, scorer in enumerate(scorers.values()):
        if judge := scorer.helper():
            require_sendable(document, ("behaviors", index, "endpoint"), judge, Generation())
    specs = [*policy.live.values(), *(scorer.helper() for scorer in scorers.values())]
    if policy.budget and policy.budget.dollars:
        require_prices(document, ("budget", "dollars"), specs, "or limit `calls`")
    functions = [spec.function for spec in specs if isinstance(spec, PythonSpec)]
    proxies = [scorer.proxy for scorer in scorers.values() if isinstance(scorer, HostedScorer)]
    proxies += [function for function in functions if isinstance(function, ObjectProxy)]
    code = {file: read for proxy in proxies for file, read in proxy.host.sources.items()}
    if not hosts and (functions or any(":" in behavior.scorer for behavior in policy.behaviors)):
        code = user_modules.sources(folder)
    groups, grouper = dict[str, Members](), Grouper(prompts, policy.privacy)
    for index, behavior in enumerate(policy.behaviors):
        if behavior.by and policy.mode:
            groups[behavior.name] = {tag: [] for tag in policy.groups_of(behavior)}
        elif behavior.by:
            with document.at("behaviors", index, "by"):
                groups[behavior.name] = grouper.members(behavior, scorers[behavior.name])
    return LoadedPolicy(
        policy.name,
        policy,
        document,
        prompts,
        scorers,
        code=code,
        groups=groups,
        default_epsilons=frozenset(unset),
        notes=notes,
        unread=unread,
        proxies=tuple(proxies),
        family=file.family,
    )


def require_prices(
    document: Document, place: Place, specs: Iterable[LiveSpec | None], more: str
) -> None:
    for spec in specs:
        if isinstance(spec, RemoteSpec) and not token_prices(spec):
            model = one_line(getattr(spec, "model", "an http endpoint"), 60)
            fix = f"give it `price: {{input: 1, output: 4}}`, per million tokens, {more}"
            raise document.error(place, f"no price is known for {model}; {fix}")


def load_policies(paths: Iterable[Path], hosts: Hosts | None = None) -> list[LoadedPolicy]:
    """Load all the policies, or raise one error that lists every bad file."""
    policies, files = list[LoadedPolicy](), dict[str, Path]()
    shared: dict[str, PromptSet] = {}
    problems = []
    for path in policy_paths(paths):
        try:
            members = load_all(read_document(path), shared, hosts)
            family = [members[0].family.name] if members[0].family else []
            for name in (*family, *(loaded.name for loaded in members)):
                if (first := files.setdefault(name, path)) != path:
                    problem = f"is also the name in {first}; rename one"
                    raise members[0].document.error(("name",), problem)
            policies += members
        except InputError as error:
            problems.append(str(error))
        except Exception as error:  # A method of a user's scorer may raise anything.
            problems.append(f"{path}: {explain(error, 'reading it')}")
    if problems:
        raise InputError("\n".join(problems))
    return policies
