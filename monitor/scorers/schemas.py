"""This module checks whether a text is JSON that fits a schema.

`jsonschema` matches patterns with `re`, which has no time limit and holds the interpreter's lock.
So a schema that may have a pattern is checked in a worker process, which runs this file.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from jsonschema.validators import Draft202012Validator, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from monitor.domain.errors import InputError
from monitor.scorers.workers import WorkerPool, serve

CPU_SECONDS = 1.0

_workers = WorkerPool(Path(__file__), CPU_SECONDS, "jsonschema", max_workers=4)


def fits(text: str, schema: Mapping[str, Any] | None) -> bool:
    """Return whether `text` is strict JSON that the schema accepts, or raise TimeoutError."""
    if '"pattern' not in json.dumps(schema):
        verdict = _verdict(text, schema)
    elif not (line := _workers.ask(text, schema)):
        raise TimeoutError
    elif (verdict := json.loads(line)) is None:
        raise ValueError("the schema cannot be used")
    if isinstance(verdict, str):
        raise InputError(f"a schema refers to {verdict}; put that definition in $defs")
    return verdict


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _verdict(text: str, schema: Mapping[str, Any] | None) -> bool | str:
    """Return whether the text fits, or else a `$ref` that leads nowhere. None is ever fetched."""
    try:
        value = json.loads(text, parse_constant=_refuse)
        if not schema:
            return True
        validator = validator_for(schema, Draft202012Validator)
        return validator(schema, registry=Registry()).is_valid(value)
    except (ValueError, RecursionError, OverflowError):
        return False
    except Unresolvable as error:
        return str(error.ref)


if __name__ == "__main__":
    serve(_verdict)
