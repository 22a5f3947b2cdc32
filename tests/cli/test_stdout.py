"""These tests check that standard output holds a command's results, whatever else writes to it."""

import json
import subprocess
import sys

import pytest

from monitor.cli.main import main
from monitor.policy.loaded import load_policy
from tests.support import play, write_policy

NOISY = """
import atexit, ctypes, os, subprocess, sys

def noise():
    print("python noise")
    print("noise past the redirection", file=sys.__stdout__)
    subprocess.run(["echo", "subprocess noise"])
    ctypes.CDLL(None).puts(b"buffered C noise")

noise()
atexit.register(os.write, 1, b"noise at exit")

def score(prompt, reply):
    noise()
    return 1

def answer(prompt):
    noise()
    return "ok"
"""
NOISES = "python", "past the redirection", "subprocess", "buffered C", "at exit"


def shiftwatch(folder, *words):
    command = [sys.executable, "-m", "monitor", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.fixture
def noisy(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    (tmp_path / "run.jsonl").write_text('{"id": 1, "prompt": "Hi?", "reply": "ok"}\n')
    side = {"api": "python", "call": "noisy:answer"}
    write_policy(tmp_path, side, side, behaviors=[{"scorer": "noisy:score"}], prompts=["Hi?"])
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "check bot.yaml --probe",
        "gate bot.yaml --max-pairs 4",
        "score run.jsonl --scorer noisy:score",
    ],
)
def test_json_output_is_one_value(noisy, command):
    done = shiftwatch(noisy, *command.split(), "--json")
    assert json.loads(done.stdout), done.stderr
    assert all(noise in done.stderr for noise in NOISES)


@pytest.mark.slow
def test_a_gates_markdown_is_only_that(noisy):
    done = shiftwatch(noisy, "gate", "bot.yaml", "--max-pairs", 4, "--markdown", "/dev/stdout")
    assert done.stdout.lower().count("undecided") >= 2 and "noise" not in done.stdout
    assert "undecided" not in done.stderr.lower()


@pytest.mark.slow
def test_an_export_still_goes_to_standard_output(database, server, tmp_path):
    play(database, load_policy(write_policy(tmp_path, server(), server())))
    done = shiftwatch(tmp_path, "export", "bot", "--state", database.location)
    assert len([json.loads(line) for line in done.stdout.splitlines()]) == 16


def test_a_caller_gets_its_standard_output_back(capfd):

    with pytest.raises(SystemExit):
        main(["init", "--list", "--json"])
    subprocess.run(["echo", "afterwards"], check=True)
    printed = capfd.readouterr().out
    assert json.loads(printed.removesuffix("afterwards\n")) and printed.endswith("afterwards\n")
