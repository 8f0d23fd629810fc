"""The page's error recovery: each error state must offer a way to continue."""

import io
import json
import os
import re
import shutil
import subprocess

import pytest
from openpyxl import Workbook
from playwright.sync_api import expect

from support import skip_missing_prerequisite
from support.browser import ENDLESS_SETTINGS, make_staff_csv, make_teams_csv, train_via_api
from support.proxy import run_proxy
from support.server import API_KEY, make_toy_dataset

pytestmark = pytest.mark.long


def make_workbook():
    workbook = Workbook()
    for sheet, text in ((workbook.active, make_teams_csv()), (workbook.create_sheet("Staff"), make_staff_csv())):
        for line in text.splitlines():
            sheet.append(line.split(","))
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def make_births_csv(time_header):
    rows = [f"19{10 + i}-03-14,{i % 24:02}:10,{(i + 5) % 24:02}:40,48.85,2.35,{i % 2}" for i in range(60)]
    return "\n".join([f"born,{time_header},registered,latitude,longitude,label", *rows])


def test_downloaded_model_can_be_imported(driver, server):
    train_via_api(server, "imported", make_staff_csv(), label="status")
    driver.sign_in("models")
    download = driver.capture_download(
        driver.get_field("imported").get_by_role("button", name="Download: version 1").click
    )
    server.delete("/models/imported/versions/1")
    driver.click_link("Train")
    expect(driver.get_by_text("a model that you downloaded")).to_be_visible()
    driver.upload_file("model.onnx", b"\x08\x08")
    expect(driver.get_by_text("use the .safetensors file")).to_be_visible()
    driver.upload_file(download.suggested_filename, download.path().read_bytes())
    expect(driver.get_field("Model name")).to_have_value("imported")
    driver.click_button("Add this model")
    expect(driver.get_heading("imported, version 2")).to_be_visible()
    assert server.predict(model="imported", features=[{"remote": "No", "rate": 0.2}])["version"] == 2


def test_old_running_job_stays_listed_and_cancelling_requires_confirmation(driver, server):
    old_job_id = server.submit(model="old", **make_toy_dataset(), **ENDLESS_SETTINGS)
    for _ in range(6):
        server.post(f"/jobs/{server.submit(model='newer', **make_toy_dataset(), **ENDLESS_SETTINGS)}/cancel")
    driver.sign_in()
    expect(driver.find(".jobs li").first).to_have_text(re.compile("^old.*Running$"))
    expect(driver.find(".jobs li")).to_have_count(6)
    server.post(f"/jobs/{server.submit(model='newest', **make_toy_dataset(), **ENDLESS_SETTINGS)}/cancel")
    expect(driver.find(".jobs li", has_text="newest")).to_contain_text("Cancelled")
    driver.click_button("Show older jobs")
    expect(driver.find(".jobs li", has_text="newer")).to_have_count(6)

    driver.click_link("old")
    driver.click_button("Cancel the job")
    driver.click_dialog_button("Let it run")
    expect(driver.page.get_by_role("dialog")).to_have_count(0)
    assert server.get_job(old_job_id)["state"] == "running"
    driver.click_button("Cancel the job")
    driver.click_dialog_button("Cancel it")
    expect(driver.get_heading("Training was cancelled")).to_be_visible()
    expect(driver.get_by_text("Back to the file")).to_have_count(0)  # the file was not uploaded in this tab


@pytest.mark.parametrize(
    ("name", "content", "button", "result"),
    [
        ("old.csv", make_teams_csv("taille é").encode("cp1252"), "cp1252|Windows-1252", "taille é"),
        ("book.xlsx", make_workbook(), "Staff", "200 rows and 3 columns on the sheet Staff"),
    ],
    ids=["encoding", "sheet"],
)
def test_unreadable_file_offers_a_working_remedy(driver, name, content, button, result):
    driver.sign_in()
    driver.upload_file(name, content)
    driver.page.get_by_role("alert").get_by_role("button", name=re.compile(button)).first.click()
    expect(driver.get_by_text(re.compile(result)).first).to_be_visible()
    expect(driver.page.get_by_role("alert")).to_have_count(0)
    driver.ignore_4xx_errors()


def test_unrecognized_time_column_is_offered_as_a_remedy(driver):
    driver.sign_in()
    driver.upload_file("times.csv", make_births_csv("recorded"))
    expect(driver.get_field("Read the file as")).to_have_value("none")
    driver.fill_field("Read the file as", "natal")
    driver.start_training()
    driver.click_button("Use column 'recorded' as the time")
    expect(driver.get_field("Role of recorded")).to_have_value("time_column")
    expect(driver.get_by_text("1912-03-14 02:10")).to_be_visible()
    driver.ignore_4xx_errors()


def test_invalid_rows_are_highlighted_and_can_be_dropped(driver, server):
    invalid_csv = make_teams_csv(special_value="tall") + "\nshort,red,1"
    driver.sign_in()
    driver.upload_file("faulty.csv", invalid_csv)
    driver.start_training()
    expect(driver.find(".faulty")).to_have_text(["tall", "short"])
    driver.assert_accessible()
    driver.click_button("Leave out these 2 rows")
    expect(driver.get_by_text("missing: drop")).to_be_visible()
    driver.start_training()
    expect(driver.find(".facts div", has_text="Rows left out")).to_contain_text("2")
    driver.click_link("Try a prediction")
    expect(driver.get_field("height")).to_be_visible()
    driver.upload_file("faulty.csv", invalid_csv)
    scored_download = driver.capture_download(driver.click_button, "Leave out these 2 rows")
    assert len(scored_download.path().read_text().splitlines()) == 120
    driver.assert_error_statuses(422, 422)


