"""The user's model of a conversation's data: reading it, and checking writes against it."""

from collections.abc import Collection, Mapping, Sequence, Sized
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from batonpass.core.errors import DataError, TeamError, suggest
from batonpass.core.log.writes import (
    StoredData,
    Write,
    after_writes,
    is_larger,
    note_fit,
    without_generators,
    writes_since_fit,
)
from batonpass.core.team.additions import Addition
from batonpass.core.team.field_losses import FieldLosses
from batonpass.core.team.losses import Loss, differences
from batonpass.core.team.separability import Separability
from batonpass.core.text import explain, storable_json

MAX_DATA = 10_000_000
"""The most bytes that a conversation's data may take as JSON."""
FEW = 20
"""Up to this many items are found sooner by searching a list than by indexing it first."""
UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
"""How pydantic reports a key that a model, or a dataclass, does not have."""


class DataModel:
    def __init__(self, model: type[BaseModel]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise TeamError(f"data takes a pydantic model class, not {model!r}.")
        self.model = model
        self.fields = model.model_fields
        for name, field in self.fields.items():
            if field.is_required():
                raise TeamError(
                    f"{model.__name__}.{name} needs a default, as all data starts empty."
                )
            if field.exclude:
                raise TeamError(f"{model.__name__}.{name} is excluded, so it could not be stored.")
        try:
            self.read({})
        except DataError as error:
            raise TeamError(f"The defaults of {model.__name__} are not valid. {error}") from None
        self._losses = FieldLosses(model)
        self._separable = Separability(model)
        try:
            self.commit({}, self.changes("set", self.generated_defaults({})))
        except DataError as error:
            raise TeamError(
                f"A default_factory of {model.__name__} makes a value that cannot be stored. "
                f"{error} If it is always the same, make it a plain default."
            ) from None

    def read(self, stored: StoredData) -> Any:
        """A new instance of the model. Raises `DataError` if what is stored no longer fits."""
        try:
            return self._validate(stored, written=())
        except ValidationError as error:
            raise DataError(
                f"The stored data does not fit {self.model.__name__} ({explain(error)}). "
                "Repair it with Send(text, data={...})."
            ) from None

    def check(self, stored: StoredData) -> None:
        """Raise as `read` would. What fitted at the last check is not validated again."""
        writes = writes_since_fit(stored, self)
        if writes is None or (writes and not self._separable.by_field):
            self.read(stored)
        elif writes:
            new, by_item = after_writes({}, writes), self._separable.by_item
            try:
                self.read({name: (new if name in by_item else stored)[name] for name in new})
            except DataError:
                self.read(stored)  # Only this can say where the fault lies.
        note_fit(stored, self)

    def changes(self, op: Literal["set", "add"], values: Mapping[str, Any]) -> list[Write]:
        """Python values as changes that can be kept until they are committed.

        A change is JSON, so this raises `DataError` for a value that JSON cannot carry.
        """
        changes = []
        for name, given in values.items():
            if name not in self.fields:
                hint = suggest(name, self.fields)
                raise DataError(f"{self.model.__name__} has no field {name!r}. {hint}")
            value = without_generators(given)
            json = _as_json(name, value)
            try:
                _refuse_losses(name, self._losses.of(name, value, json))
            except ValidationError as error:
                raise self._misfit(error) from None
            changes.append(Write(op=op, field=name, value=json))
        return changes

    def generated_defaults(self, stored: StoredData) -> dict[str, Any]:
        """Defaults such as a new id or the time, which would differ at each read unless stored."""
        names = [n for n, f in self.fields.items() if f.default_factory and n not in stored]
        fresh = self.read({}) if names else None
        defaults = {name: getattr(fresh, name) for name in names}
        return {n: value for n, value in defaults.items() if not isinstance(value, Sized) or value}

    def commit(self, stored: StoredData, changes: Sequence[Write]) -> tuple[Write, ...]:
        """The writes that make `changes` to `stored`, validated. Raises `DataError`."""
        writes = self._writes(self._bearing_on(changes, stored), changes)
        writes = tuple(self._without_members(write, stored) for write in writes)
        if is_larger(after_writes(stored, writes), MAX_DATA):
            names = ", ".join(write.field for write in writes)
            raise DataError(f"{names} would take the data over {MAX_DATA:,} bytes.")
        return writes

    def _bearing_on(self, changes: Sequence[Write], stored: StoredData) -> StoredData:
        """As much of `stored` as the model needs to see in order to judge `changes`."""
        if not self._separable.by_field:
            return stored
        needed = {
            change.field: stored[change.field] for change in changes if change.field in stored
        }
        replaced = {change.field for change in changes if change.op == "set"}
        for name in needed.keys() & self._separable.by_item.keys() - replaced:
            empty: Any = {} if self._separable.by_item[name] == "dict" else []
            if isinstance(needed[name], type(empty)):
                needed[name] = empty
        return needed

    def _without_members(self, write: Write, stored: StoredData) -> Write:
        """What a set already holds is not stored again."""
        if write.op == "set" or self._separable.by_item.get(write.field) in (None, "list", "dict"):
            return write
        members = stored[write.field]
        if len(write.value) > FEW:
            known = set(map(to_json, members))
            new = [item for item in write.value if to_json(item) not in known]
        else:
            new = [item for item in write.value if item not in members]
        return Write(op="add", field=write.field, value=new)

    def _writes(self, stored: StoredData, changes: Sequence[Write]) -> tuple[Write, ...]:
        values: dict[str, Any] = {}
        additions: dict[str, Addition] = {}
        for change in changes:
            name = change.field
            if name not in self.fields:
                raise DataError(f"{self.model.__name__} has no field {name!r}.")
            if change.op == "set":
                values[name] = change.value
                additions.pop(name, None)
                continue
            typed, old = self._current(stored, values, name)
            if name not in values and name in stored:
                additions[name] = Addition(stored[name], known=old, typed=typed)
            elif name not in values and typed:
                self.changes("set", {name: typed})  # The default is about to be stored too.
            values[name] = _sum(name, old, typed, change.value)
            if name in additions:
                additions[name].given.append(change.value)
        try:
            valid = self._validate({**stored, **values}, written=values)
            normal = {name: self._dump(valid, name) for name in values}
            kept = {n: self._kept(stored, normal, valid, n, add) for n, add in additions.items()}
            checked = {name for name in kept if kept[name] is not normal[name]}
            # Each read validates what is stored, so a validator must leave its own result alone.
            if unchecked := [n for n in values if n not in checked and normal[n] != values[n]]:
                again = self._validate({**stored, **normal}, written=values)
                for name in unchecked:
                    _refuse_losses(name, differences(getattr(valid, name), getattr(again, name)))
        except ValidationError as error:
            raise self._misfit(error) from None
        except PydanticSerializationError as error:
            raise DataError(f"{', '.join(values)} cannot be stored: {explain(error)}") from None
        return tuple(_shortest(stored, name, value) for name, value in (normal | kept).items())

    def _validate(self, data: StoredData, written: Collection[str]) -> Any:
        fields = {name: value for name, value in data.items() if name in self.fields}
        try:
            return self._parse(fields)
        except ValidationError as error:
            # Another release may have stored keys that a nested model here forbids. That is no
            # reason to refuse its data, so those fields are read without them.
            outdated = _with_unknown_keys(error).intersection(fields).difference(written)
            if not outdated:
                raise
        lenient = self._parse(fields, extra="ignore")
        return self._parse(fields | {name: self._dump(lenient, name) for name in outdated})

    def _parse(self, data: StoredData, extra: Literal["ignore", "forbid"] | None = None) -> Any:
        return self.model.model_validate_json(to_json(data), by_name=True, extra=extra)

    def _dump(self, valid: BaseModel, name: str) -> Any:
        try:
            dumped = valid.model_dump(mode="json", include={name}, by_alias=False, round_trip=True)
        except ValueError as error:
            raise DataError(f"{name} cannot be stored: {explain(error)}") from None
        if name not in dumped:
            raise DataError(f"{name} cannot be stored: {self.model.__name__} leaves it out.")
        return dumped[name]

    def _misfit(self, error: ValidationError) -> DataError:
        return DataError(f"That does not fit {self.model.__name__}: {explain(error)}")

    def _current(self, stored: StoredData, earlier: StoredData, name: str) -> tuple[Any, Any]:
        """A field's value and its JSON, after the `earlier` changes of a commit."""
        try:
            current, earlier = self.read({**stored, **earlier}), {}
        except DataError:  # Only the whole commit has to fit, and this is a part of it.
            current = self.read(stored)
        json = earlier[name] if name in earlier else self._dump(current, name)
        return getattr(current, name), json

    def _kept(
        self, stored: StoredData, normal: StoredData, valid: Any, name: str, addition: Addition
    ) -> Any:
        """What to store for a field that was only added to. `normal` has only what is known."""
        if not addition.needs_stored_form():
            return normal[name]
        for candidate in addition.on_stored_form(normal[name]):
            try:
                again = self._validate({**stored, **normal, name: candidate}, written=())
            except ValidationError:
                continue
            if not differences(getattr(valid, name), getattr(again, name)):
                return candidate
        # A validator converts the stored form and cannot mix it with the new one. The field is
        # then rewritten, unless that would lose something.
        self.changes("set", {name: addition.typed})
        try:
            self._parse({name: stored[name]}, extra="forbid")
        except ValidationError as error:
            if name in _with_unknown_keys(error):
                raise DataError(
                    f"{name}: add cannot keep the stored parts that {self.model.__name__} does "
                    "not know. Use set to replace them."
                ) from None
        return normal[name]


def _sum(name: str, old: Any, typed: Any, value: Any) -> Any:
    """`value` added to a field that holds `typed`, whose JSON is `old`."""
    if old is None:
        return value
    if isinstance(old, list) and isinstance(value, list):
        return [*old, *value]
    if isinstance(old, dict) and isinstance(value, dict):
        return {**old, **value}
    if isinstance(typed, Decimal) and isinstance(value, str | int | float):
        try:
            return str(typed + Decimal(str(value)))
        except ArithmeticError:
            pass
    elif type(old) in (int, float) and type(value) in (int, float):
        return _as_json(name, old + value)
    raise DataError(
        f"{name}: add takes a number for a number, a list for a list and a dict for a dict, "
        f"not {type(value).__name__} for {type(typed).__name__}."
    )


def _refuse_losses(name: str, found: list[Loss]) -> None:
    if found:
        raise DataError(
            f"{name} would not read back as it was written, so is not stored: "
            f"{found[0].describe(name)}. Give the field the value's exact type, or convert it."
        )


def _with_unknown_keys(error: ValidationError) -> set[str]:
    """The fields in which validation found a key that it does not know."""
    problems = (problem for problem in error.errors() if problem["type"] in UNKNOWN_KEY)
    return {str(problem["loc"][0]) for problem in problems}


def _as_json(name: str, value: object) -> Any:
    try:
        return storable_json(value)
    except ValueError as error:
        raise DataError(f"{name} cannot be stored: {explain(error)}") from None


def _shortest(stored: StoredData, name: str, new: Any) -> Write:
    """A write that holds only what is new, where the old list or dict is still all there."""
    old = stored.get(name)
    if isinstance(old, list) and isinstance(new, list) and _same(new[: len(old)], old):
        return Write(op="add", field=name, value=_as_json(name, new[len(old) :]))
    if isinstance(old, dict) and isinstance(new, dict) and list(new)[: len(old)] == list(old):
        changed = {k: v for k, v in new.items() if k not in old or not _same(v, old[k])}
        return Write(op="add", field=name, value=_as_json(name, changed))
    return Write(op="set", field=name, value=_as_json(name, new))


def _same(one: object, other: object) -> bool:
    """Unlike `==`, this tells 1 from True."""
    return to_json(one) == to_json(other)
