"""This test checks that programs written against a release keep working.

docs/reference/python.md makes that promise.
"""

import re

import monitor
from tests import ROOT
from tests.released import surface


def test_released_names_commands_flags_routes_metrics_and_keys_remain():
    released = set((ROOT / "tests/released/surface.txt").read_text().splitlines())
    kinds = {re.split("[ :]", line)[0] for line in released}
    assert kinds == {"monitor", "command", "route", "metric", "key"}
    assert not released - surface.listed()


def test_the_page_lists_what_the_package_exports():
    page = (ROOT / "docs/reference/python.md").read_text()
    section = page.split("| name | what it is |")[1].split("\n\n")[0]
    names = re.findall(r"`(\w+)", "".join(re.findall(r"^\|[^|]+", section, re.M)))
    assert sorted(names) == sorted(monitor.__all__)
