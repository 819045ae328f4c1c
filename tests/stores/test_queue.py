import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from batonpass import ConversationBusy
from batonpass.stores.queue import WriterQueue


@pytest.mark.anyio
async def test_a_waiter_that_gives_up_does_not_let_the_next_one_in():
    queue, outcomes = WriterQueue(), []

    async def join(wait):
        try:
            async with queue.ticket("c", wait, lambda: None):
                outcomes.append("held")
        except ConversationBusy:
            outcomes.append("gave up")

    async with anyio.create_task_group() as tasks, queue.ticket("c", 0, lambda: None):
        tasks.start_soon(join, 30)
        await anyio.wait_all_tasks_blocked()
        await join(0)
        await anyio.wait_all_tasks_blocked()
        assert outcomes == ["gave up"]
    assert outcomes == ["gave up", "held"]
    assert not queue.lines


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_writer_in_another_thread_is_woken_and_cancelled_in_its_own_loop(backend):
    queue, waiting, holding = WriterQueue(), threading.Event(), threading.Event()

    async def say_when_waiting():
        await anyio.wait_all_tasks_blocked()
        waiting.set()

    async def second():
        told = anyio.Event()
        with anyio.fail_after(30):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(say_when_waiting)
                async with queue.ticket("c", 60, told.set):
                    holding.set()
                    await told.wait()

    async def first(threads):
        async with queue.ticket("c", 0, lambda: None):
            other = threads.submit(anyio.run, second, backend=backend)
            assert waiting.wait(30) and not holding.is_set()
        assert holding.wait(30)
        assert queue.cancel("c")
        other.result()

    with ThreadPoolExecutor(1) as threads:
        anyio.run(first, threads)
    assert not queue.lines
