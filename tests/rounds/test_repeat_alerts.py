"""These tests check, in real rounds, that an open incident hides no relapse and no other shift."""

import re

import pytest

from tests.support import alerts_of
from tests.support.scripted import BY_TAG, CORRECT, HISTORY, UNUSED, answering, never, recovered
from tests.support.viewing import TOKEN, Viewer

REFERENCES = pytest.mark.parametrize("reference", [UNUSED, HISTORY], ids=["live", "history"])
POLITE = {"name": "polite", "scorer": "regex", "pattern": "Thanks", "direction": "down"}
POLITE |= {"epsilon": 0.1}


def replying(right=0.95, polite=0.95):
    def script(_, rng):
        return (
            "Thanks.\n" * (rng.random() < polite) + f"Answer: {42 if rng.random() < right else 1}"
        )

    return script


def until_alert(stage, script, rounds=30):
    """Return the new shift alerts, and the rounds that they took."""
    stage.candidate.script, before = script, stage.status.totals["rounds"]
    alerts = [alert for alert in stage.play(rounds).alerts if alert.kind == "shift"]
    return alerts, stage.status.totals["rounds"] - before


def watching(staged, reference=UNUSED, behaviors=(CORRECT,), script=None, rounds=None, **keys):
    stage = staged(reference, behaviors, script or answering(0.95), **keys)
    assert not stage.play(rounds or (30 if reference is HISTORY else 4)).alerts
    return stage


def states(stage):
    return {(i.behavior, i.group): i.state for i in stage.status.incidents}


@REFERENCES
def test_a_relapse_pages_again_before_any_recovery_is_proven(database, staged, reference):
    stage = watching(staged, reference)
    _, first = until_alert(stage, answering(0.6))
    stage.acknowledge()
    stage.candidate.script = answering(0.95)
    stage.play(40, until=lambda _: stage.status.incidents[0].calm_since)
    with Viewer(database) as site:
        assert "Replies look as they did before" in site.words("/policies/bot/incidents/1")
    (alert,), second = until_alert(stage, answering(0.6))
    assert second <= 2 * first and "The shift of incident 1 is back" in alert.summary
    assert [(i.number, i.state) for i in stage.status.incidents] == [(2, "firing")]
    assert stage.status.epoch.number == 1


def test_a_behavior_that_has_recovered_watches_again_while_another_is_broken(database, staged):
    stage = watching(staged, behaviors=[CORRECT, POLITE], script=replying())
    stage.candidate.script = replying(0.3, 0.3)
    assert len(stage.play(4, until=never).alerts) == 2
    stage.acknowledge("all")
    stage.candidate.script = replying(0.3)
    stage.play(60, until=lambda _: len(stage.status.incidents) == 1)
    assert states(stage) == {("correct", None): "acknowledged"}
    (alert,), rounds = until_alert(stage, replying(0.3, 0.05))
    assert alert.behavior == "polite" and rounds <= 2
    with Viewer(database) as site:
        assert "within tolerance again" not in site.words("/policies/bot")


def test_a_group_that_has_recovered_watches_again_while_another_is_broken(staged):
    tags = {"behaviors": [BY_TAG | {"epsilon": 0.3, "group_epsilon": 0.3}], "follow_up": 256}
    stage = watching(staged, **tags)
    until_alert(stage, answering(0.95, t3=0))
    until_alert(stage, answering(0.95, t3=0, t7=0))
    stage.acknowledge("all")
    stage.candidate.script = answering(0.95, t3=0)
    stage.play(100, until=lambda _: len(stage.status.incidents) == 1)
    assert states(stage) == {("correct", "t3"): "acknowledged"}
    (alert,), _ = until_alert(stage, answering(0.95, t3=0, t7=0.05))
    assert alert.evidence["group"] == "t7"


@REFERENCES
def test_an_acknowledged_shift_pages_again_only_when_it_gets_worse(staged, reference):
    stage = watching(staged, reference)
    until_alert(stage, answering(0.8), 60)
    stage.acknowledge()
    assert until_alert(stage, answering(0.8), 20) == ([], 20)
    (alert,), rounds = until_alert(stage, answering(0.1))
    assert "The shift of incident 1 got worse" in alert.summary and rounds <= 3
    assert [(i.kind, i.follows) for i in stage.status.incidents] == [("worse", 1)]


