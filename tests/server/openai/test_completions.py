import json
import re
import threading
from pathlib import Path

import anyio
import openai
import pytest

from batonpass import (
    Agent,
    Attachment,
    Hooks,
    MemoryStore,
    ModelError,
    Pattern,
    Pop,
    Replace,
    Reply,
    Runner,
    StoreError,
    Tokens,
    call,
    say,
    tool,
)
from batonpass.server.http import waiting
from batonpass.testing import ScriptedModel
from tests.server.serving import (
    ChatClient,
    Desk,
    command,
    listing,
    openai_client,
    operator_get,
    serving,
)
from tests.support.endpoint import Endpoint, Raw

both_ways = pytest.mark.parametrize("stream", [False, True])


def test_the_openai_client_streams_three_turns_and_the_second_goes_to_the_specialist(http, desk):
    client = ChatClient(http, stream=True)
    replies = [client.say(text) for text in ("my bill", "it is wrong", "thanks")]
    assert replies == [f"billing heard: {text}" for text in ("my bill", "it is wrong", "thanks")]
    assert [request.agent for request in desk.requests] == ["intake", *["billing"] * 3]
    assert len(listing(http)) == 1


def test_the_team_is_listed_as_one_model(http):
    models = openai_client(http).models
    assert [model.id for model in models.list()] == [models.retrieve("desk").id] == ["desk"]
    with pytest.raises(openai.NotFoundError):
        models.retrieve("other")


def test_the_reply_is_exact_and_usage_is_the_turns():
    reply = say("  two\u2028lines\n") + Reply(usage=Tokens(input=7, output=2))
    with serving(Runner(Agent("a"), model=ScriptedModel({"a": [" ", reply] * 2}))) as http:
        completions = openai_client(http).chat.completions
        asked = {"model": "a", "messages": [{"role": "user", "content": "hi"}]}
        whole = completions.create(**asked)
        with completions.stream(**asked, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
    for answer in (whole, streamed):
        assert answer.choices[0].message.content == reply.text
        assert (answer.choices[0].finish_reason, answer.usage.total_tokens) == ("stop", 9)


class Halting:
    """Writes a word, and goes on only when the client has read it."""

    name = "halting"

    def __init__(self, fails=False):
        self.read, self.fails = threading.Event(), fails

    async def respond(self, request, on_text):
        on_text("one ")
        await anyio.to_thread.run_sync(self.read.wait, 30)
        if self.fails:
            raise ModelError("hunter2")
        on_text("two")
        return say("one two")

    def pieces(self, tools=(), **options):
        with serving(Runner(Agent("a", tools=tools), model=self), **options) as http:
            for chunk in openai_client(http).chat.completions.create(
                model="a", messages=[{"role": "user", "content": "hi"}], stream=True, user="ann"
            ):
                if text := chunk.choices[0].delta.content:
                    yield text, self.read.is_set()
                    self.read.set()


def test_an_agent_with_nothing_to_call_streams_as_it_writes():
    assert list(Halting().pieces()) == [("one ", False), ("two", True)]


def test_a_draft_stays_private_under_a_pattern_that_does_not_say_who_speaks():
    class Reviewed(Pattern):
        def successors(self, member):
            return ["reviewer"]

        def finished(self, visit, outcome):
            return Replace("reviewer") if visit.member == "writer" else Pop(outcome)

    model = ScriptedModel({"writer": ["A private draft."], "reviewer": ["The reply."]})
    with serving(Runner(Reviewed([Agent("writer"), Agent("reviewer")]), model=model)) as http:
        assert ChatClient(http, stream=True).say("hi") == "The reply."


def test_a_thought_that_nothing_foretold_fails_no_request_and_is_not_streamed_again():
    pieces = [{"choices": [{"delta": {"content": text}}]} for text in ("Hmm.\n</think>\n", "Yes.")]
    with (
        Endpoint([Raw([*pieces, "[DONE]"])] * 2) as endpoint,
        serving(Runner(Agent("a"), model=endpoint.model())) as http,
    ):
        client = ChatClient(http, stream=True)
        assert [client.say("one"), client.say("two")] == ["Hmm.\n</think>\nYes.", "Yes."]
        assert len(listing(http)) == 1


def test_a_reply_that_breaks_off_is_an_error_and_not_a_short_reply():
    with pytest.raises(openai.APIError, match="broke off"):
        list(Halting(fails=True).pieces())


@both_ways
@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("refund", "paused", "waiting for a person's approval"),
        ("a person please", "with_human", "A person has this conversation"),
        ("loop", "stopped", "could not be finished"),
        ("crash", "failed", "went wrong"),
    ],
)
def test_a_turn_with_no_reply_gets_a_notice_and_the_conversation_goes_on(
    http, stream, text, status, words
):
    client = ChatClient(http, stream=stream)
    notice = client.say(text)
    [row] = listing(http)
    assert row["status"] == status
    assert words in notice and notice.endswith(f"(Reference {row['id'][-8:]})")
    assert not re.search("hunter2|issue_refund|no_such_tool|steps|billing|intake|preface", notice)
    client.say("hello?")
    assert [again["id"] for again in listing(http)] == [row["id"]]


