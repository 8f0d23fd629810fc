"""The training form must not produce a model other than the one that the user intends."""

import csv

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browser import format_probability, make_staff_csv, make_teams_csv, train_via_api

pytestmark = pytest.mark.long


def make_births_csv(dates, header="born,time,latitude,longitude,label"):
    rows = (f"{date},{i % 24:02}:10,48.85,2.35,{i % 2}" for i, date in enumerate(dates))
    return "\n".join([header, *rows])


def test_rare_labels_can_be_left_out_and_a_guessed_label_needs_confirmation(driver, server):
    text = make_staff_csv(labels=("No", "Yes")) + "\nNo,44%,Yse\nNo,9%,Unknown\n,4900%,Total"
    driver.sign_in()
    driver.upload_file("typos.csv", text)
    expect(driver.find(".faulty")).to_have_text(["Yse", "Unknown", "Total"])
    driver.assert_accessible()
    driver.click_button("Set 'Yes' against the rest")
    expect(driver.get_field("Labels")).to_have_text("“No”, “Yse”, “Unknown” and “Total” all count as no.")
    driver.get_field("Leave out Total").press("Space")
    expect(driver.get_field("Labels")).to_have_text("“No”, “Yse” and “Unknown” all count as no.")
    expect(driver.get_field("Leave out Total")).to_be_focused()
    driver.assert_accessible()

    driver.upload_file("typos.csv", text)
    driver.click_button("Leave out the 3 rows labelled")
    expect(driver.find(".faulty")).to_have_count(0)
    job_count = len(server.get("/jobs").json())
    driver.click_button("Start training")
    expect(driver.get_heading("Predict “status”?")).to_be_visible()
    driver.click_dialog_button("Choose another column")
    expect(driver.get_field("Label")).to_be_focused()
    assert len(server.get("/jobs").json()) == job_count
    driver.start_training()
    expect(driver.get_field("Activation")).to_contain_text("Version 1 is now live")
    (version,) = server.get("/models/typos").json()["versions"]
    data = version["report"]["data"]
    assert (version["labels"], data["rows"], data["rows_dropped"]) == (["No", "Yes"], 200, 3)


def test_a_second_file_inherits_nothing_and_mixed_date_orders_can_be_skipped(driver):
    ambiguous_csv = make_births_csv(["01/02/1950", "03/04/1950"]).replace("label", "gagné")
    driver.sign_in()
    driver.upload_file("export.csv", ambiguous_csv.encode("cp1252"))
    driver.page.get_by_role("alert").get_by_role("button").first.click()
    driver.click_button("Read the month first")
    expect(driver.get_by_text("1950-03-04 00:10")).to_be_visible()
    driver.upload_file("export.csv", ambiguous_csv)
    expect(driver.page.get_by_role("button", name="Read the month first")).to_be_visible()
    expect(driver.get_field("Role of gagné")).to_be_visible()
    expect(driver.find(".settings > summary")).to_have_text("Settings")

    dates = [f"{13 + i % 15}/03/{1900 + i}" for i in range(60)]
    dates[40] = "03/25/1950"
    driver.upload_file("mixed.csv", make_births_csv(dates))
    expect(driver.find(".faulty")).to_have_text(["13/03/1900", "03/25/1950"])
    driver.click_button("Read the day first")
    expect(driver.find(".faulty")).to_have_count(0)
    driver.start_training()
    expect(driver.find(".faulty")).to_have_text(["03/25/1950"])
    driver.click_button("Leave out this row")
    expect(driver.get_by_text("missing: drop")).to_be_visible()
    driver.ignore_4xx_errors()


