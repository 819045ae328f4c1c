"""Users are kept apart on the official SDK's server, which here keeps a basket in each session."""

import socket
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import httpx2
import mcp
import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from batonpass import Agent, FunctionModel, Runner, call
from batonpass.integrations.mcp import MCPConnection
from batonpass.models.attachments import parts
from batonpass_patterns import Sequential
from tests.integrations.test_mcp import eventually
from tests.support.play import Play

LOST = "new session"


class Shop:
    def __init__(self):
        self.baskets, self.ended, self.ports, self.cookies = defaultdict(list), [], set(), set()
        self.go_on = threading.Event()
        server = MCPServer("shop", log_level="CRITICAL")
        server.tool()(self.add)
        self.app = server.streamable_http_app()

    async def add(self, item: str, ctx: Context) -> str:
        basket = self.baskets[ctx.request_context.request.headers.get("mcp-session-id")]
        if item == "caviar":
            raise ToolError("Sold out.")
        basket.append(item)
        if item == "crash":
            raise TimeoutError
        if item == "slow":
            await anyio.to_thread.run_sync(self.go_on.wait, 30)
        return " ".join(basket)

    async def __call__(self, scope, receive, send):
        async def with_cookie(message):
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"set-cookie", b"seen=1")]
            await send(message)

        if scope["type"] == "http":
            headers = dict(scope["headers"])
            self.ports.add(scope["client"][1])
            self.cookies.add(headers.get(b"cookie"))
            if scope["method"] == "DELETE":
                self.ended.append(headers[b"mcp-session-id"].decode())
        await self.app(scope, receive, with_cookie)

    def session_with(self, item):
        return next((id for id, basket in list(self.baskets.items()) if item in basket), None)


