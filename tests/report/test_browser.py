"""The page in headless Chromium. All tests share one browser."""

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.select import Select

from gnnpipe.report.charts import SKY, VERMILION, YELLOW
from gnnpipe.truth import NOISE
from tests.report.browsing import click, legend, offset, picked, pointer_at, view
from tests.report.paper_run import HOSTILE, drawn_run
from tests.support.browser import chromium, wait_for, wait_until_drawn
from tests.toy import BIG

VERDICTS = [SKY, YELLOW, VERMILION]
# For each colour, the pixels of a canvas that have its hue, however faint the line is over the background.
COUNT_PIXELS = """
const [id, colours] = arguments, canvas = document.getElementById(id);
const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d", { willReadFrequently: true });
copy.drawImage(canvas, 0, 0);
const data = copy.getImageData(0, 0, canvas.width, canvas.height).data;
return colours.map((colour) => {
  const [r, g, b] = [0, 1, 2].map((at) => parseInt(colour.substr(1 + 2 * at, 2), 16) - data[at]);
  const length = Math.hypot(r, g, b);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) {
    const dr = data[at] - data[0], dg = data[at + 1] - data[1], db = data[at + 2] - data[2];
    const along = (dr * r + dg * g + db * b) / length;
    count += along > 60 && along > 0.997 * Math.hypot(dr, dg, db);
  }
  return count;
});
"""
RECORD_TEXT = """
const pen = CanvasRenderingContext2D.prototype, fillText = pen.fillText;
window.texts = [];
pen.fillText = function (text, ...place) { texts.push(text); fillText.call(this, text, ...place); };
"""


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("browser")


@pytest.fixture(scope="module")
def browser(downloads):
    with chromium(downloads) as browser:
        yield browser


@pytest.fixture(scope="module")
def pages(dumped):
    dumped.report()
    dumped.report("--no-truth", "--max-edges", 5, "--output", dumped.folder / "blind.html")
    return {"truth": dumped.out / "report.html", "blind": dumped.folder / "blind.html"}


@pytest.fixture
def page(browser, pages, request):
    """The test fails if the page reports an error, or fetches anything."""
    browser.get(pages[getattr(request, "param", "truth")].as_uri())
    wait_until_drawn(browser)
    yield browser
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def colours(page, canvas="xy"):
    wait_until_drawn(page)
    counts = page.execute_script(COUNT_PIXELS, canvas, VERDICTS)
    return {colour for colour, count in zip(VERDICTS, counts, strict=True) if count > 20}


def test_it_opens_on_the_result_and_layers_can_be_hidden(page):
    assert legend(page) == ["hits 12", "found tracks 2", "fragments 0", "lost particles 1", "fake tracks 1"]
    assert colours(page) == colours(page, "zr") == {SKY, YELLOW, VERMILION}
    page.find_element("css selector", "#legend [data-role=fake] input").click()
    assert colours(page) == {SKY, YELLOW}
    Select(page.find_element("id", "min-pt")).select_by_value("1")
    assert (colours(page), legend(page)[1]) == ({SKY}, "found tracks 2 1 shown")


def test_it_steps_through_the_stages(page):
    page.find_element("id", "previous").click()
    assert legend(page)[-1] == "true edges just dropped 2"
    Select(page.find_element("id", "stage")).select_by_index(0)
    assert (legend(page), colours(page)) == (["hits 12"], set())
    page.find_element("id", "next").click()
    assert (legend(page)[1:], colours(page)) == (["false edges 26", "true edges 6"], {SKY})


def test_it_zooms_about_the_pointer_pans_and_resets(page):
    canvas = page.find_element("id", "xy")
    ActionChains(page).scroll_from_origin(ScrollOrigin.from_element(canvas, 150, -100), 0, -300).perform()
    wait_for(page, lambda: view(page)[0] > 1)
    zoom, x, y = view(page)
    assert min(x, y) > 0
    ActionChains(page).drag_and_drop_by_offset(canvas, 60, 0).perform()
    assert (view(page)[::2], view(page)[1] < x) == ([zoom, y], True)
    page.find_element("id", "home").click()
    assert view(page) == [1, 0, 0]


def test_the_plus_button_heads_for_the_beam_and_zooming_out_returns_home(page):
    home, beam = view(page, "zr"), offset(page, (0, 0), "zr")
    for _ in range(3):
        page.find_element("id", "zoom-in").click()
    assert (view(page), view(page, "zr")[0], offset(page, (0, 0), "zr")) == ([8, 0, 0], 8, beam)
    ActionChains(page).drag_and_drop_by_offset(page.find_element("id", "xy"), 150, 150).perform()
    assert (view(page) != [8, 0, 0], "Hit" in picked(page)) == (True, False)
    for _ in range(3):
        page.find_element("id", "zoom-out").click()
    assert (view(page), view(page, "zr")) == ([1, 0, 0], pytest.approx(home))


def test_a_click_names_the_particle_with_its_exact_id(page, dumped):
    text = click(page, (90, 0))
    assert text.startswith(f"Hit {BIG + 20}: r 90.0 mm")
    assert f"Particle {BIG}: pT 2.00 GeV" in text
    assert "\nFound" in text
    assert text.endswith(f"gnnpipe explain {dumped.out.resolve()} --event 1 --particle {BIG}")
    assert "3 hits (found tracks)" in text
    page.find_element("id", "previous").click()
    assert "on no track" in picked(page)
    page.find_element("id", "home").click()
    assert "Particle" not in picked(page)


