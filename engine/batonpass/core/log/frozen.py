"""Frozen data: JSON that no observer can edit, and a quick way to build the log's records."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NoReturn, ParamSpec, TypeAlias, TypeVar

from pydantic import AfterValidator, BaseModel

P = ParamSpec("P")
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
FrozenValue: TypeAlias = Annotated[Any, AfterValidator(freeze)]


def build(kind: Callable[P, M], /, *_: P.args, **fields: P.kwargs) -> M:
    """`kind(**fields)` without validation, for records whose parts the engine has already checked.

    Validating them again would take a fifth of a turn's time, and `model_construct` is slower
    still. mypy checks each call, and the tests validate every record that is built here.
    """
    record: M = assemble(kind, fields)
    return record


# These are pydantic's own slots, which is why its next major version is not allowed.
_set_values = vars(BaseModel)["__dict__"].__set__
_set_given = vars(BaseModel)["__pydantic_fields_set__"].__set__
_set_extra = vars(BaseModel)["__pydantic_extra__"].__set__
_set_private = vars(BaseModel)["__pydantic_private__"].__set__


def assemble(kind: Any, fields: dict[str, Any]) -> Any:
    defaults, names = _defaults(kind)
    record = object.__new__(kind)
    _set_values(record, defaults | fields)
    _set_given(record, names)
    _set_extra(record, None)
    _set_private(record, None)
    return record


@cache
def _defaults(kind: type[BaseModel]) -> tuple[dict[str, Any], set[str]]:
    """Every field in its order, with its default; and one set of names for all records to share."""
    defaults = {name: field.default for name, field in kind.model_fields.items()}
    return defaults, set(defaults)
