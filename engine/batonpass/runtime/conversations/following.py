"""Reads a conversation's events as they come: pushed from this runner's turns, or else polled.

A place in a log is the `seq` and the time of an event, so it tells one log from a later one under
the same id. A follower takes in nothing that does not come straight after its own place.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from typing import TypeAlias

import anyio

from batonpass.core.errors import CommandRefused
from batonpass.core.log.events import Event, LiveEvent, OpeningEvent
from batonpass.runtime.bell import Bell
from batonpass.runtime.conversations.users import not_theirs
from batonpass.stores.full import FullStore

Place: TypeAlias = tuple[int, float]
START: Place = (0, 0.0)
FIRST_POLL, LONGEST_POLL = 0.01, 0.25
# A follower that falls further behind finds the gap, and fills it from the store.
BACKLOG = 2000


class Followers:
    """Those who follow a runner's conversations."""

    def __init__(self) -> None:
        self.by_conversation: dict[str, tuple[Following, ...]] = {}
        self._lock = threading.Lock()

    def push(self, id: str, place: Place, events: Sequence[Event]) -> None:
        """Give them `events`, which come straight after `place`."""
        for follower in self.by_conversation.get(id, ()):
            follower.push(place, events)

    def count(self, id: str) -> int:
        return len(self.by_conversation.get(id, ()))

    def add(self, id: str, follower: Following) -> None:
        with self._lock:
            self.by_conversation[id] = (*self.by_conversation.get(id, ()), follower)

    def remove(self, id: str, follower: Following) -> None:
        with self._lock:
            others = tuple(f for f in self.by_conversation[id] if f is not follower)
            if others:
                self.by_conversation[id] = others
            else:
                del self.by_conversation[id]


class Following:
    """A conversation's stored events, and then new ones. It ends if that is deleted."""

    def __init__(
        self,
        store: FullStore,
        followers: Followers,
        id: str,
        after: int,
        user: str | None,
        live: bool,
    ) -> None:
        if not isinstance(after, int) or after < 0:
            raise CommandRefused(f"after takes the seq of an event, or 0, not {after!r}.")
        self._store, self._followers, self._id = store, followers, id
        self._after, self._user, self._live = after, user, live
        self._place = START
        self._unread: deque[Event] = deque()
        self._pushed: deque[tuple[Place, Sequence[Event]]] = deque(maxlen=BACKLOG)
        self._bell = Bell()
        self._pause = FIRST_POLL
        self._deleted = False

    async def __aenter__(self) -> Following:
        self._followers.add(self._id, self)
        try:
            await self._read()
        except BaseException:
            self._followers.remove(self._id, self)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._followers.remove(self._id, self)

    def __aiter__(self) -> Following:
        return self

    async def __anext__(self) -> Event:
        """Cancelling this loses no event."""
        while not self._unread:
            heard = self._bell.rings
            if self._deleted:
                raise StopAsyncIteration
            if self._pushed:
                await self._take_pushed()
                continue
            with anyio.move_on_after(self._pause):
                await self._bell.wait(heard)
            if not self._pushed:
                await self._read()
                self._pause = FIRST_POLL if self._unread else min(self._pause * 2, LONGEST_POLL)
        return self._unread.popleft()

    async def so_far(self) -> list[Event] | None:
        """What the log has gained, with no wait for more. None if it has been deleted."""
        await self._read()
        events, self._unread = list(self._unread), deque()
        return None if self._deleted else events

    def push(self, place: Place, events: Sequence[Event]) -> None:
        if self._live or not isinstance(events[0], LiveEvent):
            self._pushed.append((place, events))
            self._bell.ring()

    async def _take_pushed(self) -> None:
        place, events = self._pushed.popleft()
        if place != self._place and place[0] >= self._place[0]:
            await self._read()
        if place == self._place and not self._deleted:
            self._take(events)

    async def _read(self) -> None:
        """Take in what the log has gained."""
        seq = self._place[0]
        if not seq:
            await self._read_first()
            return
        events = await self._store.read(self._id, seq - 1)
        if events and _place_of(events[0]) == self._place:
            self._take(events[1:])
        else:
            self._deleted = True

    async def _read_first(self) -> None:
        store, id = self._store, self._id
        events = await store.read(id, self._after - 1) if self._after else ()
        events = events or await store.read(id)
        if events and events[0].seq > 1 and self._user is not None:
            row = await store.row(id)
            # The row is of the log that was read only if that log is still there afterwards.
            still = await store.read(id, events[-1].seq - 1)
            if not (row and still and _place_of(still[0]) == _place_of(events[-1])):
                self._deleted = True
                return
            if row.user != self._user:
                raise not_theirs(id, self._user)
        self._take(events)

    def _take(self, events: Sequence[Event]) -> None:
        for event in events:
            is_live = isinstance(event, LiveEvent)
            if event.seq == 1 and not is_live and self._user is not None:
                self._check_user(event, self._user)
            if event.seq > self._after or (is_live and event.seq == self._after):
                self._unread.append(event)
            if not is_live:
                self._place = _place_of(event)

    def _check_user(self, first: Event, user: str) -> None:
        if not (isinstance(first, OpeningEvent) and first.user == user):
            raise not_theirs(self._id, user)


def _place_of(event: Event) -> Place:
    return event.seq, event.at
