"""This benchmark measures the daemon's request rate beside bare httpx, and its cost per policy.

The server is on loopback and answers after a fixed delay. The daemon also scores, bets and commits,
while the bare loop only asks. That loop has a client for each task, which is httpx's fastest way.
For the cost per policy, every test has already seen 4,096 pairs.
"""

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
from monitor.policy.loaded import load_policies
from monitor.rounds.registration import register
from monitor.store import schema
from monitor.store.database import Database
from tests.support import DaemonProcess, completion, play, wait_for, write_policy
from tests.support.services import PostgresServer, RayCluster, descendants
from tests.support.wires import event

DELAY, CONCURRENCY, BURSTS = 0.05, 64, 5
_OK = b"HTTP/1.1 200 OK\r\n"
BEHAVIORS = [{"scorer": name, "epsilon": 0.05} for name in ("length", "refusal")]


def chunk(text, **more):
    choices = [{"index": 0, "delta": {"content": text}, "finish_reason": None if text else "stop"}]
    about = {"object": "chat.completion.chunk", "model": "fake", "choices": choices}
    return framed(event(about | more))


def framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def serve(sock, served):
    """Answer requests with as little work as possible, since the server shares the cores.

    A stream has an event for each word, and comes in a few bursts.
    """
    word = chunk("some words ")

    async def stream(writer, words, name):
        writer.write(_OK + b"content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        for burst in range(BURSTS):
            await asyncio.sleep(DELAY / BURSTS)
            writer.write(word * len(range(burst, words, BURSTS)))
        usage = {"prompt_tokens": 10, "completion_tokens": 2 * words}
        writer.write(chunk("", id=name, usage=usage) + framed(event("[DONE]")) + framed(b""))

    async def talk(reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with closing(writer):
            while head := await reader.readuntil(b"\r\n\r\n"):
                size = int(head.lower().split(b"content-length:")[1].split()[0])
                words, name = random.randint(5, 60), random.randbytes(12).hex()
                if b'"stream"' in await reader.readexactly(size):
                    await stream(writer, words, name)
                else:
                    await asyncio.sleep(DELAY)
                    body = json.dumps(completion("some words " * words) | {"id": name}).encode()
                    writer.write(_OK + b"content-length: %d\r\n\r\n%b" % (len(body), body))
                served.value += 1

    async def run():
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # Clients hang up.
        await (await asyncio.start_server(talk, sock=sock, backlog=1024)).serve_forever()

    asyncio.run(run())


@contextmanager
def model_server():
    """Yield an endpoint, and a function that counts the requests served."""
    sock, served = socket.create_server(("127.0.0.1", 0)), multiprocessing.RawValue("q")
    process = multiprocessing.get_context("fork").Process(target=serve, args=[sock, served])
    process.start()
    try:
        url = f"http://127.0.0.1:{sock.getsockname()[1]}/v1"
        yield {"api": "openai", "url": url, "model": "m"}, lambda: served.value
    finally:
        process.kill()


async def bare_loop(url, seconds, stream):
    body = {"model": "m", "messages": [{"role": "user", "content": "Say something."}]}
    url, trust = f"{url}/chat/completions", httpx.create_ssl_context()
    # One client for all would slow with the square of its connections, and be too easy to beat.
    pool = [httpx.AsyncClient(timeout=60, verify=trust) for _ in range(CONCURRENCY)]
    end = time.monotonic() + seconds

    async def work(client):
        while time.monotonic() < end:
            if not stream:
                (await client.post(url, json=body)).json()
                continue
            async with client.stream("POST", url, json=body | {"stream": True}) as answer:
                async for line in answer.aiter_lines():
                    if line.startswith("data: {"):
                        json.loads(line[6:])

    await asyncio.gather(*map(work, pool))
    await asyncio.gather(*(client.aclose() for client in pool))


def throughput(options, folder, endpoint, served):
    table = Table("throughput", "replies", "bare httpx", "the daemon", "share")

    def rate(work):
        before, started = served(), time.monotonic()
        work()
        return round((served() - before) / (time.monotonic() - started))

    for name, stream in (("whole", False), ("streamed", True)):
        loop = bare_loop(endpoint["url"], options.seconds, stream)
        bare = rate(lambda loop=loop: asyncio.run(loop))
        side = endpoint | {"concurrency": CONCURRENCY // 2, "stream": stream}
        schedule = {"every": "1s", "pairs": 1000}
        policy = write_policy(folder, side, side, schedule=schedule, behaviors=BEHAVIORS)
        with DaemonProcess(policy, folder / name) as daemon:
            wait_for(lambda daemon=daemon: daemon.policy()["pairs"])
            ours = rate(lambda: time.sleep(options.seconds))
        table.row(name, bare, ours, f"{ours / bare:.0%}")


def age(location, policies):
    """Give every policy the state and pairs of one that has run for long, which cost the most."""
    first, *others = load_policies([policies])
    schedule = first.policy.schedule.model_copy(update={"pairs": 1024})
    side = first.policy.candidate.model_copy(update={"concurrency": 64})
    quick = first.policy.model_copy(
        update={"schedule": schedule, "reference": side, "candidate": side}
    )
    with closing(Database(location)) as database:
        play(database, replace(first, policy=quick), 4)
        for loaded in others:
            register(database, loaded)
        with database.write() as connection:
            for table in (schema.epochs, schema.test_states, schema.prompts, schema.pairs):
                connection.execute(table.delete().where(table.c.policy != first.name))
                recent = [table.c.position > 4096 - 256] if table is schema.pairs else []
                for name in (loaded.name for loaded in others):
                    columns = [sa.literal(name) if c.name == "policy" else c for c in table.c]
                    rows = sa.select(*columns).where(table.c.policy == first.name, *recent)
                    connection.execute(table.insert().from_select(table.c.keys(), rows))


def cpu_seconds(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(stat[11]) + int(stat[12]) for stat in fields) / os.sysconf("SC_CLK_TCK")


def megabytes(pid):
    """Return the process's peak memory."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def hold_fleet(options, folder, endpoint, count, kind):
    """Measure one whole interval, soon after the one in which the policies start."""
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
        return (
            f"{done} ({daemon.metric('rounds_missed_total'):.0f} missed)",
            ", ".join(cost),
            megabytes(daemon.process.pid),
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
        for count, kind in (fleet.split(":") for fleet in options.fleets.split(",") if fleet):
            folder = Path(name) / f"{count}-{kind}"
            table.row(count, kind, *hold_fleet(options, folder, endpoint, int(count), kind))


if __name__ == "__main__":
    main()
