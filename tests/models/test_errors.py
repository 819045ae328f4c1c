import logging
import socket
import traceback

import anyio
import pytest

from batonpass.core.messages import Reply, Tokens, call, say
from batonpass.models import errors
from batonpass.models.function import FunctionModel
from batonpass.models.openai import OpenAIModel
from tests.support.endpoint import Endpoint, Raw
from tests.support.endpoint_replies import called, response
from tests.support.endpoint_requests import ask

pytestmark = pytest.mark.anyio

SOON = {"retry-after-ms": "1"}
REFUND = {
    "tool_calls": [{"index": 0, "id": "1", "function": {"name": "refund", "arguments": "{}"}}]
}
USAGE = {"prompt_tokens": 7, "completion_tokens": 3}


def failing(status, message="No.", headers=SOON, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers)


def chunk(delta, finish=None):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def whole(message, finish):
    return Raw({"choices": [{"message": message, "finish_reason": finish}], "usage": USAGE})


async def failure(answers, dialect="generic", stream=False, **options):
    with Endpoint(answers, dialect=dialect) as endpoint:
        model = endpoint.model(**options)
        with pytest.raises(errors.EndpointError) as caught:
            await model.respond(ask(), [].append if stream else None)
    assert str(caught.value).isprintable()
    assert str(caught.value).startswith("Model 'test-model' at 127.0.0.1:")
    return caught.value, len(endpoint.requests)


@pytest.mark.parametrize(
    ("answer", "kind", "tries"),
    [
        (failing(401, code="invalid_api_key"), errors.AuthenticationFailed, 1),
        (failing(403), errors.AuthenticationFailed, 1),
        (failing(402), errors.QuotaExceeded, 1),
        (failing(429, code="insufficient_quota"), errors.QuotaExceeded, 1),
        (failing(429), errors.RateLimited, 3),
        (failing(503), errors.EndpointUnavailable, 3),
        (Raw("<html>\n<h1>Bad gateway</h1>", 502, SOON), errors.EndpointUnavailable, 3),
        (failing(404), errors.NotFound, 1),
        (failing(422, "Two lines.\n\x1b[2J"), errors.EndpointError, 1),
        (failing(400, code="content_filter"), errors.ModelRefused, 1),
        (failing(400, code="context_length_exceeded"), errors.ContextOverflow, 1),
        (failing(400, "This model's maximum context length is 8"), errors.ContextOverflow, 1),
        (failing(413), errors.ContextOverflow, 1),
        (failing(400, code="string_above_max_length"), errors.ContextOverflow, 1),
        (
            failing(429, "Request too large for gpt-4o", code="rate_limit_exceeded"),
            errors.ContextOverflow,
            1,
        ),
        (failing(400, "prompt is too long: 9 > 8"), errors.ContextOverflow, 1),
        (failing(400, "Range of input length should be [1, 8]"), errors.ContextOverflow, 1),
        (
            failing(500, "the request exceeds the available context size", type="server_error"),
            errors.ContextOverflow,
            1,
        ),
        (
            Raw('[{"error": {"message": "It exceeds the maximum number of tokens allowed"}}]', 400),
            errors.ContextOverflow,
            1,
        ),
        (
            failing(200, "Provider error", code=400, metadata={"raw": "prompt is too long"}),
            errors.ContextOverflow,
            1,
        ),
        (failing(200, code=429), errors.RateLimited, 1),
        (Raw("<html>Sign in</html>"), errors.EndpointError, 1),
        (Raw({"choices": None}), errors.EndpointError, 1),
        (Raw({"choices": ["text"]}), errors.EndpointError, 1),
    ],
)
async def test_a_failure_has_its_type_and_is_retried_only_if_that_can_help(answer, kind, tries):
    for stream in (False, True):
        error, requests = await failure([answer] * 3, stream=stream, max_retries=None)
        assert (type(error), requests) == (kind, tries)


async def test_a_retry_that_works_is_a_reply():
    with Endpoint([failing(429), failing(500), say("Hi")]) as endpoint:
        assert (await endpoint.model(max_retries=2).respond(ask(), None)).text == "Hi"


async def test_a_long_wait_is_handed_to_the_caller():
    answer = failing(429, headers={"retry-after": "300"}, code="rate_limit_exceeded")
    error, requests = await failure([answer], max_retries=2)
    assert (error.retry_after, error.status, error.code) == (300, 429, "rate_limit_exceeded")
    assert requests == 1


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Raw([chunk(REFUND)]), errors.ReplyCutOff),
        (Raw([chunk(REFUND)], ending="broken"), errors.ReplyCutOff),
        (Raw([chunk(REFUND, "length"), "[DONE]"]), errors.ReplyCutOff),
        (Raw([chunk(REFUND, "error"), "[DONE]"]), errors.ReplyCutOff),
        (Raw([chunk(REFUND, "content_filter"), "[DONE]"]), errors.ModelRefused),
        (Raw([chunk({"refusal": "No."}, "stop"), "[DONE]"]), errors.ModelRefused),
        (Raw([chunk(REFUND), {"error": {"code": 502}}, "[DONE]"]), errors.EndpointUnavailable),
        (Raw([chunk(REFUND), '{"choices": [', chunk({}, "stop")]), errors.EndpointError),
        (whole(REFUND, "length"), errors.ReplyCutOff),
    ],
)
async def test_an_unfinished_chat_reply_gives_no_calls(answer, kind):
    error, requests = await failure([answer], stream=True, max_retries=2)
    assert (type(error), requests) == (kind, 1)


