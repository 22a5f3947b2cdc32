"""Prompts, what comes back for them, and the protocol of whatever answers."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

Side = Literal["reference", "candidate"]
SIDES: tuple[Side, Side] = ("reference", "candidate")
Finish = Literal["stop", "length", "filtered", "context_length"]
SETTINGS = ("response_format", "tool_choice", "generation")
"""What a prompt may say about how it is to be asked."""
WITHHELD = "[withheld]"
"""Stands for a reply's text where that is not kept, or was not read."""


def digest(value: object) -> str:
    """A stable hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def content_text(content: object) -> str:
    """The text of a message's content, which is a string or a list of typed parts."""
    if isinstance(content, list):
        parts = (part.get("text") for part in content if isinstance(part, dict))
        return "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""


@dataclass(frozen=True)
class Prompt:
    """A conversation to continue. Messages, tools, `response_format` and `tool_choice` have the
    shape of OpenAI's chat API, and `generation` has the keys of a policy's. `logged` is the reply
    that it got in a log, which is never sent."""

    messages: tuple[Mapping[str, Any], ...]
    id: str | None = None
    expected: tuple[str, ...] = ()
    tools: tuple[Mapping[str, Any], ...] = ()
    tags: tuple[str, ...] = ()
    logged: "Reply | None" = None
    response_format: Mapping[str, Any] | None = None
    tool_choice: str | Mapping[str, Any] | None = None
    generation: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, text: str, **fields: Any) -> "Prompt":
        return cls(({"role": "user", "content": text},), **fields)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Prompt":
        lists = {key: tuple(value) for key, value in data.items() if isinstance(value, list)}
        logged = data.get("logged") and outcome_from_json(data["logged"])
        return cls(**{**data, **lists, "logged": logged})

    def to_json(self) -> dict[str, Any]:
        data = {key: getattr(self, key) for key in ("messages", "id", "expected", "tools", "tags")}
        logged = {"logged": outcome_to_json(self.logged)} if self.logged else {}
        return data | logged | self.settings

    @property
    def settings(self) -> dict[str, Any]:
        """Those of `SETTINGS` that it has."""
        return {name: value for name in SETTINGS if (value := getattr(self, name))}

    def without_settings(self) -> "Prompt":
        return replace(self, response_format=None, tool_choice=None, generation=None)

    @property
    def labels(self) -> tuple[str, ...]:
        """`expected`, unless that is only the logged reply's text."""
        return () if self.logged and self.expected == (self.logged.text.strip(),) else self.expected

    @property
    def text(self) -> str:
        """The conversation as plain text."""
        if len(self.messages) == 1:
            return content_text(self.messages[0].get("content"))
        return "\n".join(f"{m['role']}: {content_text(m.get('content'))}" for m in self.messages)

    @property
    def textless(self) -> bool:
        """It stands for a request that was posted or stored without its text."""
        return len(self.messages) == 1 and self.messages[0].get("content") == WITHHELD

    @cached_property
    def key(self) -> str:
        more: list[object] = [self.logged.text, self.logged.tool_calls] if self.logged else []
        more += filter(None, [self.settings])
        return digest([self.messages, self.id, self.expected, self.tools, self.tags, *more])

    @cached_property
    def request_key(self) -> str:
        """Return a hash of what is sent. A stored reply serves every prompt that has it."""
        return digest([self.messages, self.tools, self.settings])

    @cached_property
    def content_key(self) -> str:
        """Return a hash of what is sent, and what a built-in scorer reads. Tags are no part of it:
        they only say which tests have the prompt."""
        return replace(self, id=None, tags=()).key if self.id or self.tags else self.key


class ToolCall(NamedTuple):
    """`arguments` is the JSON text as the model wrote it, valid or not."""

    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    """What a model said. A refusal, a filter block or an empty reply is a reply too.

    Attributes:
        text: The answer, without any reasoning.
        logprobs: The likeliest first tokens, each with its log-probability.
        model: The version that the server reports, as is `fingerprint`.
        unknown_finish: The server's reason for the end, if it is `missing` or not one that we know.
        retried_losses: Earlier attempts that were lost, if any were.
        extracted: Once it is scored: behaviors, each with the words that its score went by.
        first_token: If it was streamed, the seconds until any text, reasoning or tool call came.
        tokens_per_second: How fast the rest came, if the server counted the tokens.
        provided: If it was posted as traffic, the scores that came with it.
    """

    text: str
    finish: Finish = "stop"
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    logprobs: tuple[tuple[str, float], ...] = ()
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    latency: float | None = None
    model: str | None = None
    fingerprint: str | None = None
    id: str | None = None
    unknown_finish: str | None = None
    retried_losses: int | None = None
    extracted: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    first_token: float | None = None
    tokens_per_second: float | None = None
    provided: Mapping[str, float] | None = field(default=None, hash=False)

    @property
    def posted(self) -> bool:
        return self.provided is not None

    @property
    def textless(self) -> bool:
        return self.posted and self.text == WITHHELD

    @property
    def turned_down(self) -> bool:
        """A filter or the context window left nothing of the model's own."""
        return self.finish in ("filtered", "context_length") and not (self.text or self.tool_calls)


