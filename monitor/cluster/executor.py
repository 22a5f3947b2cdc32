"""One policy's rounds, run by workers."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayTaskError

from monitor.cluster.actors import Brief, Guards
from monitor.cluster.pool import PING_SECONDS, Pool, WorkerSlot, outcome
from monitor.config.endpoint import TransformersSpec
from monitor.config.fields import read_secret, secret_name
from monitor.domain.errors import InputError, ShiftwatchError, WorkerLost, WorkError
from monitor.domain.text import one_line
from monitor.policy.keys import remotes
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.records import Asked, Drawn, Plan, Scored
from monitor.rounds.stages import bet, score
from monitor.scorers.neural import ModelScorer
from monitor.store.conclusion import RoundBets

PREPARE_TRIES = 4


class RayExecutor:
    """One worker asks. The same or another, with a GPU if the policy can use one, scores and
    bets. Only the bet needs the test's state, which can be large."""

    def __init__(self, pool: Pool, loaded: LoadedPolicy) -> None:
        self.guards: Guards = CacheGuard(), CacheGuard()
        self.primed = False
        self._pool, self._loaded = pool, loaded
        self._key = secrets.token_hex(8)
        self._package: list[Any] = []
        self._seats: list[WorkerSlot] = []
        specs, scorers = loaded.live.values(), loaded.scorers.values()
        self._gpu_asks = any(isinstance(s, TransformersSpec) and s.device != "cpu" for s in specs)
        self._gpu_scores = loaded.policy.device != "cpu" or any(
            isinstance(scorer, ModelScorer) and scorer.device != "cpu" for scorer in scorers
        )

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked:
        if not self._package:
            self._package = [await asyncio.to_thread(_publish, self._loaded)]
        brief = self._briefed = self._brief()
        await self._prepare(brief, busy=bool(drawn.prompts))
        asker, light = self._seats[0], plan.light()
        halting = asyncio.create_task(self._pass_on(stop or asyncio.Event(), asker))
        try:
            asked, self.guards = await _call(asker, "ask", brief, light, drawn, self.guards)
        finally:
            halting.cancel()
        return asked

    async def score(self, plan: Plan, asked: Asked) -> Scored:
        light = plan.light()
        return await _call(self._seats[-1], "run", self._briefed, score.score, light, asked)

    async def bet(self, plan: Plan, graded: Scored) -> RoundBets:
        light = plan.light(state=True)
        return await _call(self._seats[-1], "run", self._briefed, bet.bet, light, graded)

    def close(self) -> None:
        self._move([])

    async def _prepare(self, brief: Brief, *, busy: bool) -> None:
        """Nothing is spent yet, so the plan outlasts the loss of a worker here."""
        for _ in range(PREPARE_TRIES):
            try:
                return await self._settle(brief, busy)
            except WorkerLost as error:
                problem = str(error)
                await asyncio.sleep(PING_SECONDS)  # to learn which others went with it
        raise WorkError(problem)

    async def _settle(self, brief: Brief, busy: bool) -> None:
        held: Sequence[WorkerSlot | None] = self._seats or (None,)
        asker = bettor = await self._pool.seat(held[0], gpu=self._gpu_asks)
        if asker.gpu != self._gpu_scores:
            other = await self._pool.seat(held[-1], gpu=self._gpu_scores)
            bettor = other if other.gpu == self._gpu_scores else asker
        self._move(list(dict.fromkeys([asker, bettor])))
        for seat in self._seats if busy else ():
            await _call(seat, "prepare", brief, asks=seat is asker, scores=seat is bettor)

    def _move(self, seats: list[WorkerSlot]) -> None:
        for seat in self._seats:
            seat.policies -= 1
            if seat not in seats:
                with suppress(Exception):  # a worker that is gone has forgotten already
                    seat.actor.forget.remote(self._key)
        for seat in seats:
            seat.policies += 1
        self._seats = seats

    def _brief(self) -> Brief:
        """Keys are read afresh, so that they can rotate, and so that workers need none."""
        rates, found = {}, {}
        for spec in remotes(self._loaded).values():
            rates[spec.account_name()] = self._pool.rates.get(spec.account_name())
            headers = [(variable, None) for variable in spec.headers_env.values()]
            for source in ((spec.api_key_env, spec.api_key_file), *headers):
                try:
                    found[secret_name(*source)] = read_secret(*source) or ""
                except InputError:  # the worker will report it, request by request
                    found[secret_name(*source)] = ""
        return Brief(self._key, self._package, self._pool.rates.limiter, rates, found)

    async def _pass_on(self, stop: asyncio.Event, seat: WorkerSlot) -> None:
        await stop.wait()
        with suppress(Exception):
            seat.actor.halt.remote(self._key)


@asynccontextmanager
async def open_executor(pool: Pool, loaded: LoadedPolicy) -> AsyncIterator[RayExecutor]:
    executor = RayExecutor(pool, loaded)
    try:
        yield executor
    finally:
        executor.close()


async def _call(seat: WorkerSlot, method: str, *arguments: Any, **keys: Any) -> Any:
    try:
        return await outcome(getattr(seat.actor, method).remote(*arguments, **keys))
    except RayTaskError as error:
        if isinstance(error.cause, ShiftwatchError) and method == "prepare":
            raise WorkError(str(error.cause)) from None
        raise WorkerLost(f"a Ray worker failed: {one_line(repr(error.cause))}") from None
    except Exception as error:
        seat.up = False
        raise WorkerLost(f"a Ray worker was lost: {type(error).__name__}") from None


def _publish(loaded: LoadedPolicy) -> Any:
    """Its guests take their code along, since workers cannot import a file beside the policy."""
    try:
        return ray.put(replace(loaded, queue_secret=None))  # only the plan reads the queue
    except Exception as error:
        raise WorkError(
            f"cannot send the policy to Ray ({one_line(str(error))}); check the cluster, and "
            "install any scorers of your own on its workers"
        ) from None
