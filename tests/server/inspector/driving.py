"""What an operator does on the page, and ways to put a conversation into a state."""

import threading
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

import anyio
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from batonpass import Agent, FunctionModel, MemoryStore, Runner, ToolContext, call, say
from tests.server.serving import OPERATOR

MARKUP = "<script>window.ran=1</script><img src=x onerror=window.ran=1>"


def enter(page, http, path="/"):
    page.goto(f"{http.base_url.join(path)}#token={OPERATOR}")
    expect(box(page)).to_be_focused()


def visit(page, http, conversation, name=None):
    page.goto(f"{http.base_url}/#token={OPERATOR}&conversation={conversation}")
    expect(page.locator("#status")).not_to_be_empty()
    expect(page.locator("#status")).not_to_have_text("Loading…")
    if name:
        page.get_by_label("Working as").fill(name)


def switch(page, conversation):
    link = page.locator(f"#conversations a[title='{conversation}']")
    link.click()
    expect(link).to_have_attribute("aria-current", "true")
    expect(page.locator("#status")).not_to_have_text("Loading…")


def box(page):
    return page.get_by_role("textbox", name="Message")


def write(page, text):
    box(page).fill(text)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def take_over(page, name):
    button(page, "Take over").click()
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def lit(page, state):
    return page.locator(f".node[data-state={state}] .name")


def status_is(page, label):
    expect(page.locator("#status")).to_have_text(label)


def tab_to(page, target, key="Tab", most=40):
    expect(target).to_be_visible()
    for _ in range(most):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError("The keyboard does not reach it.")


def cut_off(page):
    """Keep the page from learning of new events. Returns what ends that. Commands still go."""
    for pattern in ("**/log?*", "**/events"):
        page.route(pattern, lambda route: route.abort())
    # Becoming hidden drops the stream that is open.
    set_hidden(page, True)
    set_hidden(page, False)
    expect(page.locator("#offline")).to_have_text("Reconnecting…")
    return page.unroute_all


def set_hidden(page, hidden):
    """Playwright keeps every page visible, so this tells the page what a browser would."""
    page.evaluate(
        """hidden => {
            Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
            document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
        }""",
        hidden,
    )


def stored(runner, conversation, type):
    # Playwright's event loop is running in this thread.
    with start_blocking_portal() as portal:
        return [event for event in portal.call(runner.events, conversation) if event.type == type]


def texts(runner, conversation, type):
    return [event.text for event in stored(runner, conversation, type)]


def play(runner, messages):
    """Play each `(conversation, input)` with no server between."""

    async def all_of_them():
        for conversation, input in messages:
            async with runner.stream(input, conversation=conversation, finish=True):
                pass

    with start_blocking_portal() as portal:
        portal.call(all_of_them)


@contextmanager
def open_turn(runner, conversation, text, through):
    """A process has stored a turn up to its first event of the type `through`. Then it dies."""
    elsewhere = runner.replace(store=MemoryStore())
    play(elsewhere, [(conversation, text)])
    with start_blocking_portal() as portal:
        log = portal.call(elsewhere.events, conversation)
        end = next(event.seq for event in log if event.type == through)
        holding = portal.call(partial(runner.store.hold, conversation, wait=1, on_cancel=Mock()))
        with portal.wrap_async_context_manager(holding) as lease:
            portal.call(lease.append, log[:end])
            yield


class Till:
    """One agent, whose refund needs no approval. While `gate` is shut, a refund is in progress."""

    def __init__(self, **options):
        self.refunds, self.gate = [], threading.Event()
        self.gate.set()

        async def refund(ctx: ToolContext) -> str:
            """Refund."""
            self.refunds.append(ctx.user_text)
            ctx.progress("asking the bank")
            while not self.gate.is_set():
                await anyio.sleep(0.01)
            return "refunded"

        def respond(request):
            return say("Refunded.") if request.messages[-1].role == "tool" else call("refund")

        self.runner = Runner(Agent("till", tools=[refund]), model=FunctionModel(respond), **options)
