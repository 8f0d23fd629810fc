"""The page's main paths."""

import csv
import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from support.browser import MARKUP, format_probability, make_teams_csv
from support.server import API_KEY

pytestmark = pytest.mark.long


def test_train_predict_and_roll_back_a_births_model(driver, server):
    births = server.get("/samples/era").text
    driver.sign_in()
    assert API_KEY not in driver.page.url
    driver.upload_file("Athletes 1900.csv", births)
    expect(driver.get_by_text("3,000 rows and 5 columns")).to_be_visible()
    expect(driver.get_field("Label")).to_have_value("athlete")
    driver.assert_accessible()

    driver.start_training()
    expect(driver.get_heading("No sign that the chart added anything")).to_be_visible()
    report = server.get("/models/Athletes-1900").json()["versions"][0]["report"]
    assert (
        driver.get_field("Loss plot").evaluate("plot => plot.querySelector('polyline').points.length")
        == report["epochs"]
    )
    expect(driver.find(".verdict")).to_contain_text(report["evidence"]["summary"].replace("`", ""))
    for auc in (report["test"]["auc"], report["evidence"]["baseline_auc"]):
        expect(driver.find(".comparison")).to_contain_text(f"{auc:.3f}")
    for plot in ("ROC curve plot", "Calibration plot"):
        expect(driver.get_field(plot).locator("polyline")).to_be_visible()
    expect(driver.get_by_text(report["importance"]["features"][0]["name"], exact=True)).to_be_visible()
    driver.assert_accessible()

    driver.click_link("Try a prediction")
    driver.get_field("Date of birth").fill("1924-04-24")
    driver.get_field("Local time").fill("20:00")
    driver.get_field("Place of birth").fill("paris")
    expect(driver.page.get_by_role("option", name="Paris France")).to_be_visible()
    driver.page.keyboard.press("Enter")
    expect(driver.get_by_text("GeoNames")).to_be_visible()
    driver.click_button("Predict")
    birth = {"utc": "1924-04-24T19:00:00Z", "latitude": 48.85341, "longitude": 2.3488}
    probability = server.predict(model="Athletes-1900", births=[birth])["probabilities"][0]
    expect(driver.find(".probability")).to_have_text(format_probability(probability))
    expect(driver.find(".answer")).to_contain_text("No chart effect detected")
    sun = driver.find(".wheel .planet", has_text="☉")  # just after sunset: right half, below the horizon
    assert float(sun.get_attribute("x")) > 100 and 0 < float(sun.get_attribute("y")) < 30
    driver.assert_accessible()
    driver.get_field("Local time").fill("21:00")
    expect(driver.find(".probability")).to_have_count(0)

    download = driver.capture_download(driver.upload_file, "more.csv", births)
    scored_rows = list(csv.DictReader(download.path().read_text("utf-8-sig").splitlines()))
    assert (download.suggested_filename, len(scored_rows)) == ("more-scored.csv", 3000)
    assert 0 < float(scored_rows[0]["probability"]) < 1

    driver.click_link("Train")
    driver.fill_settings("Network and training", hidden_dims="16, 8")
    driver.fill_settings("Evidence and tuning", hypotheses="mars_sector_1+mars_sector_4")
    driver.start_training()
    expect(driver.get_heading("Athletes-1900, version 2")).to_be_visible()
    expect(driver.get_field("Hypotheses")).to_contain_text("mars_sector_1")
    driver.click_link("All versions")
    expect(driver.get_by_text("→ 16 → 8 → 1")).to_be_visible()
    driver.assert_accessible()
    assert server.predict(model="Athletes-1900", births=[birth])["version"] == 2
    card = driver.page.get_by_role("region", name="Athletes-1900", exact=True)
    card.get_by_role("button", name="Roll back: version 1").click()
    expect(driver.get_by_text("Version 1 is now live.")).to_be_visible()
    assert server.predict(model="Athletes-1900", births=[birth])["version"] == 1

    download = driver.capture_download(card.get_by_role("button", name="Download: version 2").click)
    assert download.path().read_bytes() == server.get("/models/Athletes-1900/versions/2/file").content
    for button_name, remaining_count in (("Keep it", 2), ("Delete", 1)):
        card.get_by_role("button", name="Delete: version 2").click()
        driver.click_dialog_button(button_name)
        expect(driver.get_field("Versions of Athletes-1900").get_by_role("link")).to_have_count(remaining_count)
        assert len(server.get("/models/Athletes-1900").json()["versions"]) == remaining_count


