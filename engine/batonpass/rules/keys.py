"""Keys: the value of `same=` in a call or a result, in a form that can be compared and hashed."""

from collections.abc import Hashable
from typing import Any, TypeAlias

from pydantic_core import from_json

from batonpass.core.log.frozen import freeze

Key: TypeAlias = tuple[Hashable, ...]


def key_in(values: object, same: str | None) -> Key | None:
    """The key in a call's arguments or its result, or None if they lack `same`."""
    if same is None:
        return ()
    if not isinstance(values, dict) or same not in values:
        return None
    value = values[same]
    return (value if type(value) is str else _hashable(value),)


def key_of_call(arguments: dict[str, Any], same: str | None) -> Key:
    """The key of a guarded call. Leaving the argument out counts as passing null."""
    key = key_in(arguments, same)
    return (None,) if key is None else key


def parsed(result: str) -> Any:
    """A tool's result as read-only JSON data, or as it is if it is no JSON."""
    try:
        return freeze(from_json(result, allow_inf_nan=False))
    except ValueError:
        return result


def _hashable(value: Any) -> Hashable:
    """Equal where the JSON values are: 1 is 1.0, but unlike in Python it is not true."""
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value
