import os

# Several test processes share the cores, so none may spread over all of them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gc
import json
import random
import shutil
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

from monitor.cli.main import main
from monitor.daemon.logs import configure_logs
from monitor.endpoints.http import remote
from monitor.policy.loaded import load_policy
from monitor.store import epochs, queue
from monitor.store.database import Database
from tests import ROOT
from tests.support import FakeServer, write_policy
from tests.support.scripted import BY_TAG, MIDNIGHT, UNUSED, Stage, answering, tagged_prompts
from tests.support.services import PostgresServer
from tests.support.traffic import Feed, traffic_policy

_POSTGRESQL = pytest.param("postgresql", marks=pytest.mark.services)
_DAY_SECONDS, _LONGEST_TEST_SECONDS = 86_400, 30

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Keep the garbage collector away from all that is imported. Walking it would stop every thread
    for longer than some tests' deadlines."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _children_at_full_priority():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "tests/support/full_priority"), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _fixed_seeds():
    """Seed what shiftwatch draws at random when a policy has no `seed`, so that no test fails by
    chance. Draws still differ from one another within a test."""
    rng, new_generator = random.Random(0), np.random.default_rng
    secrets = SimpleNamespace(randbits=rng.getrandbits, token_bytes=rng.randbytes)

    def default_rng(seed=None):
        return new_generator(rng.getrandbits(62) if seed is None else seed)

    with pytest.MonkeyPatch.context() as patch:  # A test may undo its `monkeypatch`.
        patch.setattr(epochs, "secrets", secrets)
        patch.setattr(queue, "secrets", secrets)
        patch.setattr(np.random, "default_rng", default_rng)
        yield


@pytest.fixture(autouse=True)
def _within_one_day():
    """Wait for midnight UTC if it is near, since budgets and daily counts start again then."""
    if (left := -time.time() % _DAY_SECONDS) < _LONGEST_TEST_SECONDS:
        time.sleep(left)


@pytest.fixture(autouse=True)
def _plain_logs():
    """Configure the logs as `run` does, whichever test came before."""
    configure_logs("json", "info")


@pytest.fixture
def server():
    """Yield a function that starts fake servers, which stop with the test."""
    with ExitStack() as stack:
        yield lambda *args, **keys: stack.enter_context(FakeServer(*args, **keys))


@pytest.fixture
def patient_connections(monkeypatch):
    """Lift the limit on connecting, which is half of an endpoint's `timeout`. A short `timeout`
    then ends a request as a timeout, however busy the machine is."""
    post = remote.Post
    monkeypatch.setattr(remote, "Post", lambda *fields: post(*fields[:-1], 60.0))


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


def pytest_generate_tests(metafunc):
    """Give a test with the marker `both_stores` its `database` once of each kind."""
    if "database" in metafunc.fixturenames and metafunc.definition.get_closest_marker(
        "both_stores"
    ):
        metafunc.parametrize("database", ["sqlite", _POSTGRESQL], indirect=True)


@pytest.fixture(scope="session")
def empty_state(tmp_path_factory):
    """Return a folder with a new SQLite state, which is quicker to copy than to migrate again."""
    folder = tmp_path_factory.mktemp("empty") / "state"
    Database(folder).close()
    return folder


@pytest.fixture
def database(request, tmp_path):
    location = tmp_path / "state"
    if getattr(request, "param", None) == "postgresql":
        location = request.getfixturevalue("postgres").new_database()
    elif not location.exists():
        shutil.copytree(request.getfixturevalue("empty_state"), location)
    with closing(Database(location)) as database:
        yield database


@pytest.fixture
def staged(database, tmp_path):
    """Return a function that makes a `Stage` on 100 prompts in 10 tags. Each stage goes on from the
    one before, as after a restart."""
    made = []

    def make(reference=UNUSED, behaviors=(BY_TAG,), script=None, candidate=UNUSED, **keys):
        schedule = {"every": 1800, "pairs": 32, "follow_up": keys.pop("follow_up", 0)}
        keys = {"schedule": schedule, "behaviors": list(behaviors), **keys}
        keys["prompts"] = keys.get("prompts") or tagged_prompts(tmp_path, 100, 10)
        loaded = load_policy(write_policy(tmp_path, reference, candidate, **keys))
        now = made[-1].now if made else MIDNIGHT
        made.append(Stage(database, loaded, script or answering(), len(made), now))
        return made[-1]

    return make


@pytest.fixture
def fed(database, tmp_path):
    """Return a function that makes a `Feed`. Each feed goes on from the one before, as after a
    restart."""
    made = []

    def make(mode, behaviors=None, script=None, **keys):
        path = traffic_policy(tmp_path, mode, behaviors, **keys)
        loaded = replace(load_policy(path), queue_secret="token")
        made.append(Feed(database, loaded, script, now=made[-1].now if made else MIDNIGHT))
        return made[-1]

    return make


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*arguments, status=None):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        finished = Finished(stop.value.code, *capsys.readouterr())
        assert "Traceback" not in finished.err, finished.err
        assert status in (None, finished.status), finished.out + finished.err
        return finished

    return run
