"""This module takes `watch` from a model's name to a policy whose test can fire at once."""

import asyncio
import json
import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from monitor.betting.memory.usual import UsualMemory
from monitor.betting.prompt_mix import request_id
from monitor.betting.state import from_bytes
from monitor.config.document import Document
from monitor.config.endpoint import Generation
from monitor.config.load import policy_in
from monitor.datasets.prompts import load_prompts
from monitor.domain.errors import InputError
from monitor.domain.messages import Pair, Prompt, Reply
from monitor.domain.status import Spend
from monitor.files.output import atomic_file, write_atomically
from monitor.policy.costs import guessed_dollars, token_prices
from monitor.policy.grouping import Fed
from monitor.policy.keys import require_secrets
from monitor.policy.loaded import LoadedPolicy, build_policy, load_policy
from monitor.rounds.executor import LocalExecutor
from monitor.rounds.registration import register
from monitor.rounds.run import Rounds
from monitor.rounds.sides import Sides, draw_prompts
from monitor.rounds.tally import tokens_of
from monitor.store import histories, rounds, views
from monitor.store.database import Database
from monitor.workflows.watch import choosing, writing
from monitor.workflows.watch.asking import Asker, Settings, calls_at_two_loads, working_settings
from monitor.workflows.watch.writing import Allowance

REPLY_TOKENS, CALL_TOKENS = 12, 256
"""Twelve greedy tokens tell much more of a model than one. A tool call needs more."""
_PROBES, _INLINE_CHARS = 3, 200_000


class Talk(Protocol):
    """`Talk` is how the set-up speaks with the user."""

    def say(self, text: str) -> None: ...

    def agree(self, calls: int, dollars: float | None) -> None:
        """Say what the set-up will cost at the most. This does not return if the user declines."""

    def progress(self, total: int) -> AbstractContextManager[Callable[[int], None]]: ...


@dataclass(frozen=True)
class Wish:
    """A `Wish` has what the user has asked of `watch`. What they have not said is None."""

    endpoint: dict[str, Any]
    routes: list[dict[str, str]]
    prompts: Path | None
    dollars: float | None
    calls: int | None
    out: Path
    most_fresh: int = choosing.MOST_FRESH
    fleet_alpha: float | None = None

    def policy(self) -> LoadedPolicy:
        return replace(load_policy(self.out), fleet_alpha=self.fleet_alpha)

    def allowance(self, per_call: float | None) -> Allowance:
        return Allowance.of(self.dollars or 1.0, self.calls, per_call)


def set_up(wish: Wish, database: Database, talk: Talk) -> LoadedPolicy:
    """Choose prompts, write the policy, and teach its test what they usually give."""
    with database.read() as connection:
        if views.statuses(connection, [name := writing.name_of(wish.endpoint["model"])]):
            fix = "go on with its file as --out, or begin anew with another --state"
            raise InputError(f"the state has a policy named {name} already; {fix}")
    prompts = _candidates(wish)
    short = CALL_TOKENS if any(prompt.tools for prompt in prompts) else REPLY_TOKENS
    # The Responses API takes no fewer than 16.
    short = max(short, 16) if wish.endpoint["api"] == "responses" else short
    settings = Settings(wish.endpoint, {"max_tokens": short, "temperature": 0})
    _validate(wish, settings, prompts)
    calls, prices = choosing.most_calls(len(prompts), wish.most_fresh), token_prices(settings.spec)
    guess = guessed_dollars(settings.spec, prompts, short)
    wish.allowance(guess)
    talk.agree(calls, calls * guess)
    settings, probed = asyncio.run(working_settings(settings, prompts[:_PROBES]))
    if (price := _mean_dollars(prices, probed)) and guess and price > 2 * guess:
        wish.allowance(price)
        talk.say("Its calls take more tokens than was assumed.")
        talk.agree(calls, calls * price)
    with talk.progress(calls) as advance:
        asker = Asker(settings.spec, Generation(**settings.generation), advance)
        choice = asyncio.run(choosing.choose(asker, prompts, wish.most_fresh))
    allowance = wish.allowance(_mean_dollars(prices, choice.fresh))
    _write(wish, settings, choice, allowance)
    register(database, loaded := wish.policy())
    asyncio.run(_teach(database, loaded, choice.learning, choice.fresh))
    wavering = f", of which {choice.wavering} waver among a few replies" * bool(choice.wavering)
    talk.say(
        f"Learned {len(choice.prompts)} of {choice.tried} prompts{wavering}. Wrote {wish.out}."
    )
    if choice.wavering and not choice.text_epsilon:
        talk.say("How often it gives each of those depends on its load, so that is not watched.")
    if not (prices or wish.calls):
        talk.say(f"No price is known, so it gets {allowance.calls} calls a day; --calls sets that.")
    return loaded


def resume(wish: Wish, database: Database, talk: Talk) -> LoadedPolicy:
    """Go on with the policy that an earlier run wrote. If the state has no memory of its prompts,
    as after the model was accepted, learn them at once rather than at the schedule's pace."""
    loaded = wish.policy()
    _require_same(wish, loaded)
    require_secrets(loaded, routes=True)
    register(database, loaded)
    if not (prompts := _unlearned(database, loaded)):
        return loaded
    spec = loaded.live["candidate"]
    learning = prompts * max(scorer.learns() for scorer in loaded.scorers.values())
    generation, draws = loaded.generation("candidate"), choosing.fresh_draws(len(learning))
    price = guessed_dollars(spec, prompts, generation.max_tokens)
    talk.say(f"The state has not learned the prompts of {wish.out}.")
    talk.agree(calls := sum(map(calls_at_two_loads, (len(learning), draws))), calls * price)
    with talk.progress(calls) as advance:
        asker = Asker(spec, generation, advance)
        parts = learning, draw_prompts(loaded.prompts, draws, asker.rng)
        learned, fresh = ([*chain(*asyncio.run(asker.at_two_loads(part)))] for part in parts)
    asyncio.run(_teach(database, loaded, learned, fresh))
    return loaded


