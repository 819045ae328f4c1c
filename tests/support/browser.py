"""Chromium, for the tests of pages."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

# The address bar's pop-ups cost each new window a second of CPU. This list replaces Playwright's,
# so it also names the features that would use the network.
UNWANTED = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,AimEnabled,HttpsUpgrades,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,Translate"
)
QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-quic"),
    f"--disable-features={UNWANTED}",
]

expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, which no other module's tests may meet.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)
