"""This module defines `Scorer`, the base of every scorer, and helpers for comparing text."""

import unicodedata
from collections.abc import Sequence, Set
from typing import Any, ClassVar, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray
from pydantic import PrivateAttr

from monitor.config.endpoint import LiveSpec
from monitor.config.fields import Spec, Texts
from monitor.domain.errors import ShiftwatchError
from monitor.domain.evidence import Direction
from monitor.domain.messages import Endpoint, Pair, Prompt, Reply
from monitor.domain.threads import in_queued_thread

Scores = NDArray[np.float64]
MAX_LEARN = 200
NEEDS_MEMORY = (
    "learns what each prompt usually gives, and so works only in a policy's rounds; to try it on "
    "recorded rows, run `shiftwatch replay FILE --policy POLICY`"
)

# This table makes quotes and dashes ASCII, and removes invisible characters.
TYPOGRAPHY = str.maketrans("‘’‚ʼ`´“”„‐‑‒–—−", "''''''\"\"\"------", "\u200b\u2060\ufeff\xad")
# These scripts put no spaces between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[\w--[{UNSPACED}]]+", regex.V1)


class Sample(NamedTuple):
    """A sample is all that a scorer sees, so it never learns which side replied."""

    prompt: Prompt
    reply: Reply


class Scorer(Spec):
    """A scorer turns a reply into a number. A subclass's pydantic fields are its options.

    >>> from monitor import Prompt, Reply, Scorer
    >>> class Mentions(Scorer):
    ...     word: str = "sorry"
    ...
    ...     def score_one(self, prompt: Prompt, reply: Reply) -> float:
    ...         return reply.text.lower().count(self.word)
    >>> Mentions(word="refund").score_one(Prompt.of("Can I return it?"), Reply("Refund sent."))
    1

    If that class is in `checks.py`, a policy in the same folder uses it with the behavior
    `{scorer: "checks:Mentions", word: refund}`.

    Only `score_one` is required, or else `score`, to work in batches. A score must depend on its
    sample alone, and not on earlier calls or on the rest of the batch.
    """

    tags: Texts = ()
    """If set, only prompts with one of these tags are scored. A tag is known before any reply, so
    choosing by it cannot bias the test."""

    # A subclass describes itself by setting any of these class variables, as in `vector = True`.
    scoring_version: ClassVar[int] = 1
    """Raise this whenever a change gives some reply another score. That starts no new epoch, since
    both replies of a pair are scored in one round, by one version."""
    usual_epsilon: ClassVar[float | None] = None  # This replaces the default tolerance.
    usual_direction: ClassVar[Direction] = "any"
    needs_expected: ClassVar[bool] = False  # Every prompt must have `expected`.
    needs_epsilon: ClassVar[bool] = False  # Healthy servers differ, so epsilon must be above 0.
    needs_stream: ClassVar[bool] = False  # Both sides must stream their replies.
    reads_text: ClassVar[bool] = True  # A row of traffic that has no text gets no score.
    vector: ClassVar[bool] = False  # A score is an array, whose size `shape` gives.
    members: ClassVar[bool] = False  # The vector lists ids, whose shares are compared one by one.
    of_episodes: ClassVar[bool] = False  # Only an agent's episode gets a score.
    per_round: ClassVar[bool] = False  # A round gives one observation, however many pairs it has.
    of_attempts: ClassVar[bool] = False  # Requests are scored, and not replies.
    pairwise: ClassVar[bool] = False  # A pair's two replies come in a row, and are compared.
    flags_faults: ClassVar[bool] = False  # A healthy reply scores 0.
    blank_at_zero: ClassVar[bool] = False  # At a score of 0, `extracted_from` can be skipped.

    def score_one(self, prompt: Prompt, reply: Reply) -> Any:
        """Return the reply's score. After None, NaN or an error, it is counted at its worst."""
        raise NotImplementedError

    def score(self, samples: Sequence[Sample]) -> Scores:
        """Return a score for each sample, in order. A batch has both sides' replies, shuffled."""
        # A reply that trips the scorer gets no score. Failing the round for it would discard pairs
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

    def load(self) -> None:
        """Do slow set-up, and keep the result. Each round calls this before any paid call."""

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        """Return the words that decided the score, for people to read. Return "" if the search
        found none, and None if there is nothing to show."""
        return None

    def can_read(self, prompt: Prompt, reply: Reply) -> bool:
        """Return False if the scorer would miss the behavior here, as in a foreign language. The
        reply keeps its score, but that score is no evidence that all is well."""
        return True

    # The methods from here on are for built-in scorers. A user's scorer seldom needs them.

    _only: Set[str] | None = PrivateAttr(None)

    def limit_to(self, keys: Set[str] | None) -> None:
        self._only = keys

    def applies_to(self, prompt: Prompt) -> bool:
        if self._only is not None and prompt.key not in self._only:
            return False
        if self.needs_expected and prompt.logged and not prompt.expected:
            return False  # The logged reply has only tool calls.
        return self.has_tags(prompt)

    def looks_at(self, pair: Pair) -> bool:
        return all(map(self.applies_to, pair.prompts if pair.candidate_prompt else [pair.prompt]))

    def has_tags(self, prompt: Prompt) -> bool:
        return not self.tags or any(tag in prompt.tags for tag in self.tags)

    def problem_with(self, prompt: Prompt) -> str | None:
        """Return why replies to this prompt cannot be scored, or None if they can."""
        if self.needs_expected and not prompt.expected:
            return "has no `expected`; add it, or choose another scorer"
        return None

    def yes_no(self) -> bool:
        """Return whether every score is 0 or 1, which spares the test from learning their range."""
        return False

    def if_unfinished(self, top: float) -> float:
        """Return the score of an episode that never ends. `top` ends any range, or is NaN."""
        return np.nan

    def shape(self) -> tuple[int, ...]:
        """Return the shape of one score, which is `(dimensions,)` for a vector."""
        return ()

    def learns(self) -> int:
        """Return how many replies to each prompt are learned. If any are, a later reply scores 1
        when its `gist` is not among theirs, and `score_one` is not used."""
        return 0

    def gist(self, prompt: Prompt, reply: Reply) -> str | None:
        raise NotImplementedError

    def remembered(self, scores: Scores) -> Scores:
        """Return vectors as a memory keeps them, without what depends on their prompts' labels."""
        return scores

    def default_epsilon(self) -> float:
        return self.usual_epsilon or (0.02 if self.yes_no() else 0.05)

    def slack(self) -> float | None:
        """Return the test's `jitter`: an offset between scores that must never raise an alert."""
        return None

    def logprobs_needed(self) -> int:
        return 0

    def helper(self) -> LiveSpec | None:
        """Return the spec of a judge, if `score_async` needs one to be opened for it."""
        return None

    def helper_calls(self, replies: int) -> int:
        """Return how many calls to the judge it takes to score that many replies of one pair."""
        return 0 if self.helper() is None else 1 if self.pairwise else replies

    async def score_async(self, samples: Sequence[Sample], helper: Endpoint | None) -> Scores:
        """Run `score` in a thread. A scorer that asks a judge overrides this method instead."""
        return await in_queued_thread(lambda: self.score(samples), interrupt=True)

    def identity(self) -> dict[str, Any]:
        """Return the options that affect scores. A change in them starts a new epoch."""
        return self.model_dump(mode="json", exclude={"device", "batch_size"}, exclude_defaults=True)


class YesNo(Scorer):
    def yes_no(self) -> bool:
        return True


def blind_order(
    scorer: Scorer, places: Sequence[int], rng: np.random.Generator
) -> NDArray[np.int64]:
    """Shuffle the indexes of replies, of which pair n has 2n and 2n + 1, so that order cannot favor
    a side. A `pairwise` scorer gets complete pairs only, and a coin sets the order within each."""
    if not scorer.pairwise:
        return rng.permutation(places).astype(int)
    present = set(places)
    pairs = np.array([(n, n + 1) for n in places if n % 2 == 0 and n + 1 in present], int)
    return rng.permuted(rng.permutation(pairs.reshape(-1, 2)), axis=1).ravel()


def normalize(text: str) -> str:
    """Remove differences of case, spacing, character width and typography."""
    text = unicodedata.normalize("NFKC", text.translate(TYPOGRAPHY))
    return " ".join(text.casefold().split())


def words(text: str) -> list[str]:
    """Return the normalized words. In a script without spaces, each character is a word."""
    return _WORD.findall(normalize(text))
