"""The event loops behind `run_sync`, kept between calls since pooled connections belong to one.

Each thread has its own. A new thread takes over the loop of one that has ended, so a server that
starts a thread for each request does not pile them up.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

import anyio

from batonpass.core.errors import BatonpassError

T = TypeVar("T")

# The loops that are not running. Taking one out with `pop` is what makes it a thread's alone.
_resting: dict[threading.Thread, asyncio.Runner] = {}
_inherited: list[asyncio.Runner] = []


def run_blocking(main: Callable[[], Coroutine[Any, Any, T]], instead: str) -> T:
    """Run `main` on this thread's loop. `instead` is what to await where one is running."""
    with suppress(RuntimeError):
        anyio.lowlevel.current_token()
        raise BatonpassError(f"An event loop is running here. Use: await {instead}")
    thread = threading.current_thread()
    loop = _resting.pop(thread, None) or _unowned_loop()
    try:
        return loop.run(main(), context=copy_context())
    except BaseException as error:
        if not isinstance(error, Exception):
            # After Ctrl-C or an exit, the turn's tasks must not go on during some later call.
            loop.close()
            loop = _new_loop()
        raise
    finally:
        _resting[thread] = loop


def _unowned_loop() -> asyncio.Runner:
    # The one that was used last is the likeliest to have connections that are still open.
    for thread in reversed(_resting.copy()):
        if not thread.is_alive() and (loop := _resting.pop(thread, None)):
            return loop
    return _new_loop()


def _new_loop() -> asyncio.Runner:
    # With a factory, it leaves alone the loop that `asyncio.get_event_loop` gives.
    return asyncio.Runner(loop_factory=asyncio.new_event_loop)


@atexit.register
def _close_all() -> None:
    while _resting:
        with suppress(RuntimeError):  # Closing may want a new thread, which Python now refuses.
            _resting.popitem()[1].close()


def _disown_all() -> None:
    """A child shares its parent's selectors, so it must neither run those loops nor close them."""
    for loop in _resting.values():
        with suppress(AttributeError):
            loop.get_loop().close = lambda: None  # type: ignore[method-assign]
    _inherited.extend(_resting.values())
    _resting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