def test_every_invalid_cell_can_be_downloaded_and_role_menus_keep_their_choice(driver, server):
    driver.sign_in()
    driver.upload_file("cells.csv", make_staff_csv(row_count=500) + "".join(f"\nNo,=x{i},left" for i in range(12)))
    driver.start_training()
    expect(driver.page.get_by_role("alert")).to_contain_text("12 rows are invalid")
    download = driver.capture_download(driver.click_button, "Download the list of all 12")
    faults = list(csv.DictReader(download.path().read_text("utf-8-sig").splitlines()))
    assert [int(fault["row"]) for fault in faults] == list(range(502, 514)) and "'=x11'" in faults[-1]["detail"]
    driver.assert_accessible()
    driver.assert_error_statuses(422)

    driver.upload_file("staff.csv", make_staff_csv())
    expect(driver.get_field("Role of status")).to_have_value("label")
    driver.fill_field("Role of status", "category")
    expect(driver.get_field("Role of status")).to_have_class("role category")
    expect(driver.get_field("Label")).to_have_value("")
    driver.fill_field("Role of remote", "label")
    expect(driver.get_field("Label")).to_have_value("remote")
    driver.fill_field("Role of status", "number")  # a column of text
    expect(driver.page.get_by_role("alert")).to_contain_text("“status” cannot have the role number")
    expect(driver.get_field("Role of status")).to_have_value("number")
    driver.start_training()
    expect(driver.page.get_by_role("alert")).to_contain_text("“status” cannot have the role number")
    assert "staff" not in [job["model"] for job in server.get("/jobs?state=queued&state=running").json()]


def test_messages_leave_the_users_text_as_it_is(driver):
    value = "`start` recipe=natal"
    driver.sign_in()
    driver.upload_file("marks.csv", make_teams_csv(special_value=value))
    driver.start_training()
    expect(driver.page.get_by_role("alert")).to_contain_text(f"found '{value}'")
    driver.assert_error_statuses(422)


def test_tables_that_share_their_first_features_have_different_fingerprints(driver, server):
    fingerprints = []
    for seed in (0, 1):
        rows = np.random.default_rng(0).integers(0, 99, (60, 10))
        rows[:, 8], rows[:, 9] = np.random.default_rng(seed).permutation(rows[:, 8]), np.arange(60) % 2
        text = "\n".join([",".join([*"abcdefghi", "label"]), *(",".join(map(str, row)) for row in rows)])
        train_via_api(server, f"wide{seed}", text)
        driver.sign_in(f"models/wide{seed}/1")
        fingerprints.append(driver.find(".facts div", has_text="Fingerprint").inner_text())
    assert fingerprints[0] != fingerprints[1]


def test_reading_can_be_switched_and_a_chart_can_have_own_columns(driver, server):
    rows = [f"{1900 + i % 90}-03-14,{i % 24:02}:10,48.85,2.35,{i % 50},{int(i % 50 > 24)}" for i in range(300)]
    driver.sign_in()
    driver.upload_file("unclear.csv", "date,time,latitude,longitude,shop,label\n1950-01-01,10:00,48.85,2.35,a,1")
    expect(driver.get_field("Read the file as")).to_have_value("")
    expect(driver.page.get_by_role("alert").get_by_role("button")).to_have_count(2)
    expect(driver.page.get_by_role("alert")).to_contain_text("set “Read the file as: Births, with a chart for each”")
    expect(driver.find("main")).not_to_contain_text("recipe=")
    driver.upload_file("own.csv", "\n".join(["date,time,latitude,longitude,income,label", *rows]))
    expect(driver.get_field("Read the file as")).to_have_value("none")
    driver.get_field("Label").select_option(label="None: study these births against chance")
    expect(driver.get_field("Role of time")).to_have_value("time_column")
    driver.fill_field("Label", "label")
    driver.fill_field("Read the file as", "natal")
    expect(driver.get_field("Role of income")).to_have_value("unused")
    driver.fill_field("Role of income", "number")
    expect(driver.get_field("Role of income")).to_have_class("role number")
    expect(driver.get_field("Read the file as")).to_have_value("natal")
    driver.assert_accessible()
    driver.fill_settings("Evidence and tuning", evidence="false")
    driver.start_training()
    expect(driver.find(".lead")).to_contain_text("From a birth and 1 column")

    driver.click_link("Try a prediction")
    values = {"Date of birth": "1950-06-01", "Local time": "12:00", "Latitude": "48.85", "Longitude": "2.35"}
    for label, value in (values | {"income": "27"}).items():
        driver.fill_field(label, value)
    driver.click_button("Predict")
    birth = {"date": "1950-06-01", "time": "12:00", "latitude": 48.85, "longitude": 2.35, "income": 27}
    (probability,) = server.predict(model="own", births=[birth])["probabilities"]
    expect(driver.find(".probability")).to_have_text(format_probability(probability))
    expect(driver.find(".wheel")).to_be_visible()
