"""Which visits lie inside which. The state, views, traces, spans and timelines all ask here."""

from typing import TypeAlias

from batonpass.core.log.events import Event, Transferred

Delegations: TypeAlias = tuple[Transferred, ...]
"""The delegations and branches that a frame lies in, outermost first. It returns to the last."""


def will_return(transfer: Transferred) -> bool:
    return transfer.kind in ("delegation", "branch")


def delegations_after(transfer: Transferred, of_source: Delegations) -> Delegations:
    """Where the target of `transfer` lies: inside its source, or else in its source's place."""
    return (*of_source, transfer) if will_return(transfer) else of_source


class Nesting:
    """Follows a log, or a part of one. A frame that opened before that part counts as outermost."""

    def __init__(self) -> None:
        self._by_frame: dict[int, Delegations] = {}

    def add(self, event: Event) -> None:
        if event.type == "transferred":
            self._by_frame[event.seq] = delegations_after(event, self.around(event.frame))

    def around(self, frame: int) -> Delegations:
        return self._by_frame.get(frame, ())

    def caller(self, frame: int) -> int:
        """The frame that `frame` returns to, or 0."""
        around = self.around(frame)
        return around[-1].frame if around else 0
