"""These tests play `unusual` through real rounds, against a history and between two endpoints."""

import collections

import pytest

from monitor.betting.state import from_bytes
from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, Prompt, Reply, ToolCall
from monitor.scorers.unusual import Unusual
from monitor.store import histories
from tests.support import write_policy
from tests.support.scripted import HISTORY, UNUSED, never, recovered

UNUSUAL = [{"scorer": "unusual", "learn": 5}]
PROMPTS = [f"Q{n}" for n in range(8)]


def model(name, other=None, share=0.0):
    """Return a script with one reply for each prompt. That `share` comes from the `other` model."""
    return lambda prompt, rng: f"{other if rng.random() < share else name} says {prompt.text}"


def rambling(prompts):
    return lambda prompt, rng: f"{rng.random()}" if prompt.text in prompts else prompt.text


def kinds(played):
    return [alert.kind for alert in played.alerts if not alert.resolved_at]


@pytest.fixture
def watched(staged):
    def make(script=None, reference=HISTORY, behaviors=UNUSUAL, prompts=PROMPTS, **keys):
        return staged(reference, behaviors, script or model("old"), prompts=prompts, **keys)

    return make


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("a " * 12 + "x", "a " * 12 + "y", "a " * 11 + "b x"),
        ("一" * 12 + "二", "一" * 12 + "三", "一" * 11 + "二"),
        ("Hmm. Answer: B", "Let me see.\nAnswer: **B**.", "Hmm. Answer: C"),
        ("Yes", "Yes", "yes"),
        ("", "", Reply("", "filtered")),
        (
            Reply("", tool_calls=(ToolCall("f", '{"a": "é", "b": 1}'),)),
            Reply("One moment.", tool_calls=(ToolCall("f", '{"b":1,"a":"\\u00e9"}'),)),
            Reply("", tool_calls=(ToolCall("f", '{"a": "e", "b": 1}'),)),
        ),
    ],
)
def test_a_reply_is_known_by_its_call_its_answer_or_its_opening(one, same, other):
    replies = (Reply(said) if isinstance(said, str) else said for said in (one, same, other))
    one, same, other = (Unusual().gist(Prompt.of("Q"), reply) for reply in replies)
    assert one == same != other


@pytest.mark.both_stores
def test_a_swap_fires_after_a_restart_and_stays_unusual_until_it_is_accepted(watched):
    assert not watched().play(20).alerts
    stage = watched(model("new"))
    (alert,) = stage.play(1).alerts
    example = alert.evidence["examples"][0]
    asked = example["prompt"]
    assert example["candidate_extracted"] == f'usually "old says {asked}", now "new says {asked}"'
    assert not stage.play(10, until=never).alerts
    assert {pair.scores["unusual"][1] for pair in stage.pairs()[-320:]} == {1.0}
    stage.accept()
    assert not stage.play(20).alerts
    stage.candidate.script = model("old")
    assert kinds(stage.play(2)) == ["shift"]


def test_a_rollback_recovers(watched):
    stage = watched(behaviors=[UNUSUAL[0] | {"epsilon": 0.05}])
    stage.play(20)
    stage.candidate.script = model("new")
    stage.play(2)
    stage.candidate.script = model("old")
    stage.play(40, until=recovered)
    assert not stage.play(3).alerts
    assert stage.status.state == "watching" and not stage.status.incidents


def test_replies_that_were_learned_from_are_never_bet_on(watched):
    stage = watched(behaviors=[{"scorer": "unusual", "learn": 10}])
    stage.play(1)
    assert stage.behavior.note == "warming up; 8 of 8 prompts still learning"
    stage.play(15)
    seen, tested = collections.Counter(), 0
    for pair in stage.pairs():
        seen[pair.prompt.text] += 1
        assert seen[pair.prompt.text] > 10 or "unusual" not in pair.scores
        tested += "unusual" in pair.scores
    assert stage.behavior.evidence.pairs == tested > 300
    assert stage.behavior.to_json()["prompts"] == {"tested": 8, "learning": 0, "set_aside": 0}


def test_prompts_that_vary_are_set_aside_and_most_of_them_raise_an_alert(watched):
    stage = watched(rambling(PROMPTS[:3]))
    assert not stage.play(12).alerts
    assert stage.behavior.note.endswith("; 3 of 8 prompts set aside")
    stage.candidate.script = rambling(PROMPTS[:5])
    stage.accept()
    (alert,) = stage.play(12).alerts
    assert alert.kind == "no_data" and "has set aside 5 of 8 prompts" in alert.summary


def test_prompts_that_join_later_cause_no_alert_although_they_are_often_unusual(watched):
    """The new prompts are steady while they are learned, and then never again."""
    later, asked = [f"New {n}" for n in range(4)], collections.Counter()

    def script(prompt, rng):
        asked[prompt.text] += 1
        return f"{rng.random() < 0.3}" if prompt.text in later and asked[prompt.text] > 5 else "-"

    watched(script).play(10)
    stage = watched(script, prompts=PROMPTS + later)
    assert stage.play(1).calls and stage.behavior.evidence.pairs  # The old ones need no learning.
    assert "shift" not in kinds(stage.play(50))
    assert stage.behavior.learned.tested == 12
    stage.candidate.script = model("new")
    assert "shift" in kinds(stage.play(3))