def test_a_running_job_draws_its_loss_survives_a_reload_and_is_cancelled(driver, server):
    driver.sign_in()
    driver.upload_file("endless.csv", make_teams_csv())
    driver.fill_settings("Network and training", epochs="100000", early_stopping="false", hidden_dims="512, 512")
    driver.start_training()
    curve = driver.find(".plot polyline").first
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    expect(driver.get_by_text(re.compile(r"Epoch [\d,]+ of up to 100,000\. Up to \d+ \w+ left"))).to_be_visible()
    driver.page.reload()
    expect(curve).to_be_visible()
    driver.assert_accessible()
    driver.click_button("Cancel the job")
    driver.click_dialog_button("Cancel it")
    expect(driver.get_heading("Training was cancelled")).to_be_visible()
    assert server.get_job(driver.page.url.rpartition("/")[2])["state"] == "cancelled"
    assert server.get("/models/endless").status_code == 404


def test_errors_appear_at_their_cell_or_field(driver):
    driver.sign_in()
    driver.upload_file("paper.csv", "%PDF-1.7")
    expect(driver.page.get_by_role("alert")).to_contain_text("is a PDF document")
    expect(driver.get_by_text("Start training")).to_be_hidden()

    driver.upload_file("teams.csv", make_teams_csv(special_value="tall"))
    expect(driver.get_by_text("120 rows")).to_be_visible()
    driver.start_training()
    expect(driver.find(".faulty")).to_have_text("tall")
    expect(driver.page.get_by_role("alert")).to_contain_text("Row 42, column “height”")
    driver.assert_accessible()

    driver.fill_settings("Network and training", epochs="many")
    driver.get_by_text("Settings", exact=True).click()
    driver.start_training()
    expect(driver.get_field("epochs")).to_be_focused()
    expect(driver.get_field("epochs")).to_have_accessible_description(re.compile("Found “many”"))
    driver.assert_error_statuses(415, 422, 422)


def test_failed_job_shows_its_error_and_keeps_the_file(driver, server):
    driver.sign_in()
    driver.upload_file("diverges.csv", make_teams_csv())
    driver.fill_settings("Network and training", optimizer="sgd", lr="1000000", early_stopping="false")
    driver.start_training()
    expect(driver.get_heading("Training failed")).to_be_visible()
    expect(driver.find("main .fault")).to_have_text(server.get("/jobs").json()[0]["error"].replace("`", ""))
    driver.click_link("Back to the file and settings")
    driver.fill_settings("Network and training", lr="", validation_fraction="0", test_fraction="0")
    driver.start_training()
    expect(driver.get_heading("This model has not been tested")).to_be_visible()  # a report whose metrics are all null
    driver.click_link("All versions")
    expect(driver.get_field("Versions of diverges")).not_to_contain_text(re.compile("null|undefined|NaN"))


def test_ambiguous_dates_offer_a_remedy(driver):
    driver.sign_in()
    driver.upload_file("dates.csv", "date,time,lat,lon,label\n01/02/1950,10:00,51.5,0,1\n03/04/1950,10:00,51.5,0,0\n")
    driver.click_button(re.compile("month first", re.IGNORECASE))
    expect(driver.get_by_text("1950-01-02 10:00")).to_be_visible()
    expect(driver.page.get_by_role("alert")).to_have_count(0)


