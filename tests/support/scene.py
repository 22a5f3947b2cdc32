"""This module plays a small fleet through real rounds, with a policy in every state."""

import json
import time

from monitor.domain.messages import Failure, Reply, ToolCall
from monitor.policy.loaded import load_policy
from monitor.store import epochs
from tests.support import write_policy
from tests.support.scripted import BY_TAG, HISTORY, UNUSED, Stage, never, recovered

SYSTEM = "You are the support assistant of a travel agency. Follow the rules below. " * 20
TOPICS = "billing", "refunds", "baggage", "visas", "seats", "loyalty", "مواعيد", "予約"
QUESTION = "كم يبلغ \u2067الرسم\u2069 على الحقيبة الثانية؟\r\nشكرا"
WORKING = "First I look up the fare rules, and then I add the fee for each leg.\r\n" * 12
HOSTILE = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\"><b>hi"


def answers(version, right=0.93, **by_tag):
    def script(prompt, rng):
        answer = 42 if rng.random() < by_tag.get(prompt.tags[0], right) else 17
        text = f"{WORKING}The fee comes to {answer} euros.\r\nAnswer: {answer}"
        return Reply(text, model=version, id=str(rng.random()))

    return script


def calling(city):
    call = ToolCall("book", json.dumps({"city": city, "nights": 2}))
    return lambda *_: Reply("سأحجز لك الآن.", tool_calls=(call,))


def _prompts(folder):
    def row(number):
        topic = TOPICS[number % len(TOPICS)]
        asked = QUESTION if topic == "baggage" else f"What is the fee in case {number}?"
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": asked}]
        return {"id": str(number), "messages": messages, "expected": "42", "tags": [topic]}

    (folder / "prompts.jsonl").write_text("\n".join(json.dumps(row(n)) for n in range(80)))
    return "prompts.jsonl"


def build(database, folder, quiet=1):
    """Play the fleet, and return its stages by name. `quiet` more policies have no trouble."""
    prompts, now, stages = _prompts(folder), time.time(), {}

    def stage(name, rounds, behaviors, script, reference=UNUSED):
        keys = {"prompts": prompts, "behaviors": behaviors, "schedule": {"every": 900, "pairs": 32}}
        loaded = load_policy(write_policy(folder, reference, UNUSED, name, **keys))
        stages[name] = Stage(database, loaded, script, 1, now - 900 * rounds)
        return stages[name]

    length, usual = {"scorer": "length", "epsilon": 0.1}, answers("fares-2026-03")
    bot = stage("support-bot", 32, [BY_TAG | {"epsilon": 0.1}, length], usual)
    bot.play(12, until=never)
    bot.candidate.script = answers("fares-2026-09", baggage=0.15)
    bot.play(40)
    bot.play(3, until=never)

    confirms = {"name": "confirms", "scorer": "regex", "pattern": "الآن", "epsilon": 0.3}
    tools = stage("booking", 6, [confirms], calling("القاهرة"))
    tools.play(2, until=never)
    tools.candidate.script = lambda *_: Reply(HOSTILE, tool_calls=calling("東京")().tool_calls)
    tools.play(4)
    tools.candidate.script = calling("القاهرة")
    tools.play(20, until=recovered)
    tools.play(1)

    stage("vendor", 12, [BY_TAG], usual, HISTORY).play(12)
    lossy = stage("search", 4, [length], usual)
    lost = Failure("lost", "timeout")
    lossy.candidate.script = lambda p, rng: lost if rng.random() < 0.2 else usual(p, rng)
    lossy.play(4)
    dead = stage("translation", 4, [length], usual)
    dead.candidate.script = lambda *_: Failure("dropped", "auth", "HTTP 401: the key has expired")
    dead.play(4)
    for name in ("summaries", *(f"chat-{number}" for number in range(quiet))):
        stage(name, 1, [length], usual).play(1)
    with database.write() as connection:
        epochs.pause(connection, "summaries", 7200, now, "Moving to the new cluster")
    return stages
