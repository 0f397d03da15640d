"""Reading and clicking the page's event display."""

import json

from selenium.webdriver import ActionChains

from tests.support.browser import wait_until_drawn

MARGINS = {"left": 54, "right": 10, "top": 10, "bottom": 38}


def legend(page):
    wait_until_drawn(page)
    return [entry.text for entry in page.find_elements("css selector", "#legend label")]


def picked(page):
    return page.find_element("id", "picked").text


def view(page, canvas="xy"):
    """The zoom, and the centre in mm."""
    return [float(word) for word in page.find_element("id", canvas).get_attribute("data-view").split()]


def offset(page, point, canvas="xy"):
    """Where a point in mm is drawn, in pixels from the middle of the canvas."""
    data = json.loads(page.find_element("id", "event-data").get_attribute("textContent"))
    [shown] = (each for each in data["event"]["views"] if each["across"] + each["up"] == canvas)
    size, (zoom, *centre), (u0, u1, v0, v1) = page.find_element("id", canvas).size, view(page, canvas), shown["bounds"]
    across = zoom * (size["width"] - MARGINS["left"] - MARGINS["right"]) / (u1 - u0)
    up = zoom * (size["height"] - MARGINS["top"] - MARGINS["bottom"]) / (v1 - v0)
    if shown["square"]:
        across = up = min(across, up)
    x = (MARGINS["left"] - MARGINS["right"]) / 2 + (point[0] - centre[0]) * across
    return round(x), round((MARGINS["top"] - MARGINS["bottom"]) / 2 - (point[1] - centre[1]) * up)


def pointer_at(page, point, canvas="xy"):
    element = page.find_element("id", canvas)
    return ActionChains(page, duration=0).move_to_element_with_offset(element, *offset(page, point, canvas))


def click(page, point, canvas="xy"):
    """Returns the text that describes the pick."""
    pointer_at(page, point, canvas).click().perform()
    return picked(page)
