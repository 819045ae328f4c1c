import pytest

from batonpass import Agent, FallbackModel, Hooks, Runner, say
from tests.support.endpoint import NATIVE, Endpoint, Raw
from tests.support.endpoint_replies import response, said

pytestmark = pytest.mark.anyio

BLOCK = {"type": "reasoning.text", "text": "Hmm."}
SUMMARY = {"type": "response.reasoning_summary_text.delta", "delta": "Hmm."}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def chat(**fields):
    return [{"choices": [{"delta": fields}]}, {"choices": [{"delta": {"content": "Hi"}}]}, "[DONE]"]


async def shown(model, hooks=(), own_hooks=(), **options):
    runner = Runner(Agent("a", hooks=own_hooks), model=model, hooks=hooks)
    async with runner.stream("Hello", conversation="c", **options) as stream:
        events = [event async for event in stream]
    assert "".join(e.text for e in events if e.type == "text_delta") == "Hi"
    assert "reasoning_delta" not in {event.type for event in await runner.events("c")}
    return "".join(event.text for event in events if event.type == "reasoning_delta")


@pytest.mark.parametrize(
    ("api", "answer"),
    [
        ("chat", chat(reasoning_content="Hmm.", reasoning="Hmm.")),
        ("chat", chat(reasoning_details=[BLOCK])),
        ("chat", chat(reasoning="Hmm.", reasoning_details=[BLOCK])),
        ("chat", chat(content="<think>Hmm.</think>")),
        ("chat", chat(content=[{"type": "thinking", "thinking": [BLOCK]}])),
        ("responses", [SUMMARY, *response([said("Hi")], stream=True)]),
        ("responses", response([{"type": "reasoning", "summary": [BLOCK]}, said("Hi")], False)),
    ],
)
async def test_reasoning_is_streamed_once_and_only_on_request(api, answer):
    with Endpoint([Raw(answer)] * 2) as endpoint:
        model = FallbackModel(endpoint.model(api=api))
        assert [await shown(model, reasoning=True), await shown(model)] == ["Hmm.", ""]


@pytest.mark.parametrize("dialect", NATIVE)
async def test_claudes_and_geminis_thinking_is_streamed(dialect):
    with Endpoint([say("Hi")], dialect=dialect) as endpoint:
        assert (await shown(endpoint.native_model(), reasoning=True)).startswith("I think")


async def test_no_reasoning_gets_past_an_after_model_hook():
    class Guard(Hooks):
        def after_model(self, ctx, reply):
            return None

    with Endpoint([Raw(chat(reasoning="Hmm."))] * 2) as endpoint:
        model = endpoint.model(stream=True)
        assert await shown(model, hooks=[Guard()], reasoning=True) == ""
        assert await shown(model, own_hooks=[Guard()], reasoning=True) == ""


async def test_a_thought_that_the_template_opens_is_never_the_reply_and_is_then_expected():
    with Endpoint([Raw(chat(content="It is 4411.\n</think>\n\n"))] * 2) as endpoint:
        model = endpoint.model()
        async with Runner(Agent("a"), model=model).stream("Hello", finish=True) as stream:
            pass
        assert stream.result.reply == "Hi"
        assert await shown(model, reasoning=True) == "It is 4411.\n"


@pytest.mark.parametrize("stream", [False, True])
async def test_an_expected_thought_is_no_part_of_a_reply_on_responses_either(stream):
    with Endpoint([Raw(response([said("It is 4411.</think>Hi")], stream))]) as endpoint:
        model = endpoint.model("qwq", api="responses", stream=stream)
        assert await shown(model, reasoning=True) == "It is 4411."
