"""No route tells a user to try again when that could run a tool twice."""

import uuid

import pytest

from batonpass import Agent, FunctionModel, Limits, Runner, call, tool
from tests.server.a2a.shop import message, note, requests_in, served
from tests.server.ag_ui.shop import cancel, post, user
from tests.server.serving import ChatClient, command, send


def charge() -> str:
    """Charge."""
    return "Charged."


@tool(approval=True, approver="user")
def ship() -> str:
    """Ship."""
    return "Shipped."


def respond(request):
    """Call the tools that the message names, one after another, and then fail."""
    done = sum(message.role == "tool" for message in request.messages)
    if names := request.user_text.split()[1 + done :]:
        return call(names[0])
    raise RuntimeError("The provider is down.")


@pytest.fixture(scope="module")
def server():
    clerk = Agent("clerk", tools=[charge, ship])
    runner = Runner(clerk, model=FunctionModel(respond), limits=Limits(model_calls=3))
    with served(runner) as running:
        yield running


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("do", "try again"),
        ("do charge", "may have been done"),
        ("do charge charge charge", "may have been done"),
    ],
    ids=["failed before a tool", "failed after one", "stopped after one"],
)
def test_a_turn_that_broke_off(server, text, words):
    http, thread = server.http, uuid.uuid4().hex
    run = post(http, user(text), thread=thread)
    notices = [
        send(http, thread, text)["notice"],
        ChatClient(http).say(text),
        note(server.client().send(text)),
        run.events[-1].get("message") or run.texts[-1],
        post(http, thread=thread).snapshot[-1],
    ]
    assert all(words in notice for notice in notices), notices


def test_a_turn_that_goes_on_from_one_that_ran_a_tool(server):
    http, client, text = server.http, server.client(), "do charge ship"
    [request] = send(http, "paused", text)["approvals"]
    [interrupt] = post(http, user(text)).interrupts
    task = client.send(text)
    declined = {"approval": requests_in(task)[0]["id"], "approved": False}
    notices = [
        command(http, "paused", "reject", id=request["id"])["notice"],
        post(http, resume=[cancel(interrupt)]).events[-1]["message"],
        note(client.send(message(declined, task=task))),
    ]
    assert all("may have been done" in notice for notice in notices), notices
