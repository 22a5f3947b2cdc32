import os

# Several test processes share the cores, so none may spread over all of them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import json
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import pytest
from hypothesis import settings

from monitor.cli.main import main
from monitor.daemon.logs import configure_logs
from monitor.policy.loaded import load_policy
from monitor.store.database import Database
from tests.support import FakeServer, write_policy
from tests.support.scripted import BY_TAG, MIDNIGHT, UNUSED, Stage, answering, tagged_prompts
from tests.support.services import PostgresServer
from tests.support.traffic import Feed, traffic_policy

_POSTGRESQL = pytest.param("postgresql", marks=pytest.mark.services)

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _plain_logs():
    """Configure the logs as `run` does, whichever test came before."""
    configure_logs("json", "info")


@pytest.fixture
def server():
    """Yield a function that starts fake servers, which stop with the test."""
    with ExitStack() as stack:
        yield lambda *args, **keys: stack.enter_context(FakeServer(*args, **keys))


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


@pytest.fixture
def database(request, tmp_path):
    location = tmp_path / "state"
    if getattr(request, "param", None) == "postgresql":
        location = request.getfixturevalue("postgres").new_database()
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

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        finished = Finished(stop.value.code, *capsys.readouterr())
        assert "Traceback" not in finished.err, finished.err
        return finished

    return run
