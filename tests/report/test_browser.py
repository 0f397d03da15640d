"""The page in headless Chromium. All tests share one browser."""

import pytest
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.select import Select

from gnnpipe.report.charts import SKY, VERMILION, YELLOW
from tests.report.paper_run import HOSTILE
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


def legend(page):
    wait_until_drawn(page)
    return [entry.text for entry in page.find_elements("css selector", "#legend label")]


def colours(page, canvas="xy"):
    wait_until_drawn(page)
    counts = page.execute_script(COUNT_PIXELS, canvas, VERDICTS)
    return {colour for colour, count in zip(VERDICTS, counts, strict=True) if count > 20}


def view(page):
    """The zoom, and the centre in mm."""
    return [float(word) for word in page.find_element("id", "xy").get_attribute("data-view").split()]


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


def test_a_click_names_the_particle_with_its_exact_id(page):
    canvas = page.find_element("id", "xy")
    # The plot area lies inside the margins, and reaches 4% beyond the outermost hit.
    half = min(canvas.size["width"] - 64, canvas.size["height"] - 48) / 2
    ActionChains(page).move_to_element_with_offset(canvas, round(22 + half / 1.04), -14).click().perform()
    text = page.find_element("id", "picked").text
    assert text.startswith(f"Hit {BIG + 20}: r 90.0 mm")
    assert f"Particle {BIG}: pT 2.00 GeV" in text
    assert text.endswith(f"--event 1 --particle {BIG}")
    assert "3 hits (found tracks)" in text
    page.find_element("id", "previous").click()
    assert "on no track" in page.find_element("id", "picked").text
    page.find_element("id", "home").click()
    assert "Particle" not in page.find_element("id", "picked").text


def test_names_stay_text(page):
    assert Select(page.find_element("id", "stage")).options[2].text == f"1 {HOSTILE}"
    assert f"Scores of 1 {HOSTILE}" in page.find_element("css selector", "[data-name=scores-02]").text
    assert (page.find_elements("tag name", "img"), len(page.find_elements("tag name", "script"))) == ([], 2)


def test_figures_can_be_saved(page, downloads):
    page.find_element("css selector", "[data-name=funnel] button[value=png]").click()
    wait_for(page, (downloads / "funnel.png").exists)
    page.find_element("id", "save-view").click()
    wait_for(page, (downloads / "event000000001.png").exists)
    for name in ("funnel", "event000000001"):
        assert len(Image.open(downloads / f"{name}.png").getcolors(10**6)) > 10


@pytest.mark.parametrize("page", ["blind"], indirect=True)
def test_without_truth_it_shows_tracks_and_declares_its_samples(page):
    assert (legend(page), colours(page)) == (["hits 12", "tracks 3"], {SKY})
    Select(page.find_element("id", "stage")).select_by_index(1)
    assert legend(page)[1] == "edges 32 a sample of 5"