def test_a_lost_particles_line_says_on_the_first_screen_where_it_was_lost(page):
    assert "Lost at stage 3 (the_cut): scored below a cut." in click(page, (0, 45))
    bottom = "return scrollY + document.querySelector('#picked code').getBoundingClientRect().bottom"
    assert page.execute_script(bottom) < 650


def test_a_fakes_line_says_what_it_is_made_of(page):
    text = click(page, (0, -45))
    assert "Track 1 is a fake. Its hits: 3 noise or unlabelled." in text
    assert text.endswith("--track 1")


def test_the_list_of_failures_picks_them_and_follows_the_pick(page):
    failures = Select(page.find_element("id", "failures"))
    assert [each.text for each in failures.options] == [
        "0.60 GeV, cut at stage 3 (the_cut), particle 2",
        "track 1, 3 hits",
    ]
    failures.select_by_index(0)
    assert picked(page).startswith("Particle 2:")
    click(page, (0, -45))
    assert failures.first_selected_option.text.startswith("track 1")


def test_a_double_click_or_a_right_click_leaves_the_pick(page):
    text = click(page, (0, 45))
    pointer_at(page, (45, 0)).context_click().perform()
    assert picked(page) == text
    page.find_element("id", "zoom-in").click()
    pointer_at(page, (-35, 0)).double_click().perform()
    assert (picked(page), view(page)) == (text, [1, 0, 0])


def test_in_a_crowd_a_click_prefers_lost_and_fake_lines(browser, tmp_path):
    """Twenty lines lie about 2 pixels apart. The first two clicks are on a neighbour of the line that is meant."""
    paths = [[(x + 7 * y % 20, y, x + 13 * y % 30) for x in (20, 60, 100)] for y in range(20)]
    labels = [NOISE if y == 15 else y + 1 for y in range(20)]
    tracks = [range(3 * y, 3 * y + 3) for y in range(20) if y != 4]
    browser.get(drawn_run(tmp_path, paths, labels, tracks).as_uri())
    assert legend(browser)[1:] == ["found tracks 18", "fragments 0", "lost particles 1", "fake tracks 1"]
    assert "Particle 5:" in click(browser, (50, 5))
    assert "is a fake" in click(browser, (90, 14))
    assert "\nFound" in click(browser, (50, 10))


def test_tilted_planes_are_shown_in_their_own_coordinates(browser, tmp_path):
    paths = [[(x + y, y, x) for x in (20, 60, 100)] for y in range(20)]
    browser.get(drawn_run(tmp_path, paths, range(1, 21), np.arange(60).reshape(20, 3)).as_uri())
    assert colours(browser, "wu") == {SKY}


def test_planes_are_seen_from_the_front_and_two_sides_and_tracks_may_share_a_hit(browser, tmp_path):
    """A telescope along x. The second track ends on the last hit of the first."""
    paths = [[(100 * plane, 5 * line, line * (2 + plane / 4)) for plane in range(1, 6)] for line in range(6)]
    tracks = [range(5), [5, 6, 7, 8, 4], *np.arange(10, 25).reshape(3, 5)]
    browser.get(drawn_run(tmp_path, paths, range(1, 7), tracks).as_uri())
    assert legend(browser)[1:4] == ["found tracks 5", "fragments 0", "lost particles 1"]
    assert [each.get_attribute("id") for each in browser.find_elements("tag name", "canvas")] == ["yz", "xy", "xz"]
    assert colours(browser, "xz") == {SKY, YELLOW}
    assert not browser.find_element("id", "max-eta").is_displayed()
    text = click(browser, (230, 0))
    assert text.startswith("Hit 1: x 200.0 mm, y 0.0 mm, z 0.0 mm.")
    assert "5 on track 1, which has 5 hits (found tracks); 1 on track 2," in text


def test_names_stay_text(page):
    assert Select(page.find_element("id", "stage")).options[2].text == f"1 {HOSTILE}"
    assert f"Scores of 1 {HOSTILE}" in page.find_element("css selector", "[data-name=scores-02]").text
    assert (page.find_elements("tag name", "img"), len(page.find_elements("tag name", "script"))) == ([], 2)


def test_figures_can_be_saved(page, downloads):
    page.find_element("css selector", "[data-name=funnel] button[value=png]").click()
    wait_for(page, (downloads / "funnel.png").exists)
    page.execute_script(RECORD_TEXT)
    page.find_element("id", "save-view").click()
    wait_for(page, (downloads / "event000000001.png").exists)
    assert {"event000000001, stage: 4 connected_components", "lost particles: 1"} <= {
        *page.execute_script("return texts")
    }
    for name in ("funnel", "event000000001"):
        assert len(Image.open(downloads / f"{name}.png").getcolors(10**6)) > 10


@pytest.mark.parametrize("page", ["blind"], indirect=True)
def test_without_truth_it_shows_tracks_and_declares_its_samples(page):
    assert (legend(page), colours(page)) == (["hits 12", "tracks 3"], {SKY})
    Select(page.find_element("id", "stage")).select_by_index(1)
    assert legend(page)[1] == "edges 32 a sample of 5"