def test_an_edit_keeps_what_is_known_of_the_other_prompts(watched):
    watched().play(20)
    stage = watched(model("new"), prompts=[*PROMPTS[1:], "Another"])
    assert kinds(stage.play(2)) == ["shift"]


@pytest.mark.parametrize("private", [False, True])
def test_a_private_memory_holds_only_hashes(watched, database, private):
    stage = watched(model("secret"), privacy={"text_in_store": not private})
    stage.play(20)
    with database.read() as connection:
        (saved,) = histories.read(connection, "bot", [stage.behavior.memory]).values()
    assert (b"secret" in from_bytes(saved)["json"].tobytes()) != private
    stage.candidate.script = model("new")
    assert kinds(stage.play(2)) == ["shift"]
    assert ("secret" in repr(stage.pairs())) != private


def test_lost_replies_are_not_unusual(watched):
    stage = watched()
    stage.play(20)
    stage.candidate.script = lambda p, rng: rng.choice(
        [Failure("lost", "timeout"), f"old says {p.text}"]
    )
    assert kinds(stage.play(20)) == ["drop_rate"]


def test_between_two_endpoints_the_reference_is_learned(watched):
    stage = watched(reference=UNUSED)
    stage.candidate.script = model("new")
    assert kinds(stage.play(6)) == ["shift"]


def test_a_reference_that_has_changed_too_allows_no_pass(watched):
    stage = watched(reference=UNUSED, behaviors=[UNUSUAL[0] | {"epsilon": 0.1}])
    stage.play(15)
    assert stage.behavior.evidence.cleared and not stage.status.blindness
    stage.reference.script, stage.candidate.script = model("new"), model("broken")
    (alert,) = stage.play(10).alerts
    assert alert.kind == "no_data" and "of the reference's own replies unusual" in alert.summary
    assert stage.status.blindness


@pytest.mark.parametrize(
    ("reference", "candidate", "status", "words"),
    [
        (lambda n: "Yes", lambda n: "Yes", 0, "pass"),
        (lambda n: "Yes", lambda n: "No", 1, 'usually "Yes", now "No"'),
        (str, lambda n: "No", 3, "prompts, whose replies vary too much"),
    ],
)
def test_a_gate_learns_first(cli, server, tmp_path, reference, candidate, status, words):
    numbers = iter(range(10**6))
    sides = (server(lambda _, say=say: say(next(numbers))) for say in (reference, candidate))
    path = write_policy(
        tmp_path, *sides, prompts=PROMPTS, behaviors=[UNUSUAL[0] | {"epsilon": 0.1}]
    )
    assert words in cli("gate", path, "--max-pairs", 600, status=status).out


def test_too_many_prompts_and_a_lone_file_are_refused_with_the_fix(watched, cli, tmp_path):
    with pytest.raises(InputError, match=r"up to 4,096 prompts, not 4,097; add `sample"):
        watched(prompts=[f"Q{n}" for n in range(4097)])
    (tmp_path / "pairs.csv").write_text("reference,candidate\nYes,No\n")
    assert "--policy" in cli("replay", tmp_path / "pairs.csv", "--scorer", "unusual", status=2).err


def test_a_reference_that_is_unusual_on_a_few_prompts_allows_no_pass(watched):
    stage = watched(reference=UNUSED, behaviors=[{"scorer": "unusual"}])
    stage.play(9)
    for side, word in ((stage.reference, "new"), (stage.candidate, "broken")):
        side.script = lambda p, rng, word=word: model(word if p.text == "Q0" else "old")(p, rng)
    assert kinds(stage.play(25)) == ["no_data"] and stage.status.verdict(0) == "undecided"


def test_two_tolerances_do_not_share_a_memory_and_new_prompts_wait_aloud(watched):
    def script(prompt, rng):
        return model("old" if prompt.text in PROMPTS[3:] else "new")(prompt, rng)

    two = [UNUSUAL[0] | {"name": name, "epsilon": e} for name, e in (("a", 0.1), ("b", 0.6))]
    watched(behaviors=two).play(10)
    assert kinds(watched(script, behaviors=two).play(10)) == ["shift"]
    stage = watched(script, behaviors=two, prompts=PROMPTS + [f"N{n}" for n in range(4)])
    stage.acknowledge()
    (alert,) = stage.play(8, until=never).alerts
    assert "a does not test 4 of its prompts" in alert.summary
    a, b = stage.status.epoch.behaviors
    assert a.memory != b.memory and a.history != b.history and a.evidence.shifted


def test_another_behaviors_incident_does_not_hold_up_the_first_prompts(watched):
    stage = watched(reference=UNUSED, behaviors=[*UNUSUAL, {"scorer": "length"}])
    stage.candidate.script = model("longer")
    stage.play(8, until=never)
    assert all(behavior.evidence.shifted for behavior in stage.status.epoch.behaviors)


def test_privacy_removes_the_memories_of_earlier_edits(watched, database):
    (stage := watched()).play(3)
    old = stage.behavior.memory
    watched(generation={"max_tokens": 5}, privacy={"text_in_store": False})
    with database.read() as connection:
        assert not histories.read(connection, "bot", [old])
