"""A real browser against a real server. A test fails on any console error that it does not expect."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from support import skip_missing_prerequisite
from support.browser import AXE_SCRIPT, FirefoxDriver, PageDriver
from support.server import Server, copy_example_model

TIMEOUT_MS = 90_000  # guards against hangs; the first job may have to compile kernels
USES_FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"  # set by `make test-firefox`


@pytest.fixture(scope="session")
def cross_origin_url(tmp_path_factory):
    """The URL of a static site on another port, for CORS tests."""
    directory = tmp_path_factory.mktemp("site")
    (directory / "index.html").write_text('<!doctype html><title>Site</title><link rel="icon" href="data:,">')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as static_server:
        threading.Thread(target=static_server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{static_server.server_port}"
        static_server.shutdown()


@pytest.fixture(scope="session")
def server(tmp_path_factory, cross_origin_url):
    directory = copy_example_model(tmp_path_factory.mktemp("web") / "models")
    with Server(directory, cors_origins=cross_origin_url, public_predict=True) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def downloads_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads_directory):
    """Playwright keeps an event loop running, which must not outlast the tests that need it."""
    names = ("firefox-esr", "firefox") if USES_FIREFOX else ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if not path or not AXE_SCRIPT.exists():
        skip_missing_prerequisite(f"needs {names[0]} on PATH, and `npm install` for axe-core")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        # This channel drives a stock Firefox through WebDriver BiDi.
        launch = (
            partial(playwright.firefox.launch, channel="moz-firefox") if USES_FIREFOX else playwright.chromium.launch
        )
        with launch(executable_path=path, downloads_path=downloads_directory) as running_browser:
            yield running_browser


@pytest.fixture
def driver(browser, server, downloads_directory):
    with browser.new_context(viewport={"width": 1280, "height": 900}, locale="en-GB") as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page_driver = (
            FirefoxDriver(page, server.url, downloads_directory) if USES_FIREFOX else PageDriver(page, server.url)
        )
        yield page_driver
        for job in server.get("/jobs").json():  # an endless job left by a failed test would block the queue
            if job["state"] in ("queued", "running"):
                server.post(f"/jobs/{job['id']}/cancel")
        assert page_driver.errors == []
