"""A conversation's data is the fold of the writes in its log."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from pydantic_core import to_json

from batonpass.core.log.frozen import FrozenValue
from batonpass.core.log.records import Record
from batonpass.core.text import MAX_NESTING

SCALARS = frozenset((str, int, float, bool, type(None)))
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


class _Measured(dict[str, Any]):
    """Stored data that remembers its past, so that a write need not measure or check all of it."""

    __slots__ = ("fitted", "sizes", "written_since")
    fitted: object
    """The model that it was last found to fit, or None."""
    written_since: tuple[Write, ...]
    sizes: dict[str, int]
    """By field, no fewer bytes than it takes as JSON. A dict's replaced values still count."""


def _sizes_of(data: StoredData) -> dict[str, int]:
    if isinstance(data, _Measured):
        return data.sizes
    return {name: len(to_json({name: value})) for name, value in data.items()}


def is_larger(data: StoredData, most: int) -> bool:
    """Whether `data` takes over `most` bytes as JSON."""
    return sum(_sizes_of(data).values()) > most and len(to_json(data)) > most


def note_fit(data: StoredData, model: object) -> None:
    if isinstance(data, _Measured):
        data.fitted, data.written_since = model, ()


def writes_since_fit(data: StoredData, model: object) -> tuple[Write, ...] | None:
    """None if `data` was never found to fit `model`."""
    return data.written_since if isinstance(data, _Measured) and data.fitted is model else None


def after_writes(data: StoredData, writes: Sequence[Write]) -> StoredData:
    """A committed `add` is always to a stored list or dict, so this needs no model."""
    after = _Measured(data)
    after.fitted, after.written_since = None, ()
    if isinstance(data, _Measured) and data.fitted:
        after.fitted, after.written_since = data.fitted, (*data.written_since, *writes)
    after.sizes = _sizes_of(data).copy()
    for write in writes:
        old = after.get(write.field)
        kept = after.sizes.get(write.field, 0) if write.op == "add" else 0
        after.sizes[write.field] = kept + len(to_json({write.field: write.value}))
        if write.op == "set":
            after[write.field] = write.value
        elif isinstance(write.value, dict):
            after[write.field] = {**(old or {}), **write.value}
        else:
            after[write.field] = [*(old or ()), *write.value]
    return after


def without_generators(value: Any, depth: int = MAX_NESTING) -> Any:
    """`value` with a list in place of each generator, which would be empty at a second reading."""
    if type(value) in SCALARS or not depth:
        return value
    if type(value) is dict:
        return {key: without_generators(item, depth - 1) for key, item in value.items()}
    if type(value) in (list, tuple) and not SCALARS.issuperset(map(type, value)):
        return type(value)([without_generators(item, depth - 1) for item in value])
    if isinstance(value, Iterator):
        return [without_generators(item, depth - 1) for item in value]
    return value
