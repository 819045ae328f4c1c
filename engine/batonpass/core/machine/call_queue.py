"""Which calls must wait, because the rules can judge them only once another call has ended."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import NamedTuple, TypeAlias, TypeVar

from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.log import events as ev
from batonpass.core.machine.state import Frame, State
from batonpass.core.team.rules import Lock

Id: TypeAlias = str | int
"""Of a call, or of a frame."""
AnyId = TypeVar("AnyId", str, int)
ANY_KEY = object()
"""Names the line of all the calls that lock some part of a resource."""


class Place(NamedTuple):
    """Places sort in the order of a line: the calls under way, and then the oldest."""

    has_yet_to_start: bool
    call: str
    frame: int


class Entry(NamedTuple):
    place: Place
    locks: list[Lock]
    holds_up: tuple[Id, ...] = ()
    """The calls that wait directly behind it, and their frames."""


@dataclass(slots=True)
class CallQueue:
    """The open calls in a line for each lock, so that no call has to look at all the others.

    It also remembers who waits for whom. Asking those again would change nothing, so a decision
    is the same with a queue that is made anew from the frames.
    """

    team: CompiledTeam
    waiting: set[Id] = field(default_factory=set)
    """The calls and frames that are sure to go on waiting."""
    _lines: dict[Lock, tuple[Place, ...]] = field(default_factory=dict)
    _entries: dict[str, Entry] = field(default_factory=dict)
    _running: set[str] = field(default_factory=set)
    _wait_for_all: set[Id] = field(default_factory=set)
    """Those that wait whenever a call runs, since a rule reads data that any call may write."""

    @classmethod
    def of(cls, team: CompiledTeam, state: State) -> CallQueue:
        queue = cls(team)
        for frame in state.frames.to_read():
            queue._join_all(frame)
        return queue

    def copy(self) -> CallQueue:
        return CallQueue(
            self.team,
            self.waiting.copy(),
            self._lines.copy(),
            self._entries.copy(),
            self._running.copy(),
            self._wait_for_all.copy(),
        )

    def follow(self, state: State, event: ev.Event) -> None:
        """Keep up with `state`, into which `event` has been folded."""
        self._wake(event.frame)
        if id := getattr(event, "call", None):
            self._leave(id)
            if (frame := state.frames.get(event.frame)) and id in frame.calls:
                self._join(frame, id)
        # Calls are made by a model's reply, or by whatever begins or continues a step's visit.
        frame = state.frames.get(event.seq if event.type == "transferred" else event.frame)
        if frame and (event.type == "model_replied" or frame.position.step):
            self._join_all(frame)

    def must_wait(self, call: ev.Call) -> bool:
        entry = self._entries.get(call.id)
        if entry and (ahead := max(self._directly_ahead(entry), default=None)):
            nearest = self._entries[ahead.call]
            holds_up = (*nearest.holds_up, call.id, entry.place.frame)
            self._entries[ahead.call] = nearest._replace(holds_up=holds_up)
        elif self._running and self.team.rules.reads_data(call.name):
            self._wait_for_all.add(call.id)
        else:
            return False
        self.waiting.add(call.id)
        return True

    def set_aside(self, frame: Frame) -> None:
        """`frame` has been asked, and can do nothing until one of its calls may go on."""
        self.waiting.add(frame.id)
        if not self._wait_for_all.isdisjoint(frame.calls):
            self._wait_for_all.add(frame.id)

    def to_ask(self, ids: Iterable[AnyId]) -> Iterator[AnyId]:
        """`ids` without those that are `waiting` when their turn comes."""
        return filterfalse(self.waiting.__contains__, ids)

    def _directly_ahead(self, entry: Entry) -> Iterator[Place]:
        for resource, key in entry.locks:
            for rival in (ANY_KEY,) if key is None else (key, None):
                line = self._lines.get(Lock(resource, rival), ())
                if index := bisect_left(line, entry.place):
                    yield line[index - 1]

    def _wake(self, *ids: Id) -> None:
        self.waiting.difference_update(ids)
        self._wait_for_all.difference_update(ids)

    def _join_all(self, frame: Frame) -> None:
        for id in frame.calls:
            if id not in self._entries:
                self._join(frame, id)

    def _join(self, frame: Frame, id: str) -> None:
        open_call = frame.calls[id]
        call, phase, approval = open_call.call, open_call.phase, open_call.approval
        if phase == "running":
            if not self._running:
                self.waiting |= self._wait_for_all
            self._running.add(id)
        seat = self.team.seats[frame.position.path]
        if call.kind != "tool" or call.problem or call.name not in seat.tools:
            return
        if locks := self.team.rules.locks(call):
            is_listed = phase == "awaiting" and approval is not None and approval.external
            place = Place(not (is_listed or phase == "running"), id, frame.id)
            self._entries[id] = Entry(place, locks)
            for name in _lines_to_join(locks):
                line = self._lines.get(name, ())
                index = bisect_left(line, place)
                self._lines[name] = (*line[:index], place, *line[index:])

    def _leave(self, id: str) -> None:
        if self._running == {id}:
            self.waiting -= self._wait_for_all
        self._running.discard(id)
        self._wake(id)
        if entry := self._entries.pop(id, None):
            self._wake(*entry.holds_up)
            for name in _lines_to_join(entry.locks):
                line = self._lines.pop(name)
                index = bisect_left(line, entry.place)
                if len(line) > 1:
                    self._lines[name] = line[:index] + line[index + 1 :]


def _lines_to_join(locks: list[Lock]) -> set[Lock]:
    return {*locks, *(Lock(lock.resource, ANY_KEY) for lock in locks)}
