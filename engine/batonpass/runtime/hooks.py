"""Finds the hooks that there are to call."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from batonpass.core.errors import TeamError
from batonpass.core.team.hooks import Hooks, Later

T = TypeVar("T")


class Chain:
    """The overridden methods of a runner's hooks, in order. The others cost nothing."""

    def __init__(self, hooks: Iterable[Hooks]) -> None:
        self._hooks = tuple(hooks)
        for hook in self._hooks:
            if not isinstance(hook, Hooks):
                raise TeamError(f"{hook!r} is not a hook. Pass an instance of a Hooks subclass.")
        self.before_model = self._overrides("before_model")
        self.after_model = self._overrides("after_model")
        self.before_tool = self._overrides("before_tool")
        self.after_tool = self._overrides("after_tool")
        self.before_transfer = self._overrides("before_transfer")
        self.after_transfer = self._overrides("after_transfer")
        self.on_event = self._overrides("on_event")

    def _overrides(self, name: str) -> list[Callable[..., Any]]:
        methods = [getattr(hook, name) for hook in self._hooks]
        return [m for m in methods if getattr(m, "__func__", None) is not getattr(Hooks, name)]


async def resolved(value: Later[T]) -> T:
    """The result of a function that may be sync or async."""
    return await value if inspect.isawaitable(value) else value
