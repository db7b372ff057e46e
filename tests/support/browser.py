"""Headless Chromium, which is told to ask nothing of any network."""

import contextlib
import os
import shutil

from selenium import webdriver

_FLAGS = (
    "--headless",
    "--window-size=1200,1000",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    # These keep it off the network.
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextlib.contextmanager
def chromium():
    """Yields a Selenium driver that keeps all of the browser's console messages."""
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in _FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        # Chromium does not start as root without this.
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})

    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver
