"""`init --from-logs` drafts the text of a policy that suits a log."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from monitor.config.document import parse_document
from monitor.config.load import policy_in
from monitor.config.policy import PromptSource
from monitor.datasets.columns import PROMPT_COLUMNS, guess_columns
from monitor.datasets.exchanges import REQUESTS
from monitor.datasets.labels import read_labels
from monitor.datasets.logs import NO_REPLY, NO_REQUEST, ConversationLog
from monitor.datasets.settings import settings_of_body
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES, Prompt
from monitor.domain.text import one_line
from monitor.files.layout import Layout
from monitor.files.sampling import SAMPLE_ROWS, RowSample, draw_sample
from monitor.files.source import FileSource
from monitor.policy.loaded import LoadedPolicy, build_policy
from monitor.policy.prompt_sets import log_of, read_prompts
from monitor.workflows.check.preflight import prompt_warnings
from monitor.workflows.init import for_episodes, kinds
from monitor.workflows.init.proposal import propose

_SOME, _MOST = 0.1, 0.8
_USUAL = {
    "response_format": (None, "", {"type": "text"}),
    "tool_choice": (None, "", "auto", {"type": "auto"}),
    "parallel_tool_calls": (None, "", True),
}
_TEMPLATE = """\
# Written for a log by `shiftwatch init --from-logs`.
name: {name}

{endpoints}
prompts: {prompts}
generation: {generation}  # set what production uses, such as temperature and max_tokens
schedule: {{every: 15m, pairs: 32}}{follow_up}

behaviors:  # epsilon 0.05 tolerates a change in 5% of replies
{behaviors}"""
_ENDPOINTS = """\
# The model that you trust, and the one to approve. Any OpenAI-compatible server works.
# For a key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {{api: openai, url: "http://127.0.0.1:8001/v1", model: {model}{body}}}
candidate: {{api: openai, url: "http://127.0.0.1:8002/v1", model: canary{body}}}
"""
_FOLLOW_UP = "  # for `run`, add `follow_up: 64` to find one broken group sooner"
_PREFERENCE = """\
  # To have a judge choose between each pair's replies:
  # - scorer: preference
  #   epsilon: 0.1
  #   direction: down
  #   endpoint: {api: openai, url: "http://127.0.0.1:8003/v1", model: judge}
"""


class PolicyDraft(NamedTuple):
    text: str
    loaded: LoadedPolicy
    warnings: list[str]
    groups: list[str]


def draft(
    target: Path,
    files: Sequence[Path],
    columns: Mapping[str, str],
    encoding: str | None,
    *,
    episodes: bool = False,
) -> PolicyDraft:
    """Draft a policy, and load it as `check` would. The folder of `target` must exist."""
    if len(files) > 2:
        raise InputError("--from-logs: takes one log, or a batch's input and output; join the rest")
    for file in files:
        if FileSource(file).is_pipe:
            raise InputError(
                f"{file}: is no file, and the policy must name one; save the log first"
            )
    # `draw_sample` reuses these samples while they are held, so a large log is read only once.
    samples = {file: _sample(file, columns, encoding) for file in files}
    size = SAMPLE_ROWS if any(samples.values()) else None
    files = _in_order(files, size)
    rows = sample.file() if (sample := samples[files[0]]) else FileSource(files[0])
    columns = guess_columns(rows, columns, encoding)
    kind = columns.get("tags") or kinds.kind_column(read_labels(rows, columns, encoding))
    del rows
    columns |= {"tags": kind} if kind and kind != "tags" else {}
    source, log, prompts = _read(files, columns, encoding, size, episodes)
    keys = source.model_dump(exclude_defaults=True)
    for name in {"path", "replies"} & keys.keys():
        keys[name] = _relative_path(target.parent, Path(keys[name]))
    generation, body, unsent = _settings(log, prompts)
    if source.episodes:
        proposals, endpoints = list(for_episodes.propose(log.episodes)), for_episodes.ENDPOINTS
    else:
        proposals = propose(prompts, tagged=bool(kind))
        model = _flow(str(_usual(log.settings["model"], 0.0) or "prod")[:200])
        endpoints = _ENDPOINTS.format(model=model, body=f", body: {_flow(body)}" if body else "")
    lines = (f"  # {why}\n  - {_flow(behavior)}\n" for behavior, why in proposals)
    text = _TEMPLATE.format(
        name=_flow(re.sub(r"[^A-Za-z0-9]+", "-", files[0].stem).strip("-")[:60] or "my-model"),
        endpoints=endpoints,
        prompts=_flow(keys),
        generation=_flow(generation),
        follow_up=_FOLLOW_UP * any("by" in behavior for behavior, _ in proposals),
        behaviors="".join(lines) + _PREFERENCE,
    )
    unwritten = {f"agent:{side}": lambda prompt: "" for side in SIDES}
    loaded = build_policy(policy_in(replace(parse_document(target, text), given=unwritten)))
    groups = loaded.groups.get("failed", {})
    warnings = [*prompt_warnings(loaded), *kinds.warnings(groups, len(prompts))]
    if unsent:
        warnings.append(
            f"some requests had {', '.join(unsent)}, which is not sent; to test that too, give "
            "those rows a policy of their own, and put it in each endpoint's `body`"
        )
    if log.unsent:
        names = ", ".join(sorted(log.unsent))
        warnings.append(
            f"some requests had {names}; to send that, put it in each endpoint's `body`"
        )
    if log.unread:
        names = ", ".join(repr(one_line(name, 40)) for name, _ in log.unread.most_common(6))
        warnings.append(
            f"these columns hold text that is not sent, so see if it should be: {names}"
        )
    return PolicyDraft(text, loaded, warnings, list(groups))


def _sample(file: Path, columns: Mapping[str, str], encoding: str | None) -> RowSample | None:
    """Return the sample of a log that needs one. Its columns are not known yet, so a header is a
    line with any name that the prompt's column may have."""
    names = [*columns.values(), *REQUESTS, *PROMPT_COLUMNS, "instruction", "user", "custom_id"]
    layout = Layout(list(dict.fromkeys(names)), [names], {}, encoding, "prompt")
    sample = draw_sample(FileSource(file), layout, SAMPLE_ROWS)
    return sample if sample and (sample.share < 1 or sample.records.too_large) else None


