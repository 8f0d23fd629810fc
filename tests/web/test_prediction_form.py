"""The prediction view shows how it read each input, and each scored file stands alone."""

import codecs
import io
import re

import pytest
from openpyxl import Workbook
from playwright.sync_api import expect

from support.browser import format_probability, train_via_api

pytestmark = pytest.mark.long

PARSED_NUMBERS = {"50.000": "50", "50,000": "50000", "1.234,5": "1234.5", "1,234,567": "1234567", "0,125": "0.125"}


def test_typed_values_are_shown_as_parsed_and_scored_files_stand_alone(driver, server):
    rows = (
        f"{20_000 + i * 997 % 60_000},{('Köln', 'Lyon')[i % 2]},{int(i * 997 % 60_000 > 30_000)}" for i in range(200)
    )
    train_via_api(server, "salaries", "\n".join(["salary,town,label", *rows]))
    driver.sign_in("predict/salaries")
    for text, expected in PARSED_NUMBERS.items():
        driver.fill_field("salary", text)
        expect(driver.get_field("salary")).to_have_accessible_description(re.compile(rf"^Read as {expected}\. "))
    driver.fill_field("salary", "50,000")
    driver.get_field("town").fill("Oslo")
    driver.click_button("Predict")
    (probability,) = server.predict(model="salaries", features=[{"salary": 50_000, "town": "Oslo"}])["probabilities"]
    expect(driver.find(".probability")).to_have_text(format_probability(probability))
    driver.expand_sections("The threshold")
    driver.get_field("Threshold").press("End")
    expect(driver.find(".answer")).to_contain_text(re.compile(r"labels this case “.”, with your threshold of 0\.\d+"))
    driver.assert_accessible()

    driver.upload_file("old.csv", "salary,town\n30000,Köln\n".encode("cp1252"))
    driver.capture_download(driver.page.get_by_role("alert").get_by_role("button").first.click)
    download = driver.capture_download(driver.upload_file, "new.csv", "salary,town\n30000,Köln\n")
    assert "Köln" in download.path().read_text("utf-8-sig")
    expect(driver.find(".settings > summary")).to_have_text("Settings")
    workbook = Workbook()
    for row in (["salary", "town"], [30_000, "Köln"]):
        workbook.active.append(row)
    workbook.save(file := io.BytesIO())
    download = driver.capture_download(driver.upload_file, "book.xlsx", file.getvalue())
    assert download.path().read_bytes().startswith(codecs.BOM_UTF8 + b"salary,town,")
    driver.ignore_4xx_errors()


def test_a_scored_file_counts_its_doubtful_times(driver, server):
    rows = [f"{1900 + i}-03-14,{i % 24:02}:10,48.85,2.35,{i % 2}" for i in range(60)]
    train_via_api(server, "doubts", "\n".join(["born,time,latitude,longitude,label", *rows]), evidence="false")
    driver.sign_in("predict/doubts")
    expect(driver.get_field("Latitude")).to_be_visible()
    driver.capture_download(driver.upload_file, "one.csv", "born,time,latitude,longitude\n1950-07-01,10:00,39.7,-105")
    expect(driver.find("form").get_by_label("Cautions")).to_contain_text("Times in doubt: 1 birth.")
