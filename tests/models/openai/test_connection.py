import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import openai
import pytest

from batonpass.core.messages import say
from tests.support.endpoint import Endpoint, Raw
from tests.support.endpoint_requests import ask

UNCLOSED = """
import asyncio, gc, sys, trio
from batonpass.core.messages import Message, Request
from batonpass.models.openai import OpenAIModel

model = OpenAIModel("m", base_url=sys.argv[1], max_retries=0)
assert "openai" not in sys.modules

async def main():
    for on_text in (None, [].append):
        print((await model.respond(Request("a", [Message("user", "Hi")]), on_text)).text)

asyncio.run(main())
asyncio.run(main())
trio.run(main)
trio.run(main)
del model
gc.collect()
"""


def hello(seen):
    return say("Hi")


def test_loops_in_sequence_leave_no_noise_even_without_aclose():
    with Endpoint(hello) as endpoint:
        command = [sys.executable, "-W", "error::ResourceWarning", "-c", UNCLOSED, endpoint.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "Hi\n" * 8)
    assert len(endpoint.connections) == 4


REUSED = """
import asyncio, openai, sys
from batonpass.core.messages import Message, Request
from batonpass.models.openai import OpenAIModel

model = OpenAIModel("m", client=openai.AsyncOpenAI(base_url=sys.argv[1], api_key="k"))
for _ in range(2):
    asyncio.run(model.respond(Request("a", [Message("user", "Hi")]), None))
"""


def test_the_users_client_in_a_second_loop_gets_an_error_that_names_the_fix():
    with Endpoint(hello) as endpoint:
        command = [sys.executable, "-c", REUSED, endpoint.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert "connections from another event loop" in done.stderr


def test_threads_with_loops_of_their_own_share_a_model():
    together = threading.Barrier(4, timeout=60)

    def answer(seen):
        together.wait()
        return say("Hi")

    async def talk():
        replies = [await model.respond(ask(), None) for _ in range(2)]
        await model.aclose()
        return [reply.text for reply in replies]

    with Endpoint(answer) as endpoint, ThreadPoolExecutor(4) as pool:
        model = endpoint.model()
        runs = [pool.submit(anyio.run, talk, backend=name) for name in ("asyncio", "trio") * 2]
        assert [run.result() for run in runs] == [["Hi", "Hi"]] * 4
    assert len(endpoint.connections) == 4


@pytest.mark.anyio
async def test_a_connection_is_kept_until_aclose_and_reopened_after():
    with Endpoint(hello) as endpoint:
        model = endpoint.model()
        await model.aclose()
        for on_text in (None, [].append, None):
            await model.respond(ask(), on_text)
        assert len(endpoint.connections) == 1
        await model.aclose()
        await model.respond(ask(), None)
        assert len(endpoint.connections) == 2


@pytest.mark.anyio
async def test_aclose_lets_a_call_in_flight_finish():
    arrived, closed = threading.Event(), threading.Event()

    def answer(seen):
        if arrived.is_set():
            return say("Hi")
        arrived.set()
        closed.wait(60)
        return Raw({}, 503, {"retry-after-ms": "1"})

    async def close():
        await anyio.to_thread.run_sync(arrived.wait)
        await model.aclose()
        closed.set()

    with Endpoint(answer) as endpoint:
        model = endpoint.model(max_retries=1)
        async with anyio.create_task_group() as group:
            group.start_soon(close)
            assert (await model.respond(ask(), None)).text == "Hi"


@pytest.mark.anyio
async def test_the_users_client_is_used_as_it_is_and_never_closed():
    with Endpoint(hello) as endpoint:
        async with openai.AsyncOpenAI(base_url=endpoint.url, api_key="k", project="p") as client:
            model = endpoint.model(base_url=None, client=client)
            await model.respond(ask(), None)
            await model.aclose()
            assert not client.is_closed()
    headers = endpoint.requests[0].headers
    assert (headers["authorization"], headers["openai-project"]) == ("Bearer k", "p")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("options", "api", "path"),
    [
        ({}, "chat", "/openai/deployments/my%20desk/chat/completions"),
        ({"azure_deployment": "fixed"}, "chat", "/openai/deployments/fixed/chat/completions"),
        ({}, "responses", "/openai/responses"),
    ],
)
async def test_an_azure_client_reaches_its_deployment(options, api, path):
    with Endpoint(hello, dialect="azure") as endpoint:
        root = endpoint.url.removesuffix("/v1")
        azure = openai.AsyncAzureOpenAI(
            azure_endpoint=root, api_key="k", api_version="1", **options
        )
        async with azure as client:
            model = endpoint.model("my desk", base_url=None, client=client, api=api)
            await model.respond(ask(), None)
    [seen] = endpoint.requests
    assert (seen.path, seen.headers["api-key"]) == (f"{path}?api-version=1", "k")
