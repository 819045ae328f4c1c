"""Reaches an event loop from another thread. `anyio.from_thread` would block that thread."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import anyio

Schedule = Callable[[Callable[[], object]], object]


@dataclass(frozen=True, slots=True)
class _Scheduler:
    soon: Schedule

    def __call__(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has ended, so nobody is waiting.
            self.soon(callback)


def scheduler() -> Schedule:
    """Lets any thread have the running event loop call something. Those of one loop are equal."""
    loop: Any = anyio.lowlevel.current_token().native_token
    soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon  # asyncio, or trio
    return _Scheduler(soon)
