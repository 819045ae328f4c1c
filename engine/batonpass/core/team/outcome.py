"""How a visit ended, as patterns and steps see it."""

from dataclasses import dataclass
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
