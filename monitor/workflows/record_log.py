"""`record --logged` makes a log for bare prompts, by asking a model each prompt once."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

import numpy as np

from monitor.config.endpoint import RemoteSpec
from monitor.config.load import PolicyFile
from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, Prompt, Reply, Side, digest
from monitor.endpoints.factory import open_endpoint
from monitor.policy.prompt_sets import read_prompts
from monitor.policy.request_checks import require_sendable
from monitor.reading.replies import message_of
from monitor.rounds.sides import Sides, ask_pairs
from monitor.rounds.tally import commonest_failure
from monitor.workflows.record import PORTION


def unanswered(file: PolicyFile, path: Path) -> tuple[list[Prompt], int]:
    """Return the prompts that the log at `path` has no reply for yet, and how many it has. The
    policy's scorers are not built, since they may need this very log."""
    with file.document.at("prompts"):
        folder = file.document.path.parent
        prompts = read_prompts(file.policy.prompts, folder, unanswered=True).prompts
        if any(prompt.messages[-1]["role"] == "assistant" for prompt in prompts):
            raise InputError("some end with a reply already; add `logged: true` to ask them anew")
    done, left = _answered(path), []
    for prompt in prompts:
        if done[key := digest(_row(prompt))]:
            done[key] -= 1
        else:
            left.append(prompt)
    if done.total():
        raise InputError(f"{path}: exists, and is no log of these prompts; choose another name")
    return left, len(prompts) - len(left)


def _answered(path: Path) -> Counter[str]:
    def key(line: bytes) -> str:
        try:
            row = json.loads(line)
            ended = row["messages"].pop()["role"] == "assistant" and line.endswith(b"\n")
            return digest(row) if ended else ""
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return ""

    if not path.is_file():
        return Counter()
    with path.open("rb") as file:
        return Counter(key(line) for line in file if line.strip())


def _row(prompt: Prompt, reply: Reply | None = None) -> dict[str, Any]:
    messages = [*prompt.messages, *([message_of(reply)] if reply else [])]
    row = {"id": prompt.id, "messages": messages, "tools": prompt.tools, "tags": prompt.tags}
    row |= {"expected": prompt.labels, **prompt.settings}
    return {key: value for key, value in row.items() if value}


async def write_log(
    file: PolicyFile,
    side: Side,
    prompts: Sequence[Prompt],
    path: Path,
    progress: Callable[[int], None],
) -> tuple[int, str | None]:
    """Add replies to the log as soon as they are paid for, and return their number and the
    commonest failure. Give up after a portion of prompts without any reply."""
    policy, rng, written = file.policy, np.random.default_rng(), 0
    failed: list[tuple[Prompt, Failure]] = []
    require_sendable(file.document, (side,), spec := policy.live[side], policy.generation, prompts)
    if isinstance(spec, RemoteSpec):
        with file.document.at(side):
            spec.secrets()
    async with aclosing(open_endpoint(spec, policy.generation)) as endpoint:
        await endpoint.prepare()
        sides = Sides(None, endpoint)
        for start in range(0, len(prompts), PORTION):
            portion = prompts[start : start + PORTION]
            pairs = await ask_pairs(sides, portion, rng, policy.schedule.deadline)
            rows = []
            for pair in pairs:
                if isinstance(pair.candidate, Reply):
                    rows.append(_row(pair.prompt, pair.candidate))
                else:
                    failed.append((pair.prompt, pair.candidate))
            if not rows:
                break
            with path.open("a", encoding="utf-8") as log:
                log.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
            written += len(rows)
            progress(len(pairs))
    return written, commonest_failure({side: failed})
