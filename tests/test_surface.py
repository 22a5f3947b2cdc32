"""Programs that were written against a release keep working. docs/api.md has the promise."""

import ast
import asyncio
import inspect
import pkgutil
import re
import subprocess
import sys
from collections import Counter
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from apscheduler.schedulers.asyncio import AsyncIOScheduler

import monitor
from monitor.aliases import ALIASES
from monitor.audit.experiment import load_experiment
from tests.released import surface
from tests.support import play, status_of, wait_for, write_policy

ROOT = Path(__file__).parents[1]
RELEASED = (ROOT / "tests/released/surface.txt").read_text().splitlines()
# How the stages of a round talk to each other, which no doc, benchmark or export ever named.
PLUMBING = re.compile(
    r"monitor\.(audit\.play:(Draft|Player|ask|play_here|weigh)\b"
    r"|cluster\.actors:Worker\.(ask|prepare|weigh)\(|cluster\.player:RemotePlayer\.play\("
    r"|store\.rounds:RoundResult\()"
)


def accepts(now, released):
    """Whether every call that fitted the released parameters fits today's."""

    def positional(parameters):
        return [own.rstrip("=") for own in parameters if "*" not in own]

    def name(own):
        return own.rstrip("*=")

    old = positional(released)
    required = {name(own) for own in now if own[0] != "*" and own[-1] != "="}
    return (
        positional(now)[: len(old)] == old
        and set(map(name, released)) <= set(map(name, now))
        and required <= {name(own) for own in released if own[-1] != "="}
    )


def problem_with(line):
    path, called, released = line.removesuffix(")").partition("(")
    module, _, dotted = path.partition(":")
    name, _, member = dotted.partition(".")
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
        if is_dataclass(found) and member in {own.name for own in fields(found)}:
            return None
        found = getattr(found, member) if member else found
    except (ImportError, AttributeError) as error:
        return f"{line}: {error}"
    if not called:
        return None
    now, released = surface.parameters(found), released.split(", ") if released else []
    if member and released[:1] == ["self"]:
        now, released = now[1:], released[1:]
    return None if accepts(now, released) else f"{line}: is now {inspect.signature(found)}"


def test_released_python_keeps_its_paths_and_signatures():
    lines = [line for line in RELEASED if line.startswith("monitor") and not PLUMBING.match(line)]
    problems = "\n".join(filter(None, map(problem_with, lines)))
    assert len(lines) > 1000 and not problems, problems


def test_released_commands_flags_routes_metrics_and_keys_remain():
    released = {line for line in RELEASED if not line.startswith("monitor")}
    assert {line.split()[0] for line in released} == {"command", "route", "metric", "key"}
    assert not released - surface.others()


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ("a b= c*= d*=", True),
        ("a= b= c= d=", True),
        ("b= a= c*=", False),
        ("a b c*=", False),
        ("a b*= c*=", False),
        ("a b=", False),
        ("a b= c*= d*", False),
    ],
)
def test_what_counts_as_the_same_signature(now, fits):
    assert accepts(now.split(), ["a", "b=", "c*="]) is fits


def test_the_page_lists_what_the_package_exports():
    section = (ROOT / "docs/api.md").read_text().split("| name | what it is |")[1].split("\n\n")[0]
    names = re.findall(r"`(\w+)", "".join(re.findall(r"^\|[^|]+", section, re.M)))
    assert sorted(names) == sorted(monitor.__all__)


def test_the_project_uses_no_old_path():
    """The one exception runs on older commits too."""
    files = [
        file for part in ("monitor", "tests", "benchmarks") for file in ROOT.glob(f"{part}/**/*.py")
    ]
    members = {old.rpartition(".")[2].rstrip("()") for old in ALIASES if ":Experiment." in old}
    used = set()
    for file in (file for file in files if file.name not in ("aliases.py", "test_surface.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("monitor."):
                module = node.module.removeprefix("monitor.")
                paths = [f"{module}{mark}{own.name}" for own in node.names for mark in ".:"]
                used |= {(file.name, path) for path in {module, *paths} & ALIASES.keys()}
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "experiment":
                used |= {(file.name, name) for name in {node.attr} & members}
    assert used == {("equivalence.py", "audit.round:register")}


def test_old_paths_work_as_a_programs_first_import():
    program = (
        "import monitor.daemon.duty as old, pickle\n"
        "from monitor.daemon import followup, leader\n"
        "from monitor.audit.replays import ReplayGuard\n"
        "assert old is leader and old.Duty is leader.Leader and followup.follow_up\n"
        "assert type(pickle.loads(pickle.dumps(ReplayGuard()))) is ReplayGuard\n"
        "assert not hasattr(old, 'Nothing')\n"
    )
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_program_written_against_the_first_release(database, server, tmp_path):
    from monitor.audit.finding import since_onset

    from monitor.audit.asking import open_sides
    from monitor.audit.round import register, run_round
    from monitor.daemon.pacing import Pace
    from monitor.daemon.runner import Runner, Shared
    from monitor.domain.text import sniff_encoding

    experiment = load_experiment(write_policy(tmp_path, server(), server(lambda _: "longer")))
    assert register(database, experiment) == "first run"
    assert experiment.fingerprint == status_of(database).epoch.fingerprint
    assert experiment.same_as(experiment) and experiment.missing_secrets(routes=False) == []
    assert (experiment.bank_source, experiment.notifiers()) == (None, {})
    assert "shiftwatch record" in experiment.empty_bank_advice()
    assert experiment.baseline_source().startswith("recorded/bot/")
    assert experiment.limits()["round_seconds"] == 1 and len(experiment.remotes()) == 2
    assert list(experiment.new_test(0).evidence) == [b.name for b in experiment.fresh_behaviors()]

    async def run():
        async with open_sides(experiment) as sides:
            result = await run_round(database, experiment, sides)
        (scheduler := AsyncIOScheduler(timezone="UTC")).start()
        shared = Shared(database, scheduler, open_sides, lambda: None, Counter())
        runner = Runner(experiment, shared, Pace())
        await asyncio.to_thread(wait_for, lambda: status_of(database).epoch.rounds > 1)
        await runner.stop()
        return result

    result = asyncio.run(run())
    assert (len(result.pairs), result.empty, result.error, result.flawed) == (16, False, None, 0)
    assert result.evidence["length"].pairs == 16 and result.state
    epoch = play(database, experiment).epoch
    with database.read() as connection:
        rows = since_onset(connection, "bot", epoch, epoch.behaviors[0], limit=5)
    assert [row.position for row in rows] == list(range(epoch.pairs - 4, epoch.pairs + 1))
    assert sniff_encoding(head="a,b".encode("utf-16-be")) == "utf-16-be"


def test_a_round_that_fires_says_since_when_replies_are_tainted(database, server, tmp_path):
    from monitor.audit.asking import open_sides
    from monitor.audit.round import register, run_round

    experiment = load_experiment(write_policy(tmp_path, server(), server(lambda _: "longer")))
    register(database, experiment)

    async def run():
        async with open_sides(experiment) as sides:
            return [await run_round(database, experiment, sides) for _ in range(5)]

    results = asyncio.run(run())
    (fired,) = (result for result in results if result.alerts)
    assert [result for result in results if result.tainted_since] == [fired]
    assert fired.tainted_since < fired.finished_at
