"""`demo --traffic` runs a small application with a canary, which posts what its users see."""

import asyncio
import itertools
import json
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from rich.console import Console

from monitor.cli.demo_servers import PAIRS, DemoServers
from monitor.cli.printing import say
from monitor.datasets.prompts import load_prompts
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.answers import Match
from monitor.sending.sender import Sender

PATIENCE = 60
"""The demo gives up after this many rounds without data."""
_NAMES = {"reference": "prod", "candidate": "canary"}


def policy(url: str) -> dict[str, Any]:
    return {
        "name": "demo",
        "reference": {"api": "traffic"},
        "candidate": {"api": "traffic"},
        "traffic": {"pair_by": "time", "settle": "2s"},
        "schedule": {"every": "2s"},
        "health": {"no_data_rounds": 2 * PATIENCE},
        "behaviors": [
            {"name": "thumbs", "scorer": "provided", "epsilon": 0.05, "direction": "down"},
            {"scorer": "length", "epsilon": 0.1},
        ],
        "alerts": [{"type": "webhook", "url": f"{url}/hook"}],
    }


@asynccontextmanager
async def running(
    servers: DemoServers, url: str, token: str, console: Console
) -> AsyncIterator[None]:
    """Simulate users, who each ask one question and give a thumb up if the answer is right."""
    sender, users = Sender("demo", url, token, interval=0.2), itertools.count(1)
    stopped = asyncio.Event()
    questions, check = load_prompts("builtin:starter"), Match()

    async def serve(user: int) -> dict[str, Any]:
        question, side = random.choice(questions), random.choice(list(_NAMES))
        names = {"id": f"request-{user}", "side": side, "unit": f"user-{user}"}
        with sender.request(**names, prompt=question.text) as row:
            reply = await servers.ask(_NAMES[side], Prompt.of(question.text))
            if isinstance(reply, Reply):
                thumbs = int(check.score_one(question, reply))
                row |= {"reply": reply.text, "scores": {"thumbs": thumbs}}
        return row

    async def serve_all() -> None:
        while not stopped.is_set():
            await asyncio.gather(*map(serve, itertools.islice(users, 2 * PAIRS)))

    intro = "\nA small application sends half of its users to a canary, and posts a row for each:"
    say(intro, console=console)
    say(f"  {json.dumps(await serve(0))}", "cyan", console)
    say("The first rows wait 20 seconds, in case slower ones are on their way.", console=console)
    task = asyncio.create_task(serve_all())
    try:
        yield
    finally:
        stopped.set()
        await task
        await asyncio.to_thread(sender.close)
