"""This module has a help desk's log, and models that answer its conversations."""

import json
import random

from monitor.domain.messages import Reply, ToolCall
from monitor.reading.replies import message_of
from tests.support import asked, completion

CITIES = "Oslo", "Lima", "Zürich", "東京", "Accra", "Pune"
WORDS = [
    "the",
    "parcel",
    "came",
    "late",
    "and",
    "its",
    "box",
    "was",
    "wet",
    "torn",
    "or",
    "open",
    "so",
    "they",
    "ask",
    "for",
    "help",
    "today",
]


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    tool("track", order="integer"),
    tool("cancel", order="integer"),
    tool("redirect", order="integer", city="string"),
    tool("escalate", order="integer", summary="string"),
]
KINDS = [tool["function"]["name"] for tool in TOOLS] + ["hours"]


def question(number, kinds=KINDS):
    return f"{kinds[number % len(kinds)]} order {number} {CITIES[number % len(CITIES)]}"


def answer(text, rng, wrong=0.0):
    """Return a reply. A wrong call has another tool or another order, and still fits its schema."""
    name, _, order, city = text.split()
    if name == "hours":
        return Reply(f"Our office in {city} {rng.choice(['opens', 'is open from'])} at nine.")
    arguments = {"order": int(order)}
    arguments |= {"city": city} if name == "redirect" else {}
    arguments |= {"summary": " ".join(rng.sample(WORDS, 8))} if name == "escalate" else {}
    if rng.random() < wrong:
        if rng.random() < 0.5:
            name, arguments = "cancel" if name == "track" else "track", {"order": int(order)}
        else:
            arguments["order"] += rng.randint(1, 99)
    shuffled = dict(rng.sample(list(arguments.items()), len(arguments)))
    return Reply("", tool_calls=(ToolCall(name, json.dumps(shuffled)),))


def model(wrong=0.0, seed=0):
    """Return a Python endpoint."""
    rng = random.Random(seed)

    async def ask(prompt):
        return answer(prompt.messages[-1]["content"], rng, wrong)

    return ask


def responder(wrong=0.0, seed=0):
    """Return a `respond` for a `FakeServer`."""
    rng = random.Random(seed)
    return lambda body: completion(**message_of(answer(asked(body), rng, wrong)))


def conversations(count=100, kinds=KINDS, wrong=0.0, seed="log"):
    rng, system = random.Random(seed), {"role": "system", "content": "You are a help desk."}
    for text in (question(number, kinds) for number in range(count)):
        turns = [system, {"role": "user", "content": text}, message_of(answer(text, rng, wrong))]
        yield {"messages": turns, "tools": TOOLS, "metadata": {"intent": text.split()[0]}}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
