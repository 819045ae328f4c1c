"""Facts: what earlier calls returned, kept for the tests of `only_if`."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal, NamedTuple, TypeAlias

from batonpass.core.log.events import Event, ToolFinished, ToolStarted
from batonpass.core.log.table import EMPTY, Table, look_up, with_entry, without
from batonpass.rules.keys import Key, key_in, parsed

Keep: TypeAlias = Literal["last", "first", "all", "calls"]


class Absent(Enum):
    MISSING = "never found"
    VOID = "in doubt, until it is looked up again"


class Others(Enum):
    """Its entry stands for every key, or every spelling, that has none of its own."""

    OTHERS = "others"


OTHERS = Others.OTHERS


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


Spellings: TypeAlias = Mapping[Hashable, Found | Absent]
"""What is known under one loose key, by exact key."""
ALL_SPELLINGS_VOID: Spellings = {OTHERS: Absent.VOID}
ALL_KEYS_VOID = with_entry(EMPTY, OTHERS, ALL_SPELLINGS_VOID)


class Running(NamedTuple):
    key: Key | None
    """None if only its result will say which key it is about."""
    arguments: dict[str, Any]
    writes: bool
    """Whether its tool is any but the first. Such a call's result ends no doubt."""
    beside: frozenset[Key | None] = frozenset()
    """The keys of the calls that ran beside it and may be about the same thing, where one wrote."""
    may_lose: bool = False
    """For a job, whether no look-up can make up for its answer."""
    repeated: bool = False
    """Whether it is run again after a crash. Its first run may have taken effect."""


Busy: TypeAlias = dict[Hashable, tuple[str, ...]]
"""The ids of calls, by loose key. Those with no key are under `OTHERS`."""


class Known(NamedTuple):
    """The state of one fact."""

    entries: Table = EMPTY
    """By loose key: a tuple of all that was found if the fact is a list, or else `Spellings`."""
    running: dict[str, Running] = {}  # noqa: RUF012 (It is never changed in place.)
    changed: Table = EMPTY
    """The loose keys with a change that the entries may not show, and that no look-up can."""
    jobs: dict[str, Running] = {}  # noqa: RUF012
    """The calls whose jobs are open."""
    busy: Busy = {}  # noqa: RUF012
    """An index of `running`."""

    def running_on(self, key: Key | None) -> Collection[str]:
        """The running calls that may be about the same thing as `key`."""
        if key is None or not self.running:
            return self.running
        return self.busy.get(key.loose, ()) + self.busy.get(OTHERS, ())


NOTHING_KNOWN = Known()


