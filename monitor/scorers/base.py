"""What a scorer is."""

import unicodedata
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray
from pydantic import AfterValidator

from monitor.config.endpoint import LiveSpec
from monitor.config.fields import Spec, Texts
from monitor.domain.errors import ShiftwatchError
from monitor.domain.messages import Endpoint, Pair, Prompt, Reply
from monitor.domain.threads import in_turn

Scores = NDArray[np.float64]
REGEX_SECONDS = 1.0

_PUNCTUATION = str.maketrans("‘’‚ʼ`´“”„‐‑‒–—−", "''''''\"\"\"------", "\u200b\u2060\ufeff\xad")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[\w--[{UNSPACED}]]+", regex.V1)


class Sample(NamedTuple):
    """What a scorer sees. It never learns which side replied."""

    prompt: Prompt
    reply: Reply


class Scorer(Spec):
    """Turns replies into numbers. Its fields are its options in a policy.

    A subclass overrides `score_one`, or `score` to work in batches. A score must depend on its
    own sample alone. NaN means "cannot tell", and is bet on at its worst case.
    """

    needs_expected: ClassVar[bool] = False
    needs_epsilon: ClassVar[bool] = False
    needs_stream: ClassVar[bool] = False
    per_round: ClassVar[bool] = False
    vector: ClassVar[bool] = False
    of_attempts: ClassVar[bool] = False
    """A round scores its requests for this behavior, and not its replies."""
    pairwise: ClassVar[bool] = False
    """It weighs a pair's replies against each other, and gets them one after the other."""
    reads_text: ClassVar[bool] = True
    """It has no score for a row of traffic that was posted without its reply's text."""
    flags_faults: ClassVar[bool] = False
    """A healthy reply scores 0."""
    blank_at_zero: ClassVar[bool] = False
    """`extracted_from` is None for a reply that scores 0, so a round need not read that twice."""
    usual_epsilon: ClassVar[float | None] = None
    """The tolerance that suits it, if that is not the usual one for its kind of score."""
    scoring_version: ClassVar[int] = 1
    """Goes up whenever some reply gets another score. It is no part of `identity`: both replies of
    a pair are scored in one round, by one version, so an epoch can go on."""

    tags: Texts = ()
    """Look only at prompts with one of these tags. A tag is known before any reply, so the
    test is then simply one on a smaller prompt set."""

    def applies_to(self, prompt: Prompt) -> bool:
        if self.needs_expected and prompt.logged and not prompt.expected:
            return False  # the logged reply has only tool calls
        return self.has_tags(prompt)

    def looks_at(self, pair: Pair) -> bool:
        return all(map(self.applies_to, pair.prompts if pair.candidate_prompt else [pair.prompt]))

    def has_tags(self, prompt: Prompt) -> bool:
        return not self.tags or any(tag in prompt.tags for tag in self.tags)

    def yes_no(self) -> bool:
        """Every score is 0 or 1, so a test need not first learn what scores there are."""
        return False

    def default_epsilon(self) -> float:
        """Return the tolerance of a behavior that names none."""
        return self.usual_epsilon or (0.02 if self.yes_no() else 0.05)

    def slack(self) -> float | None:
        """The test's `jitter`."""
        return None

    def logprobs_needed(self) -> int:
        return 0

    def helper(self) -> LiveSpec | None:
        """An endpoint that `score_async` is to be given."""
        return None

    def helper_calls(self, replies: int) -> int:
        """What one pair costs, if it has that many replies."""
        return 0 if self.helper() is None else 1 if self.pairwise else replies

    def shape(self) -> tuple[int, ...]:
        """The shape of one score. A `vector` scorer returns `(dimensions,)`."""
        return ()

    def load(self) -> None:
        """Do slow set-up. Called before each round, ahead of any paid call."""

    def score_one(self, prompt: Prompt, reply: Reply) -> Any:
        raise NotImplementedError

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        """What the score went by, for people to read; empty if nothing was found. None if this
        scorer has no such thing to show."""
        return None

    def can_read(self, prompt: Prompt, reply: Reply) -> bool:
        """Whether this scorer would notice the behavior in this reply. If it would not, the reply
        still has its score, but that score is no evidence that all is well."""
        return True

    def score(self, samples: Sequence[Sample]) -> Scores:
        # A reply that trips the scorer gets no score. Failing the round for it would drop pairs
        # for what they say, and could hide the very shift that produces such replies.
        scores, errors = np.full((len(samples), *self.shape()), np.nan), []
        for index, sample in enumerate(samples):
            try:
                scores[index] = self.score_one(*sample)
            except ShiftwatchError:
                raise
            except Exception as error:
                errors.append(error)
        if errors and len(errors) == len(samples):
            raise errors[0]
        return scores

    async def score_async(self, samples: Sequence[Sample], helper: Endpoint | None) -> Scores:
        return await in_turn(lambda: self.score(samples), interrupt=True)

    def problem_with(self, prompt: Prompt) -> str | None:
        """Why replies to this prompt cannot be scored, if they cannot."""
        if self.needs_expected and not prompt.expected:
            return "has no `expected`; add it, or choose another scorer"
        return None

    def identity(self) -> dict[str, Any]:
        """The options that define the experiment."""
        return self.model_dump(mode="json", exclude={"device", "batch_size"}, exclude_defaults=True)


class YesNo(Scorer):
    """A scorer whose every score is 0 or 1."""

    def yes_no(self) -> bool:
        return True


def blind_order(
    scorer: Scorer, places: Sequence[int], rng: np.random.Generator
) -> NDArray[np.int64]:
    """The order in which to score the replies at those places, where the pair n has 2n and 2n + 1.
    A `pairwise` scorer gets whole pairs only, and a coin sets the order within each."""
    if not scorer.pairwise:
        return rng.permutation(places).astype(int)
    there = set(places)
    whole = np.array([(n, n + 1) for n in places if n % 2 == 0 and n + 1 in there], int)
    return rng.permuted(rng.permutation(whole.reshape(-1, 2)), axis=1).ravel()


def normalize(text: str) -> str:
    """Text without differences of case, spacing, character width or typography."""
    text = unicodedata.normalize("NFKC", text.translate(_PUNCTUATION))
    return " ".join(text.casefold().split())


def words(text: str) -> list[str]:
    """Normalized words. In a script without spaces, each character is one."""
    return _WORD.findall(normalize(text))


def _compiles(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"is not a regular expression ({error}); correct it") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]
