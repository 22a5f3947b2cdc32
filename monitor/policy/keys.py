"""This module checks that the environment has the API keys and URLs that a policy needs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from monitor.alerts.notifiers import open_notifier
from monitor.config.document import Place
from monitor.config.endpoint import RemoteSpec
from monitor.domain.errors import InputError
from monitor.policy.loaded import LoadedPolicy, load_policy


def remotes(loaded: LoadedPolicy) -> dict[Place, RemoteSpec]:
    """Return the sides and judges that are reached over HTTP, by their place in the policy."""
    specs: dict[Place, object] = {(side,): spec for side, spec in loaded.live.items()}
    for index, scorer in enumerate(loaded.scorers.values()):
        specs["behaviors", index] = scorer.helper()
    return {place: spec for place, spec in specs.items() if isinstance(spec, RemoteSpec)}


def missing_secrets(loaded: LoadedPolicy, *, routes: bool = True) -> list[str]:
    """Return a message for each key or URL that the environment lacks."""
    readers: dict[Place, Callable[[], object]] = {
        place: spec.secrets for place, spec in remotes(loaded).items()
    }
    for index, route in enumerate(loaded.policy.alerts if routes else ()):
        readers["alerts", index] = partial(open_notifier, route)
    messages = []
    for place, read in readers.items():
        try:
            read()
        except InputError as error:
            messages.append(f"{loaded.document.locate(place)}: {error}")
    return messages


def require_secrets(loaded: LoadedPolicy, *, routes: bool = False) -> None:
    if missing := missing_secrets(loaded, routes=routes):
        raise InputError("\n".join(missing))


def load_with_keys(path: Path, *, any_candidate: bool = False) -> LoadedPolicy:
    """Load a policy, and check that its endpoints have their keys."""
    require_secrets(loaded := load_policy(path, any_candidate=any_candidate))
    return loaded
