"""Which calls must wait, because the rules can judge them only once another call has ended."""

from collections.abc import Hashable, Iterator

from batonpass.core.log import events as ev
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.effects import ToolReturned
from batonpass.core.machine.state import Frame, OpenCall
from batonpass.core.team.rules import Lock


class CallQueue:
    """For one pass over a frame's calls, in order. It looks at each call before them only once."""

    def __init__(self, draft: Draft, frame: Frame) -> None:
        self._draft, self._frame, self._rules = draft, frame, draft.team.rules
        self._unseen: Iterator[tuple[Frame, OpenCall]] | None = None
        self._one_runs = False
        self._held: set[Lock] = set()
        self._resources: set[Hashable] = set()  # those of which some part is held

    def must_wait(self, call: ev.Call) -> bool:
        locks = _locks(self._draft, self._frame, call)
        reads_data = self._rules.reads_data(call.name)
        if not (locks or reads_data):
            return False
        self._unseen = self._unseen or iter(self._calls_before(call))
        while not ((reads_data and self._one_runs) or any(map(self._is_taken, locks))):
            if (before := next(self._unseen, None)) is None:
                return False
            self._note(*before)
        return True

    def passed(self, call: ev.Call) -> None:
        """`call` has had its turn. If it is still open, it goes before the rest."""
        if self._unseen and call.id in self._frame.calls:
            self._note(self._frame, self._frame.calls[call.id])

    @property
    def rest_wait(self) -> bool:
        """Whether all that a tool's end set free is taken again, so the rest wait as before."""
        if not (type(self._draft.report) is ToolReturned and self._one_runs):
            return False
        return self._held >= _freed(self._draft)

    def _calls_before(self, call: ev.Call) -> list[tuple[Frame, OpenCall]]:
        return [
            (frame, other)
            for frame in self._draft.state.frames.to_read()
            for id, other in frame.calls.items()
            if id < call.id or (other.phase != "new" and _is_under_way(other))
        ]

    def _note(self, frame: Frame, other: OpenCall) -> None:
        self._one_runs |= other.phase == "running"
        for lock in _locks(self._draft, frame, other.call):
            self._held.add(lock)
            self._resources.add(lock.resource)

    def _is_taken(self, lock: Lock) -> bool:
        if lock.key is None:
            return lock.resource in self._resources
        return lock in self._held or Lock(lock.resource, None) in self._held


class WaitingFrames:
    """The frames that a report leaves waiting for other calls, and that need not be asked again."""

    def __init__(self, draft: Draft) -> None:
        self._draft, report = draft, draft.report
        self._frames: dict[int, Frame] = {}
        self._one_reads_data = False
        self._ends_heeded = 0
        if report and draft.team.rules and len(draft.awake) > 1:
            self._one_reads_data = any(map(draft.team.rules.reads_data, draft.team.tools))
            self._frames = {
                frame.id: frame
                for frame in draft.state.frames.to_read()
                if frame.calls and not (frame.children or frame.unread or frame.id == report.frame)
            }

    def to_ask(self) -> Iterator[int]:
        """The awake frames in order, without those that are sure to go on waiting."""
        draft = self._draft
        for id in sorted(draft.awake):
            if self._frames and self._ends_heeded < len(draft.ended_calls):
                self._ends_heeded = len(draft.ended_calls)
                self._wake_next_in_line()
            if self._one_reads_data and draft.ended_calls and not draft.has_started_a_call:
                self._frames.pop(id, None)
            if id not in self._frames:
                yield id

    def ask_all(self) -> bool:
        """Returns whether any had been left out."""
        left_out, self._frames = self._frames, {}
        return bool(left_out)

    def _wake_next_in_line(self) -> None:
        """Those with the oldest calls, until each lock that was set free has a taker."""
        draft, freed = self._draft, _freed(self._draft)
        still_open = (frame for frame in self._frames.values() if frame.id in draft.state.frames)
        for frame in sorted(still_open, key=lambda frame: min(frame.calls)) if freed else ():
            del self._frames[frame.id]
            for open_call in frame.calls.values():
                freed.difference_update(_locks(draft, frame, open_call.call))
            if not freed:
                return


def _freed(draft: Draft) -> set[Lock]:
    return {lock for call in draft.ended_calls for lock in draft.team.rules.locks(call)}


def _locks(draft: Draft, frame: Frame, call: ev.Call) -> list[Lock]:
    if call.kind != "tool" or call.problem or call.name not in draft.seat(frame).tools:
        return []
    return draft.team.rules.locks(call)


def _is_under_way(open_call: OpenCall) -> bool:
    """Whether it runs, or is an external call that waits for its answer."""
    approval = open_call.approval
    is_listed = open_call.phase == "awaiting" and approval is not None and approval.external
    return is_listed or open_call.phase == "running"
