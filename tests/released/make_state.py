"""This script saves what a release stores: `python -m tests.released.make_state COMMIT`.

The commit's own code writes one history on SQLite and on PostgreSQL, and says what it reads there.
That goes into a folder beside this file, named for the storage format, which `test_upgrade.py`
picks up. Run this once for each released format, and never edit what it wrote.

| file | holds |
| --- | --- |
| `state/` | the SQLite state folder, with the journal of an `identify` that was cut short |
| `postgresql.sql.xz` | the same history on PostgreSQL, as plain SQL |
| `policies/`, `prompts.jsonl` | the policies |
| `export.jsonl`, `export.csv`, `scores.csv` | exports |
| `known.yaml`, `profiles/` | what `identify` saved |
| `incidents/` | a second state, with histories and open incidents; see `incidents.py` |
| `expected.json` | the release's answers, its next rounds, and the hashes of its migrations |

The history is dated 2020, so it is past every lag, budget day and retention age from the start.
"""

import hashlib
import io
import json
import lzma
import os
import random
import re
import runpy
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import sqlalchemy as sa
import yaml

import monitor
from benchmarks.layouts import load_policy, services
from monitor.cli.main import main
from monitor.store import outbox, schema
from monitor.store.database import Database
from tests.support import Answer, FakeServer, asked, play, write_policy

HERE = Path(__file__).resolve().parent
START = 1_577_880_000.0
WORDS = ["amber", "birch", "cedar", "dune", "elm", "fern", "grove", "héath", "=iris", '"jade",']
IDENTIFY = ["identify", "policies/fired.yaml", "--known", "known.yaml", "--genes", "6"]
IDENTIFY += ["--samples", "2"]
EXPORTS = {
    "export.jsonl": ([], ["--scorer", "length"]),
    "export.csv": ([], ["--scorer", "length"]),
    "scores.csv": (["--behavior", "length"], []),
}
"""Each exported file has its flags for `export` and for `replay`."""


class Models(FakeServer):
    """This server plays every endpoint and receiver.

    A reply follows from the prompt, the model and `round`. The rounds that releases have recorded
    rest on these replies, so a model's replies must never change.
    """

    def __init__(self):
        super().__init__(self._reply)
        self.round = 0

    def _reply(self, body):
        if "messages" not in body:
            return {}
        dice = hashlib.sha256(f"{asked(body)}/{body['model']}/{self.round}".encode()).digest()
        if body["model"] == "changed" and self.round == 2 and dice[-1] < 64:
            return Answer({"error": {"message": "boom"}}, 500)
        count = 2 + dice[0] % 4 + 5 * (body["model"] == "changed")
        return " ".join(WORDS[die % len(WORDS)] for die in dice[1 : 1 + count])


@contextmanager
def scripted_models():
    """A URL is part of the fingerprint, so the policies name a reserved host and no port. The
    server is their proxy, and no name is looked up."""
    look_up = socket.getaddrinfo

    def loopback_only(host, *rest, **keys):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"{host} was not reached through the proxy"
        return look_up(host, *rest, **keys)

    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    with Models() as models, patch("socket.getaddrinfo", loopback_only):
        env |= {"http_proxy": models.url, "no_proxy": "127.0.0.1"}
        with patch.dict(os.environ, env, clear=True):
            yield models


def next_rounds(database, models, name):
    """Play two rounds of a policy in the current folder, and return what they stored."""
    loaded, found = load_policy(Path(f"policies/{name}.yaml").resolve()), []
    for models.round in 101, 102:
        epoch = play(database, loaded).epoch
        pairs = sa.select(schema.pairs).filter_by(policy=name, epoch=epoch.number)
        pairs = pairs.filter_by(round=epoch.rounds).order_by("position")
        with database.read() as connection:
            rows = connection.execute(pairs).all()
        found.append(
            {
                "epoch": epoch.number,
                "round": epoch.rounds,
                "pairs": [
                    f"{r.position} {r.prompt[:8]}: {r.reference['text']} / {r.candidate['text']}"
                    for r in rows
                ],
                "scores": {b.name: [r.scores[b.name] for r in rows] for b in epoch.behaviors},
                "log_wealth": {b.name: b.evidence.log_wealth for b in epoch.behaviors},
            }
        )
    return found


