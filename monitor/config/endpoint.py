"""Specs of the two sides of a policy."""

import json
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, PrivateAttr, ValidationInfo, model_validator

from monitor.config import functions
from monitor.config.fields import (
    Count,
    Duration,
    KeyProblem,
    LocalPath,
    ModelName,
    Name,
    Number,
    Spec,
    Texts,
    Url,
    Variable,
    read_secret,
)
from monitor.config.secrets import secrets_in, split_query
from monitor.domain.errors import InputError, suggest

PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}")
MAX_REPLY_BYTES = 2 << 20
MAX_STREAM_BYTES = 16 << 20  # events wrap each token in some 250 bytes
_SEED = "one seed in every round repeats replies, which are then no fresh evidence; remove it"

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$", coerce_numbers_to_str=True)]
Device = Literal["auto", "cpu", "cuda"]


class Generation(Spec):
    """Only what is set here is sent."""

    max_tokens: Count | None = Field(None, ge=1)
    temperature: Number | None = Field(None, ge=0)
    top_p: Number | None = Field(None, gt=0, le=1)
    top_k: Count | None = Field(None, ge=0)
    stop: Texts | None = None
    system: str | None = None
    top_logprobs: Count | None = Field(None, ge=1, le=20)

    def under(self, own: "Generation") -> "Generation":
        """These settings, overridden by an endpoint's own. A null there unsets one."""
        return self.model_copy(update=own.model_dump(exclude_unset=True))


class Price(Spec):
    """In dollars for a million tokens."""

    input: Number = Field(ge=0)
    output: Number = Field(ge=0)


class ModelSpec(Spec):
    """What every live endpoint has."""

    # Keys that cannot change what the model says, and so start no new epoch.
    operational: ClassVar[set[str]] = {"timeout", "concurrency", "cache", "price"}

    generation: Generation = Generation()
    timeout: Duration = 120.0
    concurrency: Count = Field(8, ge=1, le=1024)
    cache: Literal["none"] | None = None
    price: Price | None = None

    @property
    def uncached(self) -> bool:
        """It is known never to answer from a cache of replies."""
        return self.cache == "none"

    def identity(self) -> dict[str, Any]:
        """What defines the experiment. Defaults are left out, so new keys restart nothing."""
        skipped = self.operational | {"generation"}
        return self.model_dump(mode="json", exclude=skipped, exclude_defaults=True)


class RemoteSpec(ModelSpec):
    """An endpoint reached over HTTP."""

    operational = ModelSpec.operational | {
        "account",
        "api_key_env",
        "api_key_file",
        "ca_file",
        "headers_env",
        "max_reply_bytes",
        "requests_per_minute",
        "retries",
    }

    url: Url
    api_key_env: Variable | None = None
    api_key_file: LocalPath | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default_factory=dict)
    headers_env: dict[HeaderName, Variable] = Field(default_factory=dict)
    ca_file: LocalPath | None = None
    retries: Count = Field(2, ge=0, le=10)
    max_reply_bytes: Count = Field(MAX_REPLY_BYTES, ge=256, le=64 << 20)
    requests_per_minute: Number | None = Field(None, gt=0)
    account: Name | None = None
    stream: bool = False

    @model_validator(mode="after")
    def _valid(self) -> Self:
        if self.api_key_env and self.api_key_file:
            raise KeyProblem("conflicts with api_key_env; keep one of the two", "api_key_file")
        try:
            if self.ca_file:
                ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            problem = f"{self.ca_file}: {error.strerror}; give a PEM file of certificates"
            raise KeyProblem(problem, "ca_file") from None
        return self

    @property
    def size_cap(self) -> int:
        roomy = self.stream and "max_reply_bytes" not in self.model_fields_set
        return MAX_STREAM_BYTES if roomy else self.max_reply_bytes

    def secrets(self) -> tuple[str | None, dict[str, str]]:
        """The key, and the extra headers."""
        hidden = {name: read_secret(variable) or "" for name, variable in self.headers_env.items()}
        return read_secret(self.api_key_env, self.api_key_file), self.headers | hidden

    def written_secrets(self) -> list[str]:
        """The credentials that stand in the policy itself."""
        parts = urlsplit(self.url)
        found = [unquote(parts.password or ""), *split_query(self.url)[1]]
        if parts.password:
            found.append(unquote(f"{parts.username}:{parts.password}"))
        return [*found, *secrets_in(self.model_dump(include={"headers", "body", "request"}))]

    def account_name(self) -> str:
        """Endpoints share a rate limit if they name one `account`, or have one host and key."""
        host = urlsplit(self.url).netloc.rpartition("@")[2]
        return self.account or f"{host} {self.api_key_env or self.api_key_file}"

    def identity(self) -> dict[str, Any]:
        parts = urlsplit(self.url)
        address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        return {**super().identity(), "url": address}


class ProviderSpec(RemoteSpec):
    # The keys that `body` may not turn on, and why.
    forbidden: ClassVar[dict[str, str]] = {
        "stream": "is a key of the endpoint itself; write `stream: true` beside `model`"
    }

    model: str = Field(min_length=1)
    body: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _sound_body(self) -> Self:
        if "seed" in self.body:
            raise KeyProblem(_SEED, "body", "seed")
        for key, problem in self.forbidden.items():
            if self.body.get(key) not in (None, False):
                raise KeyProblem(problem, "body", key)
        return self


