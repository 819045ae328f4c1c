import pytest

from batonpass.core.messages import Message, call, say
from tests.support.endpoint import Endpoint
from tests.support.endpoint_requests import ask, played

pytestmark = pytest.mark.anyio

HISTORY = [
    Message("user", "Anyone?"),
    Message("assistant", "Yes."),
    *played(say("One moment.") + call("lookup", id=7)),
    Message("user", "Thanks"),
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def sent(dialect, **options):
    with Endpoint([say("Hi")], dialect=dialect) as endpoint:
        await endpoint.model().respond(ask(*HISTORY, **options), None)
    return [(message["role"], message["content"]) for message in endpoint.requests[0].messages[1:]]


async def test_an_ordinary_endpoint_gets_the_messages_as_they_are():
    assert await sent("generic") == [("user", "Hi"), *((m.role, m.text) for m in HISTORY)]


async def test_joining_neighbours_loses_no_words():
    assert await sent("vllm") == [
        ("user", "Hi\n\nAnyone?"),
        ("assistant", "Yes.\n\nOne moment."),
        ("tool", "done"),
        ("assistant", "(I have the results.)"),
        ("user", "Thanks"),
    ]


async def test_a_joined_message_does_not_keep_words_that_left_the_view():
    last = Message("user", "Thanks")
    with Endpoint([say("Hi")] * 2, dialect="vllm") as endpoint:
        model = endpoint.model()
        for text in ("First", "Second"):
            await model.respond(ask(Message("user", text), last), None)
    assert endpoint.requests[1].messages[1]["content"] == "Hi\n\nSecond\n\nThanks"


async def test_an_agent_without_tools_is_told_of_its_calls_as_data():
    *_, said, called, result, _ = await sent("anthropic", tools=())
    assert said == ("assistant", "One moment.")
    assert called[0] == result[0] == "user"
    assert called[1].endswith('"lookup" with {"id":7}')
    assert result[1].endswith('gave: "done"')


@pytest.mark.parametrize(
    ("dialect", "rule"),
    [
        ("deepseek", "no reasoning_content"),
        ("dashscope", "only streams"),
        ("gemini", "no signature"),
        ("anthropic", "need tools"),
        ("openrouter", "need tools"),
        ("mistral", "straight after a result"),
        ("vllm", "straight after a result"),
        ("llama.cpp", "straight after a result"),
    ],
)
async def test_without_its_profile_the_same_history_is_refused(dialect, rule):
    with pytest.raises(AssertionError, match=rule), Endpoint(dialect=dialect) as endpoint:
        await endpoint.model(profile="generic").respond(ask(*HISTORY, tools=()), None)
