"""This module gets replies for a diagnosis, within a budget and without paying for any twice."""

import asyncio
import json
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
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


@dataclass
class CallBudget:
    """A `CallBudget` limits one diagnosis's calls, and keeps a journal of the replies.

    A run that was cut short leaves its journal, from which the next takes replies free of charge,
    each once. A finished run deletes it, since the next one is about the model as it is then.
    """

    limit: int | None = None
    journal: Path | None = None
    progress: Callable[[int], None] = lambda calls: None
    calls: int = 0
    tokens: int = 0

    def __post_init__(self) -> None:
        self.saved: defaultdict[str, deque[Reply]] = defaultdict(deque)
        if not (self.journal and self.journal.exists()):
            return
        if time.time() - self.journal.stat().st_mtime > RESUME_SECONDS:
            self.journal.unlink()
            return
        for line in self.journal.read_text(encoding="utf-8", errors="replace").splitlines():
            with suppress(ValueError, TypeError):  # A crash may have cut a line off.
                key, data = json.loads(line)
                if isinstance(reply := outcome_from_json(data), Reply):
                    self.saved[key].append(reply)

    @property
    def left(self) -> float:
        return float("inf") if self.limit is None else self.limit - self.calls

    def charge(self, calls: int) -> None:
        if calls > self.left:
            raise BudgetSpent(f"the budget of {self.limit:,} calls is spent; raise --budget")
        self.calls += calls

    def record(self, key: str, reply: Reply) -> None:
        self.tokens += (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
        if self.journal:
            self.journal.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.journal.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([key, outcome_to_json(reply)]))

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Wrap a run. An error or Ctrl-C says what was kept, and success deletes the journal."""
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
    """A `Sampler` asks one endpoint, and charges the calls to a budget."""

    def __init__(self, name: str, endpoint: Endpoint, identity: str, budget: CallBudget) -> None:
        self.name = name
        self.budget = budget
        self._endpoint = endpoint
        self._identity = identity
        self._slots = asyncio.Semaphore(endpoint.concurrency)
        self._failures = 0

    async def sample(self, prompt: Prompt, count: int = 1) -> list[Reply]:
        """Return up to `count` independent replies, since a failed call gives none. Raise
        `BudgetSpent` if they cost too much, or `WorkError` after several failures in a row."""
        key = digest([self._identity, prompt.messages, prompt.tools, *prompt.settings.items()])
        saved = self.budget.saved[key]
        self.budget.charge(max(count - len(saved), 0))
        replies = [saved.popleft() for _ in range(min(count, len(saved)))]
        self.budget.progress(len(replies))
        fresh = await asyncio.gather(*(self._ask(key, prompt) for _ in range(count - len(replies))))
        replies += filter(None, fresh)
        if self._failures >= MAX_FAILURES:
            raise WorkError(f"{self.name} does not answer: {self._problem}")
        return replies

    async def _ask(self, key: str, prompt: Prompt) -> Reply | None:
        async with self._slots:
            if self._failures >= MAX_FAILURES:
                self.budget.calls -= 1  # The call was charged, but is never made.
                return None
            await self._endpoint.turn()
            outcome = await self._endpoint.ask(prompt)
        self.budget.progress(1)
        if isinstance(outcome, Reply):
            self._failures = 0
            self.budget.record(key, outcome)
            return outcome
        self._failures += 1
        self._problem = f"{outcome.reason}: {outcome.detail}"
        return None


@asynccontextmanager
async def open_sampler(
    name: str, spec: LiveSpec, generation: Generation, budget: CallBudget
) -> AsyncIterator[Sampler]:
    """Open a sampler. A prompt's settings override `generation`, but the endpoint's do not."""
    identity = digest([name, spec.identity(), generation.model_dump(exclude_none=True)])
    overridden = Generation(**generation.model_dump(include=spec.generation.model_fields_set))
    spec = spec.model_copy(update={"generation": overridden})
    async with aclosing(open_endpoint(spec, generation)) as live:
        await live.prepare()
        yield Sampler(name, live, identity, budget)
