"""Where a store keeps the server's index: from a chat history's fingerprint to its logs.

A built-in store has its own as `_history_index`. For any other store, the index is kept
in logs, which every store can hold.
"""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from batonpass.core.log.events import Event, TurnEnded
from batonpass.core.log.records import Record
from batonpass.stores.protocol import INDEX_PREFIX, WAIT_SECONDS, Store

CLAIM = "claimed"


class Mark(Record):
    """The history was complete at event `seq` of `conversation`.

    Deleting the conversation blanks its marks, and leaves them in place. Otherwise the next log to
    produce the same history would seem to be the only one, and be given to the wrong client.
    """

    conversation: str
    seq: int
    digest: str
    """Stands for all that the log held by then, seen by the user or not."""
    owner: str | None
    """Set if the conversation could be given to that agent with nothing else carried over."""


def blank_mark(owner: str | None = None) -> Mark:
    return Mark(conversation="", seq=0, digest="", owner=owner)


class HistoryIndex(Protocol):
    async def marks(self, fingerprint: str) -> Sequence[Mark]:
        """The history's marks, the oldest first."""

    async def add(self, fingerprint: str, mark: Mark) -> None:
        """Add a mark, durably."""

    async def claim(self, fingerprint: str) -> bool:
        """True for only one caller, ever: the one who may go on in the marked log itself."""


def history_index(store: Store) -> HistoryIndex:
    return getattr(store, "_history_index", None) or IndexInLogs(store)


class IndexInMemory:
    def __init__(self) -> None:
        self._marks: dict[str, list[Mark]] = {}
        self._fingerprints: dict[str, set[str]] = {}  # by conversation
        self._claimed: set[str] = set()
        self._lock = threading.Lock()

    async def marks(self, fingerprint: str) -> Sequence[Mark]:
        return list(self._marks.get(fingerprint, ()))

    async def add(self, fingerprint: str, mark: Mark) -> None:
        with self._lock:
            self._marks.setdefault(fingerprint, []).append(mark)
            self._fingerprints.setdefault(mark.conversation, set()).add(fingerprint)

    async def claim(self, fingerprint: str) -> bool:
        with self._lock:
            first = fingerprint not in self._claimed
            self._claimed.add(fingerprint)
        return first

    def forget(self, conversation: str) -> None:
        with self._lock:
            for fingerprint in self._fingerprints.pop(conversation, ()):
                self._marks[fingerprint] = [
                    blank_mark(mark.owner) if mark.conversation == conversation else mark
                    for mark in self._marks[fingerprint]
                ]


class IndexInLogs:
    """Each fingerprint gets a tiny log, of turns whose `reason` is a mark or the claim."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def marks(self, fingerprint: str) -> Sequence[Mark]:
        return marks_in(await self._store.read(INDEX_PREFIX + fingerprint))

    async def add(self, fingerprint: str, mark: Mark) -> None:
        async with self._writing(fingerprint) as write:
            await write(mark.model_dump_json())

    async def claim(self, fingerprint: str) -> bool:
        async with self._writing(fingerprint) as write:
            if is_claimed(await self._store.read(INDEX_PREFIX + fingerprint)):
                return False
            await write(CLAIM)
            return True

    @asynccontextmanager
    async def _writing(self, fingerprint: str) -> AsyncIterator[Callable[[str], Awaitable[None]]]:
        id = INDEX_PREFIX + fingerprint
        async with self._store.hold(id, wait=WAIT_SECONDS, on_cancel=lambda: None) as lease:
            seq = lease.head[0] + 1
            # Time 0 puts these after every real conversation in a store's listing.
            note = TurnEnded(
                seq=seq, turn=seq, agent="index", frame=0, at=0, status="replied", owner="index"
            )
            yield lambda text: lease.append([note.model_copy(update={"reason": text})])


def marks_in(log: Iterable[Event]) -> list[Mark]:
    return [Mark.model_validate_json(note) for note in _notes(log) if note != CLAIM]


def is_claimed(log: Iterable[Event]) -> bool:
    return CLAIM in _notes(log)


def _notes(log: Iterable[Event]) -> list[str]:
    return [event.reason or "" for event in log if event.type == "turn_ended"]
