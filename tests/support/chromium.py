"""An offline Chromium for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

PHONE_VIEWPORT = {"width": 390, "height": 800}
DESKTOP_VIEWPORT = {"width": 1280, "height": 800}


@contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("neither chromium nor google-chrome is on the path")
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        yield browser
        browser.close()


def open_phone_tab(browser, **options):
    return browser.new_context(offline=True, viewport=PHONE_VIEWPORT, **options).new_page()
