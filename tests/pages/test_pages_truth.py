"""These tests check in a real browser that what the pages say is true."""

import json
import re
import time
from itertools import chain, cycle
from types import SimpleNamespace

import pytest

import monitor
from monitor.domain.messages import Failure
from monitor.incident.report import stored_report
from monitor.policy.loaded import load_policy
from tests.pages.test_pages import OVERFLOWS, follow, found, texts
from tests.support import wait_for, write_policy
from tests.support.scripted import (
    BY_TAG,
    CORRECT,
    UNUSED,
    Stage,
    answering,
    never,
    opened,
    tagged_prompts,
)
from tests.support.services import nginx
from tests.support.traffic import Feed, rows, traffic_policy
from tests.support.viewing import DESKTOP, PHONE, Viewer, chromium, emulate

pytestmark = [pytest.mark.xdist_group("pages_truth"), pytest.mark.services]
FILLER = " ".join(f"item{number % 977} follows," for number in range(1600))


def falling(endpoint, after):
    """Return a script that is right 93% of the time, and 40% after that many calls."""
    return lambda prompt, rng: answering(0.93 if endpoint.calls <= after else 0.4)(prompt, rng)


def build(database, folder):
    """Play the policies that the tests look at, and return their stages by name."""
    prompts, start = tagged_prompts(folder, 100, 5), time.time() - 3600

    def stage(name, behavior, script):
        keys = {"prompts": prompts, "behaviors": [behavior]}
        keys["schedule"] = {"every": 60, "pairs": 32, "follow_up": 0}
        loaded = load_policy(write_policy(folder, UNUSED, UNUSED, name, **keys))
        return Stage(database, loaded, script, 0, start)

    old = stage("old-model", CORRECT | {"direction": "any"}, answering())
    old.reference.script = falling(old.reference, 50)
    (old.alert,) = old.play(10).alerts
    old.play(20, until=never)

    shop = stage("shop", BY_TAG | {"epsilon": 0.6}, answering(1))
    for broken in ({}, {"t1": 0}, {"t1": 0, "t3": 0.2}):
        shop.candidate.script = answering(1, **broken)
        assert bool(shop.play(20 if broken else 2).alerts) == bool(broken)
    shop.candidate.script = answering(1, t3=0.2)
    shop.play(2, until=never)
    assert {i.group: bool(i.calm_since) for i in shop.status.incidents} == {"t1": True, "t3": False}

    broad = stage("broad", BY_TAG | {"epsilon": 0.01, "group_epsilon": 0.9}, answering(1))
    for accuracy, rounds in ((1, 2), (0, 4), (1, 2)):
        broad.candidate.script = answering(accuracy)
        broad.play(rounds, until=never)

    canary = Feed(database, load_policy(traffic_policy(folder, "canary", name="votes")))
    for _ in range(4):
        posted = rows(20) + rows(20, "candidate", 0)
        canary.post([{key: row[key] for key in ("id", "side", "scores")} for row in posted])
        canary.rounds(4)
    return SimpleNamespace(old=old, shop=shop)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("truth")
    with opened(folder / "state") as database, Viewer(database, token=None) as viewer:
        viewer.stages = build(database, folder)
        yield viewer


@pytest.fixture(scope="module")
def _chromium():
    with chromium() as driver:
        yield driver


@pytest.fixture
def browser(_chromium):
    """Give each test a tab of its own, since a tab's clock cannot be put back."""
    first = _chromium.current_window_handle
    _chromium.switch_to.new_window("tab")
    emulate(_chromium, DESKTOP, "light")
    yield _chromium
    _chromium.close()
    _chromium.switch_to.window(first)


def read(browser, address):
    browser.get(address)
    return texts(browser, "main")[0]


def open_report(browser, site, policy, folder):
    with site.database.read() as connection:
        report = stored_report(connection, policy)
    (page := folder / "report.html").write_text(report.to_html(report.to_json()))
    return read(browser, page.as_uri())


