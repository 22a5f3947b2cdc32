"""This module defines prompts, replies and pairs, and the protocol of a model that answers."""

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
"""A prompt may have these settings, which say how it is to be asked."""
WITHHELD = "[withheld]"
"""This text stands for a reply's text where that is not stored, or was not read."""
UNFINISHED = "unfinished"
"""An agent's episode that has reached a limit on its steps is lost for this reason."""


def digest(value: object) -> str:
    """Return a stable hash of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def content_text(content: object) -> str:
    """Return the text of a message's content, which is a string or a list of typed parts."""
    if isinstance(content, list):
        parts = (part.get("text") for part in content if isinstance(part, dict))
        return "".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""


@dataclass(frozen=True)
class Prompt:
    """A `Prompt` is a conversation for a model to continue. Messages, tools, `response_format` and
    `tool_choice` have the shape of OpenAI's chat API, and `generation` has the keys of a policy's.
    `logged` is the reply that the prompt got in a log, which is never sent.

    >>> Prompt.of("What is 2+2?", expected=("4",)).messages
    ({'role': 'user', 'content': 'What is 2+2?'},)
    """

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
        """Return the values of those `SETTINGS` that the prompt has."""
        return {name: value for name in SETTINGS if (value := getattr(self, name))}

    def without_settings(self) -> "Prompt":
        return replace(self, response_format=None, tool_choice=None, generation=None)

    @property
    def labels(self) -> tuple[str, ...]:
        """Return `expected`, unless that is only the logged reply's text."""
        return () if self.logged and self.expected == (self.logged.text.strip(),) else self.expected

    @property
    def text(self) -> str:
        """Return the conversation as plain text."""
        if len(self.messages) == 1:
            return content_text(self.messages[0].get("content"))
        return "\n".join(f"{m['role']}: {content_text(m.get('content'))}" for m in self.messages)

    @property
    def textless(self) -> bool:
        """Return whether the request was posted or stored without its text."""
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
    """A `ToolCall`, such as `ToolCall("weather", '{"city": "Oslo"}')`, is a model's call of a tool.
    `arguments` is the JSON text as the model wrote it, valid or not."""

    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    """A `Reply` is what a model said. A refusal, a filter block or an empty text is a reply too.

    >>> Reply("It is 4.", completion_tokens=5).finish
    'stop'

    Attributes:
        text: The answer, without any reasoning.
        logprobs: The likeliest first tokens, each with its log-probability.
        model: The version that the server reports, as is `fingerprint`.
        unknown_finish: The server's reason for the end, if it is `missing` or not one that we know.
        retried_losses: Earlier attempts that were lost, if any were.
        extracted: Once it is scored, each behavior with the words that its score went by.
        first_token: If it was streamed, the seconds until any text, reasoning or tool call came.
        tokens_per_second: How fast the rest came, if the server counted the tokens.
        provided: The scores that came with it, from traffic or from an agent's function.
        messages: If it is an agent's episode, its messages from the first assistant's turn on, in
            the shape of OpenAI's chat API. A tool's result may have `is_error`.
        tools: The names of the tools that the episode has called, in alphabetical order.
        link: For traffic, the address of its trace.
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
    messages: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)
    tools: tuple[str, ...] = ()
    link: str | None = field(default=None, compare=False)

    @property
    def posted(self) -> bool:
        return self.provided is not None

    @property
    def textless(self) -> bool:
        return self.posted and self.text == WITHHELD

    @property
    def turned_down(self) -> bool:
        """Return whether a filter or the context window left nothing that the model wrote."""
        return self.finish in ("filtered", "context_length") and not (self.text or self.tool_calls)


@dataclass(frozen=True)
class Failure:
    """A `Failure` stands for a request that got no reply.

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
    link: str | None = field(default=None, compare=False)


Outcome = Reply | Failure
NO_REFERENCE = Failure("dropped", "no_reference")
"""This failure stands for the reference of a reply that is tested against a history."""


