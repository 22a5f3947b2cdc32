"""These tests use the pages as someone on call does, in a real browser."""

import re
import shutil
from urllib.parse import urlsplit

import pytest
import yaml

from monitor.daemon.http.access import sign_in_link
from monitor.store import actions
from tests.deploy.test_deploy import DEPLOY
from tests.support import FakeServer, scene, status_of, wait_for
from tests.support.scripted import opened
from tests.support.viewing import DESKTOP, PHONE, TOKEN, Viewer, chromium, emulate

pytestmark = [pytest.mark.xdist_group("pages"), pytest.mark.services]
BOT = "/policies/support-bot"
INCIDENT = f"{BOT}/incidents/1"
PAGES = ["/", BOT, INCIDENT, f"{BOT}/incidents", f"{BOT}/behaviors/correct", f"{BOT}/pairs/1/1"]
PAGES += ["/policies/booking?epoch=1", "/policies/vendor", "/policies/translation", "/no/such/page"]
OVERFLOWS = """
return [...document.querySelectorAll('html, section')].map(e => e.scrollWidth - e.clientWidth);
"""
# This script finds the lowest contrast between any text and its background, as WCAG defines it.
CONTRAST = """
const light = color => color.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
const behind = node => getComputedStyle(node).backgroundColor == 'rgba(0, 0, 0, 0)'
    ? behind(node.parentElement) : getComputedStyle(node).backgroundColor;
const texts = [...document.querySelectorAll('main *')]
    .filter(node => [...node.childNodes].some(child => child.nodeType == 3 && child.data.trim()));
const ratios = texts.map(node => light(getComputedStyle(node).color) / light(behind(node)));
return [Math.min(...ratios.map(r => Math.max(r, 1 / r))), light(behind(document.body))];
"""


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    with opened(folder / "state") as database:
        scene.build(database, folder)
    return folder / "state"


@pytest.fixture
def site(played, tmp_path, request):
    """Serve a copy of the scene. A test's browser has followed the link that signs it in."""
    with (
        opened(shutil.copytree(played, tmp_path / "state")) as database,
        Viewer(database) as viewer,
    ):
        if "browser" in request.fixturenames:
            request.getfixturevalue("browser").get(sign_in_link(viewer.url, TOKEN))
        yield viewer


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


def found(browser, selector):
    return browser.find_elements("css selector", selector)


def texts(browser, selector):
    return [element.text for element in found(browser, selector)]


def follow(browser, element):
    """Click, and wait for the next page."""
    browser.execute_script("window.old = true")
    element.click()
    wait_for(
        lambda: browser.execute_script("return !window.old && document.readyState == 'complete'")
    )


def act(browser, title, **fields):
    panel = browser.find_element("xpath", f"//details[summary='{title}']")
    panel.find_element("tag name", "summary").click()
    for name, keys in fields.items():
        panel.find_element("name", name).send_keys(keys)
    follow(browser, panel.find_element("tag name", "button"))


def done(site):
    with site.database.read() as connection:
        return [action.kind for action in actions.recent(connection, "support-bot")]


@pytest.mark.parametrize(
    ("width", "scheme"), [(PHONE, "dark"), (PHONE, "light"), (DESKTOP, "dark")]
)
def test_every_page_fits_and_can_be_read(site, browser, width, scheme):
    emulate(browser, width, scheme)
    for path in PAGES + [f"{BOT}/report"] * ((width, scheme) == (PHONE, "dark")):
        browser.get(site.url + path)
        browser.execute_script(
            "for (const part of document.querySelectorAll('details')) part.open = true"
        )
        assert max(browser.execute_script(OVERFLOWS)) == 0, path
        assert browser.execute_script("return innerWidth") == width, path
        contrast, background = browser.execute_script(CONTRAST)
        assert contrast >= 4.5 and (background < 0.5) == (scheme == "dark"), path
        assert not re.search(
            r"\\[ur]|\s-0(\.0+)?\b(?!\.)|\bNone\b(?! of| so)", texts(browser, "main")[0]
        )
        assert not browser.execute_script("return performance.getEntriesByType('resource')")


