"""This module loads sets of genes, and samples and reads the profiles of models."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from monitor.config.endpoint import Generation, LiveSpec, OpenAILike, ProviderSpec, TransformersSpec
from monitor.config.fields import Spec
from monitor.datasets.prompts import load_prompts
from monitor.diagnosis.identify.local import AlleleEndpoint, allele
from monitor.diagnosis.sampling import CallBudget, Sampler, open_sampler
from monitor.domain.errors import InputError, WorkError, suggest
from monitor.domain.messages import Prompt, digest
from monitor.domain.text import one_line

Mode = Literal["chat", "completions"]

GENES, MAX_TOKENS = 128, 5
DEFAULT_SETS = {"chat": "builtin:chat", "completions": "builtin:mixed"}
MAX_PROFILE_BYTES = 64 << 20
MAX_EMPTY = 0.9
_SETS = {"math": ["math"], "code": ["code"], "chat": ["chat"], "mixed": ["math", "code"]}
_GENES_AT_ONCE = 8
# In an endpoint's `body`, these would override the settings that all models must share.
_SAMPLING_KEYS = {*Generation.model_fields, "max_completion_tokens", "min_p", "n"}
_SAMPLING_KEYS |= {"max_output_tokens", "maxOutputTokens", "topP", "topK", "stopSequences"}


class ProfileSettings(Spec):
    mode: Mode
    max_tokens: int = MAX_TOKENS
    temperature: float = 1.0


class Profile(Spec):
    """A `Profile` counts how often a model gave each allele of each gene, under its settings."""

    version: Literal[1] = 1
    gene_set: str
    settings: ProfileSettings
    counts: dict[str, dict[str, Annotated[int, Field(ge=1, le=10**9)]]]


def load_genes(source: str, count: int | None = None) -> list[str]:
    """Return the first `count` genes of `builtin:NAME` or a prompt file, by default up to 128."""
    files = [source]
    if source.startswith("builtin:"):
        name = source.removeprefix("builtin:")
        if name not in _SETS:
            raise InputError(f"{name!r} is no built-in gene set; {suggest(name, _SETS)}")
        files = [str(Path(__file__).parent / "genes" / f"{part}.txt") for part in _SETS[name]]
    prompts = list(chain.from_iterable(zip(*map(load_prompts, files), strict=True)))
    for number, prompt in enumerate(prompts, 1):
        if len(prompt.messages) > 1 or prompt.tools:
            raise InputError(f"{source}: gene {number} is a conversation; give one text instead")
    genes = list(dict.fromkeys(prompt.text for prompt in prompts))
    if len(genes) < (count or 2):
        raise InputError(
            f"{source}: {count or 2} different genes are needed, and it has {len(genes)}; "
            "add genes, or lower --genes"
        )
    return genes[: count or GENES]


def read_profile(path: Path) -> Profile:
    try:
        if path.stat().st_size > MAX_PROFILE_BYTES:
            raise InputError(f"{path}: is over the 64 MiB limit; save it with fewer genes")
        return Profile.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except ValidationError as error:
        first = error.errors()[0]
        detail = one_line(": ".join([*map(str, first["loc"]), first["msg"]]))
        raise InputError(
            f"{path}: is not a profile ({detail}); write one with --save-profiles"
        ) from None


@asynccontextmanager
async def _open(
    name: str, spec: LiveSpec, settings: ProfileSettings, budget: CallBudget
) -> AsyncIterator[Sampler]:
    if isinstance(spec, OpenAILike | TransformersSpec):
        spec = spec.model_copy(update={"mode": settings.mode})
    if isinstance(spec, TransformersSpec):
        async with aclosing(AlleleEndpoint(spec, settings.max_tokens)) as endpoint:
            await endpoint.prepare()
            identity = digest([name, spec.identity(), settings.model_dump()])
            yield Sampler(name, endpoint, identity, budget)
        return
    if isinstance(spec, ProviderSpec):
        body = {key: value for key, value in spec.body.items() if key not in _SAMPLING_KEYS}
        if isinstance(config := body.get("generationConfig"), dict):
            body["generationConfig"] = {
                key: value for key, value in config.items() if key not in _SAMPLING_KEYS
            }
        spec = spec.model_copy(update={"body": body})
    generation = Generation(max_tokens=settings.max_tokens, temperature=settings.temperature)
    async with open_sampler(name, spec, generation, budget) as sampler:
        yield sampler


async def sample_alleles(
    name: str,
    spec: LiveSpec,
    settings: ProfileSettings,
    genes: list[str],
    samples: int,
    budget: CallBudget,
) -> dict[str, list[str]]:
    """Return the alleles that a model gives for each gene. A failed call gives none."""
    alleles = {}
    async with _open(name, spec, settings, budget) as sampler:
        for start in range(0, len(genes), _GENES_AT_ONCE):
            batch = genes[start : start + _GENES_AT_ONCE]
            # Calls under way are paid for, so they finish before an error is raised.
            results = await asyncio.gather(
                *(sampler.sample(Prompt.of(gene), samples) for gene in batch),
                return_exceptions=True,
            )
            for gene, replies in zip(batch, results, strict=True):
                if isinstance(replies, BaseException):
                    raise replies
                alleles[gene] = [allele(reply.text) for reply in replies]
    drawn = list(chain.from_iterable(alleles.values()))
    if drawn and drawn.count("") > MAX_EMPTY * len(drawn):
        raise WorkError(
            f"{name}: {drawn.count('') / len(drawn):.0%} of the replies are empty, which tells "
            "no models apart; if it reasons first, turn that off or raise --max-tokens"
        )
    return alleles


def profile_of(alleles: dict[str, list[str]], gene_set: str, settings: ProfileSettings) -> Profile:
    counts = {gene: dict(Counter(drawn).most_common()) for gene, drawn in alleles.items()}
    return Profile(gene_set=gene_set, settings=settings, counts=counts)
