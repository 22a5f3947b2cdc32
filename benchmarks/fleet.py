"""The daemon's request rate beside a bare httpx loop, and its cost per policy in a fleet."""

import asyncio
import json
import multiprocessing
import os
import random
import socket
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import sqlalchemy as sa

from benchmarks.common import Table, arguments
from monitor.audit.experiment import load_experiments
from monitor.audit.registration import register
from monitor.store import schema
from monitor.store.database import Database
from tests.services import PostgresServer, RayCluster, descendants
from tests.support import DaemonProcess, completion, play, wait_for, write_policy

DELAY, CONCURRENCY = 0.05, 64
BEHAVIORS = [{"scorer": name, "epsilon": 0.05} for name in ("length", "refusal")]


def serve(sock, served):
    """As light as a server can be, since it shares the cores."""

    async def talk(reader, writer):
        with closing(writer):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
                await asyncio.sleep(DELAY)
                reply = completion("some words " * random.randint(5, 60))
                body = json.dumps(reply | {"id": random.randbytes(12).hex()}).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
                served.value += 1

    async def run():
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # clients hang up
        await (await asyncio.start_server(talk, sock=sock, backlog=1024)).serve_forever()

    asyncio.run(run())


@contextmanager
def model_server():
    """Yields an endpoint, and a function that counts the requests served."""
    sock, served = socket.create_server(("127.0.0.1", 0)), multiprocessing.RawValue("q")
    process = multiprocessing.get_context("fork").Process(target=serve, args=[sock, served])
    process.start()
    try:
        url = f"http://127.0.0.1:{sock.getsockname()[1]}/v1"
        yield {"api": "openai", "url": url, "model": "m"}, lambda: served.value
    finally:
        process.kill()


async def bare_loop(url, seconds, clients):
    body = {"model": "m", "messages": [{"role": "user", "content": "Say something."}]}
    limits, trust = httpx.Limits(max_connections=None), httpx.create_ssl_context()
    pool = [httpx.AsyncClient(limits=limits, timeout=60, verify=trust) for _ in range(clients)]
    end = time.monotonic() + seconds

    async def work(client):
        while time.monotonic() < end:
            (await client.post(f"{url}/chat/completions", json=body)).json()

    await asyncio.gather(*(work(pool[n % clients]) for n in range(CONCURRENCY)))
    await asyncio.gather(*(client.aclose() for client in pool))


def throughput(options, folder, endpoint, served):
    table = Table("throughput", "client", "requests a second")

    def rate(work):
        before, started = served(), time.monotonic()
        work()
        return round((served() - before) / (time.monotonic() - started))

    for name, clients in (("one client", 1), ("a client for each task", CONCURRENCY)):
        loop = bare_loop(endpoint["url"], options.seconds / 2, clients)
        table.row(f"bare httpx, {name}", rate(lambda loop=loop: asyncio.run(loop)))
    side = endpoint | {"concurrency": CONCURRENCY // 2}
    schedule = {"every": "1s", "pairs": 1000}
    policy = write_policy(folder, side, side, schedule=schedule, behaviors=BEHAVIORS)
    with DaemonProcess(policy, folder / "state") as daemon:
        wait_for(lambda: daemon.policy()["pairs"])
        table.row("the daemon", rate(lambda: time.sleep(options.seconds)))


def age(location, policies):
    """Give every policy the state and pairs of one that has run for long, which cost the most."""
    first, *others = load_experiments([policies])
    schedule = first.policy.schedule.model_copy(update={"pairs": 1024})
    side = first.policy.candidate.model_copy(update={"concurrency": 64})
    quick = first.policy.model_copy(
        update={"schedule": schedule, "reference": side, "candidate": side}
    )
    with closing(Database(location)) as database:
        play(database, replace(first, policy=quick), 4)
        for experiment in others:
            register(database, experiment)
        with database.write() as connection:
            for table in (schema.epochs, schema.test_states, schema.prompts, schema.pairs):
                connection.execute(table.delete().where(table.c.policy != first.name))
                recent = [table.c.position > 4096 - 256] if table is schema.pairs else []
                for name in (experiment.name for experiment in others):
                    columns = [sa.literal(name) if c.name == "policy" else c for c in table.c]
                    rows = sa.select(*columns).where(table.c.policy == first.name, *recent)
                    connection.execute(table.insert().from_select(table.c.keys(), rows))


def cpu_seconds(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(own[11]) + int(own[12]) for own in fields) / os.sysconf("SC_CLK_TCK")


def hold_fleet(options, folder, endpoint, count, kind):
    """One whole interval is measured, soon after the one in which the policies start."""
    (policies := folder / "policies").mkdir(parents=True)
    keys = {"schedule": {"every": options.every, "pairs": 8}, "behaviors": BEHAVIORS}
    for number in range(count):
        write_policy(policies, endpoint, endpoint, f"p{number:04}", **keys)
    with ExitStack() as stack:
        state, flags, env, others = folder / "state", [], None, {}
        if kind != "SQLite":
            postgres = stack.enter_context(PostgresServer())
            state, others["PostgreSQL"] = (
                postgres.new_database(),
                lambda: descendants(postgres.process.pid),
            )
        age(state, policies)
        if kind == "Ray":
            ray = stack.enter_context(RayCluster({"num_cpus": 0}, {"num_cpus": 1}))
            flags, env, others["workers"] = ["--ray", ray.address], ray.env, ray.workers
        daemon = stack.enter_context(
            DaemonProcess(policies, state, *flags, env=env, log=folder / "log")
        )
        groups = {"daemon": lambda: [daemon.process.pid], **others}

        def rounds():
            return daemon.log.read_text().count('"event": "round"')

        time.sleep(options.every * 1.25)
        groups = {name: list(find()) for name, find in groups.items()}
        before, cpu = rounds(), {name: cpu_seconds(pids) for name, pids in groups.items()}
        scrapes, started = [], time.monotonic()
        for number in range(1, 5):
            page = daemon.client.get("/metrics")
            scrapes.append(page.raise_for_status().elapsed.total_seconds())
            time.sleep(max(started + number * options.every / 4 - time.monotonic(), 0))
        done = rounds() - before
        alive = {
            name: [p for p in pids if Path(f"/proc/{p}").exists()] for name, pids in groups.items()
        }
        cost = [
            f"{n} {(cpu_seconds(pids) - cpu[n]) / done * 1000:.0f}" for n, pids in alive.items()
        ]
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        return (
            f"{done} ({daemon.metric('rounds_missed_total'):.0f} missed)",
            ", ".join(cost),
            int(status.split("VmHWM:")[1].split()[0]) >> 10,
            f"{max(scrapes):.2f} s, {page.text.count(chr(10)):,} lines",
        )


def main():
    fleets = "50:SQLite,500:SQLite,200:PostgreSQL,200:Ray"
    options = arguments(__doc__, seconds=20, every=60, fleets=fleets)
    with tempfile.TemporaryDirectory() as name, model_server() as (endpoint, served):
        if options.seconds:
            throughput(options, Path(name), endpoint, served)
        columns = "rounds in an interval", "CPU ms a round", "peak MB", "slowest /metrics"
        table = Table("fleet", "policies", "on", *columns)
        for count, kind in (own.split(":") for own in options.fleets.split(",") if own):
            folder = Path(name) / f"{count}-{kind}"
            table.row(count, kind, *hold_fleet(options, folder, endpoint, int(count), kind))


if __name__ == "__main__":
    main()
