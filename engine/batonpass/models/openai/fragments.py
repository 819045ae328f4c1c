"""Puts streamed tool calls together, so that each call that the model made comes out once.

Servers leave out, share or change a call's `index` and `id`. They also repeat its name, open it
with placeholder arguments, and send it again once it is finished. Fragments are first sorted into
calls as they arrive, and repeats are removed when the reply is over.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from batonpass.core.machine.menu import MAX_CALLS
from batonpass.models.errors import EndpointError
from batonpass.models.openai.encoding import Json, arguments_text
from batonpass.models.words import joined

_read_value = json.JSONDecoder().raw_decode


@dataclass(slots=True)
class PartialCall:
    """A call so far."""

    choice: int
    index: int | None
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        """Whether its arguments are whole JSON, so that no more of them can be due."""
        closed = bool(self.pieces) and self.pieces[-1].rstrip()[-1:] in ("}", '"', "")
        return closed and bool(_values("".join(self.pieces)))

    def may_be(self, other: "PartialCall") -> bool:
        """Whether the labels allow that this and `other` are one call, sent twice."""
        if self.index is None or other.index is None:
            return bool(other.id) and self.id in (other.id, "")
        return self.index == other.index and (self.id == other.id or not (self.id and other.id))


class PartialCalls:
    """The calls of one reply."""

    def __init__(self) -> None:
        self._all: list[PartialCall] = []
        # The latest call under each index and id. None and "" stand for any.
        self._latest: dict[tuple[int | None, str], PartialCall] = {}

    def add(self, fragment: Json, choice: int, *, whole: bool) -> None:
        """Take an entry of `tool_calls`. In a `whole` message, each entry is a call."""
        index = len(self._all) if whole else fragment.get("index")
        id_ = str(fragment.get("id") or "")
        function = fragment.get("function") or {}
        name, piece = str(function.get("name") or ""), arguments_text(function.get("arguments"))
        call = None if whole else self._continued(index, id_, name, piece)
        if call is None:
            if len(self._all) > 2 * MAX_CALLS:  # Each may be sent twice.
                raise EndpointError(f"the reply is over {MAX_CALLS:,} calls")
            call = PartialCall(choice, index, id_)
            self._all.append(call)
            self._latest |= dict.fromkeys([(index, ""), (None, id_), (None, "")], call)
        self._latest[index, id_] = call
        if name != call.name:
            call.name += name
        if piece:
            call.pieces.append(piece)
        call.extra |= fragment.get("extra_content") or {}

    def finished(self) -> list[tuple[PartialCall, str]]:
        """Each call once, with its arguments."""
        kept: list[tuple[PartialCall, str]] = []
        by_name: dict[str, list[tuple[int, Any]]] = {}
        for call in self._all:
            if not (call.name or call.pieces):
                continue
            text, value = _arguments(call.pieces)
            namesakes = by_name.setdefault(call.name, [])
            for position, (place, earlier_value) in enumerate(namesakes):
                earlier = kept[place][0]
                if _repeats(call, value, earlier, earlier_value):
                    earlier.extra |= call.extra
                    if value and not earlier_value:
                        kept[place], namesakes[position] = (earlier, text), (place, value)
                    break
            else:
                namesakes.append((len(kept), value))
                kept.append((call, text))
        return kept

    def _continued(self, index: int | None, id_: str, name: str, piece: str) -> PartialCall | None:
        """The call that a fragment belongs to, or None if it opens one."""
        labelled, at_index = self._latest.get((index, id_)), self._latest.get((index, ""))
        # Arguments are an object, so a piece that starts in any other way must follow something.
        follows = piece.lstrip()[:1] not in ("{", "")
        if not name:
            same_id = self._latest.get((None, id_)) if id_ or follows else None
            return labelled or at_index or same_id
        if labelled and labelled.name != name:
            name_is_unfinished = not labelled.name or (labelled.id and not labelled.pieces)
            return labelled if name_is_unfinished else None
        call = labelled or (at_index if follows else None)
        return call if call and call.name == name and not call.is_complete else None


def _repeats(call: PartialCall, value: Any, earlier: PartialCall, earlier_value: Any) -> bool:
    if call.choice != earlier.choice:
        return bool(value == earlier_value)
    same_index = call.index is not None and call.index == earlier.index
    if same_index and call.pieces and not earlier.pieces:
        return True  # The earlier one only announced it, under another id.
    if not call.may_be(earlier):
        return False
    return value == earlier_value or not value or not earlier_value


def _arguments(pieces: list[str]) -> tuple[str, Any]:
    """The arguments as JSON text, and their value. Text that cannot be read is left as it is."""
    text = joined(pieces).strip()
    values = _values(text)
    if values is None and all(map(pieces[-1].startswith, pieces)):
        values = _values(pieces[-1])  # Each piece held all that came before it.
    if values is None:
        return text, text
    real = [(source, value) for source, value in values if value]
    if not real:
        return "{}", {}
    return real[0] if all(value == real[0][1] for _, value in real) else (text, text)


def _values(text: str) -> list[tuple[str, Any]] | None:
    """The JSON values that follow one another in `text`, each with its source; None if invalid."""
    found: list[tuple[str, Any]] = []
    while text := text.lstrip():
        try:
            value, end = _read_value(text)
        except (ValueError, RecursionError):
            return None
        encoded_twice = _values(value) if isinstance(value, str) else None
        found += encoded_twice or [(text[:end], value)]
        text = text[end:]
    return found
