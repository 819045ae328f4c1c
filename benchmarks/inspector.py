"""The browser CPU that opening a long conversation takes. Exits 1 if that is a second or more.

It counts every process of Chromium, from following a link until the conversation's end is painted.
"""

import asyncio
import shutil
import statistics
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

import batonpass as bp
from batonpass.server import create_app
from batonpass.server.listening import Server, listen
from batonpass_patterns import Map, Supervisor

EVENTS = 5000
MOST_SECONDS = 1.0
IDLE_SECONDS = 0.03
ROUNDS = 5
TOKEN = "benchmark-token-0123456789"
ANSWER = "Your order left the depot this morning, and should be with you by Friday. " * 3

# A frame is painted between an animation frame and the next task.
OPEN = """async ([id, messages]) => {
    const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const added = Promise.withResolvers();
    new MutationObserver(() => {
        if (document.querySelectorAll(".message").length === messages) added.resolve();
    }).observe(document.getElementById("messages"), { childList: true, subtree: true });
    location.hash = new URLSearchParams({ conversation: id });
    await added.promise;
    for (let frame = 0; frame < 3; frame++) await painted();
}"""


async def get_order(number: int) -> dict[str, object]:
    """Look up an order."""
    return {"number": number, "status": "shipped", "items": ["lamp", "bulb"]}


def orders() -> list[int]:
    """List the orders."""
    return list(range(EVENTS // 8))


def respond(request: bp.Request) -> bp.Reply:
    results = sum(message.role == "tool" for message in request.messages)
    if request.user_text == "one long turn" and results < EVENTS // 4:
        reply = bp.call("get_order", number=results)
    elif request.messages[-1].role == "tool":
        reply = bp.say(ANSWER)
    elif request.user_text == "one Map":
        reply = bp.transfer("all_orders", "Check every order")
    else:
        reply = bp.say(ANSWER) if "chat" in request.user_text else bp.call("get_order", number=1)
    return reply + bp.Reply(usage=bp.Tokens(input=900, output=40))


async def fill(runner: bp.Runner, id: str, events: int) -> tuple[int, int]:
    """Play until the log is that long. Gives the number of its events, and of its messages."""
    while len(log := await runner.events(id)) < events:
        result = await runner.run(id, conversation=id)
        assert result.status == "replied", result.reason
    return len(log), 2 * log[-1].turn


@contextmanager
def serving(runner: bp.Runner) -> Iterator[str]:
    server = Server(create_app(runner, operator_token=TOKEN))
    with listen("127.0.0.1", 0) as socket:
        thread = threading.Thread(target=server.run, args=([socket],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{socket.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def seconds_to_open(browser: Browser, url: str, id: str, messages: int) -> float:
    session = browser.new_browser_cdp_session()

    def spent() -> dict[int, float]:
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return {process["id"]: process["cpuTime"] for process in processes}

    def seconds_in(work: Callable[[], object]) -> float:
        before = spent()
        work()
        return sum(seconds - before.get(process, 0) for process, seconds in spent().items())

    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.goto(f"{url}/#token={TOKEN}")
        page.wait_for_selector("#conversations a")
        # A new window has work of its own to finish, such as drawing its toolbar.
        while seconds_in(lambda: page.wait_for_timeout(500)) > IDLE_SECONDS:
            pass
        return seconds_in(lambda: page.evaluate(OPEN, [id, messages]))


def main() -> int:
    checker = bp.Agent("checker", tools=[get_order])
    team = Supervisor(
        bp.Agent("desk", tools=[get_order]), [Map(orders, checker, name="all_orders")]
    )
    limits = bp.Limits(
        model_calls=EVENTS, tool_calls=EVENTS, transfers=EVENTS, steps_per_visit=EVENTS
    )
    runner = bp.Runner(team, model=bp.FunctionModel(respond), limits=limits)
    shapes = ["plain chat", "a tool in each turn", "one long turn", "one Map"]
    wanted = {"a short chat": 1} | dict.fromkeys(shapes, EVENTS)
    sizes = {id: asyncio.run(fill(runner, id, events)) for id, events in wanted.items()}
    medians = []
    with serving(runner) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"Chromium {browser.version}, the median of {ROUNDS} new windows")
        for id, (events, messages) in sizes.items():
            rounds = [seconds_to_open(browser, url, id, messages) for _ in range(ROUNDS)]
            medians.append(statistics.median(rounds))
            ratio = medians[-1] / medians[0]
            print(f"{id:20} {events:6,} events {medians[-1]:5.2f} s {ratio:5.1f} x the short chat")
    return int(max(medians) >= MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
