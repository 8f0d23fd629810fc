"""The HTML report: on the page, in print, as a download and in a notebook."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

import bernoullinet
from bernoullinet.reports.text import format_report
from support import ROOT
from support.browser import MARKUP, FirefoxDriver, make_staff_csv, make_teams_csv, train_via_api
from support.server import BIN_DIRECTORY

pytestmark = pytest.mark.long

INJECTION_TEXT = f"</script><!-- {MARKUP} & {{title}}"
FIND_CLIPPED_SCRIPT = """() => [...document.querySelectorAll("main :is(td, th, dd, .plot svg)")].filter((element) => {
    const box = element.getBoundingClientRect();
    const card = element.closest(".card").getBoundingClientRect();
    return !element.checkVisibility() || box.right > Math.min(card.right, innerWidth) + 1;
}).map((element) => element.outerHTML.slice(0, 80))"""


def run_cli(*arguments, directory):
    command = [BIN_DIRECTORY / "bernoullinet", *arguments, "--models", directory / "models"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_report_shows_label_quality_and_training_settings(driver, server):
    driver.sign_in()
    driver.upload_file("leavers.csv", make_staff_csv())
    driver.fill_settings("Network and training", hidden_dims="12, 5", epochs="5000")
    driver.click_button("Change what counts as yes")
    driver.fill_field("Counts as yes", "left")
    driver.start_training()
    expect(driver.find(".lead")).to_contain_text(
        re.compile("From 2 columns, this model predicts “status” being “left” (very )?well")
    )
    assert driver.page.url.endswith("#/models/leavers/1")
    training = driver.find(".card", has=driver.get_heading("The training"))
    expect(training).to_contain_text(re.compile(r"→ 12 → 5 → 1.*Stopped early, after [\d,]+ of up to 5,000"))
    expect(training).to_contain_text("hidden_dims 12, 5")
    expect(training).not_to_contain_text("seed")
    expect(driver.find("main")).not_to_contain_text(re.compile("chart|null|undefined|NaN"))
    driver.page.go_back()
    expect(driver.get_heading("leavers.csv")).to_be_visible()


def test_version_differences_are_listed_and_repeated_on_promotion(driver, server):
    train_via_api(server, "compared", make_staff_csv(), label="status", positive_label="left")
    train_via_api(server, "compared", make_staff_csv(), label="status", positive_label="stayed", ignore="remote")
    driver.sign_in("models")
    card = driver.get_field("compared")
    differences = [re.compile("“stayed”, and the live version that of .*“left”"), "It does not take “remote”."]
    expect(card.locator(".differs")).to_have_text(differences)
    for button_name, live_version in (("Leave it", 1), ("Promote", 2)):
        card.get_by_role("button", name="Promote").click()
        expect(driver.page.get_by_role("dialog")).to_contain_text(
            re.compile("held back.*“stayed”.*does not take “remote”")
        )
        driver.click_dialog_button(button_name)
        expect(card.locator("th", has_text="Live")).to_contain_text(f"Version {live_version}")
        assert server.get("/models/compared").json()["live"] == live_version


def test_downloaded_report_matches_page_is_self_contained_and_prints_unclipped(driver, server, tmp_path):
    hypotheses = "+".join(f"mars_sector_{sector}" for sector in range(1, 7))
    train_via_api(server, "sent", server.get("/samples/mars").text, label="athlete", hypotheses=hypotheses)
    (version,) = server.get("/models/sent").json()["versions"]
    driver.sign_in("models/sent/1")
    cards = driver.find("main > .card, main > .columns").filter(visible=True)
    expect(cards.first).to_be_visible()
    page_label = "“Settings \u203a Chart features \u203a sector_count: 36”"
    expect(driver.find(".verdict")).to_contain_text(page_label)
    page_texts = driver.find(".lead, .verdict, table, .facts, .prose").all_text_contents()
    page_texts = [text.replace(page_label, "sector_count=36") for text in page_texts]  # a file has no settings form
    driver.capture_download(driver.click_button, "Download the report").save_as(tmp_path / "sent.html")

    requests = []
    for url in (driver.page.url, (tmp_path / "sent.html").as_uri()):
        driver.page.goto(url)
        driver.page.evaluate("dispatchEvent(new Event('beforeprint'))")
        driver.page.emulate_media(media="print")
        driver.page.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins
        if not isinstance(driver, FirefoxDriver):  # Playwright cannot emulate print media there
            assert driver.page.evaluate(FIND_CLIPPED_SCRIPT) == []
        expect(driver.find(".plot polyline").first).to_be_visible()
        driver.page.emulate_media(media="screen")
        driver.page.on("request", lambda request: requests.append(request.url))
    assert set(requests) == (set() if isinstance(driver, FirefoxDriver) else {url})  # Firefox reports no file request
    assert driver.find(".lead, .verdict, table, .facts, .prose").all_text_contents() == page_texts
    for text in (version["report"]["data_fingerprint"], f"BernoulliNet {bernoullinet.__version__}", "The method"):
        expect(driver.get_by_text(text).first).to_be_visible()
    assert driver.find(".dense dt").all_text_contents() == sorted(version["settings"])
    driver.assert_accessible()


def test_cli_report_escapes_user_text(driver, tmp_path):
    (tmp_path / "rows.csv").write_text(make_teams_csv(INJECTION_TEXT).replace("won", f"won {INJECTION_TEXT}"))
    train_arguments = ["train", "rows.csv", "--model", "m", "--label", f"won {INJECTION_TEXT}", "--report"]
    for name, expected_value in (("rows.csv", ".html"), ("absent/a.html", "'absent'")):
        result = run_cli(*train_arguments, name, directory=tmp_path)
        assert (result.returncode, expected_value in result.stderr) == (2, True)
    assert not (tmp_path / "models").exists()

    assert run_cli(*train_arguments, "a.html", directory=tmp_path).returncode == 0
    assert run_cli("models", "m", "--report", "b.html", directory=tmp_path).returncode == 0
    for name in ("a.html", "b.html"):
        driver.page.goto((tmp_path / name).as_uri())
        expect(driver.get_heading("m, version 1")).to_be_visible()
        expect(driver.find(".lead")).to_contain_text(f"“won {INJECTION_TEXT}”")
        expect(driver.find("img")).to_have_count(0)


def test_a_notebook_shows_a_model_as_its_report(driver, tmp_path):
    (tmp_path / "rows.csv").write_text(make_teams_csv(f'"{INJECTION_TEXT} \'"""'))
    model = bernoullinet.train(tmp_path / "rows.csv", label="won")
    driver.page.set_content(f"<h1>Notebook</h1>{model._repr_html_()}")
    report = driver.page.frame_locator("iframe")
    expect(report.locator(".facts").first).to_contain_text(f"{INJECTION_TEXT} '\"")
    expect(report.locator(".plot polyline").first).to_be_visible()
    expect(report.locator("img")).to_have_count(0)
    assert driver.page.evaluate("[...document.body.children].map((child) => child.localName)") == ["h1", "iframe"]

    driver.page.set_content(bernoullinet.Model.from_weights([[[1.0, 2.0]]], [[0.0]])._repr_html_())
    expect(report.locator(".lead")).to_contain_text("nothing shows how well")


