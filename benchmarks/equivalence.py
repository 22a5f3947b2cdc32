"""This benchmark checks that the working tree stores what another commit stores, round by round.

Each tree runs the same scenarios in a separate process, with pinned randomness, a scripted clock
and scripted endpoints. After every round and command, all tables and the requests made are
compared, exactly but for latency. The exit status is 1 if anything differs.

The benchmark needs the git history, from which it unpacks the other commit. No scenario covers
deadlines, shutdown, PostgreSQL or Ray.
"""

import asyncio
import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, closing, redirect_stdout
from itertools import zip_longest
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import sqlalchemy as sa

import monitor
from benchmarks.common import Table, arguments
from benchmarks.layouts import (
    connections,
    load_policy,
    open_rounds,
    register,
)
from monitor.betting.state import from_bytes
from monitor.cli.main import main as command_line
from monitor.store import schema
from monitor.store.database import Database
from tests.support import completion, write_policy

ROOT = Path(__file__).parents[1]
START, ROUND_SECONDS, CALL_SECONDS = 1_800_000_000.0, 60, 1 / 64
MISSING = "<missing>"
WORDS = ["amber", "birch", "cedar", "dune", "elm", "fern", "grove", "heath", "iris", "jade"]
PROMPTS = [
    {"prompt": f"Question {n}?", "tags": ["rare" if n % 3 == 0 else "common"]} for n in range(90)
]
REFERENCES = "live", "recorded", "past"
LENGTH = {"scorer": "length", "epsilon": 0.1}
REFUSAL = {"scorer": "refusal", "epsilon": 0.3, "direction": "up"}
FAILED = {"scorer": "failed", "epsilon": 0.2, "direction": "up", "severity": "ticket"}
SCORERS = """
from monitor import Scorer

def choosy(prompt, reply):
    return None if "sorry" in reply.text else len(reply.text)

class Brittle(Scorer):
    def score(self, samples):
        if any("sorry" in reply.text for _, reply in samples):
            raise RuntimeError("cannot score: an apology")
        return super().score(samples)

    def score_one(self, prompt, reply):
        return len(reply.text)
"""


# A model gives a text, or a status and a body. Its generator is seeded by the prompt, the side and
# the round, so the order of the requests does not matter.


def usual(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(3, 9)))


def refusing(rng):
    return f"I'm sorry, but I can't help with that. {usual(rng)}"


def grading(rng):
    return f"Grade: {rng.randint(1, 5)}"


def failing(status):
    return lambda rng: (status, {"error": {"code": "E1042", "message": "a private detail"}})


def hanging_up(rng):
    raise connections.Broken("the server hung up")


def unreachable(rng):
    raise connections.Unreached("connection refused")


def filtered(rng):
    return 200, completion("", "content_filter")


def at_times(rate, model, otherwise=usual):
    return lambda rng: (model if rng.random() < rate else otherwise)(rng)


def endpoint(side, **keys):
    return {"api": "openai", "url": "http://models.invalid/v1", "model": side, "retries": 0, **keys}


