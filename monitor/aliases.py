"""Released import paths that have moved. They keep working; nothing in the project uses them.

An old module is the very module that took its place. An old name is looked up on first use, so the
table costs no import.
"""

import json
import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from types import ModuleType
from typing import Any

ALIASES: dict[str, str | Callable[..., Any]] = {
    # A module.
    "audit.finding": "audit.figures",
    "audit.play": "audit.executor",
    "audit.replays": "audit.cache_guard",
    "audit.settings": "audit.registration",
    "cli.report_file": "cli.pairfile",
    "cluster.player": "cluster.executor",
    "daemon.duty": "daemon.leader",
    "daemon.followup": "incident.diagnoses",
    "daemon.report": "incident.report",
    "daemon.stage": "cli.demo_servers",
    # A name in a module.
    "audit.finding:reply_text": "domain.examples:reply_text",
    "audit.finding:since_onset": "aliases:_since_onset",
    "audit.play:WorkerLost": "domain.errors:WorkerLost",
    "audit.replays:ReplayGuard": "audit.cache_guard:CacheGuard",
    "audit.round:_commit": "aliases:_commit",
    "audit.round:register": "audit.registration:register",
    "cli.policies:check": "cli.check:check",
    "cluster.player:RemotePlayer": "cluster.executor:RayExecutor",
    "cluster.player:open_player": "cluster.executor:open_executor",
    "daemon.duty:Duty": "daemon.leader:Leader",
    "daemon.followup:follow_up": "incident.diagnoses:diagnose_alert",
    "daemon.runner:Shared": "aliases:_Shared",
    "daemon.stage:Stage": "cli.demo_servers:DemoServers",
    "datasets.rows:object_row": "datasets.objects:object_row",
    "datasets.rows:read_lines": "datasets.source:read_lines",
    "domain.text:sniff_encoding": lambda head: json.detect_encoding(head),
    "endpoints.parts:tidy": "domain.reasoning:tidy",
    "store.incidents:pairs": "store.evidence:pairs",
    "store.rounds:RoundResult": "store.conclusion:Conclusion",
    # A method, which ends in (), or an attribute: each is now a function of the object.
    "audit.experiment:Experiment.bank_source": lambda self: _source(self).bank,
    "audit.experiment:Experiment.baseline_source()": "audit.sources.recorded:baseline_source",
    "audit.experiment:Experiment.empty_bank_advice()": lambda self: (
        _source(self).when_empty or _find("audit.sources.recorded:Recorded").when_empty
    ),
    "audit.experiment:Experiment.fingerprint": "audit.fingerprint:fingerprint",
    "audit.experiment:Experiment.fresh_behaviors()": "audit.bets:fresh_behaviors",
    "audit.experiment:Experiment.limits()": "audit.registration:limits",
    "audit.experiment:Experiment.missing_secrets()": "audit.keys:missing_secrets",
    "audit.experiment:Experiment.new_test()": "audit.bets:new_test",
    "audit.experiment:Experiment.notifiers()": "audit.receivers:notifiers",
    "audit.experiment:Experiment.remotes()": "audit.keys:remotes",
    "audit.experiment:Experiment.require_secrets()": "audit.keys:require_secrets",
    "audit.experiment:Experiment.same_as()": "audit.fingerprint:same_as",
    "audit.experiment:Experiment.tolerances()": "audit.bets:tolerances",
    "daemon.service:Daemon.duty": attrgetter("leader"),
    "store.conclusion:Conclusion.deposits": attrgetter("bank.deposits"),
    "store.conclusion:Conclusion.empty": attrgetter("health.empty"),
    "store.conclusion:Conclusion.error": attrgetter("health.error"),
    "store.conclusion:Conclusion.evidence": attrgetter("bets.evidence"),
    "store.conclusion:Conclusion.flawed": attrgetter("health.missing"),
    "store.conclusion:Conclusion.idle": attrgetter("health.idle"),
    "store.conclusion:Conclusion.pairs": attrgetter("bets.pairs"),
    "store.conclusion:Conclusion.source": attrgetter("bank.source"),
    "store.conclusion:Conclusion.state": attrgetter("bets.state"),
    "store.conclusion:Conclusion.tainted_since": attrgetter("changed_since"),
}
_MODULES = {f"monitor.{old.partition(':')[0]}" for old in ALIASES}


def _find(target: str | Callable[..., Any]) -> Any:
    return pkgutil.resolve_name(f"monitor.{target}") if isinstance(target, str) else target


def _source(experiment: Any) -> Any:
    return _find("audit.sources:source_of")(experiment)


def _commit(database: Any, experiment: Any, result: Any) -> Any:
    return _find("audit.committing:commit")(database, experiment, result, scheduled=False)


def _since_onset(
    connection: Any, policy: str, epoch: Any, behavior: Any, fresh: Any = (), limit: int = 5000
) -> Any:
    pairs = _find("store.evidence:pairs")
    return pairs(connection, policy, epoch, behavior, fresh, limit + len(fresh))[1]


@dataclass(frozen=True)
class _Shared:
    """`Surroundings` with an admission, a lookout and chores of its own, on the running loop."""

    database: Any
    scheduler: Any
    opener: Any
    on_commit: Any
    missed: Any

    def __post_init__(self) -> None:
        chores = _find("daemon.chores:Chores")()
        admission = _find("daemon.admission:Admission")(_find("daemon.leader:MAX_ROUNDS"))
        dispatcher = _find("daemon.dispatch:Dispatcher")(self.database)
        lookout = _find("daemon.lookout:Lookout")(self.database, dispatcher)
        chores.start("admission", admission.run)
        chores.start("lapses", lookout.record)
        vars(self).update(admission=admission, lookout=lookout, chores=chores)


class _Member:
    def __init__(self, old: str) -> None:
        self._old = old

    def __get__(self, instance: object, owner: type) -> Any:
        function = _find(ALIASES[self._old])
        if self._old.endswith("()"):
            return function.__get__(instance, owner)
        return self if instance is None else function(instance)


def _serve(module: ModuleType, path: str) -> None:
    """Give `module` what the table has under the module `path`."""
    names = {}
    for old in (old for old in ALIASES if old.startswith(f"{path}:")):
        name, _, member = old.partition(":")[2].removesuffix("()").partition(".")
        if member:
            setattr(getattr(module, name), member, _Member(old))
        else:
            names[name] = ALIASES[old]

    def missing(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return _find(names[name])

    vars(module)["__getattr__"] = missing


class _Importer(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        if (old := name.removeprefix("monitor.")) in ALIASES:
            return ModuleSpec(name, self)
        spec: Any = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_serve(module: ModuleType) -> None:
            run(module)
            _serve(module, old)

        spec.loader.exec_module = run_and_serve
        return spec

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("monitor.")
        _serve(new := _find(f"{ALIASES[old]}:"), old)
        sys.modules[module.__name__] = new


sys.meta_path.insert(0, _Importer())