@pytest.mark.slow
def test_a_second_tag_is_announced_and_listed_until_it_recovers(database, staged):
    stage = watching(staged, behaviors=[BY_TAG | {"epsilon": 0.3}], follow_up=256)
    (first,), _ = until_alert(stage, answering(0.95, t3=0.05))
    (second,), _ = until_alert(stage, answering(0.95, t3=0.05, t7=0.05))
    assert [alert.evidence["group"] for alert in (first, second)] == ["t3", "t7"]
    stage.candidate.script = answering(0.95, t7=0.05)
    assert not stage.play(200, until=lambda _: len(stage.status.incidents) == 1).alerts[1:]
    assert states(stage) == {("correct", "t7"): "firing"} and stage.status.state == "shift"
    with Viewer(database) as site:
        assert "in the group t7" in site.words("/")
    stage.candidate.script = answering(0.95)
    stage.play(200, until=recovered)
    assert [alert.reason for alert in alerts_of(database)] == ["recovered"] * 2


@REFERENCES
@pytest.mark.slow
def test_one_broad_shift_pages_once_and_lists_its_groups(staged, reference):
    stage = watching(staged, reference, [BY_TAG])
    stage.candidate.script = answering(0.2)
    assert len(stage.play(25, until=never).alerts) == 1
    (incident,) = stage.status.incidents
    assert incident.group is None and len(incident.covers) >= 8


@pytest.fixture
def two_firing(staged):
    stage = watching(staged, behaviors=[CORRECT, POLITE], script=replying())
    until_alert(stage, replying(0.1))
    until_alert(stage, replying(0.1, 0.1))
    return stage


def test_ack_lists_several_alerts_and_resolves_only_the_one_named(cli, database, two_firing):
    def ack(*flags):
        return cli("ack", "bot", "--state", database.location, *flags)

    refused = ack()
    assert refused.status == 2 and "--incident N" in refused.err
    assert "1. correct went down" in refused.err and "2. polite went down" in refused.err
    assert "use 1 or 2" in ack("--incident", 3).err
    assert {*states(two_firing).values()} == {"firing"}
    assert "Incident 2 is still firing" in ack("--incident", 1).out
    assert states(two_firing) == {("correct", None): "acknowledged", ("polite", None): "firing"}
    assert ack("--all").status == 0 and {*states(two_firing).values()} == {"acknowledged"}


def test_accept_says_what_it_discards_and_that_replies_still_differ(cli, database, staged):
    stage = watching(staged, HISTORY)
    until_alert(stage, answering(0.2))
    with Viewer(database) as site:
        page = site.words("/policies/bot/incidents/1")
    told = cli("ack", "bot", "--restart", "--state", database.location).out
    for text in (page, " ".join(told.split())):
        assert "Replies still differ" in text and "the history of correct" in text


def test_the_route_and_the_pages_ask_which_alert_is_meant(database, two_firing):
    path, headers = "/api/v1/policies/bot/ack", {"Authorization": f"Bearer {TOKEN}"}
    form = {"action": "ack", "epoch": 1, "seen": 2}
    with Viewer(database) as site:
        page = site.client.get("/policies/bot").text
        form["proof"] = re.search(r'name="proof" value="(\w+)"', page)[1]
        refused = site.client.post(path, headers=headers)
        assert refused.status_code == 409
        assert [incident["number"] for incident in refused.json()["incidents"]] == [1, 2]
        assert "2 alerts are firing. Which have you seen?" in site.words("/policies/bot")
        assert site.client.post("/policies/bot/actions", data=form).is_client_error
        assert {*states(two_firing).values()} == {"firing"}
        site.client.post(f"{path}?incident=2", headers=headers).raise_for_status()
        assert states(two_firing)["correct", None] == "firing"
        assert site.metric("incident_firing", incident="1") == 1
        assert site.metric("incident_firing", incident="2") == 0
        site.client.post("/policies/bot/actions", data=form | {"which": 1})
    assert {*states(two_firing).values()} == {"acknowledged"}
