"""Two users chat at random through each protocol, on two servers that share a store.

No tool runs twice for one message, no message is lost while its request succeeds, and nothing
crosses between users. The model is naive: it runs the tool whenever it is played a "pay".
For a longer run: `CHAT_SEEDS=100 pytest tests/server/test_protocols.py --timeout=0`.
"""

import os
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress

import anyio
import httpx2
import pytest

from batonpass import Agent, FunctionModel, MemoryStore, Runner, SQLiteStore, ToolContext, call
from batonpass.server import create_app
from tests.server.chatting import CLIENTS, Message
from tests.server.serving import AS_OPERATOR, OPERATOR

pytestmark = pytest.mark.anyio

SEEDS = int(os.environ.get("CHAT_SEEDS", "2"))
USERS = {"user-one": "user-two", "user-two": "user-one"}  # Each with the other.
MOVES = ["say", "repeat", "race", "disconnect", "take_over", "intrude"]
EDITS = ["edit", "regenerate"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


class World:
    def __init__(self, stores):
        self.paid, self.views, self.servers = Counter(), [], []
        self.stalls = {}  # by a message's text: set when its turn is there, and to let it go on

        async def pay(ctx: ToolContext, text: str) -> str:
            self.paid[ctx.user, text] += 1
            await self.stall(text)
            return f"The receipt of {ctx.user}."

        team, model = Agent("clerk", tools=[pay]), FunctionModel(self.respond)
        self.runners = [Runner(team, model=model, store=store) for store in stores]

    async def respond(self, request):
        self.views.append(" ".join(message.text for message in request.messages))
        text = request.user_text
        if text.startswith("pay") and request.messages[-1].role != "tool":
            return call("pay", text=text)
        await self.stall(text)
        # Some answers differ each time, and others are the same for both users.
        return f"Answer to {text}." + (f" Try {len(self.views)}." if len(text) % 2 else "")

    async def stall(self, text):
        if text in self.stalls:
            arrived, released = self.stalls[text]
            arrived.set()
            await released.wait()

    async def serve(self, stack):
        for runner in self.runners:
            stack.push_async_callback(runner.aclose)
            app = create_app(runner, operator_token=OPERATOR, identify=_user_of, a2a=True)
            stack.push_async_callback(app.state.turns.stop, lambda: False)
            http = httpx2.AsyncClient(
                transport=httpx2.ASGITransport(app), base_url="http://localhost"
            )
            self.servers.append(await stack.enter_async_context(http))

    async def log_of(self, user):
        [row] = await self.runners[0].conversations(user=user)
        return row.id, await self.runners[0].events(row.id)


def _user_of(request):
    return request.headers["x-user"]


def standing(log):
    """The messages that no later one has replaced."""
    kept = []
    for event in (event for event in log if event.type == "user_message"):
        kept = [each for each in kept if each.turn < (event.replaces or event.turn)] + [event]
    return kept


class Chatter:
    """One user. A move counts in `made` only once the server has been seen to go through it."""

    def __init__(self, world, client, rng, made):
        self.world, self.client, self.rng, self.made = world, client, rng, made

    async def play(self):
        await self.say("pay hello")  # Both users open alike.
        await self.repeat()
        moves = (MOVES + EDITS * self.client.can_edit) * 3
        self.rng.shuffle(moves)
        for move in ["say", *moves]:
            await getattr(self, move)()

    def write(self, text=None, replaces=None):
        self.attempt = next(self.client.ids)
        text = text or f"{self.rng.choice(['pay', 'chat'])} {self.attempt} of {self.client.user}"
        self.client.messages.append(Message(self.attempt, text, replaces))
        self.was_held = self.client.is_held
        return text

    async def send(self, is_retry=False, server=None):
        server = server or self.rng.choice(self.world.servers)
        answer = await self.client.send(server, self.attempt, is_retry)
        text = self.client.messages[-1].text
        _, log = await self.world.log_of(self.client.user)
        assert [event.text for event in standing(log)] == [m.text for m in self.client.messages]
        assert self.world.paid[self.client.user, text] == (text[:3] == "pay" and not self.was_held)
        assert self.was_held or f"Answer to {text}." in answer

    async def say(self, text=None):
        self.write(text)
        await self.send()
        self.made["say"] += 1

    async def repeat(self):
        await self.send(is_retry=True)
        self.made["repeat"] += 1

    async def race(self):
        self.write()
        async with anyio.create_task_group() as tasks:
            for server in self.world.servers:
                tasks.start_soon(self.send, True, server)
        self.made["race"] += 1

    async def disconnect(self):
        """The client leaves in the middle of the turn, and asks again during it or after it."""
        text = self.write()
        arrived, released = self.world.stalls[text] = anyio.Event(), anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.send)
            await arrived.wait()
            tasks.cancel_scope.cancel()
        _, log = await self.world.log_of(self.client.user)
        self.made["disconnect"] += log[-1].type != "turn_ended"
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.send, True)
            await anyio.sleep(self.rng.choice([0, 0.02]))
            released.set()

    async def edit(self):
        """Of any message but the first, with which most clients would begin another chat."""
        index = self.rng.randrange(1, len(self.client.messages))
        _, log = await self.world.log_of(self.client.user)
        del self.client.messages[index:]
        self.write(replaces=standing(log)[index].turn)
        await self.send()
        self.made["edit"] += 1

    async def regenerate(self):
        for kind in ("pay", "chat")[not self.client.regenerates_tools :]:
            await self.say(f"{kind} {next(self.client.ids)} of {self.client.user}")
            _, before = await self.world.log_of(self.client.user)
            self.attempt = next(self.client.ids)
            self.client.messages[-1].replaces = before[-1].turn
            await self.send()
            _, after = await self.world.log_of(self.client.user)
            assert (standing(after)[-1].replaces == before[-1].turn) == (kind == "chat")
        self.made["regenerate"] += 1

    async def take_over(self):
        words = f"A person's words {next(self.client.ids)} to {self.client.user}"
        await self.operate(type="take_over", by="operator")
        await self.operate(type="human_reply", text=words)
        self.client.is_held = True
        await self.rng.choice([self.say, self.edit] if self.client.can_edit else [self.say])()
        assert words in self.client.received
        id, _ = await self.world.log_of(self.client.user)
        assert (await self.world.runners[1].state(id)).with_human
        self.made["take_over"] += 1
        await self.operate(type="give_back")
        self.client.is_held = False
        await self.say()

    async def operate(self, **command):
        id, _ = await self.world.log_of(self.client.user)
        server = self.rng.choice(self.world.servers)
        path = f"/conversations/{id}/commands"
        (await server.post(path, json=command, headers=AS_OPERATOR)).raise_for_status()

    async def intrude(self):
        """A stranger sends this user's last request again, and names the conversation's own id."""
        id, before = await self.world.log_of(self.client.user)
        stranger = type(self.client)(f"stranger-{self.made['intrude']}", id)
        stranger.messages = [Message(m.id, m.text, None, m.answers) for m in self.client.messages]
        stranger.messages[-1].text = "chat as a stranger"
        with suppress(httpx2.HTTPStatusError, AssertionError):
            await stranger.send(self.rng.choice(self.world.servers), self.attempt, True)
        assert (await self.world.log_of(self.client.user))[1] == before
        assert self.client.user not in stranger.received
        self.made["intrude"] += 1


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", CLIENTS)
async def test_nothing_runs_twice_is_lost_or_crosses_between_users(kind, seed, tmp_path):
    on_disk = [SQLiteStore(tmp_path / "chats.db") for _ in range(2)]
    world, made = World(on_disk if seed % 2 else [MemoryStore()] * 2), Counter()
    clients = [kind(user, "the-same-name-for-both-chats") for user in USERS]
    async with AsyncExitStack() as stack:
        await world.serve(stack)
        async with anyio.create_task_group() as tasks:
            for client in clients:
                rng = random.Random(f"{seed} {client.user}")
                tasks.start_soon(Chatter(world, client, rng, made).play)
        for client in clients:
            _, log = await world.log_of(client.user)
            assert USERS[client.user] not in client.received + repr(log)
    assert set(world.paid.values()) == {1}
    assert not any(all(user in view for user in USERS) for view in world.views)
    assert all(made[move] >= 6 for move in MOVES + EDITS * kind.can_edit), made