def _unlearned(database: Database, loaded: LoadedPolicy) -> list[Prompt]:
    """Return the prompts that a behavior must still learn before it can test anything."""
    with database.read() as connection:
        behaviors = views.status(connection, loaded.name).epoch.behaviors
        keys = {
            one.name: one.memory or "" for one in behaviors if loaded.scorers[one.name].learns()
        }
        saved = histories.read(connection, loaded.name, list(keys.values()))
    wanted = {}
    for name, key in keys.items():
        memory = UsualMemory.restored(from_bytes(saved[key])) if key in saved else UsualMemory()
        for prompt in (
            () if memory.cohort else filter(loaded.scorers[name].applies_to, loaded.prompts)
        ):
            if not memory.of(request_id(prompt)).done:
                wanted[prompt.request_key] = prompt
    return list(wanted.values())


def _candidates(wish: Wish) -> list[Prompt]:
    """Return the prompts to try, each request once and in a random order."""
    listed = load_prompts(str(wish.prompts) if wish.prompts else "builtin:watch")
    bare = (replace(prompt, id=None, expected=(), tags=(), logged=None) for prompt in listed)
    distinct = list({prompt.key: prompt for prompt in bare}.values())
    return random.Random(0).sample(distinct, min(len(distinct), choosing.MAX_TRIED))


def _validate(wish: Wish, settings: Settings, prompts: Sequence[Prompt]) -> None:
    """Build a policy of the user's flags, so that a mistake in them shows before any call."""
    data = {
        "name": "draft",
        "reference": {"api": "history"},
        "candidate": settings.endpoint,
        "generation": settings.generation,
        "prompts": [],
        "behaviors": [{"scorer": "unusual"}],
        "alerts": wish.routes,
    }
    draft = build_policy(policy_in(Document(Path("the flags"), data)), prompts=tuple(prompts))
    require_secrets(draft, routes=True)


def _require_same(wish: Wish, loaded: LoadedPolicy) -> None:
    """Refuse a flag that the policy does not have, since it would have no effect."""
    data, budget = loaded.document.data, loaded.policy.budget
    candidate, limits = data["candidate"], budget.model_dump() if budget else {}
    if loaded.policy.paired or candidate.get("model") != wish.endpoint["model"]:
        raise InputError(f"{wish.out}: is another policy; name a new file with --out")
    flags = {"api": "--api", "url": "--url", "api_key_env": "--key-env"}
    same = {
        flag: wish.endpoint.get(key) in (None, candidate.get(key)) for key, flag in flags.items()
    }
    same["--alert"] = all(route in (data.get("alerts") or ()) for route in wish.routes)
    same["--calls"] = wish.calls in (None, limits.get("calls"))
    same["--dollars"] = not wish.dollars or limits.get("dollars") in (
        None,
        writing.daily_dollars(wish.dollars),
    )
    for flag in (flag for flag, agrees in same.items() if not agrees):
        fix = f"edit that file, or leave {flag} out"
        raise InputError(f"{flag} differs from {wish.out}, which decides from now on; {fix}")


def _mean_dollars(prices: dict[str, float], pairs: Sequence[Pair]) -> float | None:
    tokens = [
        tokens_of(pair.prompt, one) for pair in pairs if isinstance(one := pair.candidate, Reply)
    ]
    if not (prices and tokens):
        return None
    return fmean(read * prices["prompt"] + wrote * prices["completion"] for read, wrote in tokens)


def _write(wish: Wish, settings: Settings, choice: choosing.Choice, allowance: Allowance) -> None:
    rows = "".join(json.dumps(writing.row_of(prompt)) + "\n" for prompt in choice.prompts)
    beside = wish.out.with_suffix(".prompts.jsonl") if len(rows) > _INLINE_CHARS else None
    if beside:
        write_atomically(beside, rows)
    text = writing.policy_text(
        settings, choice, allowance, wish.routes, beside.name if beside else None
    )
    with atomic_file(wish.out, replace=False) as draft:
        if any("url" in route for route in wish.routes):  # Whoever has that URL can post to it.
            draft.chmod(0o600)
        draft.write_text(text, encoding="utf-8")


async def _teach(
    database: Database, loaded: LoadedPolicy, learning: Sequence[Pair], fresh: Sequence[Pair]
) -> None:
    """Put the set-up's replies through the policy's rounds. Those for `learning` are no random
    draws, and so are only learned. None counts against the day's budget."""
    runner = Rounds(database, loaded, LocalExecutor(loaded, Sides(None, None)))
    unfed: Fed = dict.fromkeys(loaded.scorers, ())
    size = max(loaded.policy.schedule.pairs, 32)
    batches = [[replace(pair, fed=unfed) for pair in learning]]
    batches += [list(fresh[start : start + size]) for start in range(0, len(fresh), size)]
    for batch in batches:
        pairs = [
            replace(pair, prompt=loaded.requests[pair.prompt.request_key][0]) for pair in batch
        ]
        if result := await runner.recorded(pairs):
            spent = result.spend
            with database.write(loaded.name) as connection:
                refund = Spend(spent.day, -spent.calls, -spent.tokens, -spent.dollars)
                rounds.add_spend(connection, loaded.name, refund)
