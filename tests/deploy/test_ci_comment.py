"""These tests run the example workflow's steps that install shiftwatch and comment on a pull
request."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
import yaml

from tests import ROOT
from tests.support.services import program

WORKFLOW = yaml.safe_load((ROOT / "deploy/ci/github.yaml").read_text())
STEPS = WORKFLOW["jobs"]["gate"]["steps"]
FAKE_GH = """
import argparse, json, os, subprocess, sys
from pathlib import Path

parser = argparse.ArgumentParser()
for name in ("command", "path", "--method", "--field", "--jq"):
    parser.add_argument(name)
for name in ("--silent", "--paginate"):
    parser.add_argument(name, action="store_true")
given, store = parser.parse_args(), Path("comments.json")
comments, on_request = json.loads(store.read_text()), "repos/o/r/issues/7/comments"
if not given.method:
    assert given.path == on_request and "DOWN" not in os.environ
    for start in range(0, len(comments), 30) if given.paginate else [0]:
        page = json.dumps(comments[start : start + 30])
        subprocess.run([os.environ["JQ"], given.jq], input=page, text=True, check=True)
    sys.exit()
body = Path(given.field.removeprefix("body=@")).read_text()
if (given.method, given.path) == ("POST", on_request):
    comments.append({"id": len(comments), "user": {"type": "Bot"}, "body": body})
else:
    assert given.method == "PATCH"
    comments[int(given.path.removeprefix("repos/o/r/issues/comments/"))]["body"] = body
store.write_text(json.dumps(comments))
"""


@pytest.mark.services
def test_each_job_and_policy_updates_its_comment_and_no_other(tmp_path):
    (gh := tmp_path / "gh").write_text(f"#!{sys.executable} -S\n{FAKE_GH}")
    gh.chmod(0o755)
    store, script = tmp_path / "comments.json", next(s for s in STEPS if s.get("id") == "comment")
    others = [{"id": n, "user": {"type": "Bot"}, "body": "Coverage"} for n in range(31)]
    store.write_text(json.dumps(others))
    usual = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "JQ": program("jq"), "NUMBER": "7"}
    usual |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_WORKFLOW": "w", "GITHUB_JOB": "gate"}
    usual |= {"MATRIX": "null", **WORKFLOW["jobs"]["gate"]["env"]}

    def comment(verdict, **env):
        (tmp_path / "verdict.md").write_text(verdict)
        # `shell: bash` runs it like this.
        command = ["bash", "-eo", "pipefail", "-c", script["run"]]
        return subprocess.run(command, cwd=tmp_path, env=usual | env).returncode

    assert script["shell"] == "bash" and comment("first") == 0
    comments = json.loads(store.read_text())
    quoted = {"id": 32, "user": {"type": "User"}, "body": comments[31]["body"]}
    store.write_text(json.dumps([*comments, quoted]))
    keys = ["POLICY", "GITHUB_JOB", "GITHUB_WORKFLOW", "MATRIX"]
    for key in keys:
        assert comment(key, **{key: 'another "one" -->'}) == 0
    assert comment("second") == 0 and comment("third", DOWN="1") != 0
    found = [one["body"].splitlines()[-1] for one in json.loads(store.read_text())]
    assert found == ["Coverage"] * 31 + ["second", "first", *keys]


def test_the_actions_run_on_node_24():
    first = {"actions/checkout": 5, "actions/setup-python": 6, "actions/upload-artifact": 6}
    used = dict(step["uses"].split("@v") for step in STEPS if "uses" in step)
    assert used.keys() == first.keys() and all(int(used[name]) >= first[name] for name in used)


@pytest.mark.parametrize("chosen_index", ["", "https://mirror.example/whl/cu130"])
def test_torch_comes_first_and_from_the_cpu_index_unless_another_is_chosen(tmp_path, chosen_index):
    (pip := tmp_path / "pip").write_text('#!/bin/sh\necho "$@"\n')
    pip.chmod(0o755)
    script = next(step for step in STEPS if step.get("id") == "install")["run"]
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SOURCE": "./shiftwatch"}
    env["TORCH_INDEX_URL"] = chosen_index  # GitHub gives an unset variable as empty text.
    calls = subprocess.check_output(["bash", "-ec", script], env=env, text=True).splitlines()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [torch] = [name for name in project["dependencies"] if name.startswith("torch")]
    index = chosen_index or "https://download.pytorch.org/whl/cpu"
    assert calls[-2:] == [f"install --index-url {index} {torch}", "install ./shiftwatch"]
