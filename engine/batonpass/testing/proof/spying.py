"""Stand-ins for values that the search does not vary. They tell when a user's code reads one."""

import sys
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
OPERATORS = (
    "add bool bytes contains delitem eq float format ge getitem gt hash index int iter le len lt "
    "mod mul ne radd repr reversed rmod rmul setitem str"
)


class Read(BaseException):
    """Not an `Exception`, so that the code which reads is not likely to catch it."""


class Spy:
    """Shows the attributes of `value` that are in `shown`, and raises `Read` for any other use."""

    def __init__(self, value: object = None, shown: Collection[str] = ()) -> None:
        self._spied = value, shown

    def __getattribute__(self, name: str) -> Any:
        value, shown = object.__getattribute__(self, "_spied")
        if name in shown or (shown and not hasattr(value, name)):
            return getattr(value, name)
        raise Read(name)


def _read(*_: object) -> None:
    raise Read("")


for _operator in OPERATORS.split():
    setattr(Spy, f"__{_operator}__", _read)


def attempt(work: Callable[[], T]) -> tuple[T | None, list[BaseException]]:
    """The result of `work`, and all that was raised on the way, even if it was caught.

    C code, such as `re.search`, refuses a spy with an error of its own and never touches it.
    """
    raised: list[BaseException] = []

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        frame.f_trace_lines = False
        if event == "exception":
            raised.append(argument[1])
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return work(), raised
    except (Read, Exception) as error:
        return None, [*raised, error]
    finally:
        sys.settrace(before)
