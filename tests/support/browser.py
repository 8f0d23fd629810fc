"""A page object for browser tests, and small CSV files to upload."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support import ROOT
from support.server import API_KEY, wait_until

AXE_SCRIPT = ROOT / "node_modules/axe-core/axe.min.js"
MARKUP = "<img src=x onerror=alert(1)>"
ENDLESS_SETTINGS = {"epochs": 100_000, "early_stopping": False, "hidden_dims": [256, 256]}


def format_probability(probability):
    """Return the text that the page shows for `probability`."""
    return "< 0.1%" if 0 < probability < 0.001 else "> 99.9%" if 0.999 < probability < 1 else f"{probability:.1%}"


class PageDriver:
    def __init__(self, page, url):
        self.page = page
        self.url = url
        self.errors = []
        self.get_by_text = page.get_by_text
        self.find = page.locator
        page.on("console", lambda message: message.type in ("error", "warning") and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: self.errors.append(f"a dialog opened: {dialog.message}"))

    def sign_in(self, view=None):
        self.page.goto(f"{self.url}/#key={API_KEY}")
        expect(self.get_heading("Does the chart predict anything?")).to_be_visible()
        if view:
            self.page.goto(f"{self.url}/#/{view}")

    def get_heading(self, name):
        return self.page.get_by_role("heading", name=name, exact=True)

    def get_field(self, label):
        return self.page.get_by_label(label, exact=True)

    def click_button(self, name):
        self.page.get_by_role("button", name=name).click()

    def click_link(self, name):
        self.page.get_by_role("link", name=name, exact=True).first.click()

    def click_dialog_button(self, name):
        self.page.get_by_role("dialog").get_by_role("button", name=name).click()

    def start_training(self):
        """Submit the training form, and confirm the label column if the page says that it is a guess."""
        button = self.page.get_by_role("button", name="Start training")
        button.wait_for()
        is_label_guessed = self.get_by_text("this one is a guess").count()
        button.click()
        if is_label_guessed:
            self.click_dialog_button("Yes, train")

    def upload_file(self, name, content):
        buffer = content.encode() if isinstance(content, str) else content
        self.page.set_input_files("[type=file]", {"name": name, "mimeType": "text/csv", "buffer": buffer})

    def capture_download(self, action, *arguments):
        with self.page.expect_download() as download:
            action(*arguments)
        return download.value

    def expand_sections(self, *titles):
        for title_text in titles:
            title = self.find("details").get_by_text(title_text, exact=True)
            if not title.evaluate("e => e.closest('details').open"):
                title.click()

    def set_model_name(self, name):
        self.expand_sections("Settings")
        self.get_field("Model name").fill(name)

    def fill_settings(self, group, **settings):
        self.expand_sections("Settings", group)
        for name, value in settings.items():
            self.fill_field(name, value)

    def fill_field(self, label, value):
        control = self.get_field(label)
        (control.select_option if control.evaluate("e => e.localName") == "select" else control.fill)(value)

    def focus_with_tab(self, target):
        target.wait_for()
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if target.evaluate("e => e === document.activeElement"):
                return
        pytest.fail(f"{target} was not focused after 40 Tab presses")

    def assert_error_statuses(self, *statuses):
        """Assert that the console errors are exactly the browser's logs of responses with `statuses`; clear them."""
        assert [int(re.search(r"status of (\d+)", error)[1]) for error in self.errors] == list(statuses)
        self.errors.clear()

    def ignore_4xx_errors(self):
        self.errors[:] = [error for error in self.errors if not re.search(r"status of 4\d\d", error)]

    def assert_accessible(self):
        """Assert no axe-core violation and no horizontal overflow, in narrow dark and wide light layouts."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE_SCRIPT.read_text())
        for width, theme in ((390, "dark"), (1280, "light")):
            self.page.set_viewport_size({"width": width, "height": 900})
            self.page.emulate_media(color_scheme=theme, reduced_motion="reduce")
            violations = self.page.evaluate("axe.run({preload: false}).then(result => result.violations)")
            assert [(violation["id"], violation["nodes"][0]["html"]) for violation in violations] == []
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width


@dataclass
class DownloadedFile:
    """The part of Playwright's Download that the tests use."""

    file_path: Path
    suggested_filename: str

    def path(self):
        return self.file_path

    def save_as(self, path):
        shutil.copy(self.file_path, path)


class FirefoxDriver(PageDriver):
    """Firefox logs no error response to the console, and sends no event for the download of a blob."""

    def __init__(self, page, url, downloads_directory):
        super().__init__(page, url)
        self.downloads_directory = downloads_directory
        page.on(
            "response", lambda response: response.status >= 400 and self.errors.append(f"status of {response.status}")
        )

    def capture_download(self, action, *arguments):
        for path in self.downloads_directory.iterdir():
            path.unlink()
        action(*arguments)

        def find_complete_file():
            paths = list(self.downloads_directory.iterdir())
            return len(paths) == 1 and paths[0].suffix != ".part" and paths[0].stat().st_size and paths[0]

        path = wait_until(find_complete_file)
        return DownloadedFile(path, path.name)


def make_teams_csv(name="height", special_value="171"):
    rows = (
        f"{special_value if i == 40 else 150 + i * 7 % 41},{('red', MARKUP)[i % 2]},{int(i * 7 % 41 + i % 9 > 24)}"
        for i in range(120)
    )
    return "\n".join([f"{name},team,won", *rows])


def make_staff_csv(labels=("stayed", "left"), row_count=200):
    """Return a CSV in which a high `rate` predicts `labels[1]`. `remote`, also binary, precedes the label column."""
    lines = ["remote,rate,status"]
    for i in range(row_count):
        rate = i * 7 % 40 + 5
        lines.append(f"{('Yes', 'No')[i % 3 == 0]},{rate}%,{labels[rate + i % 11 > 30]}")
    return "\n".join(lines)


def train_via_api(server, model, text, **settings):
    """Train on CSV `text` through the API, bypassing the page, and return the version number."""
    response = server.post("/train", files={"file": ("rows.csv", text.encode())}, data={"model": model, **settings})
    assert response.status_code == 202, response.text
    job = server.wait(response.json()["id"])
    assert job["state"] == "succeeded", job["error"]
    return job["version"]
