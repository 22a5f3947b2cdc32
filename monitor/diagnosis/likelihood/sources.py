"""This module turns a command's arguments into two open models."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from monitor.config.document import Document, Place, read_document
from monitor.config.endpoint import (
    AzureSpec,
    Device,
    LiveSpec,
    OpenAISpec,
    ReferenceSpec,
    TransformersSpec,
)
from monitor.config.fields import expand_home
from monitor.config.load import read_policy_file, validate
from monitor.diagnosis.likelihood.base import OTHER_TOOLS_ADVICE, LanguageModel
from monitor.diagnosis.likelihood.cache import Cache
from monitor.diagnosis.likelihood.served import ServedModel
from monitor.diagnosis.sampling import CallBudget
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES
from monitor.store.location import cache_folder

_LIVE: TypeAdapter[LiveSpec] = TypeAdapter(LiveSpec)


@dataclass(frozen=True)
class ModelSource:
    name: str
    spec: TransformersSpec | OpenAISpec | AzureSpec


def is_yaml(argument: str) -> bool:
    return Path(argument).suffix.lower() in (".yaml", ".yml")


def find_sources(
    arguments: Sequence[str], device: Device = "auto"
) -> tuple[ModelSource, ModelSource]:
    """Return two models, each named by a hub name, folder or endpoint file, or both by a policy."""
    if len(arguments) == 2:
        return _model(arguments[0], device), _model(arguments[1], device)
    if len(arguments) != 1 or not is_yaml(arguments[0]):
        raise InputError("name two models, or one policy file")
    file = read_policy_file(Path(arguments[0]))
    first, second = (
        _usable(side, getattr(file.policy, side), file.document, (side,)) for side in SIDES
    )
    return first, second


def read_endpoint(path: Path) -> LiveSpec:
    """Read a YAML file that holds one endpoint, written as in a policy."""
    document = read_document(path)
    if not isinstance(document.data, dict) or "api" not in document.data:
        raise document.error((), "must hold one endpoint, like {api: openai, url: ..., model: ...}")
    return validate(_LIVE, document.data, document)


def _model(argument: str, device: Device) -> ModelSource:
    path = expand_home(argument)
    if is_yaml(argument):
        return _usable(argument, read_endpoint(path), read_document(path), ())
    if "://" in argument:
        raise InputError("for a server, write {api: openai, url: ..., model: ...} in a YAML file")
    if not path.is_dir() and (path.exists() or not argument or argument[0] in "./~"):
        raise InputError(f"{argument}: is not a folder; name a model's folder, or its hub name")
    model = str(path.resolve()) if path.is_dir() else argument
    return ModelSource(argument, TransformersSpec(api="transformers", model=model, device=device))


def _usable(name: str, spec: ReferenceSpec, document: Document, place: Place) -> ModelSource:
    if not isinstance(spec, TransformersSpec | OpenAISpec | AzureSpec):
        problem = (
            f"api: {spec.api} cannot give log-probabilities for given text; {OTHER_TOOLS_ADVICE}"
        )
        raise document.error(place, problem)
    with document.at(*place):
        if not isinstance(spec, TransformersSpec):
            spec.secrets()
    return ModelSource(name, spec)


@contextmanager
def open_models(
    sources: Sequence[ModelSource], budget: CallBudget, folder: Path | None = None
) -> Iterator[tuple[list[LanguageModel], Cache]]:
    """Open the models, and their cache in `folder`. Calls to servers count against `budget`."""
    with ExitStack() as stack:
        cache = stack.enter_context(closing(Cache(folder or cache_folder())))
        models: dict[int, LanguageModel] = {}
        # Servers come first, so that an unfit one is refused before any weights load.
        for index, source in enumerate(sources):
            if not isinstance(source.spec, TransformersSpec):
                served = ServedModel(source.name, source.spec, budget)
                models[index] = stack.enter_context(closing(served))
                served.check_echo()
        for index, source in enumerate(sources):
            if isinstance(source.spec, TransformersSpec):
                from monitor.diagnosis.likelihood.local import LocalModel

                models[index] = LocalModel(source.name, source.spec)
        ordered = [models[index] for index in range(len(sources))]
        with cache.run(ordered):
            yield ordered, cache
