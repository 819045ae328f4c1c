"""How a visit ended, as patterns and steps see it."""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from batonpass.core.log.events import VisitStatus


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a visit ended."""

    text: str
    """The answer, or the reason why there is none."""
    status: VisitStatus = "ok"
    """`"ok"` if the visit gave an answer, or else how it ended without one."""
    author: str = ""
    """The agent or step whose words these are."""
    output: Any = None
    """The answer as its author's `output` type, or a step's value. None if it has neither."""
    action: str | None = None
    """The pattern's action that ended the visit, if one did."""

    @property
    def ok(self) -> bool:
        """Whether there is an answer."""
        return self.status == "ok"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | int | float):  # Never equal, so a branch would go wrong unseen.
            raise TypeError(f"an Outcome cannot equal {other!r}. Compare its .text or its .output")
        return _values(self) == _values(other) if isinstance(other, Outcome) else NotImplemented


_values = attrgetter(*(field.name for field in fields(Outcome)))