@both_ways
def test_what_came_of_an_approval_reaches_the_right_client_once(http, desk, stream):
    other, client = ChatClient(http), ChatClient(http, stream=stream)
    other.say("refund")
    client.say("refund")
    id = listing(http)[0]["id"]
    [approval] = operator_get(http, f"/conversations/{id}/state")["approvals"]
    command(http, id, "approve", id=approval["id"])
    assert other.say("well?") == "billing heard: well?"
    assert client.say("well?") == "Done.\n\nbilling heard: well?"
    assert client.say("good") == "billing heard: good"
    del client.history[2:]
    assert client.say("and so?") == "Done.\n\nbilling heard: and so?"
    assert desk.refunds == [250]


def test_a_persons_replies_reach_the_client_with_its_next_request(http):
    client = ChatClient(http)
    client.say("a person please")
    [row] = listing(http)
    command(http, row["id"], "human_reply", text="Here I am.")
    assert client.say("hello?") == "Here I am."
    command(http, row["id"], "give_back", to="delivery")
    assert client.say("parcel") == "delivery heard: parcel"


def test_a_client_that_names_its_conversation_needs_no_history(http):
    id = http.post("/conversations").json()["conversation"]

    def say(text):
        return ChatClient(http, extra_headers={"X-Conversation": id}).say(text)

    say("refund")
    [approval] = operator_get(http, f"/conversations/{id}/state")["approvals"]
    command(http, id, "approve", id=approval["id"])
    assert say("well?") == "Done.\n\nbilling heard: well?"
    assert say("good") == "billing heard: good"


def test_images_and_files_become_attachments(http, desk):
    picture, paper = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"
    ChatClient(http).say(
        [
            {"type": "text", "text": "look"},
            {"type": "image_url", "image_url": {"url": picture, "detail": "low"}},
            {"type": "file", "file": {"file_data": paper, "filename": "a.pdf"}},
        ]
    )
    sent = desk.requests[-1].messages[-1]
    assert sent.text == "look"
    assert [(file.url, file.media_type) for file in sent.attachments] == [
        (picture, "image/png"),
        (paper, "application/pdf"),
    ]


def test_a_store_failure_after_the_turn_does_not_cost_the_client_its_answer():
    async def down(*arguments):
        raise StoreError("down")

    # Indexing the answer is what the server does with the store after a turn.
    class Failing(Hooks):
        def after_tool(self, *_):
            store.set_place = down

    store = MemoryStore()
    desk = Desk(store=store, hooks=[Failing()])
    with serving(desk.runner) as http:
        assert ChatClient(http).say("my account") == "Done."
    assert desk.lookups == ["account-0"]


def test_a_wrong_base_url_or_api_is_pointed_to_the_right_path(http):
    for path in ("/chat/completions", "/v1/responses", "/elsewhere"):
        answer = http.post(path, json={})
        pointed = "/v1/chat/completions" in answer.json()["error"]["message"]
        assert (answer.status_code, pointed) == (404, path != "/elsewhere")


