"""Stale or lost page state must not produce a wrong prediction."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browser import format_probability, make_staff_csv, train_via_api

pytestmark = pytest.mark.long

RECORD = {"remote": "Yes", "rate": "40%"}
HOLD_NEXT_REQUEST_SCRIPT = """(path) => {
    const originalFetch = fetch;
    window.fetch = (url, options) => {
        if (url !== path) return originalFetch(url, options);
        window.fetch = originalFetch;
        return new Promise((resolve) => (window.releaseRequest = () => originalFetch(url, options).then(resolve)));
    };
}"""


@pytest.fixture(scope="module")
def natal_model(server):
    """The name of a model trained with zone=UTC, which is therefore its default zone for prediction."""
    rows = [f"{1900 + i % 90}-03-{1 + i % 28:02},{i % 24:02}:10,48.85,2.35,{int(i % 24 < 9)}" for i in range(300)]
    train_via_api(
        server, "natal", "\n".join(["date,time,latitude,longitude,label", *rows]), zone="UTC", evidence="false"
    )
    return "natal"


def submit_prediction(driver, **values):
    for name, value in values.items():
        driver.fill_field(name, value)
    driver.click_button("Predict")


def test_prediction_stays_pinned_when_another_version_goes_live(driver, server):
    train_via_api(server, "turnover", make_staff_csv(), label="status", positive_label="left")
    train_via_api(server, "turnover", make_staff_csv(), label="status", positive_label="stayed")
    driver.sign_in("predict/turnover")
    expect(driver.get_field("rate")).to_be_visible()
    server.put("/models/turnover/live", json={"version": 2})
    submit_prediction(driver, **RECORD)
    expected_probability = server.predict(model="turnover", version=1, features=[RECORD])["probabilities"][0]
    assert expected_probability > 0.6
    expect(driver.find(".answer")).to_contain_text(re.compile(r"(9|8|7|6)\d\.\d% probability of “status” being “left”"))
    expect(driver.get_by_text("Version 2 has gone live. This page still asks version 1.")).to_be_visible()

    scored_download = driver.capture_download(driver.upload_file, "one.csv", "remote,rate\nYes,40%\n")
    (row,) = csv.DictReader(scored_download.path().read_text("utf-8-sig").splitlines())
    assert float(row["probability"]) == pytest.approx(expected_probability, abs=1e-5)

    driver.click_link("Ask version 2")
    expect(driver.get_field("Model")).to_have_value("turnover/2")
    expect(driver.get_field("rate")).to_have_value("40%")  # another version keeps the inputs
    driver.click_button("Predict")
    expect(driver.find(".answer")).to_contain_text("probability of “status” being “stayed”")


def test_a_superseded_request_neither_blocks_nor_replaces_the_next(driver, server):
    train_via_api(server, "delayed", make_staff_csv(), label="status", positive_label="left")
    driver.sign_in()
    driver.page.evaluate(HOLD_NEXT_REQUEST_SCRIPT, "samples/mars")
    driver.click_button("A planted effect")
    driver.upload_file("chosen.csv", make_staff_csv())
    expect(driver.get_by_text("200 rows")).to_be_visible()
    driver.page.evaluate("releaseRequest()")
    expect(driver.get_by_text("A planted effect").locator("..")).not_to_have_attribute("aria-busy", "true")
    expect(driver.get_heading("chosen.csv")).to_be_visible()

    driver.page.goto(f"{server.url}/#/predict/delayed")
    driver.page.evaluate(HOLD_NEXT_REQUEST_SCRIPT, "predict")
    submit_prediction(driver, remote="Yes", rate="6%")
    submit_prediction(driver, **RECORD)
    expect(driver.find(".answer")).to_contain_text("labels this case “left”")
    driver.page.evaluate("releaseRequest()")
    expect(driver.find(".answer")).to_contain_text("labels this case “left”")


def test_town_coordinates_and_time_zone_stay_consistent(driver, natal_model):
    driver.sign_in(f"predict/{natal_model}")
    submit_prediction(
        driver, **{"Date of birth": "1950-06-01", "Local time": "12:00", "Latitude": "48.85", "Longitude": "2.35"}
    )
    expect(driver.get_by_text("Cast for 1950-06-01 11:00 Universal Time")).to_be_visible()
    driver.fill_field("Time zone", "+01:00")
    driver.fill_field("Place of birth", "Tokyo")
    driver.page.keyboard.press("Tab")
    driver.click_button("Predict")
    assert "Pick a town" in driver.get_field("Place of birth").evaluate("box => box.validationMessage")
    expect(driver.find(".wheel")).to_have_count(0)
    driver.page.get_by_role("option", name=re.compile("^Tokyo .*Japan")).first.click()
    expect(driver.get_field("Time zone")).to_have_value("")
    driver.click_button("Predict")
    expect(driver.get_by_text("Cast for 1950-06-01 02:00 Universal Time")).to_be_visible()  # Japan observed DST in 1950

    driver.fill_field("Time zone", "Asia/Tokyo")
    driver.fill_field("Longitude", "2.35")
    expect(driver.get_field("Place of birth")).to_have_value("")
    expect(driver.get_field("Time zone")).to_have_value("")


def test_birth_uses_the_form_time_zone_not_the_training_zone(driver, server, natal_model):
    driver.sign_in(f"predict/{natal_model}")
    submit_prediction(
        driver, **{"Date of birth": "1950-06-01", "Local time": "12:00", "Latitude": "40.7", "Longitude": "-74"}
    )
    coordinates = {"latitude": 40.7, "longitude": -74}
    births = [{"utc": f"1950-06-01T{hour}:00Z", **coordinates} for hour in (16, 12)]
    local, as_trained = map(format_probability, server.predict(model=natal_model, births=births)["probabilities"])
    assert local != as_trained
    expect(driver.find(".probability")).to_have_text(local)


def test_outlier_input_shows_a_warning_and_the_training_range(driver, server):
    train_via_api(server, "rates", make_staff_csv(), label="status")
    low, high = server.get("/models/rates").json()["versions"][0]["usual"]["ranges"]["rate"]
    assert high < 1
    driver.sign_in("predict/rates")
    expect(driver.get_field("rate")).to_have_accessible_description(re.compile(f"Usually {low:g} to {high:g}"))
    submit_prediction(driver, remote="No", rate="10")
    expect(driver.get_field("Cautions")).to_contain_text("Unusual “rate”: 10 is well outside")
    submit_prediction(driver, rate="10%")
    expect(driver.find(".probability")).to_be_visible()
    expect(driver.get_field("Cautions")).to_have_count(0)


def test_mistyped_label_is_highlighted_and_a_corrected_file_can_reuse_settings(driver, server):
    valid_csv = make_staff_csv(labels=("No", "Yes"))
    lines = valid_csv.splitlines()
    lines[150] = "No,44%,Yse"
    driver.sign_in()
    driver.upload_file("staff.csv", "\n".join(lines))
    expect(driver.get_field("Label")).to_have_value("status")
    expect(driver.find("tr", has=driver.find(".faulty"))).to_have_text(re.compile("^151No44%Yse$"))
    expect(driver.find(".faulty")).to_have_text("Yse")
    driver.assert_accessible()

    driver.fill_field("Label", "remote")  # not the column that the server would suggest
    expect(driver.find(".faulty")).to_have_count(0)
    driver.click_button("Change what counts as yes")
    driver.fill_field("Counts as yes", "No")
    driver.set_model_name("corrected")
    driver.fill_settings("Network and training", seed="7")
    for name in ("staff.csv", "staff (corrected).csv"):
        driver.upload_file(name, valid_csv)
        expect(driver.find("form:has(.preview) h2")).to_have_text(name)
        expect(driver.get_field("Label")).to_have_value("status")
        driver.click_button("Use the choices that you made for staff.csv")
        expect(driver.get_field("Label")).to_have_value("remote")
    driver.start_training()
    expect(driver.find(".lead")).to_contain_text("predicts “remote” being “No”")
    (version,) = server.get("/models/corrected").json()["versions"]
    assert (version["report"]["data"]["label_column"], version["settings"]["seed"]) == ("remote", 7)

    driver.click_link("Train")
    driver.upload_file("other.csv", "size,won\n1,0\n2,1\n")
    expect(driver.get_field("Label")).to_have_value("won")
    expect(driver.get_by_text("The model will be saved as “other”")).to_be_visible()


def test_delete_on_a_stale_page_refreshes_the_version_list(driver, server):
    file = server.get("/models/example/versions/1/file").content
    for name in ("shrunk", "shrunk", "grown"):
        assert server.post(f"/models/{name}/versions", content=file).status_code == 201
    driver.sign_in("models")
    expect(driver.get_field("Versions of shrunk").get_by_role("link")).to_have_count(2)
    server.put("/models/shrunk/live", json={"version": 1})
    server.delete("/models/shrunk/versions/2")
    server.post("/models/grown/versions", content=file)

    for name, versions in (("shrunk", [1]), ("grown", [1, 2])):
        card = driver.get_field(name)
        card.get_by_role("button", name="Delete: version 1").click()
        driver.click_dialog_button("Delete")
        expect(card.get_by_role("alert")).to_contain_text("Nothing was changed")
        expect(card.get_by_role("link", name="Version")).to_have_count(len(versions))
        assert [version["version"] for version in server.get(f"/models/{name}").json()["versions"]] == versions

    driver.get_field("shrunk").get_by_role("button", name="Delete: version 1").click()
    expect(driver.page.get_by_role("dialog")).to_contain_text("It is the only version")
    driver.click_dialog_button("Delete")
    expect(driver.get_by_text("The model shrunk is gone.")).to_be_visible()
    expect(driver.get_field("shrunk")).to_have_count(0)
    driver.assert_error_statuses(404)


def test_every_prediction_warns_if_model_does_not_beat_the_base_rate(driver, server):
    rows = (f"{x:.3f},{int(y < 0.5)}" for x, y in np.random.default_rng(0).random((200, 2)))
    train_via_api(server, "noise", "\n".join(["x,label", *rows]))
    driver.sign_in("predict/noise")
    submit_prediction(driver, x="0.5")
    expect(driver.find(".answer")).to_contain_text("did no better than always answering")
    driver.capture_download(driver.upload_file, "one.csv", "x\n0.5\n")
    expect(driver.find("form").get_by_label("Cautions")).to_contain_text("do not rely on it")
