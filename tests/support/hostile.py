"""A world that misbehaves: any reply at any step, tools that fail, commands at any moment."""

import json
import random
from collections import Counter
from contextlib import suppress

import anyio
from pydantic import TypeAdapter

import batonpass as bp
from tests.support.teams import build

LOG = TypeAdapter(list[bp.Event])


async def store_holding(events, conversation="c"):
    """A new store with `events`, passed through JSON as a restart would pass them."""
    store = bp.MemoryStore()
    async with store.hold(conversation, wait=1, on_cancel=lambda: None) as lease:
        await lease.append(LOG.validate_json(LOG.dump_json(list(events))))
    return store


class World:
    def __init__(self, root, limits, seed, junk, cancels=True):
        self.root, self.limits, self.junk, self.cancels = root, limits, junk, cancels
        self.random = random.Random(seed)
        # Some worlds answer readily, and some would rather transfer for ever.
        self.talk, self.travel = self.random.choice([(0.45, 0.6), (0.45, 0.9), (0.15, 1)])
        self.names = [node.name for node in root.walk()]
        self.requests = []
        self.runs = Counter()
        self.team = build(root, self.tools, lambda ctx: self.random.random() < 0.7)
        self.start(bp.MemoryStore())

    def start(self, store):
        model = bp.FunctionModel(self.reply)
        self.runner = bp.Runner(self.team, model=model, limits=self.limits, store=store)

    async def restart(self, events=None):
        self.start(await store_holding(await self.runner.events("c") if events is None else events))

    def tools(self, node):
        number = node.options["number"]
        reach = ["operator"] if "operator" in self.names else []
        if self.root.kind in ("Router", "Supervisor") and self.root.members[0].name == node.name:
            reach += [member.name for member in self.root.members[1:]]

        def make(name, **options):
            async def run(ctx, note: str = ""):
                self.runs[name, ctx.idempotency_key] += 1
                await self.dawdle()
                roll = self.random.random()
                if roll < 0.1:
                    raise bp.ToolError(f"secret{number}")
                if roll < 0.15:
                    raise RuntimeError("secret999")
                if roll < 0.3 and reach:
                    return bp.transfer(self.random.choice(reach), "from a tool")
                return "" if roll < 0.35 else f"secret{number}"

            return bp.tool(name=f"{name}_{number}", transfers=reach, **options)(run)

        return [make("act"), make("safe", idempotent=True), make("gated", approval=True)]

    async def dawdle(self):
        if self.cancels and self.random.random() < 0.01:
            await self.runner.cancel("c")
        for _ in range(self.random.randrange(3)):
            await anyio.lowlevel.checkpoint()

    async def reply(self, request):
        self.requests.append(request)
        await self.dawdle()
        roll, text = self.random.random(), f"words {self.random.randrange(100)}"
        if roll < 0.04:
            raise RuntimeError("the model is down")
        if roll < 0.12:
            return bp.say(self.random.choice(["", " ", *self.junk]))
        usage = bp.Tokens(input=7, output=3)
        if roll < self.talk:
            return bp.Reply(json.dumps({"verdict": text}) if roll < 0.3 else text, usage=usage)
        calls = tuple(self.call(request) for _ in range(self.random.choice([1, 1, 1, 2, 2, 3, 4])))
        return bp.Reply(self.random.choice(["", text]), calls, usage)

    def call(self, request):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.08 or not request.tools:
            known = [spec.name for spec in request.tools]
            name = pick(["transfer_to_agent", "act_0", "ask_user", *known, *self.junk])
            aimed = json.dumps({"agent_name": pick(self.names), "task": pick(self.junk)})
            return bp.ToolCall(name, pick(["", "{", "[1]", '{"a": 1e999}', aimed, *self.junk]))
        moves = [spec for spec in request.tools if "note" not in spec.parameters["properties"]]
        spec = pick(moves if moves and roll < self.travel else request.tools)
        if spec.name.startswith(("gated", "ask_user")):
            spec = pick([spec, pick(request.tools)])
        arguments = {}
        for key, schema in spec.parameters["properties"].items():
            if key == "note":
                arguments[key] = "secret" + spec.name.rpartition("_")[2]
            elif "enum" in schema:
                arguments[key] = pick(schema["enum"])
            elif key == "allowed_actions":
                arguments[key] = pick([None, []])
            elif schema["type"] == "string" and self.random.random() < 0.9:
                arguments[key] = f"task {self.random.randrange(2)}"
        return bp.ToolCall(spec.name, json.dumps(arguments))

    async def command(self):
        state, pick, roll = await self.runner.state("c"), self.random.choice, self.random.random()
        id = pick([approval.id for approval in state.approvals] or ["unknown"])
        if roll < 0.15:
            anytime = [bp.Resume(), bp.Resume(), bp.TakeOver("a person"), bp.HumanReply("hello")]
            return pick([*anytime, bp.GiveBack(pick(self.names)), bp.Approve(id)])
        if state.approvals and roll < 0.85:
            return pick([bp.Approve(id), bp.Approve(id), bp.Reject(id, "no")])
        if state.with_human and roll < 0.8:
            return bp.GiveBack(pick([None, None, *self.names]))
        return f"said{state.turns} {pick(self.junk)}"

    async def send(self, command):
        """Returns whether it was accepted. A refusal must change nothing."""
        before = await self.runner.events("c")
        try:
            with suppress(bp.RunFailed):
                await self.runner.run(command, conversation="c")
        except bp.CommandRefused:
            assert await self.runner.events("c") == before
            return False
        return True
