import runpy
import threading
from pathlib import Path

import pytest
import uvicorn
from playwright.sync_api import expect

from batonpass.server.listening import listen
from tests.support.browser import browser  # noqa: F401
from tests.support.pages import BLOCK

GUIDE = Path(__file__).parents[2] / "docs/guides/front-end.md"


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (_, app), (_, page), *_ = BLOCK.findall(GUIDE.read_text())
    Path("app.py").write_text(app)
    Path("chat.html").write_text(page)
    app = runpy.run_path("app.py")["app"]
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with listen("127.0.0.1", 0) as socket:
        thread = threading.Thread(target=server.run, args=([socket],))
        thread.start()
        yield f"http://127.0.0.1:{socket.getsockname()[1]}/"
        server.should_exit = True
        thread.join()


def test_the_page_books_a_seat_across_a_reload(url, browser):  # noqa: F811
    with browser.new_page() as page:
        with page.expect_request("**/events"):
            page.goto(url)
        page.get_by_label("Message").fill("<b>A seat</b>")
        page.get_by_role("button", name="Send").click()
        page.get_by_role("button", name="approve").wait_for()

        page.reload()
        page.get_by_role("button", name="approve").click()

        shown = ["<b>A seat</b>", "(paused)", "Seat 12A is booked."]
        expect(page.locator("#log p")).to_have_text(shown)
        assert page.locator("#requests button").count() == 0
