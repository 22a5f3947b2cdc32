"""These tests cover what the pages, the alerts and the exports say of live traffic."""

import json
import random
import time

import pytest

from monitor.domain import traffic_problems
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES, Failure
from monitor.domain.times import minute, parse_time
from monitor.traffic.posted import read_posted
from tests.daemon.test_traffic_route import PATH, post
from tests.support import DaemonThread, alerts_of, status_of, wait_for
from tests.support.scripted import MIDNIGHT
from tests.support.traffic import THUMBS, Feed, both, lines, row, rows, traffic_policy
from tests.support.viewing import Viewer, chromium

YESTERDAY, HOUR = MIDNIGHT - 86_400, 3600
PAGES = "/", "/policies/bot"


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.fixture(params=["http", pytest.param("browser", marks=pytest.mark.services)])
def read(request):
    """Return a function that reads a site's page as text, over HTTP or in a real browser."""
    if request.param == "http":
        return lambda site, path: Viewer.words(site, path, auth=("", "admin"))
    browser = request.getfixturevalue("browser")

    def in_browser(site, path):
        browser.get(site.url.replace("//", "//x:admin@") + path)
        return " ".join(browser.find_element("tag name", "main").text.split())

    return in_browser


def day(bad_from=24, hours=24, began=YESTERDAY, seed=0):
    """Return a log with a row of each side every two minutes."""
    rng = random.Random(seed)
    return [
        row(side, rng.random() < (0.2 if bad else 0.95), at=began + seconds, model=f"v{1 + bad}")
        for seconds in range(0, hours * HOUR, 120)
        for side in ("reference", "candidate")
        for bad in [side == "candidate" and seconds >= bad_from * HOUR]
    ]


def test_an_old_log_is_told_by_its_own_times(fed, read, cli, tmp_path):
    feed = fed("canary")
    feed.post(day(bad_from=14))
    (incident,) = feed.rounds(10).incidents
    assert abs(incident.began_at - YESTERDAY - 14 * HOUR) <= 600 and not incident.from_start
    assert incident.version.at == YESTERDAY + 14 * HOUR
    assert f"began about {minute(incident.began_at)}" in alerts_of(feed.database)[0].summary
    with Viewer(feed.database, "admin") as site:
        page = read(site, "/policies/bot/incidents/1")
    assert f"about {minute(incident.began_at)}" in page
    assert minute(YESTERDAY + 24 * HOUR - 120) in page  # The chart ends here.
    exported = cli("export", "bot", "--state", tmp_path / "state").out.splitlines()
    times = [parse_time(json.loads(line)["time"]) for line in exported]
    assert times == [YESTERDAY + seconds for seconds in range(0, 24 * HOUR, 120)]


def test_a_log_that_was_bad_all_day_has_no_onset(fed):
    feed = fed("canary")
    feed.post(day(bad_from=0, hours=8))
    (incident,) = feed.rounds().incidents
    assert incident.from_start and incident.began_at == YESTERDAY


