"""These specs describe a policy's reference and candidate. There is one for each `api`."""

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
MAX_STREAM_BYTES = 16 << 20  # Events wrap each token in some 250 bytes.
_SEED = "one seed in every round repeats replies, which are then no fresh evidence; remove it"

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$", coerce_numbers_to_str=True)]
Device = Literal["auto", "cpu", "cuda"]


class Generation(Spec):
    """`Generation` has the sampling settings. Only those that are set are sent."""

    max_tokens: Count | None = Field(None, ge=1)
    temperature: Number | None = Field(None, ge=0)
    top_p: Number | None = Field(None, gt=0, le=1)
    top_k: Count | None = Field(None, ge=0)
    stop: Texts | None = None
    system: str | None = None
    top_logprobs: Count | None = Field(None, ge=1, le=20)

    def with_overrides(self, overrides: "Generation") -> "Generation":
        """Return these settings with an endpoint's overrides applied. A null there unsets one."""
        return self.model_copy(update=overrides.model_dump(exclude_unset=True))


class Price(Spec):
    """A `Price` is in dollars for a million tokens."""

    input: Number = Field(ge=0)
    output: Number = Field(ge=0)


class ModelSpec(Spec):
    """Every endpoint that can be asked has these keys."""

    # These keys cannot change what the model says, and so start no new epoch.
    operational: ClassVar[set[str]] = {"timeout", "concurrency", "cache", "price"}

    generation: Generation = Generation()
    timeout: Duration = 120.0
    concurrency: Count = Field(8, ge=1, le=1024)
    cache: Literal["none"] | None = None
    price: Price | None = None

    @property
    def uncached(self) -> bool:
        """Return whether the endpoint is known never to answer from a cache of replies."""
        return self.cache == "none"

    def identity(self) -> dict[str, Any]:
        """Return the keys that define an epoch. Leaving out defaults lets us add keys safely."""
        skipped = self.operational | {"generation"}
        return self.model_dump(mode="json", exclude=skipped, exclude_defaults=True)


class RemoteSpec(ModelSpec):
    """Every endpoint that is reached over HTTP has these keys."""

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
    def _check_credentials(self) -> Self:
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
        stream_default = self.stream and "max_reply_bytes" not in self.model_fields_set
        return MAX_STREAM_BYTES if stream_default else self.max_reply_bytes

    def secrets(self) -> tuple[str | None, dict[str, str]]:
        """Return the API key and the extra headers."""
        hidden = {name: read_secret(variable) or "" for name, variable in self.headers_env.items()}
        return read_secret(self.api_key_env, self.api_key_file), self.headers | hidden

    def written_secrets(self) -> list[str]:
        """Return the credentials that are written in the policy itself."""
        parts = urlsplit(self.url)
        secrets = [unquote(parts.password or ""), *split_query(self.url)[1]]
        if parts.password:
            secrets.append(unquote(f"{parts.username}:{parts.password}"))
        return [*secrets, *secrets_in(self.model_dump(include={"headers", "body", "request"}))]

    def account_name(self) -> str:
        """Return the name of the shared rate limit: `account`, or else the host and the key."""
        host = urlsplit(self.url).netloc.rpartition("@")[2]
        return self.account or f"{host} {self.api_key_env or self.api_key_file}"

    def identity(self) -> dict[str, Any]:
        parts = urlsplit(self.url)
        address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        return {**super().identity(), "url": address}


class ProviderSpec(RemoteSpec):
    # `body` may not turn on these keys. Each value is the error message.
    forbidden: ClassVar[dict[str, str]] = {
        "stream": "is a key of the endpoint itself; write `stream: true` beside `model`"
    }

    model: str = Field(min_length=1)
    body: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_body(self) -> Self:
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
    """On Azure, `model` is the deployment. Without `api_version`, the v1 API is used."""

    api: Literal["azure"]
    api_version: str | None = None


class AnthropicSpec(ProviderSpec):
    api: Literal["anthropic"]
    url: Url = "https://api.anthropic.com"
    # Anthropic's SDK 2.25 sends the version 2026-10-21, and with it no sampling settings.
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
    def _check_generation_config(self) -> Self:
        if "generation_config" in self.body:
            raise KeyProblem("must be spelled generationConfig", "body", "generation_config")
        if isinstance(config := self.body.get("generationConfig"), dict) and "seed" in config:
            raise KeyProblem(_SEED, "body", "generationConfig", "seed")
        return self


class HttpSpec(RemoteSpec):
    """`request` is a template for any HTTP API. `reply` is a path into the answer, or into each
    event of a stream, and by default the whole body. `done` names a stream's last event."""

    api: Literal["http"]
    request: dict[str, Any]
    reply: str | None = None
    done: str | None = Field("[DONE]", min_length=1)

    @model_validator(mode="after")
    def _check_template(self) -> Self:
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
        """Return the names of what is sent. The system prompt is part of `{{messages}}`."""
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
    """This endpoint is a user's function. Editing its code starts no epoch, since that code is what
    the test watches."""

    api: Literal["python"]
    call: str
    _function: Any = PrivateAttr(None)
    _takes_generation: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _find_function(self, info: ValidationInfo) -> Self:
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
        """Return the function, or in the daemon its `ObjectProxy`."""
        return self._function

    @property
    def takes_generation(self) -> bool:
        return self._takes_generation


class UnaskedSpec(Spec):
    """This is the base of the sides to which no request is sent."""

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude={"warn_below"}, exclude_defaults=True)


class RecordedSpec(UnaskedSpec):
    api: Literal["recorded"]
    baseline: Name | None = None
    warn_below: Number = Field(0.25, ge=0, le=1)


class PastSpec(UnaskedSpec):
    api: Literal["past"]
    lag: Duration


class HistorySpec(UnaskedSpec):
    """In place of a reference, the candidate's rates are compared with their lowest so far."""

    api: Literal["history"]


class TrafficSpec(UnaskedSpec):
    """The application posts this side's replies."""

    api: Literal["traffic"]
    lag: Duration | None = None


ProviderKinds = OpenAISpec | AzureSpec | ResponsesSpec | AnthropicSpec | GeminiSpec
LiveKinds = ProviderKinds | HttpSpec | TransformersSpec | PythonSpec
LiveSpec = Annotated[LiveKinds, Field(discriminator="api")]
CandidateSpec = Annotated[LiveKinds | TrafficSpec, Field(discriminator="api")]
ReferenceSpec = Annotated[
    LiveKinds | RecordedSpec | PastSpec | HistorySpec | TrafficSpec, Field(discriminator="api")
]
