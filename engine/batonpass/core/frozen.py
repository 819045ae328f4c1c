"""JSON that cannot be changed, so that no observer can edit the log or what a call runs with."""

from typing import Annotated, Any, NoReturn, TypeAlias

from pydantic import AfterValidator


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
        return _Dict(zip(value, map(freeze, value.values()), strict=True))
    return _List(map(freeze, value)) if type(value) is list else value


FrozenObject: TypeAlias = Annotated[dict[str, Any], AfterValidator(freeze)]
