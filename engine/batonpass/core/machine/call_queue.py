"""Which calls must wait, because the rules can judge them only once another call has ended."""

from collections.abc import Hashable

from batonpass.core.log import events as ev
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.state import Frame, OpenCall
from batonpass.core.team.rules import Lock


class CallQueue:
    """For one pass over a frame's calls, in order. It looks at each call before them only once."""

    def __init__(self, draft: Draft, frame: Frame) -> None:
        self._draft, self._frame, self._rules = draft, frame, draft.team.rules
        self._has_looked = False
        self._one_runs = False
        self._held: set[Lock] = set()
        self._resources: set[Hashable] = set()  # those of which some part is held

    def must_wait(self, call: ev.Call) -> bool:
        locks, reads_data = self._locks(self._frame, call), self._rules.reads_data(call.name)
        if (locks or reads_data) and not self._has_looked:
            self._look_at_calls_before(call)
        return (reads_data and self._one_runs) or any(map(self._is_taken, locks))

    def passed(self, call: ev.Call) -> None:
        """`call` has had its turn. If it is still open, it goes before the rest."""
        if self._has_looked and call.id in self._frame.calls:
            self._note(self._frame, self._frame.calls[call.id])

    @property
    def rest_wait(self) -> bool:
        """Whether all that the ended calls set free is taken again, so the rest wait as before."""
        ended = self._draft.ended_calls
        if ended is None or not self._one_runs:
            return False
        return all(self._held.issuperset(self._rules.locks(call)) for call in ended)

    def _look_at_calls_before(self, call: ev.Call) -> None:
        self._has_looked = True
        for frame in self._draft.state.frames.to_read():
            for id, other in frame.calls.items():
                if id < call.id or (other.phase != "new" and _is_under_way(other)):
                    self._note(frame, other)

    def _note(self, frame: Frame, other: OpenCall) -> None:
        if other.call.kind == "tool":
            locks = self._locks(frame, other.call)
            self._one_runs |= other.phase == "running"
            self._held.update(locks)
            self._resources.update(lock.resource for lock in locks)

    def _is_taken(self, lock: Lock) -> bool:
        if lock.key is None:
            return lock.resource in self._resources
        return lock in self._held or Lock(lock.resource, None) in self._held

    def _locks(self, frame: Frame, call: ev.Call) -> list[Lock]:
        if call.problem or call.name not in self._draft.seat(frame).tools:
            return []
        return self._rules.locks(call)


def _is_under_way(open_call: OpenCall) -> bool:
    """Whether it runs, or is an external call that waits for its answer."""
    approval = open_call.approval
    is_listed = open_call.phase == "awaiting" and approval is not None and approval.external
    return is_listed or open_call.phase == "running"
