"""Words reach the right person, once, under the right name."""

from playwright.sync_api import expect

from batonpass import Agent, PostgresStore, Runner
from tests.server.inspector.driving import (
    Till,
    box,
    button,
    cut_off,
    status_is,
    stored,
    switch,
    take_over,
    texts,
    visit,
    write,
)
from tests.server.serving import Desk, command, send, serving
from tests.support.endpoint import Endpoint, Raw
from tests.support.postgres import postgres, postgres_url  # noqa: F401


def test_taking_over_stops_the_turn_and_what_is_typed_at_once_is_the_operators(page, http, desk):
    visit(page, http, "c")
    write(page, "slow account")
    expect(page.locator("#timeline")).to_contain_text("billing model callwaiting")
    write(page, "are you there?")
    take_over(page, "billing")
    expect(page.get_by_role("alert")).to_contain_text("billing is an agent's name")
    status_is(page, "Working")

    take_over(page, "Ann")
    write(page, "Ann here.")
    expect(page.locator(".message.person .text")).to_have_text("Ann here.")
    desk.gate.set()
    assert stored(desk.runner, "c", "turn_ended")[0].status == "cancelled"
    assert texts(desk.runner, "c", "user_message") == ["slow account"]
    assert desk.lookups == texts(desk.runner, "c", "replied") == []


def test_nothing_begun_in_one_conversation_follows_the_operator_to_another(page, http, desk):
    for id in ("a", "b"):
        send(http, id, "hi")
        command(http, id, "take_over", by="operator")
    visit(page, http, "a")
    page.get_by_label("Write as the user").check()
    box(page).fill("for a only")
    button(page, "Give back").click()
    page.get_by_role("combobox").select_option("delivery")

    page.evaluate("location.hash = 'conversation=b'")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(box(page)).to_have_value("")
    expect(page.get_by_label("Reply as operator")).to_be_checked()
    button(page, "Give back").click()
    expect(page.get_by_role("combobox")).to_have_value("")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="model call").click()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)

    page.reload()
    expect(box(page)).to_have_value("for a only")
    expect(page.get_by_label("Write as the user")).to_be_checked()
    expect(box(page)).to_be_editable()
    box(page).press("Enter")
    expect(page.locator(".message.user .text")).to_have_text(["hi", "for a only"])
    assert texts(desk.runner, "b", "user_message") == ["hi"]


def test_a_refusal_that_arrives_after_the_operator_has_left_stays_with_its_conversation(page, http):
    for id in ("a", "b"):
        send(http, id, "hi")
    command(http, "a", "take_over", by="operator")
    visit(page, http, "a")
    held = []
    page.route("**/commands", lambda route: held.append(route), times=1)
    write(page, "Your address is 1 High Street")
    switch(page, "b")
    command(http, "a", "give_back")
    held[0].continue_()

    notice = page.get_by_role("link", name="Not sent in another conversation")
    expect(notice).to_be_visible()
    expect(box(page)).to_have_value("")
    expect(page.get_by_role("alert")).to_have_count(0)
    notice.click()
    expect(box(page)).to_have_value("Your address is 1 High Street")
    expect(page.get_by_role("alert")).to_have_text(
        "The conversation is back with the team, so your reply was not sent."
    )


def test_a_draft_keeps_its_voice_when_the_conversation_changes_hands(page, http, desk):
    send(http, "c", "hi")
    command(http, "c", "take_over", by="Ann")
    visit(page, http, "c", "Ann")
    box(page).fill("I have refunded you")
    command(http, "c", "give_back")
    expect(page.locator("#doubt")).to_contain_text("a reply cannot be sent")
    box(page).press("Enter")
    box(page).fill("")
    write(page, "Nor is the next reply the user's")
    expect(page.get_by_role("alert")).to_contain_text("Not sent")

    page.get_by_label("Write as the user").check()
    box(page).fill("as the user")
    command(http, "c", "take_over", by="Bob")
    expect(page.locator("#doubt")).to_contain_text("before Bob took over")
    box(page).press("Enter")
    expect(box(page)).to_have_value("as the user")
    page.get_by_label("Write as the user").check()
    box(page).press("Enter")
    expect(page.locator(".message.user .text")).to_have_text(["hi", "as the user"])
    assert texts(desk.runner, "c", "human_replied") == []


def test_a_give_back_just_before_the_first_letter_does_not_make_a_reply_the_users(page, http, desk):
    send(http, "c", "a person, please")
    visit(page, http, "c", "Ann")
    box(page).click()
    command(http, "c", "give_back")
    status_is(page, "Given back")
    write(page, "Ann here.")
    expect(page.get_by_role("alert")).to_contain_text("Not sent")
    assert texts(desk.runner, "c", "user_message") == ["a person, please"]


