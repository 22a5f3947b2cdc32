"""These tests run the basic commands, and check their output and exit statuses."""

import io
import json
import logging
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from monitor.daemon.logs import configure_logs
from monitor.policy.loaded import load_policy
from tests import ROOT
from tests.support import Answer, dead_endpoint, play, write_policy


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "monitor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "replay" in done.stdout and " torch" not in done.stderr


def test_init_passes_check_and_overwrites_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("init").status == 0
    checked = cli("check", ".", "--json")
    assert checked.status == 0 and checked.json["policies"][0]["warnings"] == []
    assert cli("init").status == 2


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_bad_policy_exits_with_2(cli, tmp_path, command):
    path = write_policy(tmp_path, dead_endpoint(), dead_endpoint(), alfa=0.1)
    done = cli(command, path)
    assert done.status == 2 and f"{path}:" in done.err and "did you mean 'alpha'" in done.err


def test_a_missing_key_warns_in_check_and_stops_run(cli, tmp_path):
    path = write_policy(tmp_path, dead_endpoint(api_key_env="NO_SUCH_KEY"), dead_endpoint())
    checked, ran = cli("check", path), cli("run", path)
    assert (checked.status, ran.status) == (0, 2)
    assert "NO_SUCH_KEY" in checked.out and "NO_SUCH_KEY" in ran.err


def test_probe_estimates_tokens_and_finds_a_dead_side(cli, server, tmp_path):
    path = write_policy(tmp_path, server(), dead_endpoint(), schedule={"every": "1h", "pairs": 10})
    done = cli("check", path, "--probe", "--json")
    probe = done.json["policies"][0]["probe"]
    assert done.status == 4 and "connection" in probe["candidate"]["error"]
    assert probe["reference"]["prompt_tokens_per_day"] == 24 * 10 * 10


@pytest.mark.parametrize("shift", [0, 1])
def test_replay_of_numbers(cli, tmp_path, shift):
    scores = np.random.default_rng(0).normal([0, shift], size=(300, 2))
    path = tmp_path / "pairs.csv"
    np.savetxt(path, scores, delimiter=",", header="reference,candidate", comments="")
    done = cli("replay", path, "--shuffle", "--json")
    assert (done.status, done.json["shifted"], done.json["pairs"]) == (shift, bool(shift), 300)
    assert done.json["mean_candidate"] == pytest.approx(scores[:, 1].mean())


def test_replay_of_texts(cli, tmp_path):
    path = tmp_path / "pairs.jsonl"
    path.write_text((json.dumps({"reference": "Step 1", "candidate": "No"}) + "\n") * 60)
    done = cli("replay", path, "--scorer", "regex", "--option", "pattern=Step")
    assert done.status == 1 and "Shift found" in done.out
    unscored = cli("replay", path)
    assert unscored.status == 2 and f"{path}:1" in unscored.err and "--scorer" in unscored.err
    assert "has no `expected`" in cli("replay", path, "--scorer", "match").err


def test_status_without_a_state_creates_none(cli, tmp_path):
    assert cli("status", "--state", tmp_path / "none").status == 2
    assert not (tmp_path / "none").exists()


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    files = (p for p in (ROOT / "monitor").rglob("*") if p.is_file() and p.suffix != ".pyc")
    assert {path.relative_to(ROOT).as_posix() for path in files} <= packed
    assert "monitor/cli/shipped/starter.yaml" in packed


def test_replay_of_vectors_with_a_plot(cli, tmp_path):
    rows = np.random.default_rng(0).normal([[0], [1]], size=(100, 2, 3)).tolist()
    path = tmp_path / "pairs.jsonl"
    path.write_text("\n".join(json.dumps({"reference": x, "candidate": y}) for x, y in rows))
    assert cli("replay", path, "--plot", tmp_path / "plot.png").status == 1
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert cli("replay", path, "--plot", tmp_path / "plot.doc").status == 2


