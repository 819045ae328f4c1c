"""Shows that a pattern's move does not depend on an answer's words.

A pattern may carry an answer along, in its state or as a task, so it must be handed something.
It is asked once with the answer and once with `Sealed`, which holds nothing and allows no use. If
it runs the very same instructions both times, then it would do so for any answer.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from batonpass.core.team.outcome import Outcome

OPERATORS = (
    "add bool bytes contains delitem eq float format ge getitem gt hash index int iter le len lt "
    "mod mul ne radd repr reversed rmod rmul setitem str"
)
# What code may raise and catch without having touched a sealed value.
HARMLESS = (StopIteration, GeneratorExit, KeyError, IndexError)


class Read(BaseException):
    """Not an `Exception`, so that the code which reads is not likely to catch it."""


def _read(*_: object) -> Any:
    raise Read


Sealed: Any = type(
    "Sealed", (), {f"__{name}__": _read for name in ("getattribute", *OPERATORS.split())}
)


class OutcomeWithNoOutput(Outcome):
    """For an output such as a bool or an optional value, which `is` could read without a touch."""

    __slots__ = ()
    output = property(_read, lambda self, value: None)


def is_blind(seeing: Callable[[], object], blind: Callable[[], object]) -> bool:
    """Whether two runs of a user's code take the same path, and the blind one touches nothing."""
    # The collector may run a finalizer in the middle of either, so one mismatch is not final.
    for _ in range(2):
        path, raised = _path_of(blind)
        if any(not isinstance(error, HARMLESS) for error in raised):
            return False
        if path == _path_of(seeing)[0]:
            return True
    return False


def _path_of(work: Callable[[], object]) -> tuple[list[object], list[BaseException]]:
    """The instructions that `work` runs outside the engine, and all that they raise or catch."""
    path: list[object] = []
    raised: list[BaseException] = []
    followed: set[FrameType] = set()

    def enter(frame: FrameType, event: str, argument: Any) -> Any:
        ours = frame.f_globals.get("__name__", "").startswith("batonpass.")
        if frame.f_back is here:
            followed.add(frame)
        elif not ours and frame.f_back in followed:
            followed.add(frame)
            frame.f_trace = note  # Python 3.12 and later want this before the next line.
            frame.f_trace_opcodes = True
            return note
        return None

    def note(frame: FrameType, event: str, argument: Any) -> Any:
        path.append((frame.f_code, frame.f_lasti, event))
        if event == "exception":
            raised.append(argument[1])
        return note

    here, before = sys._getframe(), sys.gettrace()
    here.f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked.
    sys.settrace(enter)
    try:
        work()
    except (Read, Exception) as error:
        raised.append(error)
    finally:
        sys.settrace(before)
    return path, raised
