"""This module has the base of every spec, and the types of value that specs share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from monitor.domain.errors import InputError, suggest

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w) ?")
MAX_SECONDS = 3650 * 86400


class KeyProblem(ValueError):
    """A model validator raises a `KeyProblem` to blame one key of its spec."""

    def __init__(self, problem: str, *place: str | int) -> None:
        super().__init__(problem)
        self.place = place


class Spec(BaseModel):
    """A spec holds frozen, checked settings. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            known = keys_of(cls)
            for key in data:
                if key not in known:
                    raise KeyProblem(f"unknown key; {suggest(key, known)}", key)
        return data


def keys_of(spec: type[Spec]) -> list[str]:
    return [field.alias or name for name, field in spec.model_fields.items()]


def parse_duration(value: object) -> float:
    """Return the seconds in `90s`, `5m`, `1h30m` or `2d`. A bare number is seconds."""
    text = str(value).strip()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if not text or _SPAN.sub("", text):
        raise InputError(f"{value!r} is not a duration; write it like 30s, 5m, 2h or 1d")
    seconds = sum(float(count) * _UNITS[unit] for count, unit in _SPAN.findall(text))
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError("must be above zero and at most ten years; write it like 30s or 5m")
    return seconds


def parse_pause(value: str) -> float:
    """Parse a duration that may also be zero."""
    return 0.0 if re.fullmatch(r" *0+(\.0+)? ?(ms|s|m|h|d|w)? *", value) else parse_duration(value)


def check_url(url: str) -> str:
    # The message leaves the URL out: it may hold a secret.
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\x00-\x20\x7f]", url):
        raise InputError("is not an HTTP URL; write it like http://127.0.0.1:8000/v1")
    return url


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def expand_home(path: str | Path) -> Path:
    """Expand `~` as a shell does, which leaves `~name` as it is if no user has that name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib's raises there


def _beside_policy(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / expand_home(path)


def _folder_or_hub_name(model: str, info: ValidationInfo) -> str:
    folder = _beside_policy(Path(model), info)
    if folder.is_dir():
        return str(folder.resolve())
    if model.startswith((".", "/", "~")):
        raise ValueError(f"there is no folder {folder}; paths are relative to the policy file")
    return model


def _check_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", value):
        raise ValueError("use up to 100 letters, digits, dots, dashes and underscores")
    return value


def _check_variable(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value):
        raise ValueError("must be the name of an environment variable, not the secret itself")
    return value


def null_means(default: object) -> BeforeValidator:
    return BeforeValidator(lambda value: default if value is None else value)


_AS_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Count = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Url = Annotated[str, AfterValidator(check_url)]
Name = Annotated[str, AfterValidator(_check_name)]
Variable = Annotated[str, AfterValidator(_check_variable)]
LocalPath = Annotated[Path, AfterValidator(_beside_policy)]
ModelName = Annotated[str, Field(min_length=1), AfterValidator(_folder_or_hub_name)]
Texts = Annotated[tuple[str, ...], _AS_LIST]


SUPPLIED: dict[str, str] = {}
"""A Ray worker keeps here the secrets that the daemon has read for it, by `secret_name`."""


def secret_name(variable: str | None, file: Path | None) -> str:
    return f"${variable}" if variable else str(file)


def read_secret(variable: str | None, file: Path | None = None) -> str | None:
    """Return the secret in an environment variable or a file, or None if neither is named."""
    if SUPPLIED and (supplied := SUPPLIED.get(secret_name(variable, file))):
        return supplied
    if variable:
        secret, source = os.environ.get(variable, "").strip(), f"the variable {variable}"
    elif file:
        try:
            secret, source = file.read_text("utf-8-sig", "replace").strip(), str(file)
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}; put the secret in that file") from None
    else:
        return None
    if not secret:
        raise InputError(f"{source} is empty or not set; put the secret in it")
    if not (secret.isascii() and secret.isprintable()):
        raise InputError(f"{source} must hold one line of ASCII; remove everything else")
    return secret
