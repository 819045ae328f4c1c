"""Puts streamed tool calls together, whichever of `index` and `id` a server leaves out."""

from dataclasses import dataclass, field

from pydantic_core import from_json

from batonpass.models.wire import Json, arguments_text


@dataclass(slots=True)
class Draft:
    """A call so far. If it `follows` one of the same name, it may be only that one again."""

    id: str
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)
    follows: "Draft | None" = None

    @property
    def is_call(self) -> bool:
        if self.follows is None:
            return bool(self.name or self.arguments)
        resent = self.id and self.arguments == self.follows.arguments
        return bool(self.arguments) and not resent


class Drafts:
    """The calls of one reply."""

    def __init__(self) -> None:
        self._all: list[Draft] = []
        self._latest: dict[tuple[int | None, str], Draft] = {}

    def add(self, fragment: Json, *, whole: bool = False) -> None:
        index, id_ = fragment.get("index"), str(fragment.get("id") or "")
        function = fragment.get("function") or {}
        name = str(function.get("name") or "")
        draft = None if whole else self._latest.get((index, id_))
        if draft is None:
            draft = self._open(Draft(id_), index)
        elif name and draft.name and (name != draft.name or _is_json(draft.arguments)):
            draft = self._open(Draft(id_, follows=draft if name == draft.name else None), index)
        draft.name = name or draft.name
        draft.arguments += arguments_text(function.get("arguments"))
        draft.extra |= fragment.get("extra_content") or {}

    def finished(self) -> list[Draft]:
        return [draft for draft in self._all if draft.is_call]

    def _open(self, draft: Draft, index: int | None) -> Draft:
        self._all.append(draft)
        for key in ((index, draft.id), (index, ""), (None, draft.id), (None, "")):
            self._latest[key] = draft
        return draft


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True
