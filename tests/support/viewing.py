"""This module serves the pages of a state without a daemon, and has a browser to see them."""

import asyncio
import os
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from html import unescape

import httpx

from monitor.daemon.http.access import Access
from monitor.daemon.http.routes import build_app
from monitor.daemon.http.scrape import Scrape
from monitor.daemon.http.server import listen, serving, url_of
from monitor.domain.links import Links
from monitor.metrics.collector import DaemonFigures
from monitor.store import views
from tests.support import _Client
from tests.support.services import program

TOKEN = "open-sesame"
PHONE, DESKTOP = 360, 1280


class Viewer(_Client):
    """A `Viewer` serves the daemon's routes, and runs no round. Its client sends the token if
    `signed_in`."""

    ready, reload_error, policies = True, None, ()

    def __init__(self, database, token=TOKEN, local=True, signed_in=True):
        self.database, self._socket = database, listen("127.0.0.1:0")
        self.url, self.refused = url_of(self._socket), Counter()
        self.links = Links(self.url, "http://grafana.invalid")
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=120)
        if token and local and signed_in:
            self.client.headers["authorization"] = f"Bearer {token}"
        self._app, self.metrics = build_app(self, Access(local, token)), Scrape(self).page

    @property
    def names(self):
        with self.database.read() as connection:
            return list(views.names(connection))

    def statuses(self, connection, names):
        return [status.at(time.time()) for status in views.statuses(connection, names)]

    def status(self, connection, name):
        return views.status(connection, name).at(time.time())

    def figures(self):
        return DaemonFigures(True, True, 0, {}, None)

    def words(self, path, **keys):
        return words_of(self.client.get(path, **keys).raise_for_status().text)

    def __enter__(self):
        async def run():
            async with serving(self._app, self._socket):
                await asyncio.to_thread(self._stop.wait)

        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(run()), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self._stop.set()
        self._thread.join()
        self._socket.close()


def words_of(page):
    """Return a page's text, on one line."""
    body = re.sub(r"</?(mark|b|bdi|time|code)>", "", page.partition("<body>")[2])
    return " ".join(unescape(re.sub("<[^>]*>", " ", body)).split())


@contextmanager
def chromium():
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = str(program("chromium"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in [*flags.split(), "disable-component-update", "disable-sync"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(
        options, webdriver.ChromeService(str(program("chromedriver")))
    ) as browser:
        yield browser


def emulate(browser, width, scheme, height=740):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