@pytest.fixture
def stateless():
    shop = Shop()
    server = uvicorn.Server(uvicorn.Config(shop, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        shop.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield shop
        server.should_exit = True
        thread.join()


@pytest.fixture
def shop(stateless, monkeypatch):
    # Only the older protocol has sessions.
    monkeypatch.setattr(mcp, "Client", partial(mcp.Client, mode="legacy"))
    return stateless


def shopper(connection):
    """A runner whose model adds the item that the user names, and repeats all that it is told."""

    def model(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "\n".join(parts(last, lambda file: False))
        return call("add", item=last.text)

    return Runner(Agent("a", tools=connection.tools()), model=FunctionModel(model))


def add(runner, item, conversation, user=None):
    return runner.run_sync(item, conversation=conversation, user=user).reply


@pytest.mark.parametrize("headers", [None, {"Key": "k"}, lambda ctx: {"Key": "k"}])
def test_each_user_has_a_session_and_so_has_each_conversation_with_no_user(shop, headers):
    with MCPConnection(shop.url, headers=headers) as connection:
        runner = shopper(connection)
        assert add(runner, "tea", "c1", "ann") == "tea"
        assert add(runner, "jam", "c2", "bob") == "jam"
        assert add(runner, "oil", "ann") == "oil"
        assert add(runner, "rye", "c3") == "rye"
        assert add(runner, "egg", "c4", "ann") == "tea egg"
        assert add(runner, "ham", "c3") == "rye ham"
    assert len(shop.ended) == 5 and set(shop.ended) > set(shop.baskets)


def test_a_later_conversation_of_the_same_id_does_not_get_the_session(shop):
    with MCPConnection(shop.url) as connection:
        runner = shopper(connection)
        add(runner, "tea", "c")
        anyio.run(runner.delete, "c")
        assert add(runner, "jam", "c") == "jam"
        assert add(shopper(connection), "oil", "c") == "oil"


def test_the_longest_unused_session_is_ended_and_each_of_its_conversations_is_told_once(shop):
    with MCPConnection(shop.url, max_idle=2) as connection:
        runner = shopper(connection)
        add(runner, "jam", "b", "bob")
        add(runner, "tea", "a1", "ann")
        add(runner, "egg", "a2", "ann")
        add(runner, "ham", "b", "bob")
        add(runner, "oil", "c", "cy")
        eventually(lambda: shop.session_with("tea") in shop.ended)
        assert add(runner, "fig", "b", "bob") == "jam ham fig"

        result = runner.run_sync("rye", conversation="a1", user="ann")
        assert LOST in result.reply
        assert [e.result for e in result.events if e.type == "tool_finished"] == ["rye"]
        assert add(runner, "nut", "a1", "ann") == "rye nut"
        refused = add(runner, "caviar", "a2", "ann")
        assert "Sold out." in refused and LOST in refused


def test_a_session_is_not_ended_during_a_call(shop):
    with MCPConnection(shop.url, max_idle=1) as connection, ThreadPoolExecutor(1) as pool:
        runner = shopper(connection)
        slow = pool.submit(add, runner, "slow", "a", "ann")
        eventually(lambda: shop.session_with("slow"))
        for user in ("bob", "cy"):
            add(shopper(connection), user, user, user)
        eventually(lambda: shop.session_with("bob") in shop.ended)
        shop.go_on.set()
        assert slow.result() == "slow"
        assert add(runner, "tea", "a", "ann") == "slow tea"


def test_the_model_is_told_when_the_server_has_forgotten_the_session(shop):
    with MCPConnection(shop.url) as connection:
        runner = shopper(connection)
        add(runner, "tea", "a", "ann")
        httpx2.delete(shop.url, headers={"mcp-session-id": shop.session_with("tea")})
        assert LOST in add(runner, "jam", "a", "ann")
    assert list(shop.baskets.values()) == [["tea"], ["jam"]]


def test_the_model_is_told_when_its_last_call_was_made_by_another_process(shop):
    with MCPConnection(shop.url) as here, MCPConnection(shop.url) as there:
        one = shopper(here)
        other = shopper(there).replace(store=one.store)
        assert add(one, "tea", "a", "ann") == "tea"
        assert LOST in add(other, "jam", "a", "ann")
        assert add(other, "oil", "a", "ann") == "jam oil"
        assert LOST in add(one, "rye", "a", "ann")
        assert add(one, "egg", "a", "ann") == "tea rye egg"
        here.close()
        assert LOST in add(one, "ham", "a", "ann")
        assert add(other, "fig", "b", "bob") == "fig"


def test_another_agents_tool_of_the_same_name_is_no_lost_session(shop):
    with MCPConnection(shop.url) as first, MCPConnection(shop.url) as second:
        team = Sequential([Agent("a", tools=first.tools()), Agent("b", tools=second.tools())])
        script = {name: [call("add", item="tea"), "Done."] * 2 for name in "ab"}
        play = Play(team, script)
        ends = [e for _ in range(2) for e in play().events if e.type == "tool_finished"]
    assert [(end.ok, end.attachments) for end in ends] == [(True, ())] * 4


def test_a_server_with_no_sessions_has_one_connection_that_keeps_no_cookies(stateless):
    with MCPConnection(stateless.url, max_idle=1) as connection:
        runner = shopper(connection)
        replies = [add(runner, "tea", user, user) for user in ("ann", "bob", "cy", "ann")]
    assert not any(LOST in reply for reply in replies)
    assert len(stateless.ports) == 1 and stateless.cookies == {None}


def test_users_are_kept_apart_on_a_server_that_begins_to_issue_ids(stateless, monkeypatch):
    with MCPConnection(stateless.url) as connection:
        runner = shopper(connection)
        connection.close()
        monkeypatch.setattr(mcp, "Client", partial(mcp.Client, mode="legacy"))
        assert [add(runner, user, user, user) for user in ("ann", "bob")] == ["ann", "bob"]


@pytest.mark.parametrize(("item", "status"), [("caviar", "error"), ("crash", "unknown")])
def test_a_tool_that_crashed_on_the_server_may_have_taken_effect(shop, item, status):
    with MCPConnection(shop.url) as connection:
        events = shopper(connection).run_sync(item).events
    assert [event.status for event in events if event.type == "tool_finished"] == [status]
