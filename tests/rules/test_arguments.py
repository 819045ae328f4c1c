"""Rules, approvers and the log get the arguments that the tool gets."""

from datetime import date
from itertools import count
from typing import Annotated

import pytest
from mcp import types
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from batonpass import Agent, Approve, Hooks, Tool, ToolSpec, call, tool
from batonpass.integrations.mcp.schemas import read_schema
from batonpass.rules import at_most, only_after, only_if, total_at_most
from tests.rules.shop import PENDING, Chat, cancel, get, refund, starts, statuses

validated = []
serial = count()


def to_cents(amount):
    validated.append(amount)
    return amount * 100


Cents = Annotated[int, AfterValidator(to_cents)]
Serial = Annotated[int, Field(default_factory=lambda: next(serial))]
Upper = Annotated[str, AfterValidator(str.upper)]


class Line(BaseModel):
    amount: Cents
    note: str = ""
    number: Serial


class Login(BaseModel):
    pins: list[SecretStr]


class Rewrite(Hooks):
    def __init__(self, change):
        self.change = change

    def before_tool(self, ctx, tool, arguments):
        return self.change(arguments)


@pytest.fixture
def paid():
    validated.clear()
    return []


def payer(paid, **options):
    @tool(**options)
    async def pay(amount: Cents, number: Serial, note: str = ""):
        paid.append({"amount": amount, "number": number, "note": note})

    return Agent("desk", tools=[pay])


def test_everyone_gets_validated_json_and_the_reply_keeps_what_was_written():
    seen = {}

    def gate(day):
        seen["gate"] = day
        return True

    @tool(approval=gate)
    async def book(day: date, seat: Upper, guests: int, price: int = 900):
        seen["tool"] = day

    rule = only_if("book", lambda **arguments: seen.update(rule=arguments) or True, "No")
    written = {"day": "2026-01-02", "seat": "9b", "guests": "2"}
    json = {"day": "2026-01-02", "seat": "9B", "guests": 2, "price": 900}
    chat = Chat(Agent("desk", tools=[book]), rule)
    paused = chat.turn(call("book", **written))
    (start,) = starts(chat.send(Approve(paused.approvals[0].id)))
    assert seen == {"gate": date(2026, 1, 2), "tool": date(2026, 1, 2), "rule": json}
    assert start.arguments == paused.approvals[0].arguments == json
    assert next(e for e in paused.events if e.type == "model_replied").calls[0].arguments == written


def test_key_is_the_normalised_value():
    async def refund(order_id: Upper): ...

    chat = Chat(Agent("desk", tools=[refund]), at_most(1, "refund", same="order_id"))
    result = chat.turn(call("refund", order_id="a") + call("refund", order_id="A"))
    assert statuses(result) == ["ok", "refused"]


def test_validator_runs_once(paid):
    chat = Chat(payer(paid, approval=True), total_at_most(500, "pay", "amount"))
    (request,) = chat.turn(call("pay", amount=5)).approvals
    chat.send(Approve(request.id))
    assert (validated, paid) == ([5], [request.arguments])


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("edit", [{}, {"note": "Edited"}, {"amount": 500}])
@pytest.mark.parametrize("change", [lambda a: None, lambda a: a, lambda a: a | {"note": "Hook"}])
def test_tool_gets_the_value_and_the_default_that_were_approved(paid, restart, edit, change):
    chat = Chat(payer(paid, approval=True), hooks=[Rewrite(change)])
    (request,) = chat.turn(call("pay", amount=5)).approvals
    if restart:
        chat.restart()
    (start,) = starts(chat.send(Approve(request.id, arguments=edit)))
    assert paid == [start.arguments]
    assert (paid[0]["amount"], paid[0]["number"]) == (500, request.arguments["number"])


@pytest.mark.parametrize("restart", [False, True])
def test_change_to_one_field_of_an_object_leaves_its_others_as_they_were(paid, restart):
    @tool(approval=True)
    async def pay(line: Line):
        paid.append(line.model_dump())

    hook = Rewrite(lambda arguments: {"line": arguments["line"] | {"note": "Hook"}})
    chat = Chat(Agent("desk", tools=[pay]), hooks=[hook])
    (request,) = chat.turn(call("pay", line={"amount": 5})).approvals
    if restart:
        chat.restart()
    chat.send(Approve(request.id))
    assert paid == [request.arguments["line"]]
    assert (paid[0]["amount"], paid[0]["note"]) == (500, "Hook")


def test_rules_judge_what_a_hook_wrote(shop):
    hook = Rewrite(lambda arguments: arguments | {"amount": 300})
    chat = Chat(shop.agent(), total_at_most(200, "refund", "amount"), hooks=[hook])
    assert statuses(chat.turn(refund(1))) == ["refused"]


def test_calls_that_a_hook_moves_onto_one_key_take_turns(shop):
    chat = Chat(shop.agent(), PENDING, hooks=[Rewrite(lambda a: a | {"order_id": "A"})])
    chat.turn(get("S"), cancel("B") + cancel("S"))
    assert shop.cancelled == ["A"]


def test_two_secrets_are_not_the_same_key_and_a_secret_default_stays_out_of_the_log():
    async def check(pin: SecretStr, login: Login, token: SecretStr = SecretStr("hidden")): ...  # noqa: B008

    async def unlock(pin: SecretStr, login: Login): ...

    def using(name, pin, other):
        return call(name, pin=pin, login={"pins": [other]})

    rules = [only_after("unlock", "check", same=name) for name in ("pin", "login")]
    chat = Chat(Agent("desk", tools=[check, unlock]), *rules)
    chat.turn(using("check", "1", "2"))
    result = chat.turn(
        using("unlock", "0", "2"), using("unlock", "1", "0"), using("unlock", "1", "2")
    )
    assert statuses(result) == ["refused", "refused", "ok"]
    assert "hidden" not in repr(chat.log())


def test_rules_see_the_default_that_an_mcp_server_lists_and_the_server_gets_what_was_written(paid):
    async def pay(**arguments):
        paid.append(arguments)

    listed = {"type": "object", "properties": {"amount": {"type": "number", "default": 150}}}
    schema, bind = read_schema(types.Tool(name="pay", input_schema=listed))
    team = Agent("desk", tools=[Tool(ToolSpec("pay", "", schema), pay, bind)])
    result = Chat(team, total_at_most(200, "pay", "amount")).turn(call("pay"), call("pay"))
    assert (statuses(result), paid) == (["ok", "refused"], [{}])
