"""Puts streamed tool calls together, whichever of `index` and `id` a server leaves out."""

from dataclasses import dataclass, field

from pydantic_core import from_json

from batonpass.models.openai.wire import Json, arguments_text


@dataclass(slots=True)
class PartialCall:
    """A call so far. If it `follows` one of the same name, it may be only that one again."""

    id: str
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)
    follows: "PartialCall | None" = None

    @property
    def is_call(self) -> bool:
        if self.follows is None:
            return bool(self.name or self.arguments)
        resent = self.id and self.arguments == self.follows.arguments
        return bool(self.arguments) and not resent


class PartialCalls:
    """The calls of one reply."""

    def __init__(self) -> None:
        self._all: list[PartialCall] = []
        self._latest: dict[tuple[int | None, str], PartialCall] = {}

    def add(self, fragment: Json, *, whole: bool = False) -> None:
        index, id_ = fragment.get("index"), str(fragment.get("id") or "")
        function = fragment.get("function") or {}
        name = str(function.get("name") or "")
        partial = None if whole else self._latest.get((index, id_))
        if partial is None:
            partial = self._open(PartialCall(id_), index)
        elif name and partial.name and (name != partial.name or _is_json(partial.arguments)):
            partial = self._open(
                PartialCall(id_, follows=partial if name == partial.name else None), index
            )
        partial.name = name or partial.name
        partial.arguments += arguments_text(function.get("arguments"))
        partial.extra |= fragment.get("extra_content") or {}

    def finished(self) -> list[PartialCall]:
        return [partial for partial in self._all if partial.is_call]

    def _open(self, partial: PartialCall, index: int | None) -> PartialCall:
        self._all.append(partial)
        for key in ((index, partial.id), (index, ""), (None, partial.id), (None, "")):
            self._latest[key] = partial
        return partial


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True
