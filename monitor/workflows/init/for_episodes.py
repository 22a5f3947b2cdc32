"""`init --from-logs` drafts a policy for a log of an agent's episodes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, quantiles, variance

from monitor.domain.messages import Prompt, Reply
from monitor.scorers.episodes import Looped, Steps, ToolErrors
from monitor.workflows.init.proposal import PolicyProposal

ENDPOINTS = """\
# The agent that you trust, and the one to approve. Write agent.py beside this file. Each function
# takes a prompt, runs one episode, and returns {"messages": [...], "scores": {...}}.
reference: {api: python, call: "agent:reference", timeout: 10m}
candidate: {api: python, call: "agent:candidate", timeout: 10m}
"""
LEAST_OUTCOME_EPSILON = 0.05
_PAIRS, _LOG_ODDS = 450, 4.6
"""An unchanged agent should be shown to be within each tolerance in about so many pairs."""
Episodes = Sequence[tuple[Prompt, Reply]]


def propose(episodes: Episodes) -> Iterator[PolicyProposal]:
    provided = Counter(name for _, reply in episodes for name in reply.provided or ())
    for name in (name for name, count in provided.items() if 2 * count > len(episodes)):
        scores = [
            (prompt, reply.provided[name])
            for prompt, reply in episodes
            if reply.provided and name in reply.provided
        ]
        values = [score for _, score in scores]
        keys: dict[str, object] = {"name": name, "scorer": "provided"}
        low, high = min(0, math.floor(min(values))), max(1, math.ceil(max(values)))
        if not {*values} <= {0, 1}:
            keys |= {"of": "mean", "range": [low, high]}
        epsilon = _epsilon(scores, LEAST_OUTCOME_EPSILON * (high - low), high - low)
        yield keys | {"epsilon": epsilon, "direction": "down"}, "The outcome, from `scores`."
    if any(reply.tools for _, reply in episodes):
        yield {"scorer": "tool_mix", "epsilon": 0.1}, "The share of episodes that use each tool."
    steps = [(prompt, Steps().score_episode(reply)) for prompt, reply in episodes]
    usual = quantiles([count for _, count in steps] * 2, n=200)[-1]
    top = 10 * math.ceil(2 * usual / 10)
    keys = {"scorer": "steps", "of": "mean", "range": [0, top]}
    keys |= {"epsilon": _epsilon(steps, 0.02 * top, top), "direction": "up"}
    yield keys, "The mean number of steps, and the share of episodes with more than the range."
    for name, scorer, why in (
        ("looped", Looped(), "Episodes that repeat a call, or never end."),
        ("tool_errors", ToolErrors(), "Episodes in which a tool reports an error."),
    ):
        scores = [(prompt, float(scorer.score_episode(reply))) for prompt, reply in episodes]
        yield {"scorer": name, "epsilon": _epsilon(scores, 0.02, 1), "direction": "up"}, why
    failed = {"scorer": "failed", "epsilon": 0.02, "direction": "up", "severity": "ticket"}
    yield failed, "Episodes that raise an error."


def _epsilon(scores: Sequence[tuple[Prompt, float]], least: float, width: float) -> float:
    """Return a tolerance that suits the noise between two runs of a task, or else of any two."""
    by_task = defaultdict(list)
    for prompt, score in scores:
        by_task[prompt.id or prompt.request_key].append(score)
    repeated = [variance(runs) for runs in by_task.values() if len(runs) > 1]
    noise = (
        fmean(repeated)
        if 2 * len(repeated) > len(by_task)
        else variance([score for _, score in scores] * 2)
    )
    epsilon = min(max(math.sqrt(4 * noise * _LOG_ODDS / _PAIRS), least), width / 2)
    unit = 10.0 ** (math.floor(math.log10(width / 10)) - (width < 10))
    return round(math.ceil(round(epsilon / unit, 6)) * unit, 6)
