"""This module starts real PostgreSQL, nginx and Ray on loopback."""

import itertools
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests import ROOT
from tests.support import free_port, wait_for


def program(*names):
    """Return the first of these programs that is installed. Without one, a test is skipped, or
    fails in CI."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    tool_folders = ROOT / ".tools/bin", ROOT / ".tools/llama/bin"
    path = os.pathsep.join(map(str, [*os.get_exec_path(), *tool_folders, "/usr/sbin", *postgres]))
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    stop(f"{names[0]} is not installed; run .ci/tools")


def _processes():
    """Return each process's id, parent and command line."""
    lines = subprocess.check_output(["ps", "-eo", "pid=,ppid=,args="], text=True).splitlines()
    return [(int(a), int(b), c) for a, b, c in (line.split(None, 2) for line in lines)]


def descendants(pid):
    """Return the command lines of a process's descendants, by process id."""
    found, table = {}, _processes()
    while new := {p: c for p, parent, c in table if parent in {pid, *found} and p not in found}:
        found |= new
    return found


def kill_tree(process):
    for pid in [process.pid, *descendants(process.pid)]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


class PostgresServer:
    PASSWORD = "hunter2-secret"

    def __init__(self):
        self._bin = Path(program("initdb")).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._port, self._numbers = free_port(), itertools.count()
        self._as = {"user": "nobody" if os.geteuid() == 0 else None, "cwd": self._folder}
        (self._folder / "password").write_text(self.PASSWORD)
        if self._as["user"]:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
        flags = "-D data -U watch --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [self._bin / "initdb", *flags.split()], check=True, capture_output=True, **self._as
        )

    def url(self, name="postgres"):
        return f"postgresql://watch:{self.PASSWORD}@127.0.0.1:{self._port}/{name}"

    def new_database(self):
        name = f"state{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "-p", str(self._port)], stderr=log, **self._as
            )

        def answers():
            if self.process.poll() is not None:  # The killed server's processes were still there.
                return self.start()
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return self

        return wait_for(answers)

    def kill(self):
        kill_tree(self.process)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self._folder)


@contextmanager
def nginx(folder, upstream, *directives):
    """Yield the URL of a reverse proxy, which has nginx's defaults but for the `directives`."""
    port, config = free_port(), Path(tempfile.mkdtemp(dir=folder)) / "nginx.conf"
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    config.write_text(
        "daemon off; master_process off; pid pid; events {} http { access_log off; "
        + "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
        + f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; "
        + "".join(f"{directive}; " for directive in directives)
        + "} } }"
    )
    command = [program("nginx"), "-p", config.parent, "-c", config, "-e", "errors"]

    def listens():
        assert process.poll() is None, (config.parent / "errors").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command) as process:
        try:
            wait_for(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


# `ray start` joins no second node while every address is kept on loopback.
_START_RAY = """
import json, pathlib, signal, sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for node in json.loads(sys.argv[1]):
    cluster.add_node(**node)
pathlib.Path(sys.argv[2]).write_text(cluster.address)
signal.pause()
"""


class RayCluster:
    """A `RayCluster` has a node for each of the given resources. The first node is the head."""

    def __init__(self, *nodes):
        self._folder = Path(tempfile.mkdtemp(prefix="ray-"))
        self._nodes = nodes
        self.env = os.environ | {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # This keeps every address on loopback.
            "RAY_USAGE_STATS_ENABLED": "0",
            # Otherwise, workers take minutes to start on a busy machine.
            "RAY_worker_niceness": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(self._folder),
            "HOME": str(self._folder),
            "http_proxy": f"http://127.0.0.1:{free_port()}",
            "no_proxy": "127.0.0.1,localhost",
        }
        # Without this file, Ray asks cloud metadata services where it is, even with statistics off.
        (self._folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")

    def __enter__(self):
        shared = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        head = {"include_dashboard": False}
        nodes = [shared | (head if n == 0 else {}) | node for n, node in enumerate(self._nodes)]
        command = [sys.executable, "-c", _START_RAY, json.dumps(nodes), self._folder / "address"]
        with (self._folder / "log").open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)

        def started():
            assert self.process.poll() is None, (self._folder / "log").read_text()
            return (self._folder / "address").exists() and (self._folder / "address").read_text()

        try:
            self.address = wait_for(started)
        except BaseException:
            self.__exit__()
            raise
        return self

    def workers(self):
        """Return the process ids of shiftwatch's workers."""
        found = descendants(self.process.pid).items()
        return [pid for pid, command in found if command.startswith("ray::Worker")]

    def __exit__(self, *_):
        kill_tree(self.process)
        shutil.rmtree(self._folder, ignore_errors=True)
