"""Lets `check` hand a user's rule a real event that lacks some of its values.

Python has two ways to a record's values: an attribute, and `__dict__`, through which every dump,
copy, comparison and `repr` goes. A withheld value is simply not there, and asking for it in
either way is reported. So a rule cannot depend on one without the search knowing.
"""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from pydantic import BaseModel

from batonpass.core.log.records import Record

W = TypeVar("W", bound="Withholding")

# No field can have this name. Under it, a withheld copy keeps the function that it reports to.
REPORT = "report to"
_values = vars(BaseModel)["__dict__"]


class Withholding(Record):
    if not TYPE_CHECKING:  # A type checker would take `__getattr__` to allow any attribute.

        def __getattr__(self, name):
            values = _values.__get__(self)
            if REPORT in values and name in type(self).model_fields:
                values[REPORT](name)
            return super().__getattr__(name)

        def _all_values(self):
            values = _values.__get__(self)
            if REPORT in values:
                values[REPORT](None)
            return values

        __dict__ = property(_all_values, _values.__set__)


def withheld(record: W, shown: Collection[str], report: Callable[[str | None], NoReturn]) -> W:
    """`record` with only the fields in `shown`. `report` gets any other's name, or None for all."""
    copy = record.model_copy()
    kept: dict[str, Any] = {name: value for name, value in vars(record).items() if name in shown}
    _values.__set__(copy, {**kept, REPORT: report})
    return copy
