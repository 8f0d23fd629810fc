"""Arrow keys pass a menu's options without applying them, and no result takes the focus from a menu."""

import pytest
from playwright.sync_api import expect

from support.browser import make_staff_csv, train_via_api

pytestmark = pytest.mark.long

RECORD_UPLOADS_SCRIPT = """() => {
    const originalFetch = fetch;
    window.uploadCount = 0;
    window.fetch = (url, options) => {
        uploadCount += options?.body instanceof FormData;
        return originalFetch(url, options);
    };
}"""


def press_keys(select, *keys):
    select.focus()
    for key in keys:
        select.page.keyboard.press(key)
    expect(select).to_be_focused()


def test_training_menus_apply_a_choice_on_enter_or_blur(driver):
    driver.sign_in()
    driver.upload_file("menus.csv", make_staff_csv())
    expect(driver.get_field("Label")).to_have_value("status")
    driver.expand_sections("Settings", "Columns and rows")
    expect(driver.get_field("missing")).to_be_visible()
    driver.page.evaluate(RECORD_UPLOADS_SCRIPT)
    role_select = driver.get_field("Role of rate")
    press_keys(role_select, "ArrowUp", "ArrowDown", "u")  # passes "label", which would replace the label column
    assert driver.page.evaluate("uploadCount") == 0
    press_keys(role_select, "Enter")
    expect(role_select).to_have_class("role unused")
    expect(role_select).to_be_focused()
    expect(driver.get_field("Label")).to_have_value("status")

    for upload_count, label in enumerate(("missing", "Read the file as", "Label"), 1):
        keys = ("ArrowDown", "ArrowUp") if label == "missing" else ("ArrowUp", "ArrowDown")
        press_keys(driver.get_field(label), *keys)
        assert driver.page.evaluate("uploadCount") == upload_count
        driver.page.keyboard.press("Tab")
        driver.page.wait_for_function("(count) => uploadCount > count", arg=upload_count)
    expect(driver.get_by_text("ignore: rate")).to_be_visible()


def test_version_menus_keep_the_focus(driver, server):
    for _ in range(3):
        train_via_api(server, "menus", make_staff_csv(), label="status")
    driver.sign_in("evaluate/menus/1")
    select = driver.get_field("Compare with")
    expect(select).to_be_visible()
    driver.upload_file("later.csv", make_staff_csv(row_count=333))
    expect(driver.find(".lead")).to_be_visible()
    driver.page.evaluate(RECORD_UPLOADS_SCRIPT)
    press_keys(select, "ArrowDown", "ArrowDown", "Enter")
    expect(driver.get_field("Scores")).to_contain_text("Version 2")
    expect(select).to_be_focused()
    assert driver.page.evaluate("uploadCount") == 1

    driver.page.goto(f"{server.url}/#/predict/menus/3")
    for version in (2, 1):
        previous_id = driver.get_field("Model").get_attribute("id")
        press_keys(driver.get_field("Model"), "ArrowDown")
        expect(driver.get_field("Model")).not_to_have_id(previous_id)
        expect(driver.get_field("Model")).to_have_value(f"menus/{version}")
        expect(driver.get_field("Model")).to_be_focused()
