"""Work that outlives a cancellation of the task that started it.

anyio has no such task. Its task groups must be left in the task that entered them, and its shields
do not hold against `asyncio.Task.cancel`.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable

import anyio

# asyncio holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


class Background:
    """Runs `work` in a task that belongs to no cancel scope. Any task may wait for it."""

    def __init__(
        self, work: Callable[[], Awaitable[object]], on_end: Callable[[], None] = lambda: None
    ) -> None:
        self.error: BaseException | None = None
        """What `work` raised, unless that was a cancellation."""
        self.ended = False
        self._on_end: Callable[[], None] | None = on_end
        self._ended = anyio.Event()
        loop = anyio.lowlevel.current_token().native_token
        if isinstance(loop, asyncio.AbstractEventLoop):
            task = loop.create_task(self._run(work))
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
            # A task that is cancelled before its first step runs no `finally`.
            task.add_done_callback(lambda _: self._end())
        else:
            from trio.lowlevel import spawn_system_task

            spawn_system_task(self._run_on_trio, work, context=contextvars.copy_context())

    async def wait(self) -> None:
        """Wait for the end. A cancellation of the waiting task is raised only after that."""
        cancellation = None
        with anyio.CancelScope(shield=True):
            while not self.ended:
                try:
                    await self._ended.wait()
                except asyncio.CancelledError as error:
                    cancellation = error
        if cancellation:
            raise cancellation

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except (anyio.get_cancelled_exc_class(), GeneratorExit):
            raise
        except BaseException as error:
            self.error = error

    async def _run_on_trio(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await self._run(work)
        finally:
            self._end()

    def _end(self) -> None:
        self.ended = True
        self._ended.set()
        # It is let go, since it usually belongs to whoever holds this.
        on_end, self._on_end = self._on_end, None
        if on_end:
            on_end()


async def to_the_end(work: Callable[[], Awaitable[object]], seconds: float) -> None:
    """Run `work` for up to `seconds`, however often this task is cancelled meanwhile.

    It must be safe to start again, because a program that stops may cancel every task that it has.
    """
    deadline, done, cancellation = anyio.current_time() + seconds, False, None

    async def attempt() -> None:
        nonlocal done
        with anyio.CancelScope(deadline=deadline, shield=True):
            await work()
        done = True

    while not done and anyio.current_time() < deadline:
        task = Background(attempt)
        try:
            await task.wait()
        except asyncio.CancelledError as error:
            cancellation = error
        if task.error:
            raise cancellation or task.error
    if cancellation:
        raise cancellation