def test_a_phones_first_screen_has_the_story_and_what_to_do(site, browser):
    emulate(browser, PHONE, "light", 640)
    browser.get(site.url)
    follow(browser, browser.find_element("partial link text", "correct went down"))
    story = texts(browser, ".story")[0]
    assert re.match(r"correct went down from 9\d% to \d+% in the group baggage", story)
    assert all(part in story for part in ("95% interval", "UTC", "fares-2026-09"))
    for button in found(browser, ".actions summary"):
        assert button.rect["y"] + button.rect["height"] <= 640 and button.rect["height"] >= 44
    assert texts(browser, ".group.fired bdi") == ["baggage"] == texts(browser, ".group bdi")[:1]


def test_examples_show_the_difference_and_stay_text(site, browser):
    browser.get(site.url + INCIDENT)
    assert "الحقيبة" in texts(browser, ".question")[0]
    assert set(texts(browser, ".candidate .text mark")) == {"17"}
    assert "travel agency" not in texts(browser, "main")[0]
    found(browser, ".example summary")[0].click()
    found(browser, ".example details details summary")[0].click()
    assert "travel agency" in texts(browser, "main")[0]
    for path in ("incidents/1", "report"):
        browser.get(f"{site.url}/policies/booking/{path}")
        assert scene.HOSTILE in texts(browser, ".text") and "東京" in texts(browser, ".call mark")
        assert browser.title.startswith("booking") and not found(browser, "script, img, .text b")


def test_the_fleet_has_trouble_first_and_can_be_filtered(site, browser):
    browser.get(site.url)
    assert texts(browser, ".fleet .name")[:4] == [
        "support-bot",
        "translation",
        "search",
        "summaries",
    ]
    assert texts(browser, ".fleet .badge")[:6] == [
        "shift",
        "warning",
        "no data",
        "losing replies",
        "paused",
        "watching",
    ]
    follow(browser, browser.find_element("link text", "1 paused"))
    assert texts(browser, ".fleet .name") == ["summaries"]
    browser.get(site.url)
    browser.find_element("name", "q").send_keys("Correct")
    follow(browser, browser.find_element("tag name", "button"))
    assert texts(browser, ".fleet .name") == ["support-bot", "vendor"]


def test_every_link_leads_somewhere(site):
    for path in PAGES:
        answer = site.client.get(path, headers={"accept": "text/html"})
        for link in set(re.findall(r'<a [^>]*href="([^"]+)"', answer.text)):
            if "grafana" not in link and "report" not in link:
                assert not urlsplit(link).path.startswith("/"), "a proxy may add a prefix"
                site.client.get(answer.url.join(link.replace("&amp;", "&"))).raise_for_status()


@pytest.mark.parametrize(
    "path",
    [
        "/x",
        "/policies/x",
        f"{BOT}?epoch=9",
        f"{BOT}/incidents/9",
        f"{BOT}/incidents/x",
        f"{BOT}/pairs/1/0",
        f"{BOT}/report?incident=9",
    ],
)
def test_a_wrong_address_is_a_page_for_a_browser_and_json_for_a_program(site, path):
    page = site.client.get(path, headers={"accept": "text/html,*/*"})
    assert page.status_code == 404 and "All policies" in page.text
    assert site.client.get(path).json()["error"]


def test_acting_from_the_page(site, browser):
    browser.get(site.url + INCIDENT)
    act(browser, "Acknowledge", note="<b>rolling back")
    assert texts(browser, "h1 .badge") == ["acknowledged"]
    assert re.search(r"UTC Acknowledged\n<b>rolling back", texts(browser, "main")[0])
    act(browser, "Pause")
    assert status_of(site.database, "support-bot").idle == "paused"
    act(browser, "Resume")
    assert "<code>shiftwatch ack support-bot --restart</code>" in browser.page_source
    act(browser, "Accept and restart the test", agreed=" ")
    assert done(site) == ["accepted", "resumed", "paused", "acknowledged"]
    assert texts(browser, "h1 .badge") == ["ended"] and site.policy("support-bot")["epoch"] == 2


