"""The page's towns, zodiacs, studies, evaluation, threshold slider and explanations."""

import csv
import io
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browser import make_staff_csv, train_via_api

pytestmark = pytest.mark.long

TOWNS = ("Toronto, Ontario", "Lyon, France", "Tokyo")


def test_towns_and_sidereal_zodiac_appear_in_report_and_wheel(driver):
    rows = [f'{1920 + i % 70}-{1 + i % 12:02}-15,{i % 24:02}:30,"{TOWNS[i % 3]}",{i // 3 % 2}' for i in range(150)]
    driver.sign_in()
    driver.upload_file("towns.csv", "\n".join(["date,time,town,label", *rows]))
    expect(driver.get_field("Role of town")).to_have_value("place_column")
    driver.fill_settings("Chart features", zodiac="lahiri", feature_groups="signs")
    driver.start_training()
    driver.expand_sections("Towns")
    expect(driver.get_field("Towns").locator("tr", has_text="Lyon, France")).to_contain_text(
        re.compile(r"45\.75.*4\.85.*50")
    )
    expect(driver.get_by_text("the lahiri zodiac")).to_be_visible()

    driver.click_link("Try a prediction")
    for label, value in {
        "Date of birth": "1990-04-01",
        "Local time": "12:00",
        "Latitude": "45",
        "Longitude": "5",
    }.items():
        driver.fill_field(label, value)
    driver.click_button("Predict")
    driver.expand_sections("Positions")
    expect(driver.find("tr", has_text="Sun")).to_contain_text(re.compile(r"17°\d\d. Pisces"))  # 11° Aries, less 23.7°


def test_study_runs_and_its_report_downloads(driver, server, tmp_path):
    driver.sign_in()
    driver.click_button("A planted effect")
    driver.get_field("Label").select_option(label="None: study these births against chance")
    driver.fill_field("Role of athlete", "by")
    expect(driver.get_field("Role of athlete")).to_have_class("role by")
    driver.fill_settings("Evidence and tuning", hypotheses="mars_sector_1+mars_sector_4")
    driver.click_button("Start the study")
    expect(driver.get_heading("The counts differ from chance")).to_be_visible()
    study = server.get_job(driver.page.url.rpartition("/")[2])["result"]
    for hypothesis in study["hypotheses"]:
        expect(driver.get_field("Hypotheses")).to_contain_text(
            f"{hypothesis['observed']:,}{hypothesis['expected']:.1f} ±"
        )
    expect(driver.find(".facts div", has_text="File").first).to_contain_text("invented-mars.csv")
    expect(driver.find(".facts div", has_text="Earlier attempts")).to_contain_text(str(study["earlier_attempts"]))
    driver.assert_accessible()

    driver.capture_download(driver.click_button, "Download the report").save_as(tmp_path / "study.html")
    driver.page.goto((tmp_path / "study.html").as_uri())
    driver.page.get_by_role("combobox").select_option("yes")
    (mars,) = (row for row in study["sectors"] if (row["planet"], row["group"]) == ("mars", "yes"))
    plot = driver.get_field(f"Mars: births in sectors 1 to 12 are {', '.join(map(str, mars['observed']))}")
    expect(plot.locator(".second title").first).to_contain_text("Sector 1:")
    expect(driver.get_field("Births by sector").locator("tbody tr").first).to_contain_text(f"{mars['observed'][0]}*")
    expect(driver.get_by_text(study["data_fingerprint"])).to_be_visible()


def test_version_is_evaluated_and_compared_with_another(driver, server):
    train_via_api(server, "evaluated", make_staff_csv(), label="status", positive_label="left")
    train_via_api(server, "evaluated", make_staff_csv(), label="status", positive_label="left", ignore="rate")
    new_csv = make_staff_csv(row_count=333)
    fields = {"model": "evaluated", "version": 1, "against": 2}
    evaluation = server.post("/evaluate", files={"file": ("later.csv", new_csv.encode())}, data=fields).json()
    driver.sign_in("models/evaluated/1")
    driver.click_link("Test on new rows")
    expect(driver.get_field("Compare with")).to_be_visible()
    driver.upload_file("later.csv", new_csv)
    expect(driver.find(".lead")).to_contain_text("On these 333 rows, version 1 predicts “status” being “left”")
    driver.fill_field("Compare with", "2")
    aucs = [f"{metrics['test']['auc']:.3f}" for metrics in (evaluation, evaluation["comparison"])]
    expect(driver.get_field("Scores").locator("tbody tr").first).to_contain_text("AUC" + "".join(aucs))
    expect(driver.get_heading("Version 1 is better than version 2")).to_be_visible()
    expect(driver.get_by_text(evaluation["comparison"]["summary"])).to_be_visible()
    driver.assert_accessible()


def test_evaluation_does_not_call_training_rows_held_out(driver, server):
    rows = (f"{x:.4f},{int(y < 0.5)}" for x, y in np.random.default_rng(0).random((200, 2)))
    text = "\n".join(["x,label", *rows])
    train_via_api(server, "relearned", text)
    driver.sign_in("evaluate/relearned/1")
    expect(driver.get_field("Label column")).to_be_visible()
    driver.upload_file("same.csv", text)
    expect(driver.find(".lead")).to_contain_text("It was trained on 200 of them, so this is not a fair test.")
    expect(driver.get_field("Warnings")).to_contain_text("does not beat the base rate")
    expect(driver.find("main")).not_to_contain_text(re.compile("held.out", re.IGNORECASE))


def test_prediction_shows_explanation_and_follows_the_threshold_slider(driver, server):
    train_via_api(server, "explained", make_staff_csv(), label="status", positive_label="left")
    record = {"remote": "No", "rate": "27%"}
    response = server.predict(model="explained", features=[record], explain=True)
    driver.sign_in("predict/explained")
    for name, value in record.items():
        driver.fill_field(name, value)
    driver.click_button("Predict")
    driver.expand_sections("Why this answer")
    effect = response["explanations"][0]["effects"]["rate"]
    expect(driver.find(".chart .bars li").first).to_have_text(f"rate{effect:+.2f}".replace("-", "\N{MINUS SIGN}"))

    driver.expand_sections("The threshold")
    thresholds = server.get("/models/explained/versions/1").json()["report"]["thresholds"]
    for key, row, label in (("End", thresholds[-1], "stayed"), ("Home", thresholds[0], "left")):
        driver.get_field("Threshold").press(key)
        expect(driver.find(".slider li", has_text="Recall")).to_contain_text(f"{row['recall']:.1%}")
        expect(driver.find(".answer")).to_contain_text(f"labels this case “{label}”")
        scored_csv = (
            driver.capture_download(driver.upload_file, "one.csv", "remote,rate\nNo,27%\n")
            .path()
            .read_text("utf-8-sig")
        )
        assert label in next(csv.DictReader(io.StringIO(scored_csv))).values()
    driver.assert_accessible()
