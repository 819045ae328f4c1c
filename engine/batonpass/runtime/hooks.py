"""Finds the hooks that there are to call."""

import inspect
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from batonpass.core.team.hook_checks import check_hooks
from batonpass.core.team.hooks import Hooks, Later

T = TypeVar("T")

BLOCKING_SECONDS = 0.1

logger = logging.getLogger("batonpass")


class Chain:
    """The overridden methods of a runner's hooks, in order. The others cost nothing."""

    def __init__(self, hooks: Iterable[Hooks]) -> None:
        self._hooks = tuple(hooks)
        self.watch = BlockingWatch()
        for hook in self._hooks:
            check_hooks(hook)
        self.before_turn = self._overrides("before_turn")
        self.before_model = self._overrides("before_model")
        self.after_model = self._overrides("after_model")
        self.before_tool = self._overrides("before_tool")
        self.after_tool = self._overrides("after_tool")
        self.before_transfer = self._overrides("before_transfer")
        self.after_transfer = self._overrides("after_transfer")
        self.on_event = self._overrides("on_event")

    def _overrides(self, name: str) -> list[Callable[..., Any]]:
        found: list[Callable[..., Any]] = []
        for hook in self._hooks:
            method, kind = getattr(hook, name), type(hook)
            if getattr(method, "__func__", None) is not getattr(Hooks, name):
                is_ours = kind.__module__.startswith("batonpass.")
                timed = partial(self.watch.call, f"{kind.__name__}.{name}", method)
                found.append(method if is_ours else timed)
        return found


class BlockingWatch:
    """Warns, once for each, of the user's sync functions that hold up the event loop."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def call(self, name: str, function: Callable[..., T], *arguments: object) -> T:
        began = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            seconds = time.perf_counter() - began
            if seconds > BLOCKING_SECONDS and name not in self._warned:
                self._warned.add(name)
                logger.warning(
                    "%s blocked the event loop, and so every conversation on it, for %.2f s. "
                    "Make it async, and await slow work or pass it to anyio.to_thread.run_sync.",
                    name,
                    seconds,
                )


async def resolved(value: Later[T]) -> T:
    """The result of a function that may be sync or async."""
    return await value if inspect.isawaitable(value) else value
