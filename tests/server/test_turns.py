import asyncio

import anyio
import httpx2
import pytest

from batonpass import Send
from batonpass.server import create_app
from batonpass.server.detached import detached
from batonpass.server.turns import Turns


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.mark.anyio
async def test_the_app_needs_no_lifespan_and_no_particular_event_loop(desk):
    transport = httpx2.ASGITransport(create_app(desk.runner))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        body = {"messages": [{"role": "user", "content": "hi"}], "stream": True}
        text = (await http.post("/v1/chat/completions", json=body)).text
    assert "intake heard: hi" in text and text.endswith("data: [DONE]\n\n")


@pytest.mark.anyio
async def test_a_turn_that_outlasts_the_shutdown_is_closed_in_its_log(desk):
    turns = Turns(desk.runner)

    async def play():
        assert (await detached(lambda: turns.play(Send("slow"), "c"))).status == "cancelled"

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(play)
        await anyio.to_thread.run_sync(desk.waiting.wait, 30)
        await turns.stop(may_wait=lambda: False)
        assert (await desk.runner.state("c")).status == "cancelled"


def test_a_turn_outlasts_a_server_that_cancels_the_requests_task(desk):
    async def main():
        request = asyncio.create_task(detached(lambda: Turns(desk.runner).play(Send("slow"), "c")))
        await asyncio.to_thread(desk.waiting.wait, 30)
        request.cancel()
        await asyncio.sleep(0.05)
        desk.gate.set()
        await asyncio.wait([request])
        return await desk.runner.state("c")

    assert asyncio.run(main()).status == "replied"
