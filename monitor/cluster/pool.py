"""The daemon's workers. Ray places and restarts them; this only knows which ones answer."""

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
_CALLS = 100_000
# Half a CPU, so that the nodes that are left have room for the workers of one that is lost.
_CPU_SHARE = 0.5

log = structlog.get_logger(__name__)


def connect(address: str) -> None:
    """`address` is as Ray takes it: HOST:PORT or `auto`, on a node of the cluster."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # each way to connect raises its own kinds
        raise WorkError(
            f"--ray {address}: cannot connect ({one_line(str(error))}); start the cluster, and "
            "join this machine to it with `ray start --address HOST:6379 --num-cpus 0`"
        ) from None


@dataclass(eq=False)
class WorkerSlot:
    """`policies` counts those that have settled on this worker."""

    actor: Any
    gpu: bool
    up: bool = False
    policies: int = 0


class Pool:
    """One worker for each GPU, and for each CPU up to a limit. It grows with the cluster."""

    def __init__(self, most: int) -> None:
        self.seats: list[WorkerSlot] = []
        self._most = most
        options = {"num_cpus": 0, "max_task_retries": -1}
        self.rates = Rates()
        self.rates.limiter = _actor(Limiter, options).remote()
        limits.defer_to(self.rates)
        self._tasks = [asyncio.create_task(self._grow())]

    def set_rates(self, policies: Sequence[LoadedPolicy]) -> None:
        """An account goes at the lowest rate that any policy names for it."""
        self.rates.clear()
        for spec in (spec for own in policies for spec in remotes(own).values()):
            if rate := spec.requests_per_minute:
                name = spec.account_name()
                self.rates[name] = min(rate, self.rates.get(name, rate))

    async def seat(self, held: WorkerSlot | None, *, gpu: bool) -> WorkerSlot:
        """A worker that is up, of the kind wanted if there is one. A policy stays where it is,
        with its models, unless that worker has clearly more policies than another."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while not any(seat.up for seat in self.seats):
                    await asyncio.sleep(0.1)
        up = [seat for seat in self.seats if seat.up]
        if not up:
            raise WorkError("no Ray worker is up; check the cluster, and that it has shiftwatch")
        fitting = [seat for seat in up if seat.gpu == gpu] or up
        best = min(fitting, key=lambda seat: seat.policies)
        return held if held in fitting and held.policies <= best.policies + 1 else best

    async def close(self) -> None:
        limits.defer_to(None)
        for task in self._tasks:
            task.cancel()
        for actor in (self.rates.limiter, *(seat.actor for seat in self.seats)):
            with suppress(Exception):  # the cluster may be gone
                await asyncio.to_thread(ray.kill, actor)

    async def _grow(self) -> None:
        while True:
            try:
                resources = await asyncio.to_thread(ray.cluster_resources)
                for gpu, kind in ((True, "GPU"), (False, "CPU")):
                    wanted = min(int(resources.get(kind, 0)), self._most)
                    for _ in range(wanted - sum(seat.gpu == gpu for seat in self.seats)):
                        self.seats.append(seat := WorkerSlot(await self._start(gpu), gpu))
                        self._tasks.append(asyncio.create_task(self._watch(seat)))
            except Exception as error:
                log.error("the Ray cluster does not answer", error=one_line(str(error)))
            await asyncio.sleep(10)

    async def _start(self, gpu: bool) -> Any:
        needs = {"num_cpus": 0, "num_gpus": 1} if gpu else {"num_cpus": _CPU_SHARE}
        actor = _actor(Worker, {**needs, "scheduling_strategy": "SPREAD"})
        return await asyncio.to_thread(actor.remote)

    async def _watch(self, seat: WorkerSlot) -> None:
        """Ray notices a worker that has died, but not one that hangs."""
        while True:
            was_up = seat.up
            try:
                await asyncio.wait_for(outcome(seat.actor.ping.remote()), SILENCE_SECONDS)
                seat.up = True
            except Exception as error:
                seat.up = False
                if was_up:
                    log.warning("a Ray worker is down", error=type(error).__name__)
                if was_up and isinstance(error, TimeoutError):
                    with suppress(Exception):
                        await asyncio.to_thread(ray.kill, seat.actor, no_restart=False)
            await asyncio.sleep(PING_SECONDS)


async def outcome(reference: Any) -> Any:
    """Cancelling this leaves Ray's own future alone."""
    return await asyncio.shield(asyncio.wrap_future(reference.future()))


def _actor(kind: type, options: dict[str, Any]) -> Any:
    return ray.remote(max_restarts=-1, max_concurrency=_CALLS, **options)(kind)
