"""This module reads the file of known models, and plans how to ask all of them alike."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from monitor.config.document import Document, read_document
from monitor.config.endpoint import HttpSpec, LiveSpec, OpenAILike, RemoteSpec, TransformersSpec
from monitor.config.fields import LocalPath, Spec
from monitor.config.load import validate
from monitor.diagnosis.identify.profiles import (
    DEFAULT_SETS,
    MAX_TOKENS,
    Mode,
    Profile,
    ProfileSettings,
    load_genes,
    read_profile,
)
from monitor.domain.errors import InputError
from monitor.domain.text import one_line

MAX_KNOWN = 200
KnownModel = LiveSpec | Profile


class _SavedProfile(Spec):
    profile: LocalPath


_LIVE: TypeAdapter[Any] = TypeAdapter(LiveSpec)
_SAVED: TypeAdapter[Any] = TypeAdapter(_SavedProfile)


@dataclass(frozen=True)
class IdentifyPlan:
    """An `IdentifyPlan` says which models to ask, and how. The first model is the candidate."""

    models: dict[str, KnownModel]
    gene_set: str
    genes: list[str]
    samples: int
    settings: ProfileSettings

    @property
    def calls(self) -> int:
        live = sum(not isinstance(source, Profile) for source in self.models.values())
        return live * len(self.genes) * self.samples


def make_plan(
    candidate: LiveSpec,
    known: Path,
    genes: int | None,
    samples: int,
    gene_set: str | None = None,
    max_tokens: int = MAX_TOKENS,
) -> IdentifyPlan:
    """Return a plan, after checking all that can be checked before a call is paid for."""
    if samples < 2:
        raise InputError("at least 2 samples of each gene are needed; raise --samples")
    document = read_document(known)
    models = _read_known(document)
    settings = ProfileSettings(
        mode=_shared_mode(candidate, models, document), max_tokens=max_tokens
    )
    gene_set = gene_set or DEFAULT_SETS[settings.mode]
    chosen = load_genes(gene_set, genes)
    for name, source in models.items():
        if isinstance(source, Profile) and (problem := _mismatch(source, settings, chosen)):
            raise document.error((name,), f"{problem}, or save the profile again")
    label = "candidate"
    while label in map(str.casefold, models):
        label = f"the-{label}"
    return IdentifyPlan({label: candidate, **models}, gene_set, chosen, samples, settings)


def _read_known(document: Document) -> dict[str, KnownModel]:
    if not isinstance(document.data, dict) or not document.data:
        raise document.error(
            (), "must map names to endpoints, like `mine: {api: openai, url: ..., model: ...}`"
        )
    if len(document.data) > MAX_KNOWN:
        raise document.error((), f"has over {MAX_KNOWN} models; remove some")
    models: dict[str, KnownModel] = {}
    for name, fields in document.data.items():
        if not name or name != one_line(name, 100):
            raise document.error((), f"{name[:100]!r} is no name; use one short, printable line")
        if not isinstance(fields, dict):
            raise document.error(
                (name,), "must be an endpoint, like {api: openai, ...}, or {profile: FILE}"
            )
        spec = validate(_SAVED if "profile" in fields else _LIVE, fields, document, (name,))
        with document.at(name):
            if isinstance(spec, RemoteSpec):
                spec.secrets()
            models[name] = read_profile(spec.profile) if isinstance(spec, _SavedProfile) else spec
    return models


def _modes(source: KnownModel) -> tuple[Mode, ...]:
    """Return the modes in which a model can be asked, the best first."""
    if isinstance(source, Profile):
        return (source.settings.mode,)
    if isinstance(source, TransformersSpec):
        return (source.mode,) if "mode" in source.model_fields_set else ("completions", "chat")
    if isinstance(source, HttpSpec) and "messages" not in source.placeholders():
        return ("chat", "completions")  # Only its owner knows what the server does with a prompt.
    return (source.mode,) if isinstance(source, OpenAILike) else ("chat",)


def _shared_mode(candidate: LiveSpec, models: dict[str, KnownModel], document: Document) -> Mode:
    modes = _modes(candidate)
    for name, source in models.items():
        if not (shared := tuple(mode for mode in modes if mode in _modes(source))):
            raise document.error(
                (name,),
                f"is in {_modes(source)[0]} mode, but the candidate or a model above is in "
                f"{modes[0]} mode, and their replies cannot be compared; give all one `mode`",
            )
        modes = shared
    return modes[0]


def _mismatch(profile: Profile, settings: ProfileSettings, genes: list[str]) -> str | None:
    """Return why a saved profile cannot be compared under these settings, or None if it can."""
    saved = profile.settings
    if saved != settings:
        return (
            f"was saved with --max-tokens {saved.max_tokens} at temperature "
            f"{saved.temperature:g}; use the same settings"
        )
    if lacking := sum(gene not in profile.counts for gene in genes):
        return (
            f"lacks {lacking} of the {len(genes)} genes; pass --gene-set "
            f"{one_line(profile.gene_set)} --genes {len(profile.counts)}"
        )
    return None