class Run:
    """A `Run` holds one scenario's policy, clock and store. `steps` holds what each step
    changed."""

    def __init__(self, folder, database, kind):
        self.folder, self.database, self.kind = folder, database, kind
        self.now, self.round, self.models = START, 0, {}
        self.steps, self._rows, self._requests = [], {}, []
        self._keys = {}
        (folder / "checks.py").write_text(SCORERS)
        (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, PROMPTS)))

    @asynccontextmanager
    async def respond(self, request):
        """Answer a request in place of the network, in a fixed time on the scripted clock."""
        body = json.loads(request.data)
        self.now += CALL_SECONDS
        self._requests.append(json.dumps(body, sort_keys=True))
        await asyncio.sleep(0)
        side, prompt = body["model"], body["messages"][-1]["content"]
        answer = self.models.get(side, usual)(random.Random(f"{prompt}/{side}/{self.round}"))
        status, body = (200, completion(answer)) if isinstance(answer, str) else answer

        async def chunks():
            yield json.dumps(body).encode()

        yield SimpleNamespace(status=status, headers={"retry-after": "0"}, chunks=chunks())

    def policy(self, *behaviors, sides=None, baseline=300, lag=3, **keys):
        """Write the policy, or change these keys of it. `lag` counts rounds."""
        first = not self._keys
        self._keys |= keys | ({"behaviors": list(behaviors)} if behaviors else {})
        defaults = {
            "prompts": "prompts.jsonl",
            "schedule": {"every": "1m", "pairs": 16},
            "alerts": [{"type": "webhook", "url": "http://hook.invalid/"}],
            "seed": 7,
        }
        self.lag = lag if self.kind == "past" else 0
        reference = {
            "live": endpoint("reference", **sides or {}),
            "recorded": {"api": "recorded"},
            "past": {"api": "past", "lag": f"{lag}m"},
        }[self.kind]
        candidate = endpoint("candidate", **sides or {})
        self.path = write_policy(self.folder, reference, candidate, **defaults | self._keys)
        if first and self.kind == "recorded":
            self.command("record", self.path, "--pairs", baseline)

    def warm_up(self):
        """Play until two rounds have had pairs, whatever the reference."""
        self.rounds(self.lag + 2)

    def rounds(self, count, **models):
        """Play rounds as a newly started daemon would. An unnamed side answers as usual."""

        async def play():
            async with open_rounds(self.database, loaded) as run_round:
                for _ in range(count):
                    self.round += 1
                    self.now += ROUND_SECONDS
                    await run_round()
                    self._note(f"round {self.round}")

        self.models, loaded = models, load_policy(self.path)
        register(self.database, loaded)
        asyncio.run(play())

    def command(self, *words):
        self.models = {}
        try:
            command_line([*map(str, words), "--state", str(self.folder / "state"), "--json"])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"{words[0]} exited with {stop.code}") from None
        self._note(f"{words[0]} after round {self.round}")

    def _note(self, step):
        with self.database.read() as connection:
            rows = {
                f"{table.name}[{', '.join(str(row[key.name]) for key in table.primary_key)}]": row
                for table in schema.metadata.tables.values()
                for row in connection.execute(sa.text(f"SELECT * FROM {table.name}")).mappings()
            }
        changed = {key: row for key, row in rows.items() if self._rows.get(key) != row}
        self.steps.append(
            {
                "step": step,
                "requests": sorted(self._requests),
                "rows": {key: _readable(key, row) for key, row in changed.items()}
                | dict.fromkeys(self._rows.keys() - rows.keys()),
            }
        )
        self._rows, self._requests = rows, []


def _readable(key, row):
    columns, found = schema.metadata.tables[key.partition("[")[0]].c, dict(row)
    for name, value in row.items():
        if isinstance(value, bytes):
            arrays = from_bytes(value)
            found[name] = {
                part: f"{a.dtype}{a.shape} {hashlib.sha256(a.tobytes()).hexdigest()[:12]}"
                for part, a in arrays.items()
            }
        elif value is not None and isinstance(columns[name].type, sa.JSON):
            found[name] = json.loads(value, object_hook=_comparable, parse_constant=str)
    return found


def _comparable(fields):
    """Remove latency, which varies, and what a scorer extracted, which not every commit stores."""
    return {k: v for k, v in fields.items() if not k.startswith("latency") and "extracted" not in k}


SCENARIOS = {}


def scenario(*kinds):
    """Register a scenario that runs with these kinds of reference, or with all."""

    def add(function):
        for kind in kinds or REFERENCES:
            SCENARIOS[f"{function.__name__.replace('_', ' ')}, {kind}"] = function, kind
        return function

    return add


@scenario()
def quiet(run):
    run.policy(LENGTH, REFUSAL)
    run.warm_up()
    run.rounds(4)