@dataclass(frozen=True)
class Failure:
    """No reply came.

    A `dropped` request failed before generation, so leaving its pair out cannot favor a side. A
    `lost` one may have failed because of its reply, so its pair is bet on at its worst case.

    Attributes:
        status: The HTTP status, if there was one.
        retried_losses: Attempts that were lost besides this one, if any were.
    """

    kind: Literal["dropped", "lost"]
    reason: str
    detail: str = ""
    status: int | None = None
    retried_losses: int | None = None


Outcome = Reply | Failure
NO_REFERENCE = Failure("dropped", "no_reference")
"""Stands for the reference of a reply that is tested against the endpoint's history."""


def is_dropped(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.kind == "dropped"


def is_turned_down(outcome: Outcome) -> bool:
    return isinstance(outcome, Reply) and outcome.turned_down


def lost_attempts(outcome: Outcome) -> int:
    """With or without a reply in the end."""
    last = isinstance(outcome, Failure) and outcome.kind == "lost"
    return last + (outcome.retried_losses or 0)


def outcome_to_json(outcome: Outcome) -> dict[str, Any]:
    return {key: value for key, value in vars(outcome).items() if value not in (None, ())}


def outcome_from_json(data: Mapping[str, Any]) -> Outcome:
    if "kind" in data:
        return Failure(**data)
    if data.keys().isdisjoint(("tool_calls", "logprobs", "extracted")):
        return Reply(**data)
    lists = {
        "tool_calls": tuple(ToolCall(*call) for call in data.get("tool_calls", ())),
        **{key: tuple(map(tuple, data.get(key, ()))) for key in ("logprobs", "extracted")},
    }
    return Reply(**{**data, **lists})


Score = float | None
"""None where a reply was lost or could not be scored."""


@dataclass(frozen=True)
class Pair:
    """Both sides' outcomes for one drawn prompt, and their scores per behavior.

    Attributes:
        drawn_from: For a follow-up, the test whose prompts it was drawn from, or `EVERY_PROMPT`.
            In a canary, the test that it was made for, unless that is the policy's widest.
        fed: By behavior, the tests that it feeds: groups, and None for the whole. A behavior that
            is not listed here gets it for the whole alone.
        candidate_prompt: In a canary, the candidate's own. `prompt` is then the reference's.
        at: For traffic, when the candidate's request began, or else the reference's.
    """

    prompt: Prompt
    reference: Outcome
    candidate: Outcome
    scores: Mapping[str, tuple[Score, Score]] = field(default_factory=dict)
    drawn_from: str | None = None
    fed: Mapping[str, tuple[str | None, ...]] = field(default_factory=dict)
    candidate_prompt: Prompt | None = None
    at: float | None = None

    @property
    def prompts(self) -> tuple[Prompt, Prompt]:
        """What each side was asked."""
        return self.prompt, self.candidate_prompt or self.prompt

    def tests_of(self, behavior: str) -> tuple[str | None, ...]:
        return self.fed.get(behavior, (None,))

    def counts_for(self, behavior: str, group: str | None = None) -> bool:
        """Once it is scored: whether that test has bet on it."""
        return behavior in self.scores and group in self.tests_of(behavior)

    @property
    def outcomes(self) -> tuple[Outcome, Outcome]:
        return self.reference, self.candidate

    @property
    def textless(self) -> bool:
        return any(isinstance(own, Reply) and own.textless for own in self.outcomes)

    @property
    def alone(self) -> bool:
        return self.reference == NO_REFERENCE

    @property
    def _due(self) -> tuple[Outcome, Outcome]:
        """A reply that is alone speaks for both sides."""
        return (self.candidate, self.candidate) if self.alone else self.outcomes

    @property
    def complete(self) -> bool:
        return all(isinstance(outcome, Reply) for outcome in self._due)

    @property
    def dropped(self) -> bool:
        return any(map(is_dropped, self._due))

    @property
    def tie(self) -> bool:
        """Both sides rejected the prompt with the same 4xx."""
        x, y = self.outcomes
        if not (isinstance(x, Failure) and isinstance(y, Failure)) or self.dropped:
            return False
        return x.reason == y.reason == "rejected" and x.status == y.status

    @property
    def turned_down(self) -> Finish | None:
        """How both sides kept the prompt from their models, if they did so in the same way."""
        x, y = (o.finish if isinstance(o, Reply) and o.turned_down else None for o in self._due)
        return x if x == y else None

    @property
    def informative(self) -> bool:
        """Both sides replied, and at least one model had its say."""
        return self.complete and not all(map(is_turned_down, self._due))


class Endpoint(Protocol):
    """A model that can be asked."""

    concurrency: int

    async def prepare(self) -> None:
        """Do slow set-up, such as loading weights, before a round's clock starts."""

    async def turn(self) -> None:
        """Wait until the rate limit allows one request. Call it before each `ask`."""

    async def ask(self, prompt: Prompt) -> Outcome:
        """Never raises for a fault of the model or its server."""

    async def aclose(self) -> None: ...