@pytest.mark.parametrize("mode", ["canary", "mirrored"])
def test_an_old_healthy_log_says_nothing_about_an_open_incident(fed, read, mode):
    feed = fed(mode, traffic={"settle": "6s"})
    for thumbs in (1, 1, 1, 0, 0, 0):
        names = [f"{feed.now} {n}" for n in range(30)]
        sides = (("reference", 1), ("candidate", thumbs))
        feed.post([row(*side, id=name, at=feed.now - 1) for side in sides for name in names])
        feed.rounds(1)
    (before,) = feed.rounds().incidents
    assert before.began_at == MIDNIGHT + 3 * 60 - 1  # That is not the round's time.
    log = [posted | {"id": n // 2} for n, posted in enumerate(day())]
    feed.post(log)
    status = feed.rounds()
    assert status.incidents == (before,) and "only old rows" in status.last_error
    with Viewer(feed.database, "admin") as site:
        assert "as they did before" not in read(site, "/policies/bot")
    feed.accept()
    assert feed.post(log) == (len(log), 0)


def test_the_next_days_log_shows_the_repair_of_the_day_before(fed):
    feed = fed("canary")
    feed.post(day(bad_from=14, began=YESTERDAY - 86_400))
    assert feed.rounds().incidents
    feed.post(day(seed=1))
    found = feed.rounds().incidents
    assert not found or abs(found[0].calm_since - YESTERDAY) <= HOUR


@pytest.mark.parametrize(
    ("mode", "posted", "words"),
    [
        (
            "canary",
            both(20, scores={"thumb": 1}),
            ["the score 'thumbs', and have 'thumb'; post it"],
        ),
        (
            "canary",
            both(20, tags=["Billing"]),
            ["the tag 'billing', and rows have 'Billing'; spell"],
        ),
        (
            "mirrored",
            rows(20),
            ["rows of the reference", "without a row of the candidate", "post both sides"],
        ),
    ],
    ids=["score", "tag", "side"],
)
def test_a_slip_is_told_with_both_names_and_its_fix(fed, read, mode, posted, words):
    feed = fed(mode, [THUMBS | {"tags": (posted[0].get("tags") and ["billing"]) or []}])
    assert feed.rounds(3).firing == {"no_data"}  # A first day begins like this.
    for number in range(5):
        feed.post([fields | {"id": f"{number} {fields['id']}"} for fields in posted])
        feed.rounds(1)
    with Viewer(feed.database, "admin") as site:
        said = [read(site, path) for path in PAGES]
    for text in [*said, alerts_of(feed.database)[0].summary]:
        assert all(word in text for word in words), text


def test_a_misspelled_group_is_told_although_the_whole_is_tested(fed, read):
    feed = fed(
        "canary", [THUMBS | {"by": "tag", "group_epsilon": 0.1, "groups": ["billing", "sales"]}]
    )
    feed.post(both(20, tags=["biling", "user=ann"]) + both(20, tags=["sales"]))
    assert feed.rounds().state == "watching"
    with Viewer(feed.database, "admin") as site:
        assert "the tag 'billing', and rows have 'biling'; spell" in read(site, "/")
        feed.post(both(20, tags=["billing", "sale"]))
        assert "the tag" not in read(site, "/")


@pytest.mark.parametrize("mode", ["mirrored", "canary"])
def test_no_more_than_all_pairs_lack_a_score(fed, read, mode):
    feed = fed(mode, [THUMBS, THUMBS | {"name": "stars"}])
    for number in range(3):
        feed.post(
            [
                row(side, id=f"{number} {n}")
                for n in range(99)
                for side in ("reference", "candidate")
            ]
        )
        feed.rounds(1)
    with Viewer(feed.database, "admin") as site:
        page = read(site, "/policies/bot")
    assert "100% of recent pairs lack" in page and "the score 'stars', and have 'thumbs'" in page


def test_silence_refusals_and_waiting_are_told_apart(database, tmp_path, server, read):
    hook = server()
    keys = {"traffic": {"settle": "1h"}, "health": {"no_data_rounds": 1}}
    path = traffic_policy(tmp_path, "canary", alerts=[{"type": "webhook", "url": hook.url}], **keys)
    with DaemonThread(database, path, token="admin", traffic_token="post", max_rounds=0) as daemon:

        def run_round():
            """Run a round, and let the daemon deliver whatever it has to tell."""
            Feed.beside(daemon).rounds(1)
            wait_for(lambda: not status_of(database).pending_deliveries)

        run_round()
        page = read(daemon, "/policies/bot")
        sample = json.loads(page.partition("--data-binary '")[2].partition("}}")[0] + "}}")
        assert f"curl {daemon.url}{PATH}" in page and sample["scores"] == {"thumbs": 1}
        assert PATH in hook.bodies[0]["summary"]

        assert post(daemon, [sample], "wrong").status_code == 401
        wait_for(lambda: "1 request was refused" in read(daemon, "/"))
        assert "the token is missing or wrong; send" in read(daemon, "/")
        run_round()
        first, second = hook.bodies
        assert first["id"] == second["id"] and "1 request was refused" in second["summary"]

        assert post(daemon, [sample | {"side": "canary"}]).status_code == 400
        wait_for(lambda: "2 requests were refused" in read(daemon, "/"))
        run_round()
        for path in PAGES:
            page = read(daemon, path)
            assert 'since row 1 needs "side"' in page and "no new traffic" not in page

        times = time.time(), post(daemon, [sample]), time.time()
        for path in PAGES:
            page = read(daemon, path)
            assert "1 row is waiting to settle" in page and "no new traffic" not in page
            assert any(minute(at + HOUR) in page for at in times[::2])
        run_round()
    assert len(hook.requests) == 2


def test_silence_does_not_hide_that_the_candidate_failed(fed):
    feed = fed("shadow", script=lambda *_: Failure("lost", "server_error", "a secret"))
    feed.post(rows(1))
    status = feed.rounds(5)
    assert status.last_error.endswith("before that, candidate server_error: a secret")
    assert status.without_text().last_error.endswith("before that, candidate server_error")


def test_a_refusal_quotes_no_value_of_a_row():
    with pytest.raises(InputError) as refused:
        read_posted(
            lines([row(prompt=None, messages=[{"role": "Ann", "content": "Hi"}])]), SIDES, MIDNIGHT
        )
    assert "Ann" in str(refused.value) and "Ann" not in traffic_problems.refusal(str(refused.value))