def test_sign_in_training_and_prediction_work_by_keyboard(driver, server):
    keyboard = driver.page.keyboard
    driver.page.goto(server.url)
    expect(driver.get_field("API key")).to_be_focused()
    keyboard.type("wrong\n")
    expect(driver.get_field("API key")).to_have_accessible_description(re.compile("did not accept"))
    driver.assert_error_statuses(401)
    driver.assert_accessible()
    keyboard.type(f"{API_KEY}\n")
    for role, name in (("button", "A planted effect"), ("button", "Start training")):
        driver.focus_with_tab(driver.page.get_by_role(role, name=name))
        keyboard.press("Enter")
        expect(driver.get_by_text("3,000 rows").or_(driver.find(".verdict"))).to_be_visible()
    expect(driver.get_heading("The chart added something")).to_be_visible()
    driver.focus_with_tab(driver.get_by_text("Try a prediction"))
    keyboard.press("Enter")
    for label, keys in (("Date of birth", "11111950"), ("Local time", "1111A"), ("Place of birth", "london")):
        driver.focus_with_tab(driver.get_field(label))
        keyboard.type(keys)
    expect(driver.page.get_by_role("listbox")).to_be_visible()
    for key in ("ArrowDown", "Enter", "Enter"):
        keyboard.press(key)
    expect(driver.get_field("Place of birth")).to_have_value("London, Canada")
    expect(driver.find(".wheel")).to_be_visible()

    driver.click_button("Sign out")
    expect(driver.get_field("API key")).to_be_visible()
    assert driver.page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_markup_is_escaped_and_the_curl_snippet_runs(driver, server):
    name = f"{MARKUP} it's $(echo x)"
    driver.sign_in()
    driver.upload_file(f"{MARKUP}.csv", make_teams_csv(name))
    expect(driver.find(".preview th", has_text=name)).to_be_visible()
    expect(driver.find("main img")).to_have_count(0)
    driver.set_model_name("markup")
    driver.start_training()
    expect(driver.find(".bars code", has_text=name)).to_be_visible()
    expect(driver.find("main img")).to_have_count(0)

    driver.click_link("Try a prediction")
    driver.get_field("team").fill(MARKUP)
    driver.get_field(name).fill(MARKUP)
    driver.click_button("Predict")
    expect(driver.get_field(name)).to_have_accessible_description(re.compile(re.escape(f"found '{MARKUP}' Usually")))
    driver.assert_error_statuses(422)
    driver.get_field(name).fill("172")
    driver.click_button("Predict")
    expect(driver.find(".probability")).to_be_visible()
    expect(driver.find("main img")).to_have_count(0)
    driver.expand_sections("The same call from a program")
    command = driver.get_field("curl").inner_text()
    assert API_KEY not in command
    environment = os.environ | {"BERNOULLINET_API_KEY": API_KEY, "no_proxy": "127.0.0.1"}
    result = subprocess.run(["sh", "-c", command], capture_output=True, check=True, env=environment)
    assert json.loads(result.stdout) == server.predict(model="markup", features=[{name: 172, "team": MARKUP}])


def test_fetch_snippet_runs_cross_origin_through_cors(driver, server, cross_origin_url):
    row = [0.9, 0.1, 0.4, 0.8, 0.5, 0.3, 0.2, 0.7]
    driver.sign_in()
    driver.page.goto(f"{server.url}/#/predict/example")
    for i, value in enumerate(row, 1):
        driver.get_field(f"x{i}").fill(str(value))
    driver.expand_sections("The same call from a program")
    snippet_without_key = re.sub(r".*Authorization.*", "", driver.get_field("fetch").inner_text())
    script = f"async () => {{ {snippet_without_key} return probabilities; }}"
    driver.page.goto(cross_origin_url)
    assert driver.page.evaluate(script) == server.predict(model="example", features=[row])["probabilities"]

    driver.page.goto(
        cross_origin_url.replace("127.0.0.1", "localhost")
    )  # the same site, under an origin not in `cors_origins`
    assert driver.page.evaluate(f"({script})().catch(error => error.name)") == "TypeError"
    assert "CORS" in driver.errors[0]
    driver.errors.clear()
