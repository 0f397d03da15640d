"""Headless Chromium, kept off the network."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.required import require

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1400,1000",
]


@contextmanager
def chromium(folder):
    """Its profile and its downloads go into `folder`."""
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    require(program and driver, "needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS, f"--user-data-dir={folder / 'profile'}", *(["--no-sandbox"] if as_root else [])]:
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(folder)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def wait_for(browser, condition):
    WebDriverWait(browser, 120, poll_frequency=0.05).until(lambda _: condition())


def wait_until_drawn(browser):
    state = "return document.getElementById('display')?.dataset.state ?? 'ready'"
    wait_for(browser, lambda: browser.execute_script(state) == "ready")
