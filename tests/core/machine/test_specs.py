"""What a model is offered is what it may call."""

from dataclasses import replace
from enum import Enum
from typing import Annotated

import jsonschema
import pytest
from pydantic import BaseModel, Field, create_model

from batonpass import Agent, Hooks, Packet, Reply, ToolCall, call, tool, transfer
from batonpass_patterns import Handoff, Supervisor
from tests.support.play import A, B, C, Play, recorder


class Step(BaseModel):
    title: str
    steps: list["Step"] = []


def offered(team):
    play = Play(team, {"a": ["Hello."]})
    play()
    return play.request("a").tools[0].parameters


def test_types_of_one_name_in_two_payloads_stay_apart():
    def receiver(name):
        detail = create_model("Detail", why=(Enum("Reason", {"X": name}), ...))
        payload = create_model("Payload", **{name: (detail, ...)})
        return Agent(name, context=Packet(payload=payload))

    check = jsonschema.Draft202012Validator(offered(Handoff(A, [receiver("b"), receiver("c")])))
    assert check.is_valid({"agent_name": "b", "b": {"why": "b"}, "c": {"why": "c"}})
    assert not check.is_valid({"agent_name": "b", "b": {"why": "c"}})


@pytest.mark.parametrize("team", [Handoff, lambda a, members: Supervisor(a, members, mode="tool")])
def test_a_payload_that_refers_to_itself_shows_its_fields(team):
    schema = offered(team(A, [Agent("b", context=Packet(payload=Step))]))
    assert schema["type"] == "object" and "title" in schema["properties"]
    check = jsonschema.Draft202012Validator(schema)
    assert check.is_valid({"agent_name": "b", "title": "x", "steps": [{"title": "y"}]})
    assert not check.is_valid({"agent_name": "b", "title": "x", "steps": [{"title": 1}]})


@pytest.mark.parametrize("nothing", ["null", " None ", "[]", '""', '"{}"', ""])
def test_a_tool_with_no_parameters_runs_however_none_are_written(nothing):
    runs = []
    lookup = tool(name="lookup")(lambda: runs.append(0))
    Play(Agent("a", tools=[lookup]), {"a": [Reply(calls=(ToolCall("lookup", nothing),)), "ok"]})()
    assert runs == [0]


def test_an_approver_sees_the_number_behind_an_alias():
    @tool(approval=True)
    def pay(amount: Annotated[int, Field(alias="sum")]): ...

    paused = Play(Agent("a", tools=[pay]), {"a": [call("pay", sum="500")]})()
    assert paused.approvals[0].arguments == {"sum": 500}


class Hide(Hooks):
    def __init__(self, name):
        self.name = name

    def before_model(self, ctx, request):
        return replace(
            request,
            tools=[spec for spec in request.tools if spec.name != self.name],
            targets=[name for name in request.targets if name != self.name],
        )

    def after_model(self, ctx, reply):
        return replace(reply, text=reply.text + "!")


@pytest.mark.parametrize(
    ("team", "hidden", "attempt"),
    [
        (Agent("a", tools=[recorder()[0]]), "lookup", call("lookup")),
        (Agent("a", asks_user=True), "ask_user", call("ask_user", question="Why?")),
        (Handoff(A, [B, C]), "transfer_to_agent", transfer("b")),
        (Handoff(A, [B, C]), "b", transfer("b")),
        (Supervisor(A, [B, C], mode="tool"), "b", call("b", task="Go")),
    ],
)
def test_what_a_hook_has_taken_out_of_the_request_is_refused(team, hidden, attempt):
    play = Play(team, {"a": [attempt, "ok"]}, hooks=[Hide(hidden)])
    assert play().reply == "ok!"
    assert [event.status for event in play.of("tool_finished")] == ["refused"]


def test_a_hook_may_itself_call_what_it_hides_from_the_model():
    class Escalate(Hide):
        def after_model(self, ctx, reply):
            return transfer("b") if ctx.agent == "a" else None

    assert Play(Handoff(A, [B]), {"a": ["Hm."], "b": ["Hi."]}, hooks=[Escalate("b")])().owner == "b"
