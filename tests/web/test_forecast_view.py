"""From the sample of weddings to a timeline."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from support.browser import train_via_api
from support.cohorts import simulate_cohort

pytestmark = pytest.mark.long

BIRTH = {"date": "2000-06-01", "time": "08:00", "latitude": "48.85", "longitude": "2.35"}
DATES = {"start": "2027-01-01", "end": "2038-12-31"}
LABELS = ("Date of birth", "Local time", "Latitude", "Longitude", "From", "Until")


def submit_forecast(driver):
    for label, value in zip(LABELS, (BIRTH | DATES).values(), strict=True):
        driver.fill_field(label, value)
    driver.get_field("Until").press("Enter")
    expect(driver.get_heading("Timeline")).to_be_focused()


def test_the_sample_of_weddings_leads_to_a_timeline(driver, server):
    driver.sign_in()
    driver.click_button("When will they marry?")
    expect(driver.get_field("Role of observed_until")).to_have_value("observed_until_column")
    driver.assert_accessible()
    driver.start_training()
    expect(driver.get_field("Chart effects")).to_contain_text("transit_jupiter_conjunct_venus")
    driver.assert_accessible()
    expect(driver.get_by_text("Test on new rows")).to_have_count(0)
    driver.click_link("All versions")
    expect(driver.get_field("invented-transit").get_by_role("link", name="Predict")).to_have_count(0)
    driver.get_field("invented-transit").get_by_role("link", name="See a timeline").press("Enter")
    submit_forecast(driver)

    expected = server.post("/forecast", json={"model": "invented-transit", "births": [BIRTH], **DATES}).json()
    (probabilities,), (baseline,) = expected["probabilities"], expected["baseline"]
    expect(driver.find(".probability")).to_have_text(f"{sum(probabilities):.1%}")
    expect(driver.find(".timeline")).to_contain_text("Chart effect detected")
    expect(driver.find(".timeline polyline")).to_have_count(2)
    expect(driver.get_field("Period")).to_have_value(str(np.argmax(probabilities)))
    expect(driver.get_field("Effects in this period")).to_contain_text("Transit jupiter conjunct venus")
    driver.assert_accessible()
    expect(driver.find(".timeline")).to_contain_text("February 2027 has 28 days, and the longest period 31")
    driver.get_field("Period").press("End")
    assert probabilities[-1] < baseline[-1]
    expect(driver.find(".period")).to_contain_text("so a day with none differs from it too")
    earlier_chances = f"is {sum(probabilities[:-1]):.1%} with the chart and {sum(baseline[:-1]):.1%} without"
    expect(driver.find(".period")).to_contain_text(earlier_chances)
    driver.assert_accessible()
    expect(driver.find(".period h2")).to_have_text("December 2038")
    driver.find(".timeline svg").click(position={"x": 53, "y": 100})
    expect(driver.find(".period h2")).to_have_text("January 2027")

    driver.expand_sections("The timeline as a table")
    expect(driver.get_field("Chance by period").locator("tbody tr")).to_have_count(144)
    download = driver.capture_download(driver.click_button, "Download the timeline")
    rows = list(csv.DictReader(download.path().read_text("utf-8-sig").splitlines()))
    assert [[float(row[name]) for row in rows] for name in ("probability", "baseline")] == [probabilities, baseline]

    driver.fill_field("Until", "2020-01-01")
    expect(driver.find(".timeline")).to_have_count(0)
    driver.click_button("Forecast")
    expect(driver.get_field("Until")).to_have_attribute("aria-invalid", "true")
    expected_error = "Expected a date on or after “From”, 2027-01-01, found 2020-01-01"
    expect(driver.get_field("Until")).to_have_accessible_description(expected_error)
    driver.assert_error_statuses(422)

    for label, value in {"From": "1999-01-01", "Until": "2100-12-31", "One point for each": "year"}.items():
        driver.fill_field(label, value)
    driver.click_button("Forecast")
    expect(driver.get_field("Cautions")).to_contain_text("Unusual “Until”")
    driver.get_field("Period").press("Home")
    expect(driver.find(".period")).to_contain_text("This period is before the birth.")
    driver.get_field("Period").press("ArrowRight")
    expect(driver.find(".period")).to_contain_text("of 214")  # the days of 2000 from the birth


def test_observed_from_can_be_entered(driver, server):
    train_via_api(
        server, "entered", simulate_cohort(400).to_csv(index=False), feature_groups="transits", evidence="false"
    )
    driver.sign_in("forecast/entered")
    driver.fill_field("Observed since", "2010-01-01")
    submit_forecast(driver)
    births = [BIRTH | {"observed_from": "2010-01-01"}, BIRTH]
    entered, default = server.post("/forecast", json={"model": "entered", "births": births, **DATES}).json()["baseline"]
    download = driver.capture_download(driver.click_button, "Download the timeline")
    rows = csv.DictReader(download.path().read_text("utf-8-sig").splitlines())
    assert [float(row["baseline"]) for row in rows] == pytest.approx(entered, rel=1e-5) != default
    expect(driver.find(".period")).to_contain_text("This forecast does not use the chart")

    driver.fill_field("Observed since", "2030-01-01")
    driver.click_button("Forecast")
    expect(driver.get_field("Observed since")).to_have_accessible_description(re.compile("on or before “From”"))
    driver.assert_accessible()
    driver.assert_error_statuses(422)


def make_events_csv(server):
    people = csv.DictReader(server.get("/samples/transit").text.splitlines())
    names = ("utc", "latitude", "longitude", "event_date")
    rows = [",".join(person[name] for name in names) for person in people if person["event_date"]]
    return "\n".join([",".join(names), *rows])


def test_a_study_of_a_transit_counts_events(driver, server):
    driver.sign_in()
    driver.upload_file("events.csv", make_events_csv(server))
    expect(driver.get_field("Read the file as")).to_have_value("event")
    driver.get_field("Label").select_option(label="None: study these births against chance")
    expect(driver.get_by_text("Start the study")).to_be_visible()
    driver.fill_settings("Evidence and tuning", hypotheses="transit_jupiter_conjunct_venus")
    driver.click_button("Start the study")
    expect(driver.get_field("Hypotheses").locator("thead th").nth(1)).to_have_text("Events")
    expect(driver.find("main")).not_to_contain_text("Births")
    driver.assert_accessible()


def test_a_list_of_events_gives_a_conditional_forecast(driver, server):
    train_via_api(server, "weddings", make_events_csv(server), feature_groups="transits")
    driver.sign_in("models/weddings/1")
    expect(driver.find(".lead")).to_contain_text("this model predicts the event")
    expect(driver.find("main")).not_to_contain_text("“1”")
    driver.assert_accessible()
    driver.click_link("Try a prediction")
    for label, value in zip((*LABELS[:4], "Date of the event"), (*BIRTH.values(), "2030-01-01"), strict=True):
        driver.fill_field(label, value)
    driver.click_button("Predict")
    expect(driver.find(".answer")).to_contain_text("score for the event")
    expect(driver.find(".answer")).not_to_contain_text(re.compile("“[01]”"))
    driver.assert_accessible()
    driver.click_link("Models")
    driver.get_field("weddings").get_by_role("link", name="See a timeline").click()
    submit_forecast(driver)
    expect(driver.find(".timeline")).to_contain_text("This forecast is conditional")
    expect(driver.find(".probability")).to_have_count(0)
    assert driver.find(".timeline").inner_text().count("list of events") == 1
    expect(driver.find(".timeline")).to_contain_text("between “From” and “Until”")
    expect(driver.find(".period")).to_contain_text("The periods share 100%")
    driver.assert_accessible()


def test_event_and_observation_columns_can_be_chosen(driver):
    rows = (f"{1960 + i}-03-14T10:00Z,48.85,2.35,{f'{1990 + i}-05-01' * (i % 2)},2026-01-01" for i in range(30))
    driver.sign_in()
    driver.upload_file("cohort.csv", "\n".join(["utc,latitude,longitude,wed,seen", *rows]))
    for column, role in (("seen", "observed_until_column"), ("wed", "event_date_column")):
        driver.fill_field(f"Role of {column}", role)
    expect(driver.get_field("Role of wed")).to_have_class("role birth")
    expect(driver.get_field("Role of seen")).to_have_class("role birth")
    expect(driver.get_by_text("The model will forecast")).to_be_visible()
