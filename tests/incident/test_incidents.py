"""These tests check that an incident is one durable record, which every view shows alike."""

import json
import re
import time
from dataclasses import replace

import pytest

from monitor.domain import sentences
from monitor.domain.messages import Failure, Reply
from monitor.incident.report import stored_report
from monitor.rounds.registration import register
from monitor.store import epochs, incidents, outbox, retention, schema, views
from monitor.store.legacy import add_incidents
from monitor.workflows.explain import _differing_most
from tests.support import alerts_of
from tests.support.scripted import BY_TAG, CORRECT, HISTORY, UNUSED, answering, never, recovered
from tests.support.viewing import Viewer, words_of

pytestmark = [pytest.mark.both_stores, pytest.mark.slow]
LOOSE = CORRECT | {"epsilon": 0.2}


def serving(version, accuracy, **by_tag):
    script = answering(accuracy, **by_tag)
    return lambda prompt, rng: Reply(script(prompt, rng), model=version)


@pytest.fixture
def stage(staged):
    """Give a policy that has fired on a new version, which came in at `stage.swapped`."""
    hook = {"type": "webhook", "url": "http://127.0.0.1:1"}
    stage = staged(behaviors=[LOOSE], script=serving("v1", 0.95), alerts=[hook])
    stage.play(3, until=never)
    stage.swapped, stage.candidate.script = stage.now, serving("v2", 0.3)
    assert stage.play(10).alerts
    return stage


def record(database, number=1):
    with database.read() as connection:
        return incidents.read_record(connection, "bot", number).incident


def report(database, incident=None):
    with database.read() as connection:
        return stored_report(connection, "bot", None, incident)


def test_all_give_the_same_figures_and_refine_them_together(database, stage, cli):
    (alert,) = (one for one in alerts_of(database) if one.kind == "shift")
    first = record(database)
    assert alert.summary == f"bot: {sentences.summary(first)}" and "v1 became v2" in alert.summary
    assert alert.to_json()["incident"] == first.to_json()
    assert first.began_at == first.version.at == stage.swapped

    stage.play(4, until=never)
    now = record(database)
    assert now.first == first.estimate and now.estimate.pairs > first.estimate.pairs
    assert now.estimate.high - now.estimate.low < first.estimate.high - first.estimate.low
    assert now.estimate.low < -0.65 < now.estimate.high
    written = report(database)
    facts = written.to_json()
    with Viewer(database) as site:
        texts = [site.words(f"/policies/bot{suffix}") for suffix in ("", "/incidents/1")]
        assert sentences.size(first.estimate) in texts[1] and sentences.what(now) in site.words("/")
        assert site.client.get("/api/v1/policies/bot/incidents").json() == [now.to_json()]
        assert site.metric("incident_mean", side="candidate") == now.estimate.candidate
        assert site.metric("incident_change", bound="low") == now.estimate.low
        assert site.metric("incident_info", moved="down", url=f"{site.url}/{now.path}") == 1
        assert site.metric("version_change_timestamp_seconds", version="v2") == stage.swapped
    texts += [words_of(written.to_html(facts)), facts["behaviors"][0]["summary"]]
    texts += [
        cli(command, "bot", "--state", database.location).out for command in ("status", "incidents")
    ]
    assert all(
        sentences.what(now) in text and sentences.size(now.estimate) in text for text in texts
    )


def test_it_outlasts_recovery_retention_and_a_later_incident(database, stage):
    stage.play(2, until=never)
    during, facts = record(database), report(database).to_json()
    stage.candidate.script, rolled_back = serving("v1", 0.95), stage.now
    stage.play(1, until=never)
    assert record(database).calm_since == rolled_back
    stage.play(20, until=recovered)
    over = record(database)
    assert (over.state, over.stop, over.began_at) == ("recovered", during.stop, during.began_at)
    assert over.estimate.change == pytest.approx(during.estimate.change, abs=0.04)
    assert _differing_most(stage.loaded, "correct", database.location, None)

    stage.candidate.script = serving("v1", 0.0)
    (later,) = stage.play(5).alerts
    with database.write() as connection:
        while retention.prune(connection, "bot", time.time(), 0):
            pass
    kept = report(database, 1).to_json()
    assert record(database) == over and later.evidence["incident"]["number"] == 2
    assert all(kept[key] == facts[key] for key in ("text_pairs", "traits", "words", "versions"))
    with Viewer(database) as site:
        past = site.words("/policies/bot?epoch=1")
        assert sentences.what(over) in past and sentences.what(record(database, 2)) not in past
        assert "firing" not in past and "Acknowledge" not in past
        assert "extracted: 17" in site.words("/policies/bot/incidents/1")
        assert site.words("/policies/bot/incidents").count("correct went down") == 2


