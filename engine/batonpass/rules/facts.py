"""Facts: what earlier calls returned, kept for the tests of `only_if`."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, NamedTuple, TypeAlias

from batonpass.core.log.events import Event, ToolFinished, ToolStarted
from batonpass.rules.keys import Key, key_in, parsed
from batonpass.rules.table import EMPTY, Table, look_up, with_entry

Keep: TypeAlias = Literal["last", "first", "all", "calls"]
# A call that ends so may have changed something, and has no result that says what.
NO_RESULT = ("unknown", "transferred", "asked")


class Absent(Enum):
    MISSING = "never found"
    VOID = "in doubt, until it is looked up again"


# Its entry stands for every key that has none of its own.
OTHER_KEYS: Key = (object(),)
ALL_VOID = with_entry(EMPTY, OTHER_KEYS, Absent.VOID)


@dataclass(slots=True)
class Found:
    """One successful call. Its result is parsed only if a test asks for it."""

    arguments: dict[str, Any]
    text: str
    _parsed: Any = field(default=Absent.MISSING, compare=False, repr=False)

    @property
    def result(self) -> Any:
        if type(self._parsed) is Absent:
            self._parsed = parsed(self.text)
        return self._parsed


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


NOTHING_KNOWN = Known()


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
        if known.running and self.keep == "last":
            for call in known.running.values():
                if _overlap(call.key, key):
                    return Absent.VOID
        found = look_up(known.entries, key)
        return found.result if isinstance(found, Found) else found or Absent.MISSING

    def hears(self, tool: str) -> bool:
        return tool in self.tools

    def follow(self, state: Known, event: Event) -> Known:
        if event.type == "tool_started":
            return self.started(state, event) if event.tool in self.tools else state
        if event.type == "tool_finished":
            return self.finished(state, event) if event.tool in self.tools else state
        return self.resumed(state) if event.type == "resumed" else state

    def started(self, known: Known, event: ToolStarted) -> Known:
        arguments = event.arguments
        key, writes = key_in(arguments, self.same), event.tool != self.tools[0]
        running, overlapped = known.running.copy(), False
        for id, other in known.running.items():
            if (writes or other.writes) and _overlap(key, other.key):
                running[id], overlapped = other._replace(overlapped=True), True
        running[event.call] = Running(key, arguments, writes, overlapped)
        return Known(known.entries, running)

    def resumed(self, known: Known) -> Known:
        running = {id: call._replace(repeated=True) for id, call in known.running.items()}
        return Known(known.entries, running)

    def finished(self, known: Known, event: ToolFinished) -> Known:
        running = known.running.copy()
        call = running.pop(event.call, None)
        return known if call is None else Known(self._after(known.entries, call, event), running)

    def _after(self, entries: Table, call: Running, event: ToolFinished) -> Table:
        key, found, status, original = call.key, None, event.status, event.original
        # A hook withheld the result. The model takes that for a failure, but the tool did succeed.
        withheld = status == "error" and original is not None
        if status == "ok" or withheld:
            found = Found(call.arguments, event.result if original is None else original)
            key = key_in(found.result, self.same) if key is None else key
        if self.keep == "last" and _leaves_doubt(call, status, key, withheld):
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
        # Only a look-up ends a doubt.
        return entries if before is Absent.VOID and call.writes else with_entry(entries, key, found)


def _leaves_doubt(call: Running, status: str, key: Key | None, withheld: bool) -> bool:
    """Whether, after this call, nobody can know the latest value."""
    if call.overlapped or status in NO_RESULT:
        return True
    if status == "ok":
        return call.writes and key is None  # It changed something, and does not say what.
    return call.writes and (withheld or call.repeated)  # It may have taken effect all the same.


def _overlap(one: Key | None, other: Key | None) -> bool:
    return one is None or other is None or one == other
