"""A person who holds a conversation keeps it, or is told that it cannot reach its client."""

import anyio
import pytest

from batonpass import HumanReply, MemoryStore, TakeOver
from tests.server.openai.test_histories import plain
from tests.server.serving import AS_OPERATOR, ChatClient, Desk, command, listing, serving

HELD = "A person has this conversation"


def newest(http):
    return listing(http)[0]["id"]


def reply(http, id, text):
    body = {"type": "human_reply", "text": text}
    return http.post(f"/conversations/{id}/commands", json=body, headers=AS_OPERATOR)


def warnings(desk, id):
    log = anyio.run(desk.runner.events, id)
    return [event.reason for event in log if event.type == "turn_ended" and event.reason]


@pytest.mark.parametrize("desk", ["memory", "sqlite"], indirect=True)
def test_a_chat_that_is_regenerated_or_edited_stays_with_its_person(http, desk):
    client = ChatClient(http)
    client.say("my bill")
    client.say("more")
    id, calls = newest(http), len(desk.requests)
    command(http, id, "take_over", by="operator")
    for text in ("more", "more", "edited"):
        del client.history[2:]
        assert HELD in client.say(text)
    reply(http, id, "Here I am.").raise_for_status()
    assert client.say("hello?") == "Here I am."
    del client.history[4:]
    assert client.say("hello?") == "Here I am."
    assert len(desk.requests) == calls
    command(http, id, "give_back")
    assert client.say("thanks") == "billing heard: thanks"
    assert len(listing(http)) == 1


@pytest.mark.parametrize("taken", ["the old branch", "the new branch"])
@pytest.mark.parametrize("kept", [2, 4])
def test_a_person_who_holds_any_branch_of_a_chat_reaches_its_client(http, desk, taken, kept):
    client = ChatClient(http)
    client.say("my bill")
    client.say("more")
    old = newest(http)
    del client.history[2:]
    client.say("edited")
    id = old if taken == "the old branch" else newest(http)
    command(http, id, "take_over", by="operator")
    reply(http, id, "Here I am.").raise_for_status()
    del client.history[kept:]
    assert client.say("hello?") == "Here I am."
    assert len(listing(http)) == 2


@pytest.mark.parametrize("which", range(4))
def test_whoever_holds_one_of_several_chats_that_open_alike_is_told(http, desk, which):
    clients, ids = [ChatClient(http) for _ in range(4)], []
    for client in clients:
        client.say("hello")
        ids.append(newest(http))
    id = ids[which]
    # An app's own calls pass no route.
    desk.runner.run_sync(TakeOver("operator"), conversation=id)
    desk.runner.run_sync(HumanReply("For you alone."), conversation=id)
    refused = reply(http, id, "Anyone?")
    assert refused.status_code == 409 and "no longer reach its client" in refused.text
    assert {client.say("more") for client in clients} == {"intake heard: more"}
    [warning] = warnings(desk, id)
    assert "no longer reach its client" in warning and id[:9] in warning
    assert [row["id"] for row in listing(http) if row["status"] == "with_human"] == [id]


@pytest.mark.parametrize("kind", [lambda store: store, plain], ids=["built in", "plain"])
def test_a_person_is_told_as_soon_as_another_chat_opens_alike(kind):
    desk = Desk(store=kind(MemoryStore()))
    with serving(desk.runner) as http:
        ChatClient(http).say("hello")
        id = newest(http)
        command(http, id, "take_over", by="operator")
        reply(http, id, "Here I am.").raise_for_status()
        ChatClient(http).say("hello")
        assert "can no longer reach its client: another chat" in warnings(desk, id)[-1]
        assert reply(http, id, "Anyone?").status_code == 409


def test_a_first_message_that_is_regenerated_stays_with_its_person_if_the_user_is_known(http):
    notice = ChatClient(http, user="one").say("a person please")
    client = ChatClient(http, user="one")
    assert client.say("a person please") == notice
    reply(http, newest(http), "Here I am.").raise_for_status()
    assert ChatClient(http, user="two").say("a person please") != notice
    assert client.say("hello?") == "Here I am."


def test_a_first_message_that_a_stranger_may_have_sent_warns_the_person_once(http, desk):
    client = ChatClient(http)
    client.say("a person please")
    id = newest(http)
    for text in ("a person please", "a person please", "other words"):
        ChatClient(http).say(text)
    [warning] = warnings(desk, id)
    assert "If it came from the same client" in warning
    reply(http, id, "Here I am.").raise_for_status()
    assert client.say("hello?") == "Here I am."
