"""The HTML report, in a browser."""

import shutil

import pytest
import yaml
from playwright.sync_api import sync_playwright
from studies import HOSTILE, create_record, write_image_study

import parefront
from parefront.results.record_files import write_record

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that opens a report. Teardown fails on an error, a request or an injected script."""
    failures = []

    def check_console_message(message):
        if message.type == "error":
            failures.append(message.text)

    def check_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            failures.append(request.url)

    with browser.new_context() as context:
        context.set_default_timeout(120_000)  # On a contended machine, a page can take 30 s to load.
        page = context.new_page()
        page.on("console", check_console_message)
        page.on("pageerror", failures.append)
        page.on("request", check_request)

        def open_page(comparison):
            comparison.write(tmp_path / "page.html")
            page.goto((tmp_path / "page.html").as_uri())
            page.wait_for_selector("#plot .point")
            return page

        yield open_page
        assert page.evaluate("window.ran") is None
    assert failures == []


def get_front_coordinates(page, axis):
    return page.evaluate(f"document.getElementById('plot').data.find(trace => trace.name === 'front').{axis}")


def download_votes(page, path):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(path)
    return path


def test_axes_can_be_switched_and_a_click_shows_the_recipe(open_report, study_directory):
    page = open_report(parefront.compare(study_directory, require="kl<=0.041"))
    assert page.inner_text("h1").startswith(HOSTILE)
    page = open_report(parefront.compare(study_directory))
    assert get_front_coordinates(page, "x") == pytest.approx([4, 8])
    page.select_option("#x", "size_mb")
    assert get_front_coordinates(page, "x") == pytest.approx([12.5, 25])
    page.select_option("#category", HOSTILE)
    assert get_front_coordinates(page, "y")[1] == pytest.approx(0.01 * 15 / 14)
    page.select_option("#category", "")
    page.select_option("#x", "speedup")
    page.click("tr:has-text('slow')")
    assert page.inner_text("#name") == "slow"
    page.locator("#plot").scroll_into_view_if_needed()
    page.wait_for_timeout(700)
    box = page.locator("#plot .trace:has(.js-line) .point").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=50)
    page.wait_for_function("() => document.getElementById('name').textContent !== 'slow'")
    assert page.inner_text("#name") == HOSTILE
    assert "method: quantize" in page.inner_text("#recipe")


def test_every_plot_is_drawn_and_the_first_divergence_is_highlighted(open_report, study_directory):
    page = open_report(parefront.compare(study_directory, require="kl<=0.07"))
    for plot_id in (
        "attribution",
        "family-curves",
        "precision",
        "sensitivity",
        "predicted-front",
        "progress",
    ):
        assert page.locator(f"#{plot_id} .main-svg").first.is_visible()
    assert page.locator("#examples mark").all_inner_texts() == ["it", "=1+1"]
    assert page.inner_text("#failures li") == f"broken: {HOSTILE}"


def test_score_table_has_a_report(open_report, compare_table):
    table = "name,score,cost,date\nA,62,3.6,2026-05-01\nB,60.5,1.0,\nC,,0.4,\n"
    page = open_report(compare_table(table, minimize="cost"))
    assert get_front_coordinates(page, "x") == [60.5, 62]
    assert "2026-05-01" in page.inner_text("table")


def test_downloaded_blind_votes_give_ratings(open_report, study_directory, tmp_path):
    page = open_report(parefront.compare(study_directory))
    page.click("#show-vote")
    for _ in range(2):
        assert "both" not in page.inner_text("#ballot")
        assert page.locator("#ballot mark").count() == 0
        is_original_left = page.locator("#ballot .text").first.inner_text() == "so it goes"
        page.click("text=Left" if is_original_left else "text=Right")
    votes_path = download_votes(page, tmp_path / "votes.json")
    elo = parefront.compare(study_directory, votes=votes_path).frame.set_index("name").elo
    assert elo["original"] > max(elo["both"], elo["close"])


def test_votes_persist_across_a_reload_and_count_once(open_report, study_directory, tmp_path):
    page = open_report(parefront.compare(study_directory))
    paths = []
    for index in range(2):
        page.click("#show-vote")
        assert page.inner_text("#vote-count") == f"{index} of 2 rated."
        page.click("text=Left")
        paths.append(download_votes(page, tmp_path / f"votes-{index}.json"))
        page.reload()
    page.click("#show-vote")
    page.click("#next-rater")
    page.click("text=Left")
    paths.append(download_votes(page, tmp_path / "votes-2.json"))
    assert "elo is from 3 votes by 2 raters" in parefront.compare(study_directory, votes=paths).notes[-1]


def test_double_click_casts_one_vote(open_report, study_directory):
    page = open_report(parefront.compare(study_directory))
    page.click("#show-vote")
    page.dblclick("text=Left")
    assert page.inner_text("#vote-count") == "1 of 2 rated."


def get_row_names(page):
    return page.locator("#variants tbody button").all_inner_texts()


def test_page_opens_with_the_model_the_gains_the_runner_up_and_timing_warnings(open_report, study_directory):
    record = create_record("fast", 20, 0.001)
    record.timing.rounds = record.timing.rounds[:4]
    record.timing.original_s = record.timing.original_s[:4]
    record.timing.is_contended = True
    write_record(study_directory, record)
    page = open_report(parefront.compare(study_directory, require="kl<=0.02"))
    assert page.inner_text("#model").startswith("=1+1 <img")
    assert {"20x", "100 ms", "80 tokens/s", "5 MB"} <= set(page.locator(".key-metrics b").all_inner_texts())
    assert f"The runner-up is {HOSTILE}" in page.inner_text("#decision")
    assert "other processes" in page.inner_text(".timing-warnings")
    assert "timed rounds is only 4" in page.inner_text(".timing-warnings")


def test_tolerance_control_moves_the_recommendation(open_report, study_directory):
    page = open_report(parefront.compare(study_directory, require="kl<=0.02"))
    assert page.inner_text("#tolerance-value") == "kl<=0.02"
    page.press("#tolerance", "End")
    assert page.inner_text("h1").startswith("both is recommended")
    assert page.inner_text("#save-command").endswith("--variant=both")
    assert page.inner_text("tr.recommended button") == page.inner_text("#name") == "both"
    assert page.evaluate("document.getElementById('plot').data.at(-1).text") == ["both"]
    page.press("#tolerance", "Home")
    assert page.inner_text("tr.recommended button") == "original"
    assert page.locator("#save-command").count() == 0
    page.click("#reset-tolerance")
    assert page.inner_text("h1").startswith(HOSTILE)


def test_table_is_sorted_and_a_variant_is_selected_by_keyboard(open_report, study_directory):
    page = open_report(parefront.compare(study_directory))
    page.press("th[data-metric=speedup] button", "Enter")
    assert get_row_names(page)[2:] == ["slow", HOSTILE, "close", "both"]
    page.keyboard.press("Space")
    assert page.get_attribute("th[data-metric=speedup]", "aria-sort") == "descending"
    page.focus("#variants th:last-child button")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    assert page.inner_text(":focus") == page.inner_text("#name") == "close"


def test_recipe_is_copied_and_downloaded(open_report, study_directory):
    comparison = parefront.compare(study_directory, require="kl<=0.02")
    page = open_report(comparison)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("text=Copy recipe")
    page.wait_for_selector("#announcement:has-text('Copied')")
    assert yaml.safe_load(page.evaluate("navigator.clipboard.readText()")) == comparison.pick.record.recipe
    with page.expect_download() as download:
        page.click("#download-recipe")
    assert yaml.safe_load(download.value.path().read_text()) == comparison.pick.record.recipe


def test_failed_variant_is_explained_and_has_no_save_command(open_report, study_directory):
    page = open_report(parefront.compare(study_directory))
    assert "failed" in page.locator("#statuses dt").all_inner_texts()
    page.click("tr.failed button")
    assert f"Failed: {HOSTILE}" in page.inner_text("#notes")
    assert page.is_hidden("#command-section")


def test_category_has_its_own_front(open_report, study_directory):
    record = create_record("uneven", 3, 0.02)
    record.scores["kl"].values = [0.001, 0.039] * 4
    write_record(study_directory, record)
    page = open_report(parefront.compare(study_directory))
    assert get_front_coordinates(page, "x") == pytest.approx([4, 8])
    page.select_option("#category", "x")
    assert get_front_coordinates(page, "x") == pytest.approx([3, 4, 8])


def test_sensitive_modules_are_named(open_report, study_directory):
    page = open_report(parefront.compare(study_directory))
    assert page.locator("#sensitive-modules code").all_inner_texts() == ["a", HOSTILE]
    assert page.locator("#sensitivity .annotation-text").all_text_contents() == ["1", "2"]


def test_gallery_shows_the_common_seeds_and_enlarges_them(open_report, tmp_path):
    page = open_report(parefront.compare(write_image_study(tmp_path / "images")))
    assert page.locator("#gallery th").all_inner_texts() == ["original", HOSTILE, "trial-001"]
    assert page.locator("#gallery img").count() == 3 * 2
    thumbnail = page.locator("#gallery button").last
    thumbnail.press("Enter")
    assert page.locator("dialog figcaption").all_inner_texts() == ["original", "trial-001"]
    assert page.locator("dialog img").last.bounding_box()["width"] > 3 * thumbnail.bounding_box()["width"]
    page.keyboard.press("Escape")
    assert page.is_hidden("dialog")


def test_page_does_not_scroll_horizontally_on_a_phone(open_report, study_directory, tmp_path):
    open_report(parefront.compare(study_directory)).set_viewport_size({"width": 375, "height": 667})
    for directory in (study_directory, write_image_study(tmp_path / "images")):
        page = open_report(parefront.compare(directory))
        for tab in ("report", "vote"):
            page.click(f"#show-{tab}")
            assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_plots_follow_the_color_scheme(open_report, study_directory):
    page = open_report(parefront.compare(study_directory, require="kl<=0.07"))
    page.emulate_media(color_scheme="dark")
    page.wait_for_function("""() => [...document.querySelectorAll('.js-plotly-plot')].every(
        plot => getComputedStyle(plot.querySelector('.main-svg')).backgroundColor === 'rgb(18, 22, 28)')""")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"