def test_logs_follow_standard_error_when_it_is_replaced(capsys, monkeypatch):
    with monkeypatch.context() as patch, io.StringIO() as earlier:
        patch.setattr(sys, "stderr", earlier)
        configure_logs("json", "info")
    logging.getLogger("matplotlib").warning("building the font cache")
    assert json.loads(capsys.readouterr().err)["event"] == "building the font cache"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_scores_near_the_largest_number(cli, database, server, tmp_path):
    (tmp_path / "huge.py").write_text(
        "import sys\ndef score(_, reply):\n"
        "    return sys.float_info.max * (1 if reply.text == 'ok' else -1)\n"
    )
    behaviors = [{"scorer": "huge:score", "epsilon": 0.1}]
    path = write_policy(tmp_path, server(), server(lambda _: "no"), behaviors=behaviors)
    assert play(database, load_policy(path), 3).recent["score"]["reference"][0] > 1e308
    state, scores = ["--state", database.location], tmp_path / "scores.csv"
    (found,) = cli("report", "bot", *state, "--json").json["behaviors"]
    assert found["moved"] == "down" and found["change"] < -1e308
    cli("export", "bot", "--behavior", "score", "--out", scores, *state)
    assert cli("replay", scores, "--json").json["mean_candidate"] < -1e308


def test_calibrate_a_file(cli, tmp_path):
    scores = np.random.default_rng(0).random((2000, 2)) < [0.1, 0.13]
    path = tmp_path / "pairs.csv"
    np.savetxt(path, scores, "%d", ",", header="reference,candidate", comments="")
    result = cli("calibrate", path, "--shift", 0.4, "--json").json
    assert 0.03 < result["epsilon"] < 0.08 and result["bins"] == [0.5]
    assert 10 < result["pairs_needed"] < 100
    np.savetxt(path, scores[:50], "%d", ",", header="reference,candidate", comments="")
    few = cli("calibrate", path)
    assert few.status == 2 and "too few" in few.err


def test_calibrate_names_the_direction_that_its_epsilon_holds_for(cli, tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text("reference,candidate\n" + "0,1\n1,1\n" * 100)
    assert "direction: down" in cli("calibrate", path, "--direction", "down", "--shift", 0.7).out


def test_calibrate_a_policy(cli, server, tmp_path):
    path = write_policy(tmp_path, server(), server())
    result = cli("calibrate", path, "--pairs", 200, "--shift", 0.9, "--json").json
    assert result["distance"] == 0 < result["behaviors"]["length"]["epsilon"] < 0.03


@pytest.mark.parametrize("habit", ["rejects", "ignores"])
def test_probe_notices_the_wrong_name_for_the_token_limit(cli, server, tmp_path, habit):
    rejection = Answer({"error": {"message": "Unsupported parameter: 'max_tokens'"}}, 400)
    odd = server(lambda _: rejection if habit == "rejects" else "word " * 200)
    done = cli(
        "check", write_policy(tmp_path, server(), odd, generation={"max_tokens": 300}), "--probe"
    )
    assert done.out.count("max_tokens_field: max_completion_tokens") == 1


@pytest.mark.parametrize(
    "command",
    [
        "compare runs.csv --reference=a --reference b",
        "compare a.csv b.csv --metric f1 --epsilon 0.1 --metric acc",
        "compare a.csv b.csv --column candidate=a --column candidate=b",
        "compare a.csv b.csv --candidate a --column candidate=b",
        "compare a.csv b.csv --metric a --column score=b",
        "replay pairs.csv --scorer length --scorer refusal",
        "replay pairs.csv --scorer regex --option pattern=a --option pattern=b",
        "gate policy.yaml --out a.csv --out b.csv",
    ],
)
def test_an_option_that_takes_one_value_is_refused_twice(cli, command):
    done = cli(*command.split())
    assert done.status == 2 and "more than once" in done.err


def test_a_switch_may_be_repeated_and_so_may_a_value(cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("--id,b\n1,1\n")
    flags = "--reference", "--id", "--candidate", "b", "--json", "--json"
    assert cli("compare", tmp_path / "pairs.csv", *flags).json["items"] == 1
