"""This script draws the README's picture: `python -m benchmarks.picture`."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from tests.support import scene
from tests.support.scripted import opened
from tests.support.viewing import PHONE, Viewer, chromium, emulate

PATH = Path(__file__).parents[1] / "docs/images/status.png"
HEIGHT, WIDE, GAP = 760, 900, 16
SHOTS = (WIDE, "light", "/policies/support-bot/incidents/1", 0), (PHONE, "dark", "/", WIDE + GAP)


def main():
    picture = Image.new("RGB", (WIDE + GAP + PHONE, HEIGHT), "white")
    with tempfile.TemporaryDirectory() as name, opened(Path(name) / "state") as database:
        scene.build(database, Path(name), quiet=6)
        with Viewer(database, token=None) as site, chromium() as browser:
            browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
            for width, scheme, path, left in SHOTS:
                emulate(browser, width, scheme, HEIGHT)
                browser.get(site.url + path)
                picture.paste(Image.open(io.BytesIO(browser.get_screenshot_as_png())), (left, 0))
    picture.save(PATH, optimize=True)


if __name__ == "__main__":
    main()
