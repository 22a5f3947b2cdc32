"""This module runs the demo from start to end. It watches the real daemon through its API."""

import asyncio
import secrets
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import Any

import httpx
import yaml
from rich.console import Console

from monitor.cli import demo_traffic, demo_watch
from monitor.cli.demo_servers import WATCHED, DemoServers
from monitor.cli.printing import say, show_examples
from monitor.daemon.http.access import sign_in_link
from monitor.daemon.http.server import listen, serving, url_of
from monitor.daemon.service import Daemon, DaemonOptions
from monitor.domain.errors import WorkError
from monitor.domain.evidence import describe_progress
from monitor.policy.loaded import load_policy
from monitor.store import epochs
from monitor.store.database import Database

QUIET_PAIRS = 32
MAX_PAIRS = 400
BAR = 12


async def run_demo(
    model: str, swap: str, console: Console, *, keep: bool, traffic: bool
) -> dict[str, Any]:
    servers = DemoServers(model, swap)
    say(f"Loading {model} and {swap}. The first run downloads them.", console=console)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(servers.aclose)
        with console.status("loading"):
            await servers.load()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shiftwatch-")))
        model_socket, socket = (stack.enter_context(listen("127.0.0.1:0")) for _ in range(2))
        await stack.enter_async_context(serving(servers.app, model_socket))
        path = folder / "demo.yaml"
        database = stack.enter_context(closing(Database(folder)))
        if traffic:
            path.write_text(yaml.safe_dump(demo_traffic.policy(url_of(model_socket))))
        else:
            await asyncio.to_thread(
                demo_watch.write_policy, path, url_of(model_socket), database, console
            )
        token = secrets.token_hex(16) if traffic else None
        await stack.enter_async_context(
            Daemon(database, DaemonOptions(traffic_token=token)).running(
                [load_policy(path)], socket
            )
        )
        # The models close first, so that no request outlives the rest.
        stack.push_async_callback(servers.aclose)
        client = await stack.enter_async_context(
            httpx.AsyncClient(base_url=url_of(socket), trust_env=False, timeout=60)
        )

        def link(page: str = "") -> str:
            url = url_of(socket)
            return sign_in_link(url, None, page) if token else f"{url}/{page}"

        say(f"The daemon is running. Its status page: {link()}", console=console)

        users = await stack.enter_async_context(AsyncExitStack())
        if token:
            await users.enter_async_context(
                demo_traffic.running(servers, url_of(socket), token, console)
            )
        same = (
            "Production and its canary serve the same model"
            if traffic
            else "The model is unchanged"
        )
        say(f"\n1. {same}. No evidence should build up.", "bold", console)
        start = 0 if traffic else (await client.get("/api/v1/policies/demo")).json()["pairs"]
        before = await _follow(
            client, console, start, lambda now: now["pairs"] >= start + QUIET_PAIRS
        )
        servers.serving |= {"canary": swap, WATCHED: swap}
        place = "candidate" if traffic else "endpoint"
        say(f"\n2. The {place} now serves {swap}, at the same URL and name.", "bold", console)

        def is_over(status: dict[str, Any]) -> bool:
            alerted = status["state"] == "shift" and bool(servers.alerts)
            return alerted or status["pairs"] >= start + MAX_PAIRS

        after = await _follow(client, console, before["pairs"], is_over)
        await users.aclose()
        if servers.alerts:
            say("\n3. The webhook received an alert.", "bold", console)
            say(servers.alerts[0]["summary"], "bold red", console)
            show_examples(servers.alerts[0]["examples"], console)
            page = f"policies/demo/incidents/{servers.alerts[0]['incident']['number']}"
            say(f"\nPlots and examples: {link(page)}", console=console)
            command = "init --policy canary" if traffic else "watch MODEL"
            say(f"Next: `shiftwatch {command}` does this for your own model.", console=console)
        else:
            say(f"\nNo shift was found in {after['pairs']} pairs.", console=console)
        if keep:
            with database.write() as connection:
                epochs.pause(connection, "demo", 86400, time.time())
            say("\nThe demo is over. The page stays up until you press Ctrl-C.", "bold", console)
            done = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, done.set)
            await done.wait()
        return {
            "shifted": bool(servers.alerts),
            "quiet_before_swap": before["state"] == "watching",
            "swapped_at": before["pairs"],
            "pairs": after["pairs"],
            "alerts": list(servers.alerts),
        }


async def _follow(
    client: httpx.AsyncClient, console: Console, shown: int, done: Callable[[Any], bool]
) -> dict[str, Any]:
    tested = 0
    while True:
        policy = (await client.get("/api/v1/policies/demo")).json()
        tested = policy["rounds"] if policy["state"] != "no_data" else tested
        # Traffic comes in bursts, and so some rounds have none.
        idle = policy["rounds"] - tested > demo_traffic.PATIENCE if policy["traffic"] else True
        if policy["state"] == "no_data" and policy["rounds"] >= 3 and idle:
            raise WorkError(f"the demo's models do not answer: {policy['last_error']}")
        if policy["pairs"] > shown:
            shown = policy["pairs"]
            rows = f"{policy['traffic']['received']:4} rows " if policy["traffic"] else ""
            lead = f"{rows}{shown:4} {'pairs' if rows else 'calls'}   "
            bars = (_bar(one) for one in policy["behaviors"] if one["scorer"] != "failed" or rows)
            say(lead + ("\n" + " " * len(lead)).join(bars), console=console)
        if done(policy):
            return policy
        await asyncio.sleep(0.2)


def _bar(behavior: dict[str, Any]) -> str:
    wealth, threshold = behavior["log_wealth"], behavior["log_threshold"]
    filled = int(BAR * min(max(wealth / threshold, 0.0), 1.0))
    words = describe_progress(wealth, threshold, fired=behavior["shifted"])
    return f"{behavior['name']:<14}[{'#' * filled:.<{BAR}}] {words}"
