import shutil
from contextlib import ExitStack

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
# With no graphics card, the active agent's glow would keep a core busy.
WINDOW = {"viewport": {"width": 1300, "height": 800}, "reduced_motion": "reduce"}

expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, which no other module's tests may meet.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(autouse=True)
def prompt_streams(monkeypatch):
    """A server that stops waits for each open stream's next look at the store."""
    monkeypatch.setattr("batonpass.server.turns.POLL_SECONDS", 0.1)


@pytest.fixture
def new_page(browser):
    """Gives a page in a browser profile of its own, as another operator would have."""
    errors = []
    with ExitStack() as stack:

        def new(**options):
            context = browser.new_context(**WINDOW, **options)
            stack.enter_context(context).on(
                "weberror", lambda failure: errors.append(failure.error)
            )
            return context.new_page()

        yield new
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()
