import gc
import gzip
import json
import tracemalloc

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from batonpass.core.messages import Attachment, Message, Reply, Request, ToolCall, say
from tests.support.endpoint import Endpoint
from tests.support.endpoint_requests import LOOKUP, played
from tests.support.endpoint_rules import DIALECTS

FILES = [
    Attachment.from_bytes(b"\x89PNG", "image/png", "photo.png"),
    Attachment.from_bytes(b"%PDF", "application/pdf", "bill.pdf"),
    Attachment.from_bytes(b"a,b\n\xff", "text/csv", "orders.csv"),
    Attachment(url="https://shop.example/photo.jpg", media_type="image/jpeg"),
    Attachment(url="https://shop.example/bill.pdf", media_type="application/pdf"),
]
texts = st.text(max_size=12)
arguments = st.dictionaries(texts, texts, max_size=2).map(json.dumps)
calls = st.builds(ToolCall, st.text(min_size=1, max_size=70), arguments)
replies = st.builds(Reply, texts, st.lists(calls, max_size=3).map(tuple))
users = st.builds(
    Message,
    st.just("user"),
    texts,
    attachments=st.lists(st.sampled_from(FILES), max_size=2).map(tuple),
)
# A pair is a reply and the model that gives it, so that histories mix origins.
histories = st.lists(users | st.tuples(replies, st.sampled_from(["one", "two"])), max_size=6)


def converse(endpoint, api, history, tools, stream, **options):
    """Build the history as an engine would, asking the endpoint for each reply in it."""

    async def talk():
        models = {name: endpoint.model(name, api=api, **options) for name in ("one", "two")}
        messages = [Message("system", "Help."), Message("user", "Hi")]
        for step in [*history, (say("Bye."), "one")]:
            if isinstance(step, Message):
                messages.append(step)
                continue
            answer, name = step
            if messages[-1].role == "assistant":
                messages += [Message("assistant", "And one more thing."), Message("user", "Go on.")]
            endpoint.answers.append(answer)
            request = Request("agent", list(messages), tools)
            reply = await models[name].respond(request, [].append if stream else None)
            if reply.calls or reply.text.strip():
                messages += played(reply, first_id=10 * len(messages))

    anyio.run(talk)


@pytest.fixture(scope="module")
def validators(shared_data):
    with gzip.open(shared_data("openai-openapi.json.gz")) as file:
        components = json.load(file)["components"]
    # Two of this union's members overlap, so as written it refuses any message with parts.
    item = components["schemas"]["InputItem"]
    item["anyOf"] = item.pop("oneOf")
    return {
        api: Draft202012Validator(
            {"$ref": f"#/components/schemas/{name}", "components": components}
        )
        for api, name in [("chat", "CreateChatCompletionRequest"), ("responses", "CreateResponse")]
    }


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_requests_match_openais_api_description(validators, api):
    options = {"max_tokens": 64, "reasoning_effort": "low", "parallel_tool_calls": False}
    allowed = ["max_completion_tokens", "max_output_tokens", "reasoning", *options]
    validator = validators[api]

    @settings(max_examples=settings.default.max_examples // 3)
    @given(histories, st.sampled_from([(), (LOOKUP,)]), st.booleans(), st.booleans())
    def valid(history, tools, stream, tuned):
        converse(endpoint, api, history, tools, stream, **options if tuned else {})
        validator.validate(endpoint.requests[-1].body)

    with Endpoint(dialect="openai", allowed=allowed) as endpoint:
        valid()
    body = endpoint.requests[-1].body
    body["messages" if api == "chat" else "input"].append({"role": "user", "content": [{}]})
    assert not validator.is_valid(body)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_any_history_is_accepted_and_opens_the_next_request(dialect):
    @settings(max_examples=settings.default.max_examples // 8)
    @given(histories, st.sampled_from([(), (LOOKUP,)]), st.booleans())
    def accepted(history, tools, stream):
        endpoint.requests.clear()
        converse(endpoint, "chat", history, tools, stream)
        *earlier, last = [seen for seen in endpoint.requests if seen.body["model"] == "one"]
        for seen in earlier:
            # Where neighbours are joined, a last message that got no reply may still grow.
            settled = len(seen.messages) - (dialect in ("vllm", "llama.cpp"))
            assert last.messages[:settled] == seen.messages[:settled]

    with Endpoint(dialect=dialect) as endpoint:
        accepted()


@pytest.mark.parametrize("dialect", ["generic", "vllm"])
def test_a_model_keeps_nothing_of_a_history_that_is_gone(dialect):
    async def growth(model):
        await model.respond(Request("agent", [Message("user", "Warm up.")]), None)
        tracemalloc.start()
        for turn in range(10):
            message = Message("user", str(turn) * 1_000_000)
            await model.respond(Request("agent", [message, message]), None)
            assert endpoint.requests.pop().messages[0]["content"].startswith(message.text)
        del message
        await model.respond(Request("agent", [Message("user", "Bye.")]), None)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with Endpoint(lambda seen: say("Hi"), dialect=dialect) as endpoint:
        try:
            assert anyio.run(growth, endpoint.model()) < 1_000_000
        finally:
            tracemalloc.stop()
