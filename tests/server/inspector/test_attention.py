"""What needs attention can be found."""

import re

from playwright.sync_api import expect

from batonpass import TakeOver
from tests.server.inspector.driving import (
    button,
    enter,
    open_turn,
    play,
    set_hidden,
    status_is,
    tab_to,
    visit,
    write,
)
from tests.server.serving import command, send


def test_queues_and_the_filter_reach_every_conversation(page, http, desk):
    words = [f"{'refund' if n % 40 == 3 and n < 280 else 'hello'} {n}" for n in range(1050)]
    oldest = "chat-of-long-ago-0a1b2c3d"
    play(desk.runner, [(oldest, f"{'and so on ' * 50}Zanzibar"), (oldest, "thanks")])
    play(desk.runner, [("held", "hi"), ("held", TakeOver("Ann")), ("broken", "crash")])
    play(desk.runner, [(f"c{n}", text) for n, text in enumerate(words)])
    with open_turn(desk.runner, "dead", "hi", through="model_called"):
        pass
    enter(page, http)
    rows, queues = page.locator("#conversations a"), page.get_by_role("group", name="Queues")
    expect(queues.locator("b")).to_have_text(["7", "1", "1", "1"])

    for text, found in [("approval", 7), ("zanzibar", 1), ("0a1b2c3d", 1), ("Ann", 1), ("xyz", 0)]:
        with page.expect_response(f"**/conversations?text={text}&*"):
            page.get_by_role("searchbox").fill(text)
        expect(rows).to_have_count(found)
    expect(page.get_by_text("No conversations here.")).to_be_visible()
    page.get_by_role("searchbox").fill("")

    waiting = queues.get_by_role("button", name="Waits for approval")
    waiting.click()
    expect(rows.locator(".pill")).to_have_text(["Needs approval"] * 7)
    command(http, "c3", "take_over", by="Bob")
    expect(queues.locator("b")).to_have_text(["6", "2", "1", "1"])
    expect(rows).to_have_count(6)

    waiting.click()
    for shown in range(50, 1054, 50):
        expect(rows).to_have_count(shown)
        page.locator("#more").dispatch_event("click")
    expect(rows).to_have_count(1054)
    expect(rows.last).to_have_attribute("title", oldest)
    expect(page.locator("#more")).to_be_hidden()
    send(http, oldest, "back again")
    expect(rows.first).to_contain_text("back again")
    expect(rows).to_have_count(1054)


def test_seven_visible_windows_with_running_turns_leave_room_to_approve(page, http, desk):
    send(http, "waiting", "refund")
    windows = [page, *(page.context.new_page() for _ in range(6))]
    for number, window in enumerate(windows):
        visit(window, http, f"c{number}")
        write(window, "slow")
        status_is(window, "Working")
    visit(page, http, "waiting")
    button(page, "Approve").click()
    status_is(page, "Replied")
    desk.gate.set()
    for window in windows[1:]:
        status_is(window, "Replied")


def test_a_hidden_tab_drops_its_stream_and_catches_up_when_it_is_shown(page, http):
    with page.expect_response("**/events"):
        visit(page, http, "c")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/events")):
        set_hidden(page, True)
    send(http, "c", "hi")
    set_hidden(page, False)
    status_is(page, "Replied")


def test_a_request_that_hangs_is_reported_and_then_repeated(page, http, desk):
    send(http, "c", "refund")
    page.clock.install()
    visit(page, http, "c")
    page.route("**/commands", lambda route: None, times=1)
    with page.expect_request("**/commands"):
        button(page, "Approve").click()
    expect(page.get_by_role("log")).to_contain_text("Approving…")
    page.clock.fast_forward(5000)
    expect(page.locator("#offline")).to_have_text("The server is slow to answer…")
    page.clock.fast_forward(20_000)
    status_is(page, "Replied")
    expect(page.locator("#offline")).to_be_hidden()
    assert desk.refunds == [250]


def test_a_few_keys_reach_the_timeline_past_a_full_list(page, http, desk):
    play(desk.runner, [(f"c{n}", "hi") for n in range(60)])
    visit(page, http, "c59")
    expect(page.locator("#conversations a")).to_have_count(50)
    tab_to(page, button(page, "Skip to the timeline"), most=4)
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("button", name="model call")).to_be_focused()

    tab_to(page, page.locator("#conversations a").first, "Shift+Tab", most=12)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("conversation=c58"))