def is_dropped(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.kind == "dropped"


def is_turned_down(outcome: Outcome) -> bool:
    return isinstance(outcome, Reply) and outcome.turned_down


def lost_attempts(outcome: Outcome) -> int:
    """Return how many attempts were lost, whether or not a reply came in the end."""
    last = isinstance(outcome, Failure) and outcome.kind == "lost"
    return last + (outcome.retried_losses or 0)


def outcome_to_json(outcome: Outcome) -> dict[str, Any]:
    return {key: value for key, value in vars(outcome).items() if value not in (None, ())}


def outcome_from_json(data: Mapping[str, Any]) -> Outcome:
    if "kind" in data:
        return Failure(**data)
    if data.keys().isdisjoint(("tool_calls", "logprobs", "extracted", "messages", "tools")):
        return Reply(**data)
    lists = {
        "tool_calls": tuple(ToolCall(*call) for call in data.get("tool_calls", ())),
        **{key: tuple(map(tuple, data.get(key, ()))) for key in ("logprobs", "extracted")},
        **{key: tuple(data.get(key, ())) for key in ("messages", "tools")},
    }
    return Reply(**{**data, **lists})


Score = float | None
"""A score is None where a reply was lost or could not be scored."""


@dataclass(frozen=True)
class Pair:
    """A `Pair` has both sides' outcomes for one drawn prompt, and their scores by behavior.

    Attributes:
        drawn_from: For a follow-up, the test whose prompts it was drawn from, or `EVERY_PROMPT`.
            In a canary, the test that it was made for, unless that is the policy's widest.
        fed: By behavior, the tests that bet on the pair: groups, and None for the overall test. A
            behavior that is not listed bets on it in the overall test alone.
        candidate_prompt: In a canary, the candidate's prompt. `prompt` is then the reference's.
        at: For traffic, when the candidate's request began, or else the reference's.
        row: In a replay, the number of its row in the file.
    """

    prompt: Prompt
    reference: Outcome
    candidate: Outcome
    scores: Mapping[str, tuple[Score, Score]] = field(default_factory=dict)
    drawn_from: str | None = None
    fed: Mapping[str, tuple[str | None, ...]] = field(default_factory=dict)
    candidate_prompt: Prompt | None = None
    at: float | None = None
    row: int | None = None

    @property
    def prompts(self) -> tuple[Prompt, Prompt]:
        """Return what each side was asked."""
        return self.prompt, self.candidate_prompt or self.prompt

    def tests_of(self, behavior: str) -> tuple[str | None, ...]:
        return self.fed.get(behavior, (None,))

    def counts_for(self, behavior: str, group: str | None = None) -> bool:
        """Return whether that test has bet on the pair. The pair must have been scored."""
        return behavior in self.scores and group in self.tests_of(behavior)

    @property
    def outcomes(self) -> tuple[Outcome, Outcome]:
        return self.reference, self.candidate

    @property
    def textless(self) -> bool:
        return any(isinstance(reply, Reply) and reply.textless for reply in self.outcomes)

    @property
    def alone(self) -> bool:
        return self.reference == NO_REFERENCE

    @property
    def _required(self) -> tuple[Outcome, Outcome]:
        """Return the outcomes that must be replies. Against a history, only the candidate's is."""
        return (self.candidate, self.candidate) if self.alone else self.outcomes

    @property
    def complete(self) -> bool:
        return all(isinstance(outcome, Reply) for outcome in self._required)

    @property
    def dropped(self) -> bool:
        return any(map(is_dropped, self._required))

    @property
    def tie(self) -> bool:
        """Return whether both sides rejected the prompt with the same 4xx status."""
        x, y = self.outcomes
        if not (isinstance(x, Failure) and isinstance(y, Failure)) or self.dropped:
            return False
        return x.reason == y.reason == "rejected" and x.status == y.status

    @property
    def turned_down(self) -> Finish | None:
        """Return how both sides kept the prompt from their models, if in the same way."""
        x, y = self._required
        if isinstance(x, Reply) and isinstance(y, Reply) and x.turned_down and y.turned_down:
            return x.finish if x.finish == y.finish else None
        return None

    @property
    def informative(self) -> bool:
        """Return whether both sides replied, and at least one reply came from a model. An episode
        that ran into its step limit has shown as much as a reply."""
        ended = [one for one in self._required if getattr(one, "reason", None) != UNFINISHED]
        return all(isinstance(one, Reply) for one in ended) and not all(map(is_turned_down, ended))


class Endpoint(Protocol):
    """An `Endpoint` is a model that can be asked."""

    concurrency: int

    async def prepare(self) -> None:
        """Do slow set-up, such as loading weights, before a round's clock starts."""

    async def turn(self) -> None:
        """Wait until the rate limit allows one request. Call it before each `ask`."""

    async def ask(self, prompt: Prompt) -> Outcome:
        """Return the reply. A fault of the model or its server gives a `Failure`, not an error."""

    async def aclose(self) -> None: ...
