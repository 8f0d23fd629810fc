"""Importing, holding back and deleting, and recovery from a lost connection."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import make_staff_csv, train_via_api

pytestmark = pytest.mark.long


def test_import_on_a_phone_validates_the_name_and_the_page_recovers_its_connection(driver, server):
    file = server.get("/models/example/versions/1/file").content
    driver.page.set_viewport_size({"width": 390, "height": 700})
    driver.sign_in()
    driver.upload_file("my model.safetensors", file)
    expect(driver.get_field("Model name")).to_have_value("my-model")
    expect(driver.page.get_by_role("button", name="Add this model")).to_be_in_viewport()
    driver.fill_field("Model name", "my model")
    driver.click_button("Add this model")
    expect(driver.get_field("Model name")).to_have_accessible_description(re.compile("^Expected up to 64 letters"))
    driver.fill_field("Model name", "phone")
    driver.click_button("Add this model")
    expect(driver.get_field("Activation")).to_contain_text("Version 1 is now live")

    for _ in range(3):
        server.post("/models/phone/versions", content=file)
    server.put("/models/phone/live", json={"version": 1})
    driver.page.context.set_offline(True)
    driver.click_link("All versions")
    expect(driver.find("#connection")).to_contain_text("The connection to the server was lost")
    driver.assert_accessible()
    driver.page.set_viewport_size({"width": 390, "height": 700})
    driver.page.context.set_offline(False)
    card = driver.get_field("phone")
    card.get_by_role("heading").scroll_into_view_if_needed()
    expect(driver.find("#connection")).to_be_hidden()
    assert card.locator(".badge.live").bounding_box()["x"] < 300
    assert all("ERR_INTERNET_DISCONNECTED" in error for error in driver.errors)
    driver.errors.clear()


def test_a_held_back_version_shows_its_reason_and_jobs_and_models_are_deleted(driver, server):
    for positive_label in ("left", "stayed"):
        train_via_api(server, "held", make_staff_csv(), label="status", positive_label=positive_label)
    job = server.get("/jobs").json()[0]
    driver.sign_in()
    delete_button = driver.page.get_by_role("button", name="Delete the job: held, version 2")
    for choice, expected_status in (("Keep it", 200), ("Delete", 404)):
        delete_button.press("Enter")
        driver.page.get_by_role("dialog").get_by_role("button", name=choice).press("Enter")
        expect(delete_button).to_have_count(int(expected_status == 200))
        assert server.get(f"/jobs/{job['id']}").status_code == expected_status
    expect(driver.find(".jobs")).to_be_focused()
    driver.assert_accessible()

    driver.click_link("Models")
    expect(driver.get_field("Versions of held")).to_contain_text(job["activation"][1:])
    driver.assert_accessible()
    driver.get_field("held").get_by_role("link", name="Version 2").click()  # the reason outlives the job
    expect(driver.get_field("Activation")).to_have_text(f"This version did not go live: {job['activation']}.")
    driver.assert_accessible()
    driver.click_link("All versions")
    driver.get_field("held").get_by_role("button", name="Delete the model").click()
    expect(driver.page.get_by_role("dialog")).to_contain_text("Its 2 versions")
    driver.assert_accessible()
    driver.click_dialog_button("Delete")
    expect(driver.get_by_text("The model held is gone.")).to_be_focused()
    assert server.get("/models/held").status_code == 404
    driver.assert_error_statuses(404)
