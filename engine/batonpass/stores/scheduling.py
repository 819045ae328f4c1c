"""Reaches an event loop from another thread. `anyio.from_thread` would block that thread."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

Schedule = Callable[[Callable[[], object]], object]


def scheduler() -> Schedule:
    """A function by which any thread can have the running event loop call something."""
    loop: Any = anyio.lowlevel.current_token().native_token
    soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon  # asyncio, or trio

    def schedule(callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            soon(callback)

    return schedule
