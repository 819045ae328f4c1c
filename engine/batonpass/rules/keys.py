"""What rules with `same=` share: keys, and a table by key that is cheap to copy."""

import inspect
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from pydantic import TypeAdapter
from pydantic_core import from_json

from batonpass.core.errors import suggest
from batonpass.core.log.frozen import freeze
from batonpass.core.team.tools import Tool

Key: TypeAlias = tuple[Hashable, ...]
TeamTools: TypeAlias = Mapping[str, list[Tool[..., Any]]]

# A rule's state is never changed in place. A table is shelves of buckets, so that one change
# copies only two short tuples and a small dict.
Table: TypeAlias = tuple[tuple[dict[Key, Any], ...], ...]
WIDTH = 16
EMPTY: Table = (({},) * WIDTH,) * WIDTH


def look_up(table: Table, key: Key, default: Any = None) -> Any:
    code = hash(key)
    return table[code % WIDTH][code // WIDTH % WIDTH].get(key, default)


def with_entry(table: Table, key: Key, value: object) -> Table:
    code = hash(key)
    shelf, bucket = code % WIDTH, code // WIDTH % WIDTH
    shelves, buckets = list(table), list(table[shelf])
    buckets[bucket] = {**buckets[bucket], key: value}
    shelves[shelf] = tuple(buckets)
    return tuple(shelves)


def key_in(values: object, same: str | None) -> Key | None:
    """The key in a call's arguments or its result, or None if they lack `same`."""
    if same is None:
        return ()
    if not isinstance(values, dict) or same not in values:
        return None
    value = values[same]
    return (value if type(value) is str else _hashable(value),)


def key_of_call(arguments: Mapping[str, Any], same: str | None) -> Key:
    """The key of a guarded call. Leaving the argument out counts as passing null."""
    if same is None:
        return ()
    value = arguments.get(same)
    return (value if type(value) is str else _hashable(value),)


def parsed(result: str) -> Any:
    """A tool's result as read-only JSON data, or as it is if it is no JSON."""
    try:
        return freeze(from_json(result, allow_inf_nan=False))
    except ValueError:
        return result


def arguments_of(tools: TeamTools, names: Iterable[str]) -> list[str]:
    """The arguments that all the named tools have."""
    each = [tool.spec.parameters.get("properties", {}) for name in names for tool in tools[name]]
    return [argument for argument in each[0] if all(argument in other for other in each)]


def require_argument(tools: TeamTools, names: Iterable[str], argument: str | None) -> None:
    if argument is None:
        return
    for name in names:
        if argument not in (known := arguments_of(tools, [name])):
            raise ValueError(f"{name} has no argument {argument!r}. {suggest(argument, known)}")


def require_source(tools: TeamTools, names: Sequence[str], same: str | None) -> None:
    """One of the named tools must take `same`, or be able to return it."""
    if same is None:
        return
    offered = [_keys_of(tool) for name in names for tool in tools[name]]
    known = [key for keys in offered for key in keys or ()]
    if None not in offered and same not in known:
        raise ValueError(
            f"{' or '.join(names)} neither takes nor returns {same!r}. {suggest(same, known)}"
        )


def _keys_of(tool: Tool[..., Any]) -> list[str] | None:
    """The names of its arguments and of its result's fields; None if its type leaves them open."""
    try:
        result = TypeAdapter(inspect.signature(tool.function, eval_str=True).return_annotation)
        schemas = [result.json_schema(mode="serialization", by_alias=by) for by in (True, False)]
    except Exception:  # A return annotation may be anything, or be missing.
        return None
    if "properties" not in schemas[0] or schemas[0].get("additionalProperties"):
        return None
    return [key for each in (tool.spec.parameters, *schemas) for key in each.get("properties", ())]


def _hashable(value: Any) -> Hashable:
    """Equal where the JSON values are: 1 is 1.0, but unlike in Python it is not true."""
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value
