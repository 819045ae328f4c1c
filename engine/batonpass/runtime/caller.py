"""What a turn and whoever began it tell each other while it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import anyio

from batonpass.core.log import events as ev


@dataclass(slots=True)
class Caller:
    reader: Callable[[ev.Event], None] | None = None
    """Gets the turn's events, live ones included."""
    reasoning: bool = False
    """Whether it wants the models' reasoning."""
    from_beginning: bool = False
    """Whether it also wants what a turn that goes on after a crash had stored before."""
    stop: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Cancelling this interrupts the turn."""
    has_left: bool = False
    """Whether the turn is to end as soon as its running tools have."""

    runs_here: bool = False
    """Set once the turn is run for this caller, who until then only waits or looks on."""
    tools_run: bool = False
    """Whether some tool has started and has no result yet."""
    last_seq: int = 0
    """The `seq` of the last stored event that the reader got."""

    recovery: Caller | None = None
    """The caller of a crashed turn, while that is resumed to make way for this one."""

    def cancel(self) -> None:
        """Interrupt the turn for which the lease is now held."""
        (self.recovery or self).stop.cancel()

    def relay(self, events: Sequence[ev.Event], streamed: Sequence[str] = ()) -> None:
        """Pass on stored events. A reply that was not `streamed` goes out as text first."""
        for event in events:
            # The closing of a crashed turn is stored with the next one, but is no part of it.
            if self.reader and event.seq > self.last_seq and event.turn == events[-1].turn:
                if event.type == "replied" and event.text.strip() not in "".join(streamed):
                    same = event.model_dump(include={"turn", "agent", "frame", "at", "text"})
                    self.reader(ev.TextDelta(**same, seq=event.seq - 1, to_user=True))
                self.last_seq = event.seq
                self.reader(event)
