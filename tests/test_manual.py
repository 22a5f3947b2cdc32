"""These tests check that the reference names all that is public, and that links resolve."""

import re
from functools import cache

import pytest

from monitor.scorers.registry import BUILTIN
from tests import ROOT
from tests.released import surface

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED_CODE = re.compile(r"^ *```.*?^ *```", re.M | re.S)


def reference(page):
    return (ROOT / "docs/reference" / page).read_text()


def names_in(text):
    """Return the names that stand in inline code. A name in prose or in an example is not
    documented by that alone."""
    spans = re.findall(r"`([^`]+)`", FENCED_CODE.sub("", text))
    return set(re.findall(r"[\w-]+", " ".join(spans)))


@cache
def names_on(page):
    return names_in(reference(page))


def anchors_in(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCED_CODE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_policy_key_is_in_the_reference():
    missing = []
    for line in surface.policy_keys():
        path = line.removeprefix("key ")
        if path.startswith("policy.traffic."):
            page = "traffic.md"
        elif path.startswith("scorer[") and ".endpoint[" not in path:
            page = "scorers.md"
        else:
            page = "policy.md"
        if path.rpartition(".")[2] not in names_on(page):
            missing.append(path)
    assert not missing


def test_every_built_in_scorer_is_in_the_reference():
    assert not BUILTIN.keys() - names_on("scorers.md")


def test_every_command_has_a_section_that_names_its_flags():
    parts = re.split(r"^## (.*)", reference("commands.md"), flags=re.M)
    sections = dict(zip(parts[1::2], map(names_in, parts[2::2]), strict=True))
    anywhere = names_on("commands.md") | names_on("policy.md")
    missing = []
    for line in surface.commands():
        _, command, *options = line.split()
        if command not in sections:
            missing.append(line)
            continue
        named = sections[command] | sections["Shared flags"]
        for option in options:
            if option.startswith("-") and option not in named:
                missing.append(line)
            if option.startswith("$") and option[1:] not in anywhere:
                missing.append(line)
    assert not missing


def test_every_route_is_in_the_reference():
    shown = set(re.findall(r"`(?:POST )?(/[^`?]*)", reference("http-and-metrics.md")))
    paths = {line.split()[-1] for line in surface.routes()}
    paths.remove("/{path:path}/")  # This route only redirects an address that ends in a slash.
    assert not {re.sub(r"\{(\w+)\}", lambda part: part[1].upper(), path) for path in paths} - shown


def test_every_metric_is_in_the_reference():
    named = names_in(reference("http-and-metrics.md").split("\n## Metrics\n")[1])
    missing = []
    for line in surface.metrics():
        kind, name = re.match(r"metric (\w+) shiftwatch_(\w+)", line).groups()
        if (f"{name}_total" if kind == "counter" else name) not in named:
            missing.append(line)
    assert not missing


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", FENCED_CODE.sub("", page.read_text())):
        if link.startswith(("http://", "https://")):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(link)
    assert not broken
