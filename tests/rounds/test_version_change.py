"""These tests change the name that a server reports for its model."""

import pytest

from monitor.domain.messages import Reply
from tests.support.scripted import HISTORY, UNUSED


def reporting(name, share=1.0):
    def script(_, rng):
        model = name if rng.random() < share else "m-0414"
        return Reply("42", model=model, fingerprint=str(rng.random()), id=str(rng.random()))

    return script


@pytest.mark.parametrize("reference", [HISTORY, UNUSED])
@pytest.mark.parametrize("share", [1.0, 0.2])
def test_a_lasting_new_name_is_a_ticket_until_it_is_rolled_back(staged, reference, share):
    assert not staged(reference, script=reporting("m-0414")).play(5).alerts
    stage = staged(reference, script=reporting("m-0414"))
    stage.candidate.script = reporting("m-0901", share)
    (alert,) = stage.play(8).alerts
    assert (alert.kind, alert.severity) == ("version_change", "ticket")
    assert "the candidate now reports the model m-0901" in alert.summary
    assert "in place of m-0414" in alert.summary and stage.status.state == "watching"
    stage.candidate.script = reporting("m-0414")
    stage.play(4)
    assert not stage.status.firing


def test_a_name_that_passes_is_no_change(staged):
    stage = staged(HISTORY, script=reporting("m-0414"))
    for name in ("m-0414", "fallback", "m-0414", "m-0414", None, None) * 2:
        stage.candidate.script = reporting(name)
        assert not stage.play(1 if name == "fallback" else 5).alerts


def test_an_acknowledged_name_is_the_usual_one(staged, cli, tmp_path):
    stage = staged(HISTORY, script=reporting("m-0414"))
    stage.play(2)
    stage.candidate.script = reporting("m-0901")
    stage.play(2)
    state = "--state", tmp_path / "state"
    assert "m-0901" in cli("status", *state, status=0).out
    cli("ack", "bot", *state, status=0)
    assert not stage.status.firing and not stage.play(4).alerts and stage.status.epoch.number == 1
    stage.candidate.script = reporting("m-0414")
    assert [alert.kind for alert in stage.play(2).alerts] == ["version_change"]


def test_asking_for_another_model_is_no_change(staged):
    staged(HISTORY, script=reporting("m-0414")).play(2)
    stage = staged(HISTORY, script=reporting("n-0901"), candidate=UNUSED | {"model": "n"})
    assert not stage.play(4).alerts


def test_an_edit_of_the_settings_does_not_accept_a_new_name(staged):
    staged(HISTORY, script=reporting("m-0414")).play(2)
    stage = staged(HISTORY, script=reporting("m-0901"), generation={"max_tokens": 9})
    assert [alert.kind for alert in stage.play(2).alerts] == ["version_change"]