def test_the_resolved_message_has_the_note_and_the_latest_figures(database, stage, cli):
    stage.play(2, until=never)
    cli("ack", "bot", "--note", "rolling back", "--state", database.location)
    sent = []
    with database.write() as connection:
        while owed := outbox.next_deliveries(connection):
            outbox.close_delivery(connection, owed[0].id, "delivered")
            sent += [owed[0].alert.to_json()] * (owed[0].alert.kind == "shift")
    incident = record(database)
    assert [(body["note"], body["incident"]["estimate"]) for body in sent] == [
        (None, incident.first._asdict()),
        ("rolling back", incident.estimate._asdict()),
    ]


def test_a_relapse_is_told_and_does_not_dilute_the_size(database, staged):
    stage = staged(behaviors=[CORRECT | {"epsilon": 0}], script=serving("v1", 0.95))
    times = []
    for version, accuracy, rounds in (
        ("v1", 0.95, 2),
        ("v2", 0.2, 2),
        ("v1", 0.95, 5),
        ("v2", 0.2, 2),
    ):
        times.append(stage.now)
        stage.candidate.script = serving(version, accuracy)
        stage.play(rounds, until=never)
    # Nobody acknowledged the incident, so the relapse does not open a new one.
    incident = record(database)
    assert (
        incident.estimate.change == pytest.approx(-0.75, abs=0.08) and incident.calm_since is None
    )
    assert [rollback[2:] for rollback in incident.lulls] == [
        tuple(times[2:])
    ] and incident.stop <= 132
    with Viewer(database) as site:
        text = site.words("/policies/bot/incidents/1")
    assert "The change came back" in text and text.count("The candidate reported v2") == 2


def test_a_shift_that_gets_worse_says_where_it_is_now(database, stage):
    stage.play(8, until=never)
    assert record(database).lately is None
    stage.candidate.script = serving("v2", 0)
    stage.play(4, until=never)
    assert "Lately it is at 0%, against" in sentences.summary(record(database))


def test_a_reference_that_breaks_is_not_told_as_a_gain(database, staged):
    stage = staged(behaviors=[LOOSE | {"direction": "any"}], script=answering(1))
    stage.play(3, until=never)
    stage.reference.script = answering(0)
    (alert,) = stage.play(5).alerts
    assert "The reference's correct fell to 0%, and the candidate's stays at 100%." in alert.summary


def test_it_ends_with_its_policy_and_goes_on_if_that_is_put_back(database, stage):
    stage.play(2, until=never)
    before = record(database)
    with database.write() as connection:
        epochs.retire(connection, views.status(connection, "bot"), stage.now)
    assert (record(database).state, record(database).reason) == ("ended", epochs.REMOVED)
    register(database, stage.loaded)
    assert record(database) == before
    assert alerts_of(database)[0].summary == f"bot: {sentences.summary(before)}"


@pytest.mark.parametrize("reference", [HISTORY, UNUSED], ids=["history", "live"])
def test_groups_of_a_broad_shift_show_their_means_since_the_onset(database, staged, reference):
    stage = staged(reference, [BY_TAG | {"group_epsilon": 0.8}], answering(1))
    stage.play(8, until=never)
    stage.candidate.script = answering(0)
    stage.play(3, until=never)
    with Viewer(database) as site:
        assert site.words("/policies/bot/incidents/1").count("100% → 0%") >= 8


