"""Facts: what earlier calls returned, kept for the tests of `only_if`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from batonpass.core.log.events import ToolFinished, ToolStarted
from batonpass.rules.keys import EMPTY, Key, Table, key_in, look_up, parsed, with_entry

Keep: TypeAlias = Literal["last", "first", "all", "calls"]
# A call that ends so may have changed something, and has no result that says what.
NO_RESULT = ("unknown", "transferred", "asked")


class Absent(Enum):
    MISSING = "never found"
    VOID = "in doubt, until it is looked up again"


# Its entry stands for every key that has none of its own.
OTHER_KEYS: Key = (Absent.VOID,)
ALL_VOID = with_entry(EMPTY, OTHER_KEYS, Absent.VOID)


@dataclass(frozen=True)
class Found:
    """One successful call. Its result is parsed only if a test asks for it."""

    arguments: dict[str, Any]
    text: str

    @cached_property
    def result(self) -> Any:
        return parsed(self.text)


class Running(NamedTuple):
    key: Key | None
    """None if only its result will say which key it is about."""
    arguments: dict[str, Any]
    writes: bool
    overlapped: bool = False
    """Whether it ran beside another call on its key, and one of the two writes."""
    repeated: bool = False
    """Whether it is run again after a crash. Its first run may have taken effect."""


class Known(NamedTuple):
    """The state of one fact."""

    entries: Table = EMPTY
    running: dict[str, Running] = {}  # noqa: RUF012 (It is never changed in place.)


@dataclass(frozen=True)
class Fact:
    """What `result_of` returns."""

    tools: tuple[str, ...]
    same: str | None
    keep: Keep

    def value(self, known: Known, key: Key) -> Any:
        """What a test is given for `key`, or else a member of `Absent`."""
        if self.keep == "all":
            return [found.result for found in look_up(known.entries, key, ())]
        if self.keep == "calls":
            return [(found.arguments, found.result) for found in look_up(known.entries, key, ())]
        for call in known.running.values() if self.keep == "last" else ():
            if _overlap(call.key, key):
                return Absent.VOID
        found = look_up(known.entries, key, Absent.MISSING)
        return found if isinstance(found, Absent) else found.result

    def started(self, known: Known, event: ToolStarted) -> Known:
        key, writes = key_in(event.arguments, self.same), event.tool != self.tools[0]
        running, overlapped = known.running.copy(), False
        for id, other in known.running.items():
            if (writes or other.writes) and _overlap(key, other.key):
                running[id], overlapped = other._replace(overlapped=True), True
        running[event.call] = Running(key, event.arguments, writes, overlapped)
        return Known(known.entries, running)

    def resumed(self, known: Known) -> Known:
        running = {id: call._replace(repeated=True) for id, call in known.running.items()}
        return Known(known.entries, running)

    def finished(self, known: Known, event: ToolFinished) -> Known:
        running = known.running.copy()
        call = running.pop(event.call, None)
        return known if call is None else Known(self._after(known.entries, call, event), running)

    def _after(self, entries: Table, call: Running, event: ToolFinished) -> Table:
        key, found = call.key, None
        # A hook withheld the result. The model takes that for a failure, but the tool did succeed.
        withheld = event.status == "error" and event.original is not None
        if event.ok or withheld:
            found = Found(
                call.arguments, event.result if event.original is None else event.original
            )
            key = key_in(found.result, self.same) if key is None else key
        if self.keep == "last":
            unseen = key is None if event.ok else withheld or call.repeated
            unseen_change = call.writes and unseen
            if call.overlapped or unseen_change or event.status in NO_RESULT:
                return ALL_VOID if key is None else with_entry(entries, key, Absent.VOID)
        if withheld and self.keep in ("last", "first"):
            return entries
        if found is None or key is None:
            return entries
        before = look_up(entries, key) or look_up(entries, OTHER_KEYS)
        if self.keep in ("all", "calls"):
            return with_entry(entries, key, (*(before or ()), found))
        if self.keep == "first":
            return entries if before else with_entry(entries, key, found)
        return entries if before is Absent.VOID and call.writes else with_entry(entries, key, found)


def _overlap(one: Key | None, other: Key | None) -> bool:
    return one is None or other is None or one == other
