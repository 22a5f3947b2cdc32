"""The pool holds the daemon's workers. Ray places and restarts them, and the pool only knows which
ones answer."""

import asyncio
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
import structlog

from monitor.cluster.actors import Limiter, Rates, Worker
from monitor.domain.errors import WorkError
from monitor.domain.text import one_line
from monitor.endpoints.http import limits
from monitor.policy.keys import remotes
from monitor.policy.loaded import LoadedPolicy

PING_SECONDS = 1.0
SILENCE_SECONDS = 60.0
WAIT_SECONDS = 60.0
_MAX_CALLS = 100_000
# A worker claims half a CPU, so that the other nodes have room for the workers of a lost one.
_CPU_SHARE = 0.5

log = structlog.get_logger(__name__)


def connect(address: str) -> None:
    """Connect to Ray from a node of the cluster. `address` is HOST:PORT or `auto`."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Each way to connect raises different errors.
        raise WorkError(
            f"--ray {address}: cannot connect ({one_line(str(error))}); start the cluster, and "
            "join this machine to it with `ray start --address HOST:6379 --num-cpus 0 --num-gpus 0`"
        ) from None


@dataclass(eq=False)
class WorkerSlot:
    """A slot holds one Ray actor. `policies` counts the policies that use it."""

    actor: Any
    gpu: bool
    up: bool = False
    policies: int = 0


class Pool:
    """The pool has a worker for each GPU and each CPU, up to a limit. It grows with the cluster."""

    def __init__(self, limit: int) -> None:
        self.workers: list[WorkerSlot] = []
        self._limit = limit
        options = {"num_cpus": 0, "max_task_retries": -1}
        self.rates = Rates()
        self.rates.limiter = _actor(Limiter, options).remote()
        limits.defer_to(self.rates)
        self._tasks = [asyncio.create_task(self._grow())]

    def count_up(self) -> int:
        return sum(worker.up for worker in self.workers)

    def set_rates(self, policies: Sequence[LoadedPolicy]) -> None:
        """Give each account the lowest rate that any policy names for it."""
        self.rates.clear()
        for spec in (spec for loaded in policies for spec in remotes(loaded).values()):
            if rate := spec.requests_per_minute:
                name = spec.account_name()
                self.rates[name] = min(rate, self.rates.get(name, rate))

    async def choose_worker(self, current: WorkerSlot | None, *, gpu: bool) -> WorkerSlot:
        """Return a worker that is up, of the wanted kind if there is one. A policy stays with its
        `current` worker, and so with its models, unless that has clearly more policies than
        another."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while not any(worker.up for worker in self.workers):
                    await asyncio.sleep(0.1)
        up = [worker for worker in self.workers if worker.up]
        if not up:
            raise WorkError("no Ray worker is up; check the cluster, and that it has shiftwatch")
        fitting = [worker for worker in up if worker.gpu == gpu] or up
        best = min(fitting, key=lambda worker: worker.policies)
        return current if current in fitting and current.policies <= best.policies + 1 else best

    async def close(self) -> None:
        limits.defer_to(None)
        for task in self._tasks:
            task.cancel()
        for actor in (self.rates.limiter, *(worker.actor for worker in self.workers)):
            with suppress(Exception):  # The cluster may be gone.
                await asyncio.to_thread(ray.kill, actor)

    async def _grow(self) -> None:
        while True:
            try:
                resources = await asyncio.to_thread(ray.cluster_resources)
                for gpu, kind in ((True, "GPU"), (False, "CPU")):
                    wanted = min(int(resources.get(kind, 0)), self._limit)
                    for _ in range(wanted - sum(worker.gpu == gpu for worker in self.workers)):
                        self.workers.append(worker := WorkerSlot(await self._start(gpu), gpu))
                        self._tasks.append(asyncio.create_task(self._watch(worker)))
            except Exception as error:
                log.error("the Ray cluster does not answer", error=one_line(str(error)))
            await asyncio.sleep(10)

    async def _start(self, gpu: bool) -> Any:
        needs = {"num_cpus": 0, "num_gpus": 1} if gpu else {"num_cpus": _CPU_SHARE}
        actor = _actor(Worker, {**needs, "scheduling_strategy": "SPREAD"})
        return await asyncio.to_thread(actor.remote)

    async def _watch(self, worker: WorkerSlot) -> None:
        """Ping a worker again and again. Ray notices one that has died, but not one that hangs."""
        while True:
            was_up = worker.up
            try:
                await asyncio.wait_for(result_of(worker.actor.ping.remote()), SILENCE_SECONDS)
                worker.up = True
            except Exception as error:
                worker.up = False
                if was_up:
                    log.warning("a Ray worker is down", error=type(error).__name__)
                if was_up and isinstance(error, TimeoutError):
                    with suppress(Exception):
                        await asyncio.to_thread(ray.kill, worker.actor, no_restart=False)
            await asyncio.sleep(PING_SECONDS)


async def result_of(reference: Any) -> Any:
    """Wait for a remote call's result. Cancelling the wait leaves Ray's future alone."""
    return await asyncio.shield(asyncio.wrap_future(reference.future()))


def _actor(kind: type, options: dict[str, Any]) -> Any:
    return ray.remote(max_restarts=-1, max_concurrency=_MAX_CALLS, **options)(kind)
