"""A conversation's data is the fold of the writes in its log."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from batonpass.core.log.frozen import FrozenValue
from batonpass.core.log.records import Record

StoredData: TypeAlias = Mapping[str, Any]
"""Each field that has been written, as JSON. Nothing in it is ever changed in place."""


class Write(Record):
    """A change to one field of the conversation's data."""

    op: Literal["set", "add"]
    """`set` replaces the value. `add` extends a list, merges into a dict, or adds a number."""
    field: str
    """The field's name."""
    value: FrozenValue
    """The new value, or what is added, as JSON."""


def after_writes(data: StoredData, writes: Iterable[Write]) -> StoredData:
    """A committed `add` is always to a stored list or dict, so this needs no model."""
    after = dict(data)
    for write in writes:
        old = after.get(write.field)
        if write.op == "set":
            after[write.field] = write.value
        elif isinstance(write.value, dict):
            after[write.field] = {**(old or {}), **write.value}
        else:
            after[write.field] = [*(old or ()), *write.value]
    return after
