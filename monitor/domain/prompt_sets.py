"""This module keeps hashes of a behavior's prompts, to tell how far an edit has moved them."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple


class HashedPrompts(NamedTuple):
    """`HashedPrompts` describes one behavior's prompts at some time.

    Attributes:
        endpoints: A hash of the policy's endpoints, without what they are asked with.
        settings: A hash of all but the prompts that the behavior's scores depend on.
        tests: By test, a hash of each of its prompts.
    """

    endpoints: str
    settings: str
    tests: Mapping[str | None, Sequence[str]]

    def changed(
        self, earlier: "HashedPrompts | None", test: str | None, only: Container[str] | None = None
    ) -> float:
        """Return the share of a test's prompts that has changed since then, or of `only` some.

        It is the total variation distance between the two draws of a prompt. So for one and the
        same model, no rate of scores can have moved by more.
        """
        if not earlier or earlier.settings != self.settings:
            return 1.0
        listed = (prompts.tests.get(test, ()) for prompts in (earlier, self))
        old, new = (Counter(key for key in keys if only is None or key in only) for keys in listed)
        before, after = old.total(), new.total()
        shared = sum(min(old[key] * after, new[key] * before) for key in old.keys() & new.keys())
        return 1 - shared / (before * after) if shared else 1.0

    @classmethod
    def from_stored(cls, record: Sequence[Any]) -> "HashedPrompts":
        return cls(record[0], record[1], dict(record[2]))

    def to_stored(self) -> list[Any]:
        return [self.endpoints, self.settings, list(self.tests.items())]