def test_a_columns_role_can_be_changed_in_the_preview(driver, server):
    rows = [f"{1000 + i},{i % 3},{i * 37 % 360},{i % 7},{int(i % 3 == 1)},{i % 2}" for i in range(120)]
    driver.sign_in()
    driver.upload_file("roles.csv", "\n".join(['id,"shelf, row",bearing,noise,sold,spare', *rows]))
    roles = {"sold": "label", "shelf, row": "category", "bearing": "angle", "noise": "unused", "id": "number"}
    for column, role in roles.items():
        driver.fill_field(f"Role of {column}", role)
        expect(driver.get_field(f"Role of {column}")).to_have_class(f"role {role}")
    driver.start_training()
    expect(driver.get_heading("roles, version 1")).to_be_visible()
    inputs = server.get("/models/roles").json()["versions"][0]["inputs"]
    kinds = {column["name"]: column["kind"] for column in inputs}
    assert kinds == {"id": "number", "shelf, row": "category", "bearing": "angle", "spare": "number"}


def test_back_link_restores_the_failed_jobs_file(driver):
    driver.sign_in()
    driver.upload_file("first.csv", make_teams_csv())
    driver.fill_settings("Network and training", optimizer="sgd", lr="1000000", early_stopping="false")
    driver.start_training()
    expect(driver.get_heading("Training failed")).to_be_visible()
    failed_job_url = driver.page.url
    driver.click_link("Train")
    driver.upload_file("second.csv", make_staff_csv())
    expect(driver.get_by_text("200 rows")).to_be_visible()
    driver.page.goto(failed_job_url)
    driver.click_link("Back to the file and settings")
    expect(driver.get_heading("first.csv")).to_be_visible()
    expect(driver.get_by_text("120 rows")).to_be_visible()
    expect(driver.get_by_text("lr: 1000000")).to_be_visible()


def test_settings_normalize_input_and_show_validation_errors(driver, server):
    driver.sign_in()
    driver.upload_file("Спортсмены 1900.csv", make_teams_csv())
    expect(driver.get_by_text("saved as “Sportsmeny-1900”")).to_be_visible()
    driver.fill_settings("Network and training", hidden_dims="64 32", test_fraction="80%", epochs="1,000")
    driver.get_field("epochs").press("Enter")
    driver.expand_sections("Columns and rows")
    driver.get_field("ignore").press_sequentially("team")  # in Firefox, `fill` leads to no change event
    driver.get_field("ignore").press("Enter")
    expect(driver.get_field("Role of team")).to_have_value("unused")
    assert driver.errors == []  # Enter did not submit the form, which would have logged a 422

    driver.start_training()
    expected = re.compile(r"^Expected a number from 0 to 0\.5\. Found “80%”")
    expect(driver.get_field("test_fraction")).to_have_accessible_description(expected)
    driver.assert_error_statuses(422)
    driver.fill_field("test_fraction", "20%")
    driver.start_training()
    expect(driver.get_heading("Sportsmeny-1900, version 1")).to_be_visible()
    settings = server.get("/models/Sportsmeny-1900").json()["versions"][0]["settings"]
    assert (settings["hidden_dims"], settings["test_fraction"], settings["epochs"]) == ([64, 32], 0.2, 1000)


def test_snippets_run_with_an_empty_form_behind_a_proxy(driver, server, tmp_path):
    node = shutil.which("node") or skip_missing_prerequisite("needs Node")
    train_via_api(server, "staff", make_staff_csv(), label="status")
    train_via_api(server, "births", make_births_csv("time"), ignore="registered")
    environment = os.environ | {"BERNOULLINET_API_KEY": API_KEY, "no_proxy": "127.0.0.1"}
    with run_proxy(tmp_path, server, "/tools/net") as driver.url:
        driver.sign_in()
        for model, field_label in (("staff", "rate"), ("births", "Latitude")):
            driver.page.goto(f"{driver.url}/#/predict/{model}")
            expect(driver.get_field(field_label)).to_be_empty()
            driver.expand_sections("The same call from a program")
            script = f"{driver.get_field('fetch').inner_text()} console.log(JSON.stringify({{ probabilities }}));"
            commands = (
                ["sh", "-c", driver.get_field("curl").inner_text()],
                [node, "--input-type=module", "-e", script],
            )
            results = [
                subprocess.run(command, capture_output=True, check=True, env=environment) for command in commands
            ]
            by_curl, by_fetch = (json.loads(result.stdout)["probabilities"] for result in results)
            assert by_curl == by_fetch and 0 < by_curl[0] < 1


def test_stage_of_unknown_length_shows_no_time_estimate(driver, server):
    driver.sign_in()
    driver.upload_file("simulated.csv", server.get("/samples/era").text)
    driver.fill_settings("Evidence and tuning", simulations="1000")
    driver.start_training()
    expect(driver.find(".progress")).to_have_text("Checking the test on simulated labelsCancel the job")