def test_reports_of_release_0_1_0_render(driver):
    paths = [path for path in (ROOT / "tests/fixtures/0.1.0").rglob("*.safetensors") if path.stem.isdigit()]
    assert paths
    for path in paths:
        driver.page.set_content(bernoullinet.load_model(path)._repr_html_())
        report = driver.page.frame_locator("iframe")
        expect(report.locator(".lead")).to_contain_text("this model predicts")
        expect(report.locator("main")).not_to_contain_text(re.compile("undefined|NaN"))


def test_doubtful_times_keyed_by_sentences_are_served_and_shown(driver, server):
    """Release 0.2.0 stored sentences as the keys, and repeated them in a warning."""
    sentence = "daylight saving and the zones' borders were local matters in the United States before 1967"
    model = bernoullinet.load_model(ROOT / "tests/fixtures/0.2.0/models/births/1.safetensors")
    model.report["data"]["doubtful_times"] = {sentence: 20}
    model.report["warnings"].append(f"20 births are in doubt ({sentence}: 20).")
    bernoullinet.Store(server.directory).publish("doubtful", model)
    (version,) = server.get("/models/doubtful").json()["versions"]
    assert version["report"]["data"]["doubtful_times"] == {sentence: 20}
    assert sentence in " ".join(format_report(bernoullinet.Store(server.directory).load("doubtful").report).split())
    driver.sign_in("models/doubtful/1")
    expect(driver.find(".card", has=driver.get_heading("The data"))).to_contain_text(f"Times in doubt{sentence}: 20")


def test_negative_importance_has_zero_width_bar(driver):
    model = bernoullinet.Model.from_weights([[[1.0, 2.0]]], [[0.0]])
    loss_increases = {"useful": 0.02, "harmful": -0.01}
    features = [
        {"name": name, "loss_increase": increase, "standard_error": 0.0} for name, increase in loss_increases.items()
    ]
    model.report["importance"] = {"rows": 100, "features": features}
    driver.page.set_content(model._repr_html_())
    useful, harmful = (driver.page.frame_locator("iframe").locator(".bars .value").nth(k) for k in (0, 1))
    expect(useful).to_have_attribute("width", "100%")
    expect(harmful).to_have_attribute("width", "0%")