def open_file_report(browser, cli, folder, pairs, *flags):
    lines = ({"prompt": f"Q{n}", "reference": x, "candidate": y} for n, (x, y) in enumerate(pairs))
    (file := folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert cli("report", file, "--html", folder / "report.html", *flags).status == 1
    return read(browser, (folder / "report.html").as_uri())


def group_levels(browser):
    """Return each group's two means, by its name."""
    return dict(zip(texts(browser, ".group bdi"), texts(browser, ".group .track + *"), strict=True))


def let_pass(browser, seconds):
    """Run the tab's clock ahead, and let what the page has asked for arrive."""
    until = browser.execute_script("return Date.now()") + 1000 * seconds
    policy = {"policy": "pauseIfNetworkFetchesPending", "budget": 1000 * seconds}
    browser.execute_cdp_cmd("Emulation.setVirtualTimePolicy", policy)
    wait_for(lambda: browser.execute_script("return Date.now()") >= until - 1)


def test_everything_agrees_with_the_alert_that_the_reference_fell(site, browser, cli, tmp_path):
    said, (incident,) = "The reference's correct fell to", site.stages.old.status.incidents
    assert said in site.stages.old.alert.summary
    paths = "/", "/policies/old-model", "/policies/old-model/behaviors/correct", f"/{incident.path}"
    told = [read(browser, site.url + path) for path in paths]
    assert "Look at the reference" in told[-1]
    told.append(open_report(browser, site, "old-model", tmp_path))
    assert "The reference now says: “17”" in told[-1]
    told.append(cli("status", "old-model", "--state", site.database.location).out)
    for text in told:
        assert said in text and not re.search("went up|roll back|candidate now says", text)
    assert site.policy("old-model")["open_incidents"][0]["of_reference"]
    assert incident.estimate[:2] == pytest.approx((0.4, 0.93), abs=0.05)


def test_a_files_report_tells_of_a_reference_that_fell(browser, cli, tmp_path):
    pairs = [("yes", "yes")] * 50 + [("no", "yes")] * 200
    flags = "--scorer", "regex", "--option", "pattern=yes", "--in-order"
    text = open_file_report(browser, cli, tmp_path, pairs, *flags)
    assert "The reference's regex fell to 0%" in text and "went up" not in text


def test_what_is_still_broken_comes_before_what_is_repaired(site, browser, cli, tmp_path):
    def first_group(text):
        return re.search(r"in the group (t\d)", text)[1]

    for path in ("/?q=shop", "/policies/shop/incidents", "/policies/shop/behaviors/correct"):
        assert first_group(read(browser, site.url + path)) == "t3", path
    assert first_group(read(browser, f"{site.url}/policies/shop")) == "t3"
    assert "Replies look as they did before" in texts(browser, ".rows")[0]
    found(browser, ".actions summary")[0].click()
    assert first_group(texts(browser, ".choice")[0]) == "t3"
    assert first_group(open_report(browser, site, "shop", tmp_path)) == "t3"
    assert first_group(cli("status", "shop", "--state", site.database.location).out) == "t3"
    assert first_group(cli("incidents", "shop", "--state", site.database.location).out) == "t3"
    assert site.metric("incident_info", policy="shop", group="t3") == 1
    assert site.policy("shop")["open_incidents"][0]["group"] == "t3"
    browser.get(site.url)
    names = texts(browser, ".fleet .name")
    assert names.index("broad") > names.index("shop")


def test_recent_means_follow_a_repair(site, browser):
    assert "recent means" in read(browser, f"{site.url}/policies/shop")
    levels = group_levels(browser)
    assert levels["t1"] == "100% → 100%" and re.fullmatch(r"100% → [123]\d%", levels["t3"])
    browser.get(f"{site.url}/policies/broad/behaviors/correct")
    assert list(group_levels(browser).values()) == ["100% → 100%"] * 5
    assert "recent means" not in read(browser, f"{site.url}/policies/shop/incidents/1")


def test_search_finds_what_the_list_shows(site, browser):
    for words, names in {"T3": ["shop"], "reference fell": ["old-model"], "t4": []}.items():
        browser.get(site.url)
        browser.find_element("name", "q").send_keys(words)
        follow(browser, browser.find_element("tag name", "button"))
        assert texts(browser, ".fleet .name") == names


def test_search_does_not_find_what_is_hidden_from_the_visitor(database, staged, browser):
    stage = staged()
    stage.candidate.script = lambda *_: Failure("dropped", "auth", "swordfish has expired")
    stage.play(4)
    for local, names in ((True, ["bot"]), (False, [])):
        with Viewer(database, token=None, local=local) as viewer:
            assert ("swordfish" in read(browser, viewer.url)) == local
            browser.get(f"{viewer.url}/?q=swordfish")
            assert texts(browser, ".fleet .name") == names


def test_the_list_is_renewed_under_a_half_typed_search(database, staged, browser):
    staged().play(1)
    with Viewer(database, token=None) as viewer:
        browser.get(viewer.url)
        browser.find_element("name", "q").send_keys("half typ")
        staged(name="newcomer")
        let_pass(browser, 45)
        wait_for(lambda: browser.execute_script("return /newcomer/.test(document.body.innerText)"))
        assert browser.switch_to.active_element.get_property("value") == "half typ"
        assert "out of date" not in texts(browser, "main")[0]
    let_pass(browser, 45)
    wait_for(lambda: "out of date" in texts(browser, "main")[0])


def test_a_half_typed_note_stays(site, browser):
    with Viewer(site.database) as viewer:
        browser.get(viewer.url.replace("//", "//anyone:open-sesame@") + "/policies/shop")
        found(browser, ".actions summary")[0].click()
        browser.find_element("name", "note").send_keys("half typ")
        let_pass(browser, 600)
        assert browser.switch_to.active_element.get_property("value") == "half typ"


def test_long_replies_show_the_scored_word_and_no_other_difference(browser, cli, tmp_path):
    x, y = f"Sure {FILLER} granted {FILLER}", f"Certainly {FILLER} denied {FILLER}"
    flags = "--scorer", "regex", "--option", "pattern=denied"
    open_file_report(browser, cli, tmp_path, [(x, y)] * 60, *flags)
    assert len(x) > 50_000
    assert texts(browser, ".story .reference .text mark") == ["Sure", "granted"]
    assert texts(browser, ".story .candidate .text mark") == ["Certainly", "denied"]
    old, new = texts(browser, ".story .reply .text")
    assert old.replace("Sure", "Certainly").replace("granted", "denied") == new
    assert {*old.split()} <= {*x.split(), "…"}
    phrases = texts(browser, ".findings bdi")
    assert all(re.search("sure|certainly|granted|denied", phrase) for phrase in phrases)
    assert "denied" in " ".join(phrases) and "Replies are" not in texts(browser, ".findings")[0]
    found(browser, ".story summary")[0].click()
    assert "denied" in texts(browser, ".story details .text")[-1]


def test_a_patterns_match_is_shown_among_many_differences(browser, cli, tmp_path):
    other = FILLER.replace("follows", "is next")
    pairs = [(f"{FILLER} {FILLER}", f"{other} it is denied today {other}")] * 30
    flags = "--scorer", "regex", "--option", "pattern=den[iy]ed"
    open_file_report(browser, cli, tmp_path, pairs, *flags)
    assert "it is denied today" in texts(browser, ".story .candidate .text")[0]


def test_lengths_that_read_alike_are_no_finding(browser, cli, tmp_path):
    pairs = [("yes, surely", "no, not now" if n % 4 else "no, not so") for n in range(200)]
    flags = "--scorer", "regex", "--option", "pattern=yes"
    assert "Replies are" not in open_file_report(browser, cli, tmp_path, pairs, *flags)


@pytest.mark.parametrize(
    ("old", "new"),
    [("かしこまりました。", "申し訳ございません。"), ("ได้เลยค่ะ", "ขออภัยไม่สามารถช่วย")],
    ids=["Japanese", "Thai"],
)
def test_phrases_are_written_as_in_the_replies(browser, cli, tmp_path, old, new):
    flags = "--scorer", "regex", "--option", f"pattern={new}"
    open_file_report(browser, cli, tmp_path, [(old, new)] * 80, *flags)
    assert texts(browser, ".findings bdi") == [new.rstrip("。"), old.rstrip("。")]


@pytest.mark.parametrize(
    ("replies", "onset"),
    [("", False), ("+" * 13 + "-" + "+" * 6, False), ("+" * 150, True)],
    ids=["broken", "lucky at first", "sound at first"],
)
def test_a_gate_has_an_onset_only_if_its_candidate_began_well(browser, tmp_path, replies, onset):
    """After these first `replies`, every fourth is wrong."""
    right = chain(replies, cycle("-+++"))

    async def candidate(_):
        return "42" if next(right) == "+" else "17"

    prompts, page = tmp_path / tagged_prompts(tmp_path), tmp_path / "gate.html"
    keys = {"prompts": prompts, "behaviors": [CORRECT], "report": page, "seed": 0}
    keys |= {"schedule": {"pairs": 8}, "min_pairs": 400}
    monitor.gate(reference=lambda _: "42", candidate=candidate, **keys)
    text = read(browser, page.as_uri())
    assert "correct went down" in text and found(browser, ".chart .at-alert")
    assert bool(found(browser, ".at-onset")) == onset == ("It began about" in text)
    assert onset or "onset" not in text


def test_a_canary_with_scores_alone_says_so(site, browser, tmp_path):
    text = read(browser, f"{site.url}/policies/votes/incidents/1")
    assert "privacy" not in text and "Only the scores" in text
    assert "privacy" not in open_report(browser, site, "votes", tmp_path)


def test_a_comparison_fits_a_phone_and_links_to_its_parts(browser, cli, tmp_path):
    for name, scores in (("a", (1, 1, 0)), ("b", (0, 0, 1))):
        items = (
            {"id": n, "prompt": f"Q{n}", "reply": f"{name} {FILLER[:200]}", "score": scores[n % 3]}
            | {"tags": [f"questions-about-topic-{n % 20}"]}
            for n in range(300)
        )
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, items)))
    cli("compare", tmp_path / "a.jsonl", tmp_path / "b.jsonl", "--report", tmp_path / "runs.html")
    emulate(browser, PHONE, "light")
    browser.get((tmp_path / "runs.html").as_uri())
    wide = "return [...document.querySelectorAll('.wide')].map(e => e.scrollWidth - e.clientWidth)"
    assert max(browser.execute_script(OVERFLOWS) + browser.execute_script(wide)) == 0
    link = browser.find_element("partial link text", "rose")
    heading = browser.find_element("xpath", "//h2[contains(., 'items that rose')]")
    assert link.rect["y"] < 740 and heading.rect["y"] < 6000
    link.click()
    assert 0 <= heading.rect["y"] - browser.execute_script("return scrollY") < 100
    for summary in found(browser, "section > details > summary"):
        summary.click()
    assert max(browser.execute_script(OVERFLOWS)) == 0
    assert len(set(re.findall(r"topic-\d+", texts(browser, "main")[0]))) == 20
    assert len(set(re.findall(r"Q\d+", texts(browser, "main")[0]))) == 200


def test_a_trailing_slash_stays_under_a_proxys_prefix(site, browser, tmp_path):
    prefix = "rewrite ^/watch(/.*)$ $1 break", "return 404", "proxy_redirect off"
    with nginx(tmp_path, site.url, *prefix) as url:
        for path in ("policies/shop/?epoch=1", "policies/shop/incidents/1/"):
            assert "correct went down" in read(browser, f"{url}/watch/{path}")
            assert browser.current_url == f"{url}/watch/{re.sub(r'/(?=[?]|$)', '', path)}"
        follow(browser, browser.find_element("link text", "All policies"))
        assert browser.current_url == f"{url}/watch/" and "shop" in texts(browser, ".fleet .name")
