"""These tests play vector scorers and forecasts against a history, through real rounds."""

import pytest

from monitor.domain.messages import Reply
from tests.support.scripted import CORRECT, HISTORY, alarms_of, never, recovered

PROMPTS = [f"Q{n}" for n in range(10)]
TEXT = [{"scorer": "text"}]


def coin(heads):
    """Return a script whose two replies have the same overall frequencies at any `heads`."""
    return lambda p, rng: "Heads" if (rng.random() < heads) == (int(p.text[1:]) % 2) else "Tails"


def logprobs(offset):
    def script(prompt, rng):
        first = (
            -0.5
            - int(prompt.text[1:]) / 10
            + offset * (-1) ** int(prompt.text[1:])
            + rng.gauss(0, 0.01)
        )
        return Reply(
            "a", logprobs=(("a", first - 1), ("b", -4.0), ("c", -5.0)), id=str(rng.random())
        )

    return script


@pytest.mark.both_stores
def test_text_finds_the_same_replies_at_other_frequencies_with_one_call_each(staged):
    first = staged(HISTORY, TEXT, coin(0.8), prompts=PROMPTS)
    assert not first.play(30).alerts and first.calls == first.behavior.evidence.pairs == 960
    stage = staged(HISTORY, TEXT, coin(0.3), prompts=PROMPTS)
    (alert,) = stage.play(10).alerts
    assert abs(alert.evidence["onset"] - 960) < 25
    for example in alert.evidence["examples"]:
        assert "% of this prompt's replies, now " in example["candidate_extracted"]
        assert example["reference_extracted"] is None


def test_a_new_model_never_becomes_the_memory_and_a_rollback_recovers(staged):
    stage = staged(HISTORY, [{"scorer": "text", "epsilon": 0.1}], coin(0.9), prompts=PROMPTS)
    stage.play(20)
    stage.candidate.script = coin(0.1)
    assert stage.play(5).alerts
    assert not stage.play(40, until=never).alerts and stage.status.state == "shift"
    stage.candidate.script = coin(0.9)
    stage.play(40, until=recovered)
    assert not stage.play(10).alerts and stage.status.state == "watching"
    stage.candidate.script = coin(0.1)
    assert stage.play(5).alerts


def test_the_memory_outlasts_an_edit_of_other_prompts_but_not_an_accepted_model(staged):
    staged(HISTORY, TEXT, coin(0.9), prompts=PROMPTS).play(20)
    stage = staged(HISTORY, TEXT, coin(0.1), prompts=[*PROMPTS[1:], "Q10"])
    assert stage.play(6).alerts
    stage.accept()
    stage.play(1)
    assert stage.behavior.warming_up and not stage.play(15).alerts


@pytest.mark.parametrize(("offset", "fires"), [(0.15, False), (0.9, True)])
def test_logprobs_tolerate_their_jitter(staged, offset, fires):
    stage = staged(HISTORY, [{"scorer": "logprobs"}], logprobs(0.0), prompts=PROMPTS)
    stage.play(20)
    stage.candidate.script = logprobs(offset)
    assert bool(stage.play(20).alerts) == fires


def test_a_forecast_takes_its_mean_over_the_prompts_of_each_test(staged):
    """Follow-ups draw from one group, whose prompts are far harder than the others."""
    behavior = CORRECT | {"by": "tag", "group_epsilon": 0.1}
    wrong = {"t0"}
    stage = staged(
        HISTORY, [behavior], lambda p, _: "17" if p.tags[0] in wrong else "42", follow_up=256
    )
    assert not stage.play(60).alerts
    wrong.add("t1")
    (alert,) = stage.play(20, until=alarms_of).alerts
    assert alert.evidence["group"] == "t1"