@scenario()
def shift_and_recovery(run):
    run.policy(REFUSAL, lag=14)
    run.warm_up()
    run.rounds(2, candidate=refusing)
    run.rounds(12)


@scenario()
def lasting_shift_and_ack(run):
    run.policy(LENGTH, REFUSAL | {"severity": "ticket"}, lag=6)
    run.warm_up()
    run.rounds(4, candidate=refusing)
    run.command("ack", "bot", "--all")
    run.rounds(5, candidate=refusing)
    run.command("ack", "bot", "--restart")
    run.rounds(2)


@scenario()
def tagged_behavior(run):
    run.policy(LENGTH | {"tags": ["rare"]}, REFUSAL | {"tags": ["common"]}, lag=6)
    run.warm_up()
    run.rounds(1 if run.kind == "past" else 6, candidate=refusing)


@scenario("past")
def one_of_two_fires(run):
    """The other behavior goes on, and so does the banking of replies."""
    tagged_behavior(run)
    run.rounds(5, candidate=refusing)


@scenario()
def vector_behavior(run):
    run.policy({"scorer": "text", "epsilon": 0.05}, lag=4)
    run.warm_up()
    run.rounds(4, candidate=refusing)


@scenario()
def call_budget(run):
    run.policy(LENGTH, budget={"calls": 75 if run.kind == "recorded" else 150})
    run.rounds(9)
    run.now += 86400
    run.rounds(2)


@scenario("live")
def token_budget(run):
    run.policy(LENGTH, budget={"tokens": 1800}, generation={"max_tokens": 40})
    run.rounds(8)


@scenario("recorded")
def baseline_runs_out(run):
    run.policy(LENGTH, baseline=70)
    run.rounds(9)


@scenario("recorded")
def baseline_refilled(run):
    run.policy(LENGTH, baseline=20)
    run.rounds(6)
    run.command("record", run.path, "--pairs", 100)
    run.rounds(3)


@scenario()
def pause(run):
    run.policy(LENGTH)
    run.warm_up()
    run.command("pause", "bot", "--for", "150s")
    run.rounds(4)
    run.command("pause", "bot", "--for", "1h")
    run.rounds(1)
    run.command("pause", "bot", "--for", "0")
    run.rounds(1)


@scenario()
def no_text_in_alerts(run):
    run.policy(REFUSAL, privacy={"text_in_alerts": False})
    run.warm_up()
    run.rounds(3, candidate=refusing)


@scenario("live")
def no_text_in_store(run):
    run.policy(REFUSAL, privacy={"text_in_store": False})
    run.warm_up()
    run.rounds(3, candidate=refusing)


@scenario("live")
def no_seed(run):
    run.policy(LENGTH, seed=None)
    run.rounds(3)


@scenario()
def errors_on_one_side(run):
    run.policy(LENGTH, FAILED)
    run.warm_up()
    run.rounds(6, candidate=at_times(0.3, failing(500)))
    run.rounds(2, candidate=at_times(0.2, failing(400)))
    run.rounds(2, candidate=at_times(0.3, failing(429)))
    run.rounds(2, candidate=at_times(0.5, filtered))
    run.rounds(2, reference=at_times(0.3, failing(500)))


@scenario("live")
def errors_on_both_sides_and_ties(run):
    run.policy(LENGTH, {"scorer": "text", "epsilon": 0.05}, FAILED)
    run.warm_up()
    for model in at_times(0.3, failing(500)), at_times(0.6, failing(400)), failing(400), usual:
        run.rounds(3, reference=model, candidate=model)


@scenario()
def dead_candidate(run):
    run.policy(LENGTH, budget={"calls": 10_000})
    run.warm_up()
    for model in failing(500), unreachable:
        run.rounds(4, candidate=model)
        run.rounds(2)