def _in_order(files: Sequence[Path], size: int | None) -> Sequence[Path]:
    """Return a batch's input before its output."""
    if len(files) < 2:
        return files
    sources = (PromptSource(path=str(file), logged=True, sample=size) for file in files)
    first, second = (log_of(source, Path()) for source in sources)
    if (NO_REQUEST in first.left_out) == (NO_REQUEST in second.left_out):
        raise InputError(
            "--from-logs: two files must be a batch's input and output; join other logs in one"
        )
    return files[::-1] if NO_REQUEST in first.left_out else files


def _read(
    files: Sequence[Path],
    columns: dict[str, str],
    encoding: str | None,
    size: int | None,
    episodes: bool,
) -> tuple[PromptSource, ConversationLog, Sequence[Prompt]]:
    here, path, replies = Path(), str(files[0]), str(files[1]) if files[1:] else None
    bare = PromptSource(path=path, columns=columns, encoding=encoding, sample=size)
    source = bare.model_copy(update={"logged": True, "replies": replies})
    log = log_of(source, here)
    if episodes or 4 * log.outcomes > log.rows_read > 0:
        log = log_of(source := source.model_copy(update={"episodes": True}), here)
        log.require_prompts(path)
        if not log.episodes:
            raise InputError(f"{path}: holds no episode; give rows with an agent's `messages`")
        return source, log, log.prompts
    log.require_readable()
    asked = len(log.prompts) + log.left_out.get(NO_REPLY, (0,))[0]
    # A log whose conversations seldom end with a reply may hold bare prompts with examples in them,
    # or conversations that end with the user's thanks. Only the examples repeat.
    varied = len({prompt.text for prompt in log.prompts}) > asked / 2
    if log.closed < _SOME * asked and not (replies or varied):
        unanswered = {name: column for name, column in columns.items() if name != "reply"}
        bare = bare.model_copy(update={"columns": unanswered})
        with suppress(InputError):
            prompts = read_prompts(bare, here).prompts
            return bare, log_of(source, here, unanswered=True), prompts
    log.require_prompts(path)
    calls = sum(bool(prompt.logged and prompt.logged.tool_calls) for prompt in log.prompts)
    # An agent's last turn is in words, so its tool calls are in earlier turns.
    if calls < _SOME * len(log.prompts) <= log.earlier_calls:
        source = source.model_copy(update={"every_turn": True})
        log = log_of(source, here)
    return source, log, log.prompts


def _relative_path(folder: Path, file: Path) -> str:
    relative = os.path.relpath(file.parent.resolve() / file.name, folder.resolve())
    return f"./{relative}" if relative.startswith(("~", "builtin:")) else relative


def _usual(values: Counter[str], share: float) -> Any:
    """Return the commonest value, if more than that share of requests have it."""
    for value, count in values.most_common(1):
        return json.loads(value) if count > share * values.total() else None
    return None


def _settings(
    log: ConversationLog, prompts: Sequence[Prompt]
) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """Return what most requests had for `generation`, what all had for `body`, and the names of
    what only some had. What the prompts carry themselves needs no place in `body`."""
    commonest = settings_of_body(
        {name: _usual(values, _MOST) for name, values in log.settings.items()}
    )
    generation, body, unsent = commonest.get("generation", {}), {}, []
    for name, usual in _USUAL.items():
        if any(name in prompt.settings for prompt in prompts):
            continue
        logged = map(json.loads, log.settings[name])
        if values := [value for value in logged if value not in usual]:
            value = values[0]
            if len(log.settings[name]) == 1 and _fits(name, value):
                body[name] = value
            else:
                unsent.append(name)
    return generation, body, unsent


def _fits(name: str, value: Any) -> bool:
    """Return whether OpenAI's chat API takes this value for the setting."""
    if name == "tool_choice":
        return value in ("none", "required") or (isinstance(value, dict) and "function" in value)
    return isinstance(value, dict if name == "response_format" else bool)


def _flow(value: Any) -> str:
    """Return a value as YAML on one line. Text is in quotes, unless it is a plain word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"(?!(?i:true|false|null|yes|no|on|off)\Z)[A-Za-z][\w./-]*", value, re.ASCII):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=2**30).strip()
