"""This executor has Ray workers run the costly stages of one policy's rounds.

A round whose worker is lost is planned anew, and its calls stay booked against the budget. Ray
Client (`ray://`) has not been tested.
"""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayTaskError

from monitor.cluster.actors import CallContext, Guards
from monitor.cluster.pool import PING_SECONDS, Pool, WorkerSlot, result_of
from monitor.config.endpoint import TransformersSpec
from monitor.config.fields import read_secret, secret_name
from monitor.domain.errors import InputError, ShiftwatchError, WorkerLost, WorkError
from monitor.domain.text import one_line
from monitor.policy.keys import remotes
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.cache_guard import CacheGuard
from monitor.rounds.records import Asked, Drawn, Plan, Scored
from monitor.scorers.neural import ModelScorer
from monitor.store.conclusion import RoundBets

PREPARE_TRIES = 4


class RayExecutor:
    """One worker asks. The same or another, with a GPU if the policy can use one, scores and bets.
    Only the bet is sent the test's state, which can be large."""

    def __init__(self, pool: Pool, loaded: LoadedPolicy) -> None:
        self.guards: Guards = CacheGuard(), CacheGuard()
        self._pool, self._loaded = pool, loaded
        self._key = secrets.token_hex(8)
        self._package: list[Any] = []
        self._workers: list[WorkerSlot] = []
        local = (spec for spec in loaded.live.values() if isinstance(spec, TransformersSpec))
        self._gpu_asks = any(spec.device != "cpu" for spec in local)
        models = (scorer for scorer in loaded.scorers.values() if isinstance(scorer, ModelScorer))
        self._gpu_scores = {loaded.policy.device, *(model.device for model in models)} != {"cpu"}

    async def ask(self, plan: Plan, drawn: Drawn, stop: asyncio.Event | None) -> Asked:
        if not self._package:
            self._package = [await asyncio.to_thread(_publish, self._loaded)]
        context = self._context = self._new_context()
        await self._prepare(context, busy=bool(drawn.prompts))
        asker, light = self._workers[0], plan.light()
        halting = asyncio.create_task(self._forward_stop(stop or asyncio.Event(), asker))
        try:
            asked, self.guards = await _call(asker, "ask", context, light, drawn, self.guards)
        finally:
            halting.cancel()
        return asked

    async def score(self, plan: Plan, asked: Asked) -> Scored:
        return await _call(self._workers[-1], "score", self._context, plan.light(), asked)

    async def bet(self, plan: Plan, scored: Scored) -> RoundBets:
        return await _call(self._workers[-1], "bet", self._context, plan.light(state=True), scored)

    async def aclose(self) -> None:
        self._move_to([])

    async def _prepare(self, context: CallContext, *, busy: bool) -> None:
        """Find workers and prepare them. Nothing is spent yet, so a lost worker costs no plan."""
        for _ in range(PREPARE_TRIES):
            try:
                return await self._choose_workers(context, busy)
            except WorkerLost as error:
                problem = str(error)
                # The pings show which other workers were lost with it.
                await asyncio.sleep(PING_SECONDS)
        raise WorkError(problem)

    async def _choose_workers(self, context: CallContext, busy: bool) -> None:
        current: Sequence[WorkerSlot | None] = self._workers or (None,)
        asker = bettor = await self._pool.choose_worker(current[0], gpu=self._gpu_asks)
        if asker.gpu != self._gpu_scores:
            other = await self._pool.choose_worker(current[-1], gpu=self._gpu_scores)
            bettor = other if other.gpu == self._gpu_scores else asker
        self._move_to(list(dict.fromkeys([asker, bettor])))
        for worker in self._workers if busy else ():
            await _call(worker, "prepare", context, asks=worker is asker, scores=worker is bettor)

    def _move_to(self, workers: list[WorkerSlot]) -> None:
        for worker in self._workers:
            worker.policies -= 1
            if worker not in workers:
                with suppress(Exception):  # A dead worker has forgotten already.
                    worker.actor.forget.remote(self._key)
        for worker in workers:
            worker.policies += 1
        self._workers = workers

    def _new_context(self) -> CallContext:
        """Read the API keys for each round, so that they can rotate and no worker needs a copy."""
        rates, keys = {}, {}
        for spec in remotes(self._loaded).values():
            rates[spec.account_name()] = self._pool.rates.get(spec.account_name())
            headers = [(variable, None) for variable in spec.headers_env.values()]
            for source in ((spec.api_key_env, spec.api_key_file), *headers):
                try:
                    keys[secret_name(*source)] = read_secret(*source) or ""
                except InputError:  # The worker will report it for each request.
                    keys[secret_name(*source)] = ""
        return CallContext(self._key, self._package, self._pool.rates.limiter, rates, keys)

    async def _forward_stop(self, stop: asyncio.Event, worker: WorkerSlot) -> None:
        await stop.wait()
        with suppress(Exception):
            worker.actor.halt.remote(self._key)


def open_executor(pool: Pool, loaded: LoadedPolicy) -> "aclosing[RayExecutor]":
    return aclosing(RayExecutor(pool, loaded))


async def _call(worker: WorkerSlot, method: str, *arguments: Any, **keys: Any) -> Any:
    try:
        return await result_of(getattr(worker.actor, method).remote(*arguments, **keys))
    except RayTaskError as error:
        if isinstance(error.cause, ShiftwatchError) and method == "prepare":
            raise WorkError(str(error.cause)) from None
        raise WorkerLost(f"a Ray worker failed: {one_line(repr(error.cause))}") from None
    except Exception as error:
        worker.up = False
        raise WorkerLost(f"a Ray worker was lost: {type(error).__name__}") from None


def _publish(loaded: LoadedPolicy) -> Any:
    """Put a policy in Ray's object store. The user's code goes along, since workers cannot import a
    file that lies beside the policy."""
    try:
        return ray.put(replace(loaded, queue_secret=None))  # Only the plan reads the queue.
    except Exception as error:
        raise WorkError(
            f"cannot send the policy to Ray ({one_line(str(error))}); check the cluster, and "
            "install your scorers on its workers"
        ) from None