@pytest.mark.parametrize("ending", ["broken", "stalled"])
async def test_a_stream_that_fails_after_its_reply_ended_loses_only_the_usage(monkeypatch, ending):
    monkeypatch.setattr("batonpass.models.openai.connection._LINGER", 0.01)
    with Endpoint([Raw([chunk({"content": "Hi"}, "stop")], ending=ending)]) as endpoint:
        assert await endpoint.model().respond(ask(), [].append) == Reply("Hi")


async def test_a_host_that_wants_a_key_is_said_to_have_got_none(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-host")
    assert "no API key was sent" in str((await failure([failing(401)]))[0])
    assert "no API key was sent" not in str((await failure([failing(401)], api_key="wrong"))[0])


async def test_an_endpoint_that_omits_the_finish_reason_must_still_close_its_stream():
    error, _ = await failure([Raw([chunk(REFUND)])], "ollama", stream=True)
    assert isinstance(error, errors.ReplyCutOff)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"incomplete_details": {"reason": "max_output_tokens"}}, errors.ReplyCutOff),
        ({"incomplete_details": {"reason": "content_filter"}}, errors.ModelRefused),
        ({}, errors.ReplyCutOff),
        ({"status": "failed", "error": {"code": "server_error"}}, errors.EndpointUnavailable),
    ],
)
async def test_an_unfinished_response_gives_no_calls_but_its_usage(fields, kind, stream):
    body = response([called("refund")], stream, **{"status": "incomplete"} | fields)
    error, _ = await failure([Raw(body)], "openai", stream)
    assert (type(error), error.usage.input) == (kind, 100)


async def test_a_response_stream_needs_its_last_event():
    events = response([called("refund")], stream=True)[:-1]
    flat = {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}
    assert type((await failure([Raw(events)], "openai", True))[0]) is errors.ReplyCutOff
    assert type((await failure([Raw([*events, flat])], "openai", True))[0]) is errors.RateLimited


async def test_a_refusal_in_a_response_is_its_own_outcome():
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "I will not."}]}
    error, _ = await failure([Raw(response([item], False))], "openai")
    assert isinstance(error, errors.ModelRefused)
    assert "I will not." in str(error)


async def test_the_deadline_covers_a_stalled_stream_and_the_waits_between_retries():
    stalled = Raw([chunk({"content": "Hel"})], ending="stalled")
    busy = failing(503, headers={"retry-after": "60"})
    for answer in (stalled, busy):
        error, _ = await failure([answer], stream=True, timeout=0.3, max_retries=2)
        assert isinstance(error, errors.DeadlineExceeded)


async def test_cancelling_a_stream_is_no_failure_and_leaves_the_model_usable():
    with Endpoint([Raw([chunk({"content": "Hel"})], ending="stalled"), say("Hi")]) as endpoint:
        model = endpoint.model(fallback=FunctionModel(lambda request: pytest.fail("asked")))
        with anyio.CancelScope() as scope:
            await model.respond(ask(), lambda text: scope.cancel())
        assert scope.cancelled_caught
        assert (await model.respond(ask(), None)).text == "Hi"


async def test_an_endpoint_that_is_down_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        model = OpenAIModel("m", base_url=f"http://me:hunter2@{host}/v1", max_retries=0)
        with pytest.raises(errors.EndpointUnavailable, match=f"at {host}: no connection") as caught:
            await model.respond(ask(), None)
    assert "hunter2" not in str(caught.value) + repr(model)


async def test_no_key_reaches_an_error_or_a_log(caplog):
    caplog.set_level(logging.DEBUG)
    secrets = ["our.own+key", "gateway-token", "sk-proj-abc***wxyz"]
    echo = failing(401, f"Bad key: {', '.join(secrets)}" + " and so on" * 500)
    error, _ = await failure(
        [echo], api_key=secrets[0], extra_headers={"X-Gateway": f"Bearer {secrets[1]}"}
    )
    shown = "".join(traceback.format_exception(error, limit=0)) + caplog.text
    assert "Bad key: ***, ***, ***" in shown
    assert not any(secret in shown for secret in secrets)
    assert len(str(error)) < 500


async def test_the_fallback_answers_under_its_own_name_and_wasted_tokens_count():
    with (
        Endpoint([call("lookup"), whole(REFUND, "length")]) as first,
        Endpoint([say("Hi")], dialect="mistral") as second,
    ):
        model = first.model(fallback=second.model("spare"))
        assert (await model.respond(ask(), None)).model is None
        reply = await model.respond(ask(), None)
        await model.aclose()
    assert reply == Reply(
        "Hi", usage=Tokens(input=107, output=23, cached=64, reasoning=5), model="spare"
    )


async def test_when_the_fallback_fails_too_both_reasons_are_given():
    with Endpoint([whole(REFUND, "length")]) as first, Endpoint([failing(402)]) as second:
        model = first.model(fallback=second.model("spare"))
        with pytest.raises(errors.QuotaExceeded, match=r"'spare'.*402.*output limit") as caught:
            await model.respond(ask(), None)
    assert caught.value.usage == Tokens(input=7, output=3)


@pytest.mark.parametrize(
    "answer", [whole({"refusal": "No."}, "stop"), Raw([chunk({"content": "Your refund is"})])]
)
async def test_no_fallback_after_a_refusal_or_after_text_was_shown(answer):
    asked = []
    await failure([answer], stream=True, fallback=FunctionModel(asked.append))
    assert not asked
