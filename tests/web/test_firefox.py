"""The main paths in Firefox, behind a proxy with a prefix. Playwright needs its own build, so this is Selenium."""

import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from support import ROOT, skip_missing_prerequisite
from support.browser import AXE_SCRIPT, format_probability, make_teams_csv
from support.proxy import run_proxy
from support.server import API_KEY, wait_until

pytestmark = pytest.mark.long


class FirefoxDriver:
    def __init__(self, driver):
        self.driver = driver
        ignored_errors = (NoSuchElementException, StaleElementReferenceException)
        self.wait_until = WebDriverWait(driver, 90, 0.05, ignored_errors).until

    def find(self, path):
        return self.wait_until(
            lambda driver: (element := driver.find_element(By.XPATH, path)).is_displayed() and element
        )

    def wait_for_text(self, text):
        self.wait_until(lambda driver: text in driver.find_element(By.TAG_NAME, "main").text)

    def click_control(self, name):
        self.find(f"//*[self::button or self::a][normalize-space()='{name}' or @aria-label='{name}']").click()

    def get_field(self, label):
        return self.find(f"//*[@id=//label[.='{label}']/@for]")

    def upload_file(self, path):
        self.wait_until(lambda driver: driver.find_element(By.CSS_SELECTOR, "[type=file]")).send_keys(str(path))

    def assert_accessible(self):
        script = f"{AXE_SCRIPT.read_text()}; return axe.run({{preload: false}}).then(result => result.violations)"
        assert [violation["id"] for violation in self.driver.execute_script(script)] == []


class GeckodriverService(webdriver.FirefoxService):
    def send_remote_shutdown_command(self):
        """geckodriver has no /shutdown route, and Selenium would leave the error response unclosed."""


@pytest.fixture
def firefox(tmp_path):
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    geckodriver = shutil.which("geckodriver") or shutil.which(ROOT / ".peers/geckodriver/bin/geckodriver")
    if not binary or not geckodriver or not AXE_SCRIPT.exists():
        skip_missing_prerequisite("needs Firefox and geckodriver on PATH, and `npm install` for axe-core")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    with webdriver.Firefox(options, GeckodriverService(str(geckodriver))) as driver:
        driver.set_script_timeout(90)
        yield FirefoxDriver(driver)


def wait_for_download(path):
    wait_until(lambda: path.exists() and path.stat().st_size and not list(path.parent.glob("*.part")))
    return path


def test_the_main_paths_in_firefox_behind_a_prefix(firefox, server, tmp_path):
    (tmp_path / "fox.csv").write_text(server.get("/samples/mars").text)
    (tmp_path / "invalid.csv").write_text(make_teams_csv(special_value="tall"))
    with run_proxy(tmp_path, server, "/tools/net") as url:
        firefox.driver.get(f"{url}/#key={API_KEY}")
        firefox.upload_file(tmp_path / "invalid.csv")
        firefox.click_control("Start training")
        firefox.click_control("Yes, train")
        firefox.click_control("Leave out this row")
        firefox.wait_for_text("missing: drop")

        firefox.upload_file(tmp_path / "fox.csv")
        firefox.wait_for_text("3,000 rows and 5 columns")
        firefox.click_control("Start training")
        firefox.click_control("Yes, train")
        firefox.wait_for_text("The chart added something")
        assert firefox.driver.current_url == f"{url}/#/models/fox/1"
        firefox.assert_accessible()
        firefox.click_control("Download the report")

        firefox.click_control("Try a prediction")
        firefox.get_field("Date of birth").send_keys("1924-04-24")
        firefox.get_field("Local time").send_keys("20:00")
        firefox.get_field("Place of birth").send_keys("paris")
        firefox.find("//li[@role='option']")
        firefox.get_field("Place of birth").send_keys(Keys.ENTER, Keys.ENTER)
        birth = {"date": "1924-04-24", "time": "20:00", "place": "Paris, France"}
        (probability,) = server.predict(model="fox", births=[birth])["probabilities"]
        firefox.wait_for_text(f"{format_probability(probability)} probability")
        firefox.wait_for_text("Cast for 1924-04-24 19:00 Universal Time")
        firefox.assert_accessible()
        firefox.upload_file(tmp_path / "fox.csv")
        assert len(wait_for_download(tmp_path / "fox-scored.csv").read_text().splitlines()) == 3001

        firefox.click_control("Models")
        firefox.find("//section[@aria-label='fox']//button[.='Delete']").click()
        firefox.find("//dialog//button[.='Delete']").click()
        firefox.wait_for_text("The model fox is gone.")

        firefox.click_control("Train")
        firefox.find("//button[strong='When will they marry?']").click()
        firefox.wait_for_text("The model will forecast")
        firefox.get_field("Read the file as")
        firefox.find("//summary[span='Settings']").click()
        firefox.get_field("Model name").send_keys("fox-weddings")
        firefox.click_control("Start training")
        firefox.click_control("See a timeline")
        firefox.get_field("From")
        firefox.find("//button[.='Forecast']").click()  # the birth is kept from the prediction above
        firefox.wait_for_text("rounds to")
        firefox.assert_accessible()

    firefox.driver.get(wait_for_download(tmp_path / "fox-1.html").as_uri())
    firefox.wait_for_text("The chart added something")
    assert firefox.find("//*[@aria-label='ROC curve plot']").size["height"] > 200
