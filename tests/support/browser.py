"""Headless Chromium, driven over WebDriver's HTTP protocol."""

import json
import shutil
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from geminga.demo.waiting import PATIENCE_S, wait_until

needs_browser = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")),
    reason="chromium and chromedriver are missing",
)

ARGUMENTS = [
    "--headless",
    "--no-sandbox",  # It refuses root otherwise.
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
]


class Browser:
    def __init__(self, port):
        self._port, self._prefix = port, "/session"
        options = {"binary": shutil.which("chromium"), "args": ARGUMENTS}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "WARNING"}}
        self._prefix += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def call(self, path, method="POST", **body):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE_S)) as connection:
            data = json.dumps(body) if method == "POST" else None
            connection.request(method, self._prefix + path, data)
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def open(self, url):
        self.call("/url", url=url)

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector):
        visible = "[...document.querySelectorAll(arguments[0])].filter(it => it.checkVisibility())"
        return self.evaluate(f"{visible}.map(it => it.textContent)", selector)

    def wait_for(self, selector, words):
        wait_until(
            lambda: any(words in text for text in self.texts(selector)), f"{words!r} in {selector}"
        )

    def type(self, selector, keys):
        (element,) = self.call("/element", using="css selector", value=selector).values()
        self.call(f"/element/{element}/value", text=keys)

    def complaints(self):
        """What it has logged since it was last asked: errors of scripts, and failed requests."""
        return [entry["message"] for entry in self.call("/se/log", type="browser")]

    def close(self):
        self.call("", "DELETE")


@contextmanager
def browser_in(sandbox):
    port = sandbox.ports.take()
    driver = sandbox.add(
        ["chromedriver", f"--port={port}"],
        node_id="chromedriver",
        http_url=f"http://127.0.0.1:{port}",
    )
    driver.launch()
    wait_until(lambda: driver.require_running() and driver.get("/status").status, "chromedriver")
    with closing(Browser(port)) as browser:
        yield browser