@dataclass(frozen=True)
class Fact:
    """What `result_of` returns."""

    tools: tuple[str, ...]
    same: str | None
    keep: Keep
    look_up: str | None
    """The tool that only reads. All the others change something."""

    @property
    def is_list(self) -> bool:
        return self.keep in ("all", "calls")

    def guarding(self, tools: Collection[str]) -> Fact:
        """This fact in a rule that guards `tools`. A tool that needs a guard is no mere look-up."""
        return replace(self, look_up=None) if self.look_up in tools else self

    def value(self, known: Known, key: Key) -> Any:
        """What a test is given for `key`, or else a member of `Absent`."""
        if self.keep == "all":
            return [found.result for found in look_up(known.entries, key.loose, ())]
        if self.keep == "calls":
            calls = look_up(known.entries, key.loose, ())
            return [(found.arguments, found.result) for found in calls]
        if known.running and self.keep == "last" and known.running_on(key):
            return Absent.VOID
        found = _entry(_spellings(known.entries, key), key)
        return found.result if isinstance(found, Found) else found

    def is_lost(self, known: Known, key: Key) -> bool:
        """Whether neither its value nor a parameter's default can be trusted for `key`."""
        if known.changed is EMPTY and not known.jobs:
            return False
        is_open = any(job.may_lose and _may_be_same(job.key, key) for job in known.jobs.values())
        if not (is_open or look_up(known.changed, key.loose) or look_up(known.changed, OTHERS)):
            return False
        return self.is_list or type(self.value(known, key)) is Absent

    def may_be_lost_by(self, tool: str) -> bool:
        """Whether no look-up could make up for a result of `tool` that is missing."""
        return tool != self.look_up and (self.is_list or self.look_up is None)

    def hears(self, tool: str) -> bool:
        return tool in self.tools

    def follow(self, state: Known, event: Event) -> Known:
        if event.type == "tool_started":
            return self._started(state, event) if event.tool in self.tools else state
        if event.type == "tool_finished":
            return self._finished(state, event) if event.tool in self.tools else state
        if event.type == "resumed":
            running = {id: call._replace(repeated=True) for id, call in state.running.items()}
            return state._replace(running=running)
        return state

    def _started(self, known: Known, event: ToolStarted) -> Known:
        key, writes = key_in(event.arguments, self.same), event.tool != self.tools[0]
        running, beside = known.running.copy(), set()
        for id in known.running_on(key):
            other = running[id]
            if writes or other.writes:
                running[id] = other._replace(beside=other.beside | {key})
                beside.add(other.key)
        running[event.call] = Running(key, event.arguments, writes, frozenset(beside))
        loose = key.loose if key else OTHERS
        busy = {**known.busy, loose: (*known.busy.get(loose, ()), event.call)}
        return Known(known.entries, running, known.changed, known.jobs, busy)

    def _finished(self, known: Known, event: ToolFinished) -> Known:
        running, jobs = known.running.copy(), known.jobs.copy()
        call = running.pop(event.call, None) or jobs.pop(event.call, None)
        if call is None:
            return known
        if event.call in known.jobs:
            # Its answer ends the doubt that it left, unless another job leaves one too.
            beside = frozenset(job.key for job in jobs.values() if _may_be_same(job.key, call.key))
            call = call._replace(beside=beside)
        if event.job:
            jobs[event.call] = call._replace(writes=False, may_lose=self.may_be_lost_by(event.tool))
        key, found, entries, changed = call.key, None, known.entries, known.changed
        if event.ok or _was_withheld(event):
            found = Found(
                call.arguments, event.result if event.original is None else event.original
            )
            key = key or key_in(found.result, self.same)

        if self.keep == "last":
            # In formats 1 and 2, the first tool was a look-up even if a rule guarded it.
            changes = call.writes if event.effect_possible is None else event.tool != self.look_up
            entries = _with_last(entries, call, key, found, event, changes)
        elif key and found and self.is_list:
            entries = with_entry(entries, key.loose, (*look_up(entries, key.loose, ()), found))
        elif key and found and event.ok:
            spellings = {key.exact: found, **_spellings(entries, key)}
            entries = with_entry(entries, key.loose, spellings)

        # A list shows each result under every spelling. A single value shows under only one.
        is_shown = event.job or (found and (self.is_list or not key))
        if event.effect_possible and not is_shown and self.may_be_lost_by(event.tool):
            changed = with_entry(changed, key.loose if key else OTHERS, True)
        busy = _no_longer_busy(known.busy, event.call, call.key) if running else {}
        return Known(entries, running, changed, jobs, busy)


def _no_longer_busy(busy: Busy, id: str, key: Key | None) -> Busy:
    loose = key.loose if key else OTHERS
    others = tuple(other for other in busy.get(loose, ()) if other != id)
    return {**busy, loose: others} if others else without(busy, loose)


def _with_last(
    entries: Table,
    call: Running,
    key: Key | None,
    found: Found | None,
    event: ToolFinished,
    changes: bool,
) -> Table:
    """The entries of a `keep="last"` fact, after `call`. `changes` says that it is no look-up."""
    latest: Found | Absent
    if _leaves_doubt(call, key, event, changes):
        latest = Absent.VOID
    elif found and event.ok:
        latest = found
    else:
        return entries
    if key is None:
        return ALL_KEYS_VOID if latest is Absent.VOID else entries
    spellings = _spellings(entries, key)
    if call.writes and _entry(spellings, key) is Absent.VOID:
        latest = Absent.VOID  # Only a look-up ends a doubt.
    if event.effect_possible and (changes or latest is Absent.VOID):
        voided = dict.fromkeys(spellings, Absent.VOID)
        spellings = ALL_SPELLINGS_VOID if latest is Absent.VOID else voided
    return with_entry(entries, key.loose, {**spellings, key.exact: latest})


def _leaves_doubt(call: Running, key: Key | None, event: ToolFinished, changes: bool) -> bool:
    """Whether, after this call, nobody can know the latest value."""
    # Formats 1 and 2 told spellings apart, and took any exception to mean that nothing happened.
    is_old = event.effect_possible is None
    if any(not is_old or None in (call.key, other) or call.key == other for other in call.beside):
        return True
    if event.ok:
        return changes and key is None  # It changed something, and does not say what.
    if _was_withheld(event):
        return changes
    if is_old:
        return event.status != "error" or (changes and call.repeated)
    return bool(event.effect_possible)


def _was_withheld(event: ToolFinished) -> bool:
    """The model takes such a call for a failure, but the tool did succeed."""
    return event.status == "error" and event.original is not None


def _spellings(entries: Table, key: Key) -> Spellings:
    return look_up(entries, key.loose) or look_up(entries, OTHERS) or {}


def _entry(spellings: Spellings, key: Key) -> Found | Absent:
    return spellings.get(key.exact) or spellings.get(OTHERS, Absent.MISSING)


def _may_be_same(one: Key | None, other: Key | None) -> bool:
    return one is None or other is None or one.loose == other.loose