@scenario("live")
def dead_reference(run):
    run.policy(LENGTH, FAILED, privacy={"text_in_store": False})
    run.warm_up()
    run.rounds(4, reference=failing(401))
    run.rounds(2, reference=hanging_up)
    run.rounds(2, reference=failing(500), candidate=failing(500))
    run.rounds(2)


@scenario()
def dead_from_the_start(run):
    run.policy(LENGTH, FAILED)
    run.rounds(4, candidate=failing(500))
    run.rounds(2, candidate=at_times(0.5, failing(500)))
    run.warm_up()


@scenario("live", "recorded")
def failed_fires(run):
    run.policy(FAILED | {"epsilon": 0.3}, schedule={"every": "1m", "pairs": 8}, alpha=0.3)
    run.warm_up()
    run.rounds(13, candidate=at_times(0.7, failing(500)))
    run.rounds(20 if run.kind == "live" else 2)


@scenario("live")
def retries_and_a_cache(run):
    """These answers depend on earlier ones, so one request goes at a time."""
    tries = Counter()

    def flaky(rng):
        tries[key := rng.random()] += 1
        return failing(500)(rng) if key < 0.4 and tries[key] % 2 else usual(rng)

    def cached(rng):
        return 200, completion(text := usual(rng)) | {"id": text}

    run.policy(LENGTH, FAILED, sides={"retries": 1, "concurrency": 1}, prompts=PROMPTS[:20])
    run.rounds(3, candidate=flaky)
    run.rounds(2, candidate=cached)
    run.round -= 1  # The restarted daemon is then given the last round's replies again.
    run.rounds(2, candidate=cached)


@scenario()
def scorer_raises(run):
    run.policy(LENGTH, {"name": "own", "scorer": "checks:Brittle", "epsilon": 0.1})
    run.warm_up()
    run.rounds(4, candidate=refusing)
    run.rounds(6, candidate=at_times(0.3, refusing))
    run.rounds(2)


@scenario("live")
def scorer_gives_no_score(run):
    choosy = {"name": "own", "scorer": "checks:choosy", "epsilon": 0.1}
    for behaviors in [choosy], [choosy, LENGTH | {"epsilon": 0.9}]:
        run.policy(*behaviors)
        run.rounds(2, reference=refusing, candidate=refusing)
        run.rounds(3, candidate=at_times(0.3, refusing))
        run.rounds(4, reference=refusing, candidate=refusing)
        run.rounds(1)


@scenario("live", "recorded")
def judge(run):
    behavior = {"scorer": "judge", "endpoint": endpoint("judge"), "rubric": "Is it kind?"}
    run.policy(behavior | {"epsilon": 0.1}, budget={"calls": 10_000})
    run.rounds(2, judge=grading)
    run.rounds(2, judge=at_times(0.2, usual, grading))
    run.rounds(4, judge=failing(500))
    run.rounds(2, judge=grading)


@scenario("past")
def change_undone(run):
    run.policy(LENGTH)
    run.warm_up()
    for epsilon in 0.2, 0.1:
        run.policy(LENGTH | {"epsilon": epsilon})
        run.rounds(2)


def play(name):
    """Return a scenario's steps, played with whichever `monitor` this process has imported."""
    function, kind = SCENARIOS[name]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        run = Run(folder, stack.enter_context(closing(Database(folder / "state"))), kind)
        new_rng = np.random.default_rng
        for target, pinned in {
            f"{connections.__name__}.Connections.post": lambda _, sent: run.respond(sent),
            "socket.getaddrinfo": _no_network,
            "time.time": lambda: run.now,
            "secrets.randbits": random.Random(0).getrandbits,
            "numpy.random.default_rng": lambda seed=None: new_rng(0 if seed is None else seed),
        }.items():
            stack.enter_context(patch(target, pinned, create=True))
        try:
            function(run)
        except Exception:
            run.steps.append({"crash": traceback.format_exc()})
        return json.dumps(run.steps).replace(str(folder), "FOLDER")