def test_the_password_given_at_an_alerts_link_is_enough_to_act(site, browser):
    browser.delete_all_cookies()
    with Viewer(site.database, local=False) as far:
        browser.get(far.url.replace("//", f"//anyone:{TOKEN}@") + INCIDENT)
        browser.get(far.url + INCIDENT)
        act(browser, "Acknowledge")
    assert done(site) == ["acknowledged"]


def test_no_other_site_can_act_or_frame(site, browser):
    """The other site's form has all that a page of ours would, but comes from another port."""
    fields = {"action": "ack", "epoch": 1, "seen": 1, "token": TOKEN}
    inputs = "".join(f'<input name="{key}" value="{value}">' for key, value in fields.items())
    form = (
        f'<form method="post" action="{site.url}{BOT}/actions">{inputs}<button>Go</button></form>'
    )
    with FakeServer() as other:
        browser.get(other.url)
        browser.execute_script("document.body.innerHTML = arguments[0]", form)
        follow(browser, browser.find_element("tag name", "button"))
    assert "another site" in texts(browser, "main")[0] and not done(site)
    assert "frame-ancestors 'none'" in site.client.get(BOT).headers["content-security-policy"]


def test_a_remembered_password_acts_only_with_the_pages_proof(site):
    def post(auth=("", TOKEN), **fields):
        data = {"action": "accept", "epoch": 1, "seen": 1, **fields}
        return site.client.post(f"{BOT}/actions", data=data, auth=auth).status_code

    del site.client.headers["authorization"]
    assert site.client.get(BOT).status_code == 401
    page = site.client.get(BOT, auth=("", TOKEN)).text
    proof = re.search(r'name="proof" value="(\w+)"', page)[1]
    assert TOKEN not in page and 'name="token"' not in page
    assert post() == post(proof="é") == 403 and post(None, proof=proof) == 401
    assert post(proof=proof, seen=0) == 409
    assert post(proof=proof, note="x" * 1001) == post(proof=proof, action="drop") == 400
    assert post(proof=proof, note="x" * 40_000) == 413 and not done(site)
    assert [post(proof=proof) for _ in "ab"] == [303, 409] and done(site) == ["accepted"]


def test_without_a_token_a_stranger_sees_no_text_and_can_do_nothing(site):
    with Viewer(site.database, token=None, local=False) as far:
        text = " ".join(far.words(path) for path in (*PAGES[:5], "/policies/summaries"))
        assert "shiftwatch ack support-bot" in text and "correct went down" in text
        assert not any(words in text for words in ("euros", "new cluster", "expired", "الحقيبة"))
        assert "new cluster" not in far.client.get("/api/v1/policies/summaries").text
        assert far.client.post(f"{BOT}/actions", data={"action": "ack"}).status_code == 403


def test_the_argo_template_counts_no_blind_policy_as_a_success(site):
    *_, watch = yaml.safe_load_all((DEPLOY / "argo/analysis.yaml").read_text())
    (metric,) = watch["spec"]["metrics"]

    def outcome(name):
        """Evaluate Argo's expressions, which are Python's but for their spelling."""
        result = site.client.get(f"/api/v1/policies/{name}/verdict").json()
        for kind in ("failure", "success"):
            code = metric[f"{kind}Condition"].replace("||", "or").replace("&&", "and")
            code = re.sub(r"result\.(\w+)", r"result.get('\1')", code)
            if eval(code, {"result": result, "true": True}):
                return kind
        return None

    assert (outcome("vendor"), outcome("support-bot")) == ("success", "failure")
    assert not any(map(outcome, ("translation", "search", "summaries", "misspelled")))