class OpenAILike(ProviderSpec):
    mode: Literal["chat", "completions"] = "chat"
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    done: Literal["[DONE]"] | None = "[DONE]"


class OpenAISpec(OpenAILike):
    api: Literal["openai"]


class AzureSpec(OpenAILike):
    """`model` is the deployment. Without `api_version`, Azure's versionless v1 API is used."""

    api: Literal["azure"]
    api_version: str | None = None


class AnthropicSpec(ProviderSpec):
    api: Literal["anthropic"]
    url: Url = "https://api.anthropic.com"
    version: HeaderValue = "2023-06-01"


class ResponsesSpec(ProviderSpec):
    forbidden = ProviderSpec.forbidden | {
        "background": "answers before there is a reply; remove it",
        "conversation": "adds each reply to the next request; remove it",
    }

    api: Literal["responses"]
    url: Url = "https://api.openai.com/v1"


class GeminiSpec(ProviderSpec):
    api: Literal["gemini"]
    url: Url = "https://generativelanguage.googleapis.com"

    @model_validator(mode="after")
    def _sound_config(self) -> Self:
        if "generation_config" in self.body:
            raise KeyProblem("must be spelled generationConfig", "body", "generation_config")
        if isinstance(config := self.body.get("generationConfig"), dict) and "seed" in config:
            raise KeyProblem(_SEED, "body", "generationConfig", "seed")
        return self


class HttpSpec(RemoteSpec):
    """Without `reply`, the whole body of the answer is the reply. In a stream, `reply` is a path
    into each event, and `done` names the last one."""

    api: Literal["http"]
    request: dict[str, Any]
    reply: str | None = None
    done: str | None = Field("[DONE]", min_length=1)

    @model_validator(mode="after")
    def _sound_template(self) -> Self:
        known = {"prompt", "messages", "tools", "id", *Generation.model_fields}
        known |= {"response_format", "tool_choice"}
        for name in self.placeholders() - known:
            raise KeyProblem(f"{{{{{name}}}}} is unknown; {suggest(name, known)}", "request")
        if not self.placeholders() & {"prompt", "messages"}:
            raise KeyProblem('never sends the prompt; put "{{prompt}}" in it', "request")
        return self

    def placeholders(self) -> set[str]:
        return set(PLACEHOLDER.findall(json.dumps(self.request)))

    def sent(self) -> set[str]:
        """The placeholders, and the system prompt if it goes out among the messages."""
        names = self.placeholders()
        return names | {"system"} if "messages" in names else names


class TransformersSpec(ModelSpec):
    operational = ModelSpec.operational | {"device"}

    api: Literal["transformers"]
    model: ModelName
    revision: str | None = None
    mode: Literal["chat", "completions"] = "chat"
    device: Device = "auto"
    timeout: Duration = 600.0
    concurrency: Count = Field(16, ge=1, le=1024)

    @property
    def uncached(self) -> bool:
        return True


class PythonSpec(ModelSpec):
    """A function of the user's. Its code is what is watched, so a change to that begins no
    epoch."""

    api: Literal["python"]
    call: str
    _function: Any = PrivateAttr(None)
    _takes_generation: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _found(self, info: ValidationInfo) -> Self:
        if self._function is not None:
            return self
        context = info.context or {}
        try:
            if host := context.get("host_function"):
                self._function, self._takes_generation = host(self.call, self.timeout)
                return self
            given, folder = context.get("given", {}).get(self.call), context.get("folder", Path())
            self._function = functions.find(self.call, folder) if given is None else given
            self._takes_generation = functions.takes_generation(self._function, self.call)
        except InputError as error:
            raise KeyProblem(str(error), "call") from None
        return self

    @property
    def function(self) -> Any:
        """Return the function, or in the daemon the `Guest` that stands for it."""
        return self._function

    @property
    def takes_generation(self) -> bool:
        return self._takes_generation


class BankSpec(Spec):
    """A reference that is not asked, but taken from stored replies."""

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude={"warn_below"}, exclude_defaults=True)


class RecordedSpec(BankSpec):
    api: Literal["recorded"]
    baseline: Name | None = None
    warn_below: Number = Field(0.25, ge=0, le=1)


class PastSpec(BankSpec):
    api: Literal["past"]
    lag: Duration


class HistorySpec(Spec):
    """No reference: the candidate's rates are held against the lowest that they have been."""

    api: Literal["history"]

    def identity(self) -> dict[str, Any]:
        return self.model_dump()


class TrafficSpec(Spec):
    """A side that is not asked. The application posts its replies."""

    api: Literal["traffic"]

    def identity(self) -> dict[str, Any]:
        return self.model_dump()


ProviderKinds = OpenAISpec | AzureSpec | ResponsesSpec | AnthropicSpec | GeminiSpec
LiveKinds = ProviderKinds | HttpSpec | TransformersSpec | PythonSpec
LiveSpec = Annotated[LiveKinds, Field(discriminator="api")]
CandidateSpec = Annotated[LiveKinds | TrafficSpec, Field(discriminator="api")]
ReferenceSpec = Annotated[
    LiveKinds | RecordedSpec | PastSpec | HistorySpec | TrafficSpec, Field(discriminator="api")
]
