"""Replies for a diagnosis: within a budget, and never paid for twice."""

import asyncio
import json
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.errors import WorkError
from monitor.domain.messages import (
    Endpoint,
    Prompt,
    Reply,
    digest,
    outcome_from_json,
    outcome_to_json,
)
from monitor.endpoints.factory import open_endpoint

RESUME_SECONDS = 86400
MAX_FAILURES = 5


class BudgetSpent(WorkError):
    """The next calls would exceed the budget. None of them was made."""


class CallBudget:
    """One diagnosis's budget of calls, and the journal of the replies that it has bought.

    A run that was cut short leaves its journal, from which the next takes replies free of charge,
    each once. A finished run deletes it, since the next one is about the model as it is then.
    """

    def __init__(
        self,
        budget: int | None = None,
        journal: Path | None = None,
        progress: Callable[[int], None] = lambda calls: None,
    ) -> None:
        self.budget = budget
        self.calls = 0
        self.tokens = 0
        self.journal = journal
        self.progress = progress
        self.saved: defaultdict[str, deque[Reply]] = defaultdict(deque)
        if journal and journal.exists():
            if time.time() - journal.stat().st_mtime > RESUME_SECONDS:
                journal.unlink()
            else:
                self._resume(journal)

    def _resume(self, journal: Path) -> None:
        for line in journal.read_text(encoding="utf-8", errors="replace").splitlines():
            with suppress(ValueError, TypeError):  # a line that a crash cut off
                key, data = json.loads(line)
                if isinstance(reply := outcome_from_json(data), Reply):
                    self.saved[key].append(reply)

    @property
    def left(self) -> float:
        return float("inf") if self.budget is None else self.budget - self.calls

    def charge(self, calls: int) -> None:
        if calls > self.left:
            raise BudgetSpent(f"the budget of {self.budget:,} calls is spent; raise --budget")
        self.calls += calls

    def note(self, key: str, reply: Reply) -> None:
        self.tokens += (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
        if self.journal:
            self.journal.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.journal.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([key, outcome_to_json(reply)]))

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Around a whole run: an error or Ctrl-C says what was kept, and success tidies up."""
        try:
            yield
        except (WorkError, KeyboardInterrupt) as error:
            message = str(error) or "interrupted"
            if self.journal and self.journal.exists():
                message += (
                    f"\nthe replies so far are kept in {self.journal}; "
                    "run the same command within a day to go on"
                )
            raise WorkError(message) from None
        if self.journal:
            self.journal.unlink(missing_ok=True)


class Sampler:
    """One endpoint, paid for from a purse."""

    def __init__(self, name: str, endpoint: Endpoint, identity: str, purse: CallBudget) -> None:
        self.name = name
        self.purse = purse
        self._endpoint = endpoint
        self._identity = identity
        self._slots = asyncio.Semaphore(endpoint.concurrency)
        self._failures = 0

    async def sample(self, prompt: Prompt, count: int = 1) -> list[Reply]:
        """Up to `count` independent replies: a failed call gives none.

        Raises BudgetSpent, or WorkError once several calls in a row have failed.
        """
        key = digest([self._identity, prompt.messages, prompt.tools, *prompt.settings.items()])
        saved = self.purse.saved[key]
        self.purse.charge(max(count - len(saved), 0))
        replies = [saved.popleft() for _ in range(min(count, len(saved)))]
        self.purse.progress(len(replies))
        bought = await asyncio.gather(
            *(self._buy(key, prompt) for _ in range(count - len(replies)))
        )
        replies += filter(None, bought)
        if self._failures >= MAX_FAILURES:
            raise WorkError(f"{self.name} does not answer: {self._problem}")
        return replies

    async def _buy(self, key: str, prompt: Prompt) -> Reply | None:
        async with self._slots:
            if self._failures >= MAX_FAILURES:
                self.purse.calls -= 1  # charged, but never made
                return None
            await self._endpoint.turn()
            outcome = await self._endpoint.ask(prompt)
        self.purse.progress(1)
        if isinstance(outcome, Reply):
            self._failures = 0
            self.purse.note(key, outcome)
            return outcome
        self._failures += 1
        self._problem = f"{outcome.reason}: {outcome.detail}"
        return None


@asynccontextmanager
async def open_sampler(
    name: str, spec: LiveSpec, generation: Generation, purse: CallBudget
) -> AsyncIterator[Sampler]:
    """The endpoint's settings do not override `generation`. A prompt's do, as in a round."""
    identity = digest([name, spec.identity(), generation.model_dump(exclude_none=True)])
    own = Generation(**generation.model_dump(include=spec.generation.model_fields_set))
    async with aclosing(
        open_endpoint(spec.model_copy(update={"generation": own}), generation)
    ) as live:
        await live.prepare()
        yield Sampler(name, live, identity, purse)