@pytest.mark.parametrize("sends_history", [False, True])
def test_a_named_conversations_turn_reads_only_new_events(sends_history):
    class Counting(MemoryStore):
        events_read = 0

        async def read(self, conversation, after=0):
            events = await super().read(conversation, after)
            self.events_read += len(events)
            return events

    desk, reads, id = Desk(store=Counting()), [], f"chat-{0:032}"
    with serving(desk.runner, identify=lambda request: "one") as http:
        client = ChatClient(http, extra_headers={"X-Conversation": id})
        for n in range(12):
            before = desk.runner.store.events_read
            (client if sends_history else client.tab()).say(f"message {n}")
            reads.append(desk.runner.store.events_read - before)
    one_turn = len(anyio.run(desk.runner.events, id)) // 12
    assert set(reads[2:]) == {one_turn + 1}


def test_eager_text_comes_as_it_is_written_and_the_conversation_goes_on(desk):
    with serving(desk.runner, stream="eager") as http:
        client = ChatClient(http, stream=True)
        assert client.say("my account") == "Private preface.\n\nDone."
        assert client.say("more") == "billing heard: more"
        assert len(listing(http)) == 1
        assert ChatClient(http).say("my bill") == "billing heard: my bill"
        notice = ChatClient(http, stream=True).say("refund")
        assert notice.startswith("Private preface.\n\nThis is waiting for a person's approval.")


@pytest.mark.parametrize("fails", [False, True])
def test_an_agent_with_a_tool_streams_as_it_writes_if_the_server_is_eager(fails):
    def look_up() -> str:
        """Look."""

    first, (second, was_read) = Halting(fails).pieces([look_up], stream="eager")
    assert (first, was_read) == (("one ", False), True)
    assert second.startswith("\n\nSorry, something went wrong" if fails else "two")


@both_ways
def test_no_tool_traffic_reaches_the_client(http, desk, stream):
    body = {"messages": [{"role": "user", "content": "my account"}], "stream": stream, "user": "u"}
    sent = http.post("/v1/chat/completions", json=body).text
    assert "Done." in sent and not re.search("look_up|account-0|billing|preface", sent)


def test_open_webui_gets_one_conversation_a_chat_and_its_own_prompts_reach_no_agent(desk):
    """The manual's headers, filled in as Open WebUI's `parse_custom_headers` does."""
    [page] = Path(__file__).parents[3].glob("docs/**/openai-endpoint.md")
    recipe = json.loads(re.search(r"```json\n(.*?)```", page.read_text(), re.DOTALL)[1])

    def post(text, **fields):
        known = {"USER_ID": "u1", "CHAT_ID": "c1", "USER_MESSAGE_ID": "m1", "TASK": ""} | fields
        headers = {k: re.sub(r"{{(\w+)}}", lambda m: known[m[1]], v) for k, v in recipe.items()}
        body = {"messages": [{"role": "user", "content": text}]}
        return http.post("/v1/chat/completions", json=body, headers=headers).status_code

    with serving(desk.runner, identify=lambda request: request.headers["x-user"]) as http:
        assert post("my account") == post("my account") == 200  # The second is a regeneration.
        for task in ("title_generation", "tags_generation", "follow_up_generation"):
            assert post("### Task: ... USER: my account", TASK=task, USER_MESSAGE_ID="") == 400
        assert desk.lookups == ["account-0"]
        assert post("my account", USER_ID="u2", CHAT_ID="c2") == 200
        assert [row["user"] for row in listing(http)] == ["u2", "u1"]


@both_ways
def test_a_replys_files_come_in_a_field_of_their_own(stream):
    ticket = Attachment.from_bytes(b"Seat 9B", "text/plain", "ticket.txt")

    @tool(final=True)
    def print_ticket() -> list[str | Attachment]:
        return ["Here it is.", ticket]

    runner = Runner(
        Agent("a", tools=[print_ticket]), model=ScriptedModel({"a": [call("print_ticket")]})
    )
    with serving(runner) as http:
        answer = openai_client(http).chat.completions.create(
            model="a", messages=[{"role": "user", "content": "hi"}], user="ann", stream=stream
        )
        assert (list(answer)[-1] if stream else answer).attachments == [ticket.model_dump()]


def test_a_stream_ends_when_its_user_signs_out(desk, monkeypatch):
    monkeypatch.setattr(waiting, "CHECK_SECONDS", 0.2)
    with serving(desk.runner, identify=lambda _: None if desk.waiting.is_set() else "ann") as http:
        with pytest.raises(openai.APIError, match="Sign in"):
            ChatClient(http, stream=True).say("slow")
        desk.gate.set()
