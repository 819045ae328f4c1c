"""Keeps what a model has made from a message, for as long as the message lives."""

from collections.abc import Iterable
from typing import Generic, TypeVar
from weakref import ref

from batonpass.core.messages import Message

V = TypeVar("V")


class MessageCache(Generic[V]):
    """A view reuses its messages, so a long history need not be converted again for each call.

    Unlike a `WeakKeyDictionary`, it goes by identity, since a message with a provider's state
    has no hash. A value must not refer to a message that is a key, or neither is ever freed.
    """

    def __init__(self) -> None:
        self._values: dict[int, V] = {}
        self._watchers: dict[int, ref[Message]] = {}

    def __len__(self) -> int:
        return len(self._values)

    def get_each(self, messages: Iterable[Message]) -> Iterable[V | None]:
        """As `get`, without a Python call for each message of a long history."""
        return map(self._values.get, map(id, messages))

    def get(self, message: Message) -> V | None:
        return self._values.get(id(message))

    def put(self, message: Message, value: V) -> V:
        key = id(message)

        def forget(_: object) -> None:
            del self._values[key], self._watchers[key]

        self._watchers[key] = ref(message, forget)
        self._values[key] = value
        return value