def _endpoint(model, **keys):
    return {"api": "openai", "url": "http://models.invalid/v1", "model": model, **keys}


def _write_policies():
    prompts = ({"prompt": f"Question {n}?", "tags": [f"topic-{n % 2}"]} for n in range(12))
    Path("prompts.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts))
    (folder := Path("policies")).mkdir()
    length = {"scorer": "length", "epsilon": 0.05}
    shared = {
        "prompts": "../prompts.jsonl",
        "schedule": {"every": "1s", "pairs": 8},
        "behaviors": [length],
    }
    routes = [
        {"type": "webhook", "name": name, "url": f"http://hooks.invalid/{name}"}
        for name in ("told", "owed")
    ]
    # Releases differ in whether a key, and how a number in a header, go into the fingerprint.
    keyed = _endpoint("copy", headers={"x-api-key": "not-a-real-key", "x-version": 2})
    vector = {"scorer": "text", "epsilon": 0.05, "per_prompt": False}
    diagnosis = {"known": "../known.yaml", "genes": 6, "samples": 2, "explain": False}
    fired = {"alerts": routes, "diagnosis": diagnosis}
    for name, reference, candidate, keys in [
        ("quiet", _endpoint("usual"), keyed, {"behaviors": [length, vector]}),
        ("fired", _endpoint("usual"), _endpoint("changed", retries=0), fired),
        ("past", {"api": "past", "lag": "24h"}, _endpoint("usual"), {"seed": None}),
        ("recorded", {"api": "recorded"}, _endpoint("usual"), {"budget": {"calls": 1000}}),
    ]:
        write_policy(folder, reference, candidate, name, **shared | keys)


def _run(*words, status=(0, 1)):
    with redirect_stdout(io.StringIO()) as out:
        try:
            main([*map(str, words), "--json"])
        except SystemExit as stop:
            assert stop.code in status, f"{words[0]} exited with {stop.code}"
    return json.loads(out.getvalue() or "null")


def _write_history(state, models, clock):
    def rounds(name, *numbers):
        for models.round in numbers:
            clock.return_value += 60
            status = play(database, load_policy(Path(f"policies/{name}.yaml").resolve()))
        return status

    clock.return_value, models.round = START, 0
    with (
        closing(Database(state)) as database,
        patch("secrets.randbits", random.Random(0).getrandbits),
    ):
        _run("record", "policies/recorded.yaml", "--pairs", 48, "--state", state)
        assert rounds("recorded", 1, 2).banked == 32
        rounds("quiet", 1)
        _run("ack", "quiet", "--restart", "--state", state)
        assert rounds("quiet", 2, 3, 4).state == "watching"
        rounds("past", 1, 2, 3)
        clock.return_value += 86400
        assert rounds("past", 4, 5).banked == 24
        assert rounds("fired", 1, 2, 3, 4, 5).state == "shift"
        with database.write() as connection:
            (told,) = (owed for owed in outbox.next_deliveries(connection) if owed.route == "told")
            outbox.close_delivery(connection, told.id, "delivered")
    models.round = 0
    _run("report", "fired", "--policy", IDENTIFY[1], "--known", "known.yaml", "--state", state)


def _read_history(state, models, clock):
    """Return what the release says of a state, and play further rounds on it."""
    status = _run("status", "--state", state)
    names = [policy["name"] for policy in status]
    said = {"status": status, "report": _run("report", "fired", "--state", state)}
    clock.return_value += 30 * 86400
    with closing(Database(state)) as database:
        said["next"] = {name: next_rounds(database, models, name) for name in names}
    return said


def _save_profiles(scratch):
    """Sample both known models, which are known by their profiles from then on."""
    known = Path("known.yaml")
    known.write_text(yaml.safe_dump({name: _endpoint(name) for name in ("usual", "changed")}))
    _run(*IDENTIFY, "--save-profiles", "profiles", "--state", scratch / "sampling")
    Path("profiles/candidate.json").unlink()
    saved = {path.stem: {"profile": str(path)} for path in Path("profiles").iterdir()}
    known.write_text(yaml.safe_dump(saved))


def _dump(url):
    """Dump the database without comments, settings and psql's commands, which vary by version."""
    pg_dump = Path(services.program("initdb")).resolve().with_name("pg_dump")
    command = [pg_dump, "--inserts", "--no-owner", "--no-privileges", url]
    text = subprocess.check_output(command, encoding="utf-8")
    return re.sub(r"(?m)^((--|SET |\\|SELECT pg_catalog\.set_config).*)?\n", "", text)


def _write_all(scratch):
    """Fill the current folder, and return the name of the storage format."""
    state, new_rng = scratch / "state", np.random.default_rng
    with (
        services.PostgresServer() as postgres,
        scripted_models() as models,
        patch("time.time", return_value=START) as clock,
        patch("numpy.random.default_rng", lambda seed=None: new_rng(0 if seed is None else seed)),
    ):
        _write_policies()
        _save_profiles(scratch)
        url = postgres.new_database()
        _write_history(url, models, clock)
        Path("postgresql.sql.xz").write_bytes(lzma.compress(_dump(url).encode()))
        on_postgresql = _read_history(url, models, clock)

        _write_history(state, models, clock)
        _run(*IDENTIFY, "--budget", 6, "--state", state, status=[4])
        shutil.copytree(state, "state")
        expected = {"identify": _run(*IDENTIFY, "--state", state), "replay": {}}
        for name, (flags, replay_flags) in EXPORTS.items():
            _run("export", "fired", "--out", name, *flags, "--state", state)
            expected["replay"][name] = _run("replay", name, "--epsilon", 0.05, *replay_flags)
        expected |= _read_history(state, models, clock)
        assert on_postgresql.items() <= expected.items(), "the two stores say different things"

    runpy.run_path(str(HERE / "incidents.py"))["write"](Path("incidents").resolve())
    file = Path("state/shiftwatch.db")
    file.with_suffix(".db.xz").write_bytes(lzma.compress(file.read_bytes()))
    file.unlink()
    expected["migrations"] = migration_hashes()
    Path("expected.json").write_text(_as_json(expected))
    return max(expected["migrations"]).partition("_")[0]


def _as_json(value):
    """Return indented JSON, with each list of numbers on one line."""
    text = json.dumps(value, indent=1)
    return re.sub(r"\[\n[-+.,\[\]\de\s]+\]", lambda m: json.dumps(json.loads(m[0])), text) + "\n"


def migration_hashes():
    folder = Path(monitor.__file__).parent / "store/migrations/versions"
    return {
        path.name: hashlib.sha256(path.read_text().encode()).hexdigest()
        for path in sorted(folder.glob("[0-9]*.py"))
    }


def _in_release(scratch):
    assert Path(monitor.__file__).is_relative_to(scratch), monitor.__file__
    (out := scratch / "out").mkdir()
    os.chdir(out)
    target = HERE / _write_all(scratch)
    for path in filter(Path.is_file, out.rglob("*")):
        data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        for local in scratch, HERE.parents[1], sys.prefix:
            assert os.fsencode(local) not in data, f"{path.name} holds the path {local}"
    if target.exists():
        sys.exit(f"{target} exists, and what a release stored must not change")
    shutil.copytree(out, target)
    print(f"Wrote {target}.")


def make(commit):
    """Run this file again, with the commit's `monitor` and the commit's test helpers."""
    command = ["git", "archive", commit, "monitor", "policies", "tests"]
    archive = io.BytesIO(subprocess.check_output(command, cwd=HERE.parents[1]))
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=archive) as files:
        scratch = Path(folder).resolve()
        files.extractall(scratch, filter="data")
        paths = os.pathsep.join(map(str, [scratch, HERE.parents[1]]))
        env = os.environ | {"PYTHONPATH": paths, "XDG_CACHE_HOME": str(scratch / "cache")}
        return subprocess.call([sys.executable, __file__, "--in", scratch], env=env)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--in", folder]:
            _in_release(Path(folder))
        case [commit] if not commit.startswith("-"):
            sys.exit(make(commit))
        case _:
            sys.exit(__doc__)
