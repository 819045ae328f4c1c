"""Frozen data: JSON that no observer can edit, and a quick way to build the log's records."""

from typing import Annotated, Any, NoReturn, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel

M = TypeVar("M", bound=BaseModel)
NESTED = frozenset((dict, list))


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("This is read-only. Change a copy.deepcopy(...) of it instead.")


class _Dict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _List(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def freeze(value: Any) -> Any:
    if type(value) is dict:
        flat = NESTED.isdisjoint(map(type, value.values()))
        return _Dict(value if flat else {key: freeze(item) for key, item in value.items()})
    return _List(map(freeze, value)) if type(value) is list else value


FrozenObject: TypeAlias = Annotated[dict[str, Any], AfterValidator(freeze)]


# Validating what the core itself has made, and noting which fields were given, would take a fifth
# of a turn's time and half of its memory. `model_construct` skips the first, but is slower still.
_blanks: dict[type[BaseModel], tuple[dict[str, Any], set[str]]] = {}
_set_values, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def blank(kind: type[BaseModel]) -> dict[str, Any]:
    """A new dict of `kind`'s fields in their order, with their defaults, to fill in."""
    if kind not in _blanks:
        defaults = {name: field.default for name, field in kind.model_fields.items()}
        _blanks[kind] = defaults, set(defaults)
    return _blanks[kind][0].copy()


def assemble(kind: type[M], values: dict[str, Any]) -> M:
    """The record with `values`, which come from `blank` and must already be valid."""
    record = object.__new__(kind)
    _set_values(record, values)
    _set_given(record, _blanks[kind][1])
    _set_extra(record, None)
    _set_private(record, None)
    return record