def test_against_a_history_recent_means_follow_a_repair(database, staged):
    stage = staged(HISTORY, [BY_TAG | {"group_epsilon": 0.8, "epsilon": 0.01}], answering(1))
    for accuracy, rounds in ((1, 8), (0, 3), (1, 3)):
        stage.candidate.script = answering(accuracy)
        stage.play(rounds, until=never)
    with Viewer(database, token=None) as site:
        levels = re.findall(r"→ (\d+)%", site.words("/policies/bot/behaviors/correct"))
    assert stage.status.incidents and len(levels) >= 8 and set(levels) == {"100"}


def test_an_acknowledgment_in_mid_round_stays(database, stage):
    with database.read() as connection:
        stale = incidents.read_record(connection, "bot", 1)
    stage.acknowledge()
    with database.write() as connection:
        incidents.save(connection, stale)
    assert record(database).state == "acknowledged"


def test_a_version_from_long_before_is_not_blamed(database, staged):
    stage = staged(behaviors=[LOOSE], script=serving("v1", 1))
    for rounds, script in ((1, serving("v1", 1)), (4, serving("v2", 1)), (3, serving("v2", 0))):
        stage.candidate.script = script
        stage.play(rounds)
    assert sentences.summary(record(database)).endswith(
        "No reported version changed near the onset."
    )


def test_each_group_has_its_own_incident_and_old_states_get_theirs(database, staged):
    stage = staged(behaviors=[BY_TAG | {"epsilon": 0.5}], script=answering(1), follow_up=128)
    for broken in ({"t3": 0}, {"t3": 0, "t7": 0}):
        stage.acknowledge()
        stage.play(1, until=never)
        stage.candidate.script = answering(1, **broken)
        assert stage.play(20).alerts
    both = [record(database, number) for number in (1, 2)]
    assert [(incident.group, incident.state) for incident in both] == [
        ("t3", "acknowledged"),
        ("t7", "firing"),
    ]
    for incident in both:
        assert {p.prompt.tags for p in report(database, incident.number).cases[0].pairs} == {
            (incident.group,)
        }
    with database.write() as connection:
        connection.execute(schema.incidents.delete())
        add_incidents(connection)
    for incident in both:
        again = record(database, incident.number)
        assert (
            replace(again, alert=incident.alert, stop=incident.stop, estimate=incident.estimate)
            == incident
        )


def test_a_history_shows_its_sensitivity_and_then_old_replies_beside_new(database, staged):
    stage = staged(HISTORY, [LOOSE], answering(1))
    stage.play(8, until=never)
    with Viewer(database) as site:
        text = site.words("/policies/bot")
        assert f"more than {stage.behavior.whole.sensitivity:.0%} of replies" in text
        assert "The smallest change that the test finds" in text and "256 replies since" in text
        stage.candidate.script = answering(0)
        stage.play(5)
        text = site.words("/policies/bot/incidents/1")
    assert "from 100% to 0%" in text and "Earlier score 1" in text and "Later score 0" in text


def test_a_record_holds_no_reply(database, staged):
    private = {"text_in_store": False}
    stage = staged(behaviors=[LOOSE], script=answering(1), privacy=private)
    stage.candidate.script = lambda *_: "Bergen"
    stage.play(3)
    with Viewer(database) as site:
        text = site.words("/policies/bot/incidents/1")
    assert "No replies that differ are stored" in text and "from 100% to 0%" in text
    assert "Bergen" not in json.dumps(vars(record(database))) + text


def test_a_pause_is_named_as_what_ended_an_alert_and_is_forgotten_when_it_runs_out(
    database, staged
):
    stage = staged(behaviors=[LOOSE])
    stage.candidate.script = lambda *_: Failure("dropped", "auth")
    stage.play(4, until=never)
    with database.write() as connection:
        epochs.pause(connection, "bot", 3600, stage.now)
    stage.play(1, until=never)
    assert [(alert.kind, alert.reason) for alert in alerts_of(database)] == [
        ("no_data", "the policy was paused")
    ]
    with database.read() as connection:
        status = views.status(connection, "bot")
    assert [status.at(stage.now + wait).idle for wait in (0, 3600)] == ["paused", None]
    with Viewer(database) as site:
        assert "paused" not in site.words("/") and site.metric("idle", reason="paused") == 0