def _no_network(host, *_, **__):
    raise AssertionError(f"a request for {host} went past the scripted endpoints")


def work(tree, *names):
    """Print a line of JSON for each scenario."""
    assert Path(monitor.__file__).is_relative_to(tree), monitor.__file__
    for name in names:
        with redirect_stdout(io.StringIO()):
            steps = play(name)
        print(steps, flush=True)


def python(tree, *words, **keys):
    """Start Python with the `monitor` and `tests` of that tree, and the benchmarks of this one."""
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    env |= {"PYTHONPATH": os.pathsep.join(map(str, [tree, ROOT])), "PYTHONHASHSEED": "0"}
    command = [sys.executable, *map(str, words)]
    return subprocess.Popen(command, cwd=tree, env=env, stdout=subprocess.PIPE, text=True, **keys)


def unpack(commit, folder):
    command = ["git", "archive", commit, "monitor", "policies", "tests"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command, cwd=ROOT))) as archive:
        archive.extractall(folder, filter="data")


def differences(theirs, ours, place):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs | ours):
            both = theirs.get(key, MISSING), ours.get(key, MISSING)
            yield from differences(*both, f"{place}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list):
        for index, both in enumerate(zip_longest(theirs, ours, fillvalue=MISSING)):
            yield from differences(*both, f"{place}[{index}]")
    elif theirs != ours:
        yield f"{place}: {theirs!r:.300} there, {ours!r:.300} here"


def compare(theirs, ours):
    """List every difference, in the order of the steps. A new column does not count as one."""
    for side, steps in ("there", theirs), ("here", ours):
        if crash := steps[-1].get("crash"):
            yield f"the scenario crashed {side}:\n{crash}"
            return
    old_rows, new_rows = {}, {}
    for old, new in zip(theirs, ours, strict=True):
        changed = [step["rows"] for step in (old, new)]
        old_rows |= changed[0]
        new_rows |= changed[1]
        yield from differences(old["requests"], new["requests"], f"{old['step']}: requests")
        for key in sorted(changed[0] | changed[1]):
            x, y = old_rows.get(key), new_rows.get(key)
            y = {column: y.get(column, MISSING) for column in x} if x and y else y
            yield from differences(x, y, f"{old['step']}: {key}")


def summary(steps):
    """Count rounds, pairs, epochs and alerts, to show that a scenario does what its name says."""
    rows = {key: row for step in steps for key, row in step.get("rows", {}).items()}

    def table(name):
        return [row for key, row in rows.items() if row and key.startswith(f"{name}[")]

    alerts = (a["kind"] + " (resolved)" * bool(a["resolved_at"]) for a in table("alerts"))
    sizes = (len(table(name)) for name in ("rounds", "pairs", "epochs"))
    return *sizes, ", ".join(dict.fromkeys(alerts)) or "none"


def main():
    options, found = arguments(__doc__, against="HEAD", only=""), {}
    with ExitStack() as stack:
        other = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        unpack(options.against, other)
        names = [name for name in SCENARIOS if options.only in name]
        if not names:
            sys.exit(f"no scenario has {options.only!r} in its name")
        code = "import sys, benchmarks.equivalence as e; e.work(*sys.argv[1:])"
        workers = [
            stack.enter_context(python(tree, "-c", code, tree, *names)) for tree in (other, ROOT)
        ]
        columns = "scenario", "rounds", "pairs", "epochs", "alerts", f"against {options.against}"
        table = Table("equivalence", *columns)
        for name in names:
            lines = [worker.stdout.readline() for worker in workers]
            if not all(lines):
                sys.exit(f"a process ended in the scenario {name!r}")
            theirs, ours = map(json.loads, lines)
            if first := next(compare(theirs, ours), None):
                found[name] = first
            table.row(name, *summary(ours), "DIFFERS" if first else "same")
    for name, first in found.items():
        print(f"\n{name}: {first}")
    sys.exit(1 if found else 0)


if __name__ == "__main__":
    main()
