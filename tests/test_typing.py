import subprocess
import sys
from pathlib import Path

import pytest

CACHE = Path(__file__).parent.parent / ".mypy_cache"  # Reading the dependencies takes a minute.
USER_FILE = """
from dataclasses import dataclass
from typing import Any, assert_type

from pydantic import BaseModel

from batonpass import (
    Agent, Approve, Event, Finding, FunctionModel, Hooks, Human, Member, Reply, Request, Runner,
    Answer, Send, TextDelta, ToolContext, ToolProgress, Transferred, TurnEnded, call, say, step,
    tool, transfer,
)
from batonpass.rules import Broken, Rule, only_after
from batonpass.testing import ScriptedModel, check
from batonpass_patterns import Handoff, Loop, Map, Router, Sequential, Supervisor


@dataclass
class Shop:
    name: str


@tool(approval=lambda amount: amount > 100)
async def refund(ctx: ToolContext[Shop], amount: float) -> str:
    assert_type(ctx.data, Any)
    return assert_type(ctx.deps, Shop).name


def verify(postcode: str) -> str | Reply:
    return "ok" if postcode else transfer("operator")


def instructions(ctx: ToolContext[Shop]) -> str:
    return ctx.deps.name


def reply(request: Request) -> Reply:
    return say(request.user_text) + call("refund", amount=1)


def small(state: int, event: Event) -> int | Broken:
    return Broken("too much") if event.type == "tool_started" and event.arguments else state


class Guard(Hooks):
    async def after_model(self, ctx: ToolContext[Shop], reply: Reply) -> Reply | None:
        return None


billing = Agent("billing", instructions=instructions, tools=[refund, verify], output=Finding)
staff = [Agent("a"), Agent("b")]
editing = Loop(staff, until=lambda outcome: outcome.ok, name="editing")
team = Handoff(Supervisor(Agent("lead"), [editing]), [Member(billing), Human("operator")])
rules = [only_after("refund", "verify"), Rule("small", start=0, step=small)]
runner = Runner(team, model=FunctionModel(reply), rules=rules, hooks=[Guard()])
assert_type(check(runner.replace(model=ScriptedModel({"a": [say("x"), "y"]}))).ok, bool)


class Trip(BaseModel):
    seat: str | None = None
    notes: list[str] = []


def is_seated(ctx: ToolContext[Shop, Trip]) -> bool:
    return ctx.data.seat is not None


@tool(enabled=is_seated, approval=is_seated, approver="user", final=True)
def change_seat(ctx: ToolContext[Shop, Trip], seat: str) -> str:
    assert_type(ctx.data, Trip)
    assert_type(ctx.data.seat, str | None)
    ctx.set(seat=seat)
    ctx.add(notes=[seat])
    ctx.progress({"seat": seat})
    return instructions(ctx)  # A function that asks only for the deps takes this context too.


class Screen(Hooks):
    def before_turn(self, ctx: ToolContext[Shop, Trip], text: str) -> Reply | None:
        return say("Full.") if assert_type(ctx.data.notes, list[str]) else None


def notes(ctx: ToolContext[Shop, Trip]) -> list[str]:
    return ctx.data.notes


@step
async def count(ctx: ToolContext[Shop]) -> int:
    return len(ctx.previous.text if ctx.previous else ctx.user_text)


@step(transfers=["seats"], idempotent=True)
def route() -> Reply:
    return transfer("seats")


seats = Agent("seats", tools=[change_seat], output=list[str], output_to="notes", hooks=[Screen()])
counting = Map(notes, count, over=lambda outcome: outcome.output[:3], concurrency=2)
flow = Sequential([counting, Member(notes), Router(route, [seats, notes]), Map(seats, notes)])
Runner(notes, data=Trip).run_sync(Send("hi", data={"seat": "9B"}))
Runner(flow, data=Trip).run_sync(Answer("id", {"city": "Oslo"}))


async def main() -> None:
    assert_type(await refund(ToolContext(Shop("x")), 1.0), str)
    result = await runner.run("hi", deps=Shop("x"))
    if isinstance(result.output, Finding):
        assert_type(result.output.conclusion, str)
    async with runner.stream(Approve(result.approvals[0].id)) as events:
        async for event in events:
            match event:
                case Transferred(source=source):
                    assert_type(source, str)
                case TextDelta(text=text, to_user=True):
                    assert_type(text, str)
                case ToolProgress():
                    assert_type(event.tool, str)
                case TurnEnded():
                    assert_type(event.owner, str)
                case _:
                    assert_type(event.seq, int)
    assert_type(events.result.usage.input_tokens, int | None)
"""


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict", f"--cache-dir={CACHE}"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_a_users_file_needs_no_cast(checker, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Else it looks for a newer release.
    (tmp_path / "user.py").write_text(USER_FILE)
    command = [sys.executable, "-m", *checker, "user.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