def test_a_message_whose_answer_is_lost_is_delivered_once_even_across_a_reload(page):
    till, ids = Till(), []

    def lose_the_answer(route):
        ids.append(route.request.post_data_json["message_id"])
        route.fetch()
        route.abort()

    with serving(till.runner) as http:
        visit(page, http, "c")
        cut_off(page)
        page.route("**/commands", lose_the_answer)
        write(page, "refund me")
        expect(page.locator(".unsent")).to_contain_text("The page keeps trying")
        expect(box(page)).to_have_value("")
        page.reload()
        button(page, "Give up").wait_for()
        with page.expect_event("requestfailed", lambda request: request.method == "POST"):
            pass
        page.unroute_all(behavior="wait")
        status_is(page, "Replied")
        expect(page.locator(".unsent")).to_have_count(0)
    assert len(ids) > 1 and len(set(ids)) == 1
    assert till.refunds == ["refund me"]


def test_a_double_click_only_stops_and_a_message_sent_meanwhile_stays_in_view(page, http, desk):
    visit(page, http, "c")
    write(page, "slow")
    status_is(page, "Working")
    write(page, "never mind")
    expect(page.locator(".unsent")).to_contain_text("never mindSending as soon as the running turn")
    button(page, "Discard").click()

    place = button(page, "Stop").bounding_box()
    middle = place["x"] + place["width"] / 2, place["y"] + place["height"] / 2
    page.mouse.click(*middle)
    expect(button(page, "Resume")).to_be_visible()
    page.mouse.click(*middle)
    button(page, "Resume").dispatch_event("click", {"detail": 2})

    write(page, "slow again")
    status_is(page, "Working")
    write(page, "and this")
    expect(page.locator(".unsent")).to_contain_text("as soon as the running turn")
    desk.gate.set()
    expect(page.get_by_role("log")).to_contain_text("intake heard: and this")
    assert texts(desk.runner, "c", "user_message") == ["slow", "slow again", "and this"]
    assert stored(desk.runner, "c", "resumed") == []


def test_two_operators_on_two_servers_each_act_under_their_own_name(new_page, postgres_url):  # noqa: F811
    here, there = (Desk(store=PostgresStore(postgres_url)) for _ in range(2))
    ann, bob = new_page(), new_page()
    with serving(here.runner) as first, serving(there.runner) as second:
        send(first, "c", "refund")
        visit(ann, first, "c", "Ann")
        visit(bob, second, "c", "Bob")
        card = ann.get_by_role("region", name="Approval")
        expect(card).to_contain_text("The model is told this reason")
        reconnect = cut_off(ann)
        button(bob, "Approve").click()
        status_is(bob, "Replied")
        button(ann, "Reject").click()
        expect(ann.get_by_role("alert")).to_contain_text("Bob had already approved this request")
        reconnect()
        expect(card).to_contain_text("Decided by Bob")

        write(ann, "slow")
        status_is(bob, "Working")
        take_over(bob, "Bob")
        write(bob, "Bob here.")
        expect(ann.locator(".message.person b")).to_have_text(["Bob"])
        write(ann, "And Ann.")
        expect(bob.locator(".message.person b")).to_have_text(["Bob", "Ann"])
        assert [event.by for event in stored(here.runner, "c", "human_replied")] == ["Bob", "Ann"]
        assert [event.by for event in stored(here.runner, "c", "approval_decided")] == ["Bob"]
    assert here.refunds + there.refunds == [250]


def test_stop_and_take_over_each_hang_up_on_a_model_that_is_streaming_over_http(page):
    chunk = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Once upon"}}]}
    with Endpoint([Raw([chunk], ending="stalled")] * 2) as endpoint:
        runner = Runner(Agent("teller"), model=endpoint.model())
        with serving(runner) as http:
            with page.expect_response("**/events"):
                visit(page, http, "c")
            for stop, status in [
                (button(page, "Stop").click, "Cancelled"),
                (lambda: take_over(page, "Ann"), "With a person"),
            ]:
                write(page, "a story")
                expect(page.locator(".draft")).to_contain_text("Once upon")
                stop()
                status_is(page, status)
                expect(page.locator(".message.agent")).to_have_count(0)
                endpoint.connections[-1].settimeout(30)
                assert endpoint.connections[-1].recv(1) == b""


def test_a_second_enter_after_a_button_does_not_send_the_draft(page, http, desk):
    send(http, "c", "refund")
    visit(page, http, "c")
    box(page).fill("half a thought")
    button(page, "Approve").press("Enter")
    page.keyboard.press("Enter")
    status_is(page, "Replied")
    expect(box(page)).to_have_value("half a thought")

    take_over(page, "billing")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("billing is an agent's name")
    assert texts(desk.runner, "c", "user_message") == ["refund"]


def test_a_draft_waits_when_an_agent_hands_the_conversation_to_a_person(page, http, desk):
    send(http, "c", "hi")
    visit(page, http, "c")
    box(page).fill("I can help.")
    send(http, "c", "a person, please")
    status_is(page, "With a person")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not sent")
    page.get_by_label("Reply as").check()
    box(page).press("Enter")
    expect(page.locator(".message.person .text")).to_have_text("I can help.")
    assert texts(desk.runner, "c", "user_message") == ["hi", "a person, please"]
