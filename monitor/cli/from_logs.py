"""`init --from-logs`: the text of a policy for a log."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from monitor.audit.experiment import Experiment, experiment_of
from monitor.audit.prompt_sets import log_of, read_prompts
from monitor.audit.proposing import propose
from monitor.config.document import parse_document
from monitor.config.load import policy_in
from monitor.config.policy import PromptSource
from monitor.datasets.columns import guess_columns
from monitor.datasets.logs import NO_REPLY, NO_REQUEST, Log
from monitor.datasets.source import Source
from monitor.domain.errors import InputError
from monitor.domain.probes import Prompt

_SOME, _MOST = 0.1, 0.8
_TEMPLATE = """\
# Written for a log by `shiftwatch init --from-logs`.
name: {name}

# The model that you trust, and the one to approve. Any OpenAI-compatible server works.
# For a key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {{api: openai, url: "http://127.0.0.1:8001/v1", model: {model}}}
candidate: {{api: openai, url: "http://127.0.0.1:8002/v1", model: canary}}

prompts: {prompts}
generation: {generation}  # set what production uses, such as temperature and max_tokens
schedule: {{every: 15m, pairs: 32}}

behaviors:  # epsilon 0.05 tolerates a change in 5% of replies
{behaviors}"""
_PREFERENCE = """\
  # To have a judge choose between each pair's replies:
  # - scorer: preference
  #   epsilon: 0.1
  #   direction: down
  #   endpoint: {api: openai, url: "http://127.0.0.1:8003/v1", model: judge}
"""


class Draft(NamedTuple):
    text: str
    experiment: Experiment


def draft(
    target: Path, files: Sequence[Path], columns: Mapping[str, str], encoding: str | None
) -> Draft:
    """The policy is read back as `check` reads it. The folder of `target` must exist."""
    if len(files) > 2:
        raise InputError("--from-logs: takes one log, or a batch's input and output; join the rest")
    for file in files:
        if Source(file).is_pipe:
            raise InputError(
                f"{file}: is no file, and the policy must name one; save the log first"
            )
    source, log, prompts = _read(files, columns, encoding)
    keys = source.model_dump(exclude_defaults=True)
    for name in {"path", "replies"} & keys.keys():
        keys[name] = _seen_from(target.parent, Path(keys[name]))
    lines = (f"  # {why}\n  - {_flow(own)}\n" for own, why in propose(prompts))
    text = _TEMPLATE.format(
        name=_flow(re.sub(r"[^A-Za-z0-9]+", "-", files[0].stem).strip("-")[:60] or "my-model"),
        model=_flow(str(_usual(log.settings["model"], 0.0) or "prod")),
        prompts=_flow(keys),
        generation=_flow(_generation(log)),
        behaviors="".join(lines) + _PREFERENCE,
    )
    return Draft(text, experiment_of(policy_in(parse_document(target, text))))


def _read(
    files: Sequence[Path], columns: Mapping[str, str], encoding: str | None
) -> tuple[PromptSource, Log, Sequence[Prompt]]:
    here = Path()
    if len(files) == 2:
        first, second = (log_of(PromptSource(path=str(own), logged=True), here) for own in files)
        if (NO_REQUEST in first.left_out) == (NO_REQUEST in second.left_out):
            raise InputError(
                "--from-logs: two files must be a batch's input and output; join other logs in one"
            )
        files = files[::-1] if NO_REQUEST in first.left_out else files
    path, replies = str(files[0]), str(files[1]) if files[1:] else None
    columns = guess_columns(files[0], columns, encoding)
    bare = PromptSource(path=path, columns=columns, encoding=encoding)
    source = bare.model_copy(update={"logged": True, "replies": replies})
    log = log_of(source, here)
    asked = len(log.prompts) + log.left_out.get(NO_REPLY, (0,))[0]
    if log.closed < _SOME * asked and not replies:
        unanswered = {name: column for name, column in columns.items() if name != "reply"}
        bare = bare.model_copy(update={"columns": unanswered})
        try:
            prompts = read_prompts(bare, here).prompts
            return bare, log_of(source, here, unanswered=True), prompts
        except InputError:
            log.require_prompts(path)
    log.require_prompts(path)
    calls = sum(bool(own.logged and own.logged.tool_calls) for own in log.prompts)
    if calls < _SOME * len(log.prompts) <= log.earlier_calls:  # an agent ends in words
        source = source.model_copy(update={"every_turn": True})
        log = log_of(source, here)
    return source, log, log.prompts


def _seen_from(folder: Path, file: Path) -> str:
    relative = os.path.relpath(file.parent.resolve() / file.name, folder.resolve())
    return f"./{relative}" if relative.startswith(("~", "builtin:")) else relative


def _usual(values: Counter[Any], share: float) -> Any:
    """The commonest value, if more than that share of requests have it."""
    for value, count in values.most_common(1):
        return value if count > share * values.total() else None
    return None


def _generation(log: Log) -> dict[str, float]:
    temperature, limit = (_usual(log.settings[n], _MOST) for n in ("temperature", "max_tokens"))
    found = {}
    if type(temperature) in (int, float) and 0 <= temperature <= 2:
        found["temperature"] = temperature
    if type(limit) is int and limit > 0:
        found["max_tokens"] = limit
    return found


def _flow(value: Any) -> str:
    """YAML on one line. Text is in quotes, unless it is a plain word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"(?!(?i:true|false|null|yes|no|on|off)\Z)[A-Za-z][\w./-]*", value, re.ASCII):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**30).strip()
