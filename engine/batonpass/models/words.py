"""Turns the pieces of a reply's text into the words that are meant for the reader."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

OnText: TypeAlias = Callable[[str], None]

THINK, END_THINK = "<think>", "</think>"
# In a reply that was not expected to begin with a thought, only a line of its own ends one.
LONE_END = re.compile(rf"^{END_THINK}$", re.MULTILINE)
_THINKERS = re.compile(r"think|deepseek.?r1|qwq|qwen3\.[5-9]|minimax.?m2", re.IGNORECASE)


class ChatTemplate:
    """Whether a model's server writes `<think>` itself, so that a reply begins inside a thought.

    A reply shows that only with its closing tag, which is too late for a stream. So the model's
    name says what to expect at first, and from then on its last reply does.
    """

    def __init__(self, model: str = "") -> None:
        self.opens_thought = bool(_THINKERS.search(model))


def joined(pieces: Iterable[str]) -> str:
    """The pieces as one text. JSON writes an emoji as two escapes, which a stream may part."""
    text = "".join(pieces)
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


class Words:
    """Sets a leading thought apart, and holds back a piece that is not yet readable."""

    def __init__(
        self,
        on_text: OnText | None = None,
        on_thought: OnText | None = None,
        template: ChatTemplate | None = None,
    ) -> None:
        self._on_text = on_text
        self._on_thought = on_thought
        self._template = template or ChatTemplate()
        self._place: Literal["start", "thought", "maybe thought", "after thought", "text"] = "start"
        self._held = ""
        self._text: list[str] = []
        self._thought: list[str] = []
        self._maybe_thought: list[str] = []
        self._reasoning: Words | None = None

    @property
    def thought(self) -> str:
        return "".join(self._thought)

    def add(self, piece: str) -> None:
        if self._place == "text" and not self._held and piece.isascii():
            self._say(piece)
            return
        rest, half = joined((self._held, piece)), ""
        if "\ud800" <= rest[-1:] <= "\udbff":  # The first half of a surrogate pair.
            rest, half = rest[:-1], rest[-1]
        self._held = self._take(rest) + half

    def add_reasoning(self, piece: str) -> None:
        """Take a piece that the server itself has set apart from the text."""
        self._reasoning = self._reasoning or Words(self._on_thought, self._on_thought)
        self._reasoning.add(piece)

    def finish(self) -> str:
        """Pass on what was held back, and give the whole text."""
        if self._reasoning:
            self._reasoning.finish()
        if self._place == "thought":
            self._think(self._held)
        else:
            self._say("".join((*self._maybe_thought, self._held)))
        self._held, self._maybe_thought = "", []
        text = "".join(self._text)
        return text if self._thought or not text else self._without_lone_thought(text)

    def _without_lone_thought(self, text: str) -> str:
        end = None if self._reasoning else LONE_END.search(text)
        self._template.opens_thought = False
        if end is None or THINK in text[: end.start()]:
            return text
        self._template.opens_thought = True
        self._think(text[: end.start()])
        return text[end.end() :].lstrip()

    def _take(self, rest: str) -> str:
        """Pass on as much of `rest` as is sure, and give what is left."""
        if self._place == "start":
            opening = rest.lstrip()
            if opening.startswith(THINK):
                self._place, rest = "thought", opening.removeprefix(THINK)
            elif THINK.startswith(opening):
                return rest
            elif self._template.opens_thought and not self._reasoning:
                self._place = "maybe thought"
            else:
                self._place = "text"
        if self._place in ("thought", "maybe thought"):
            thought, closed, rest = rest.partition(END_THINK)
            if not closed:
                # Its last characters may be the start of the closing tag.
                keep = self._think if self._place == "thought" else self._maybe_thought.append
                keep(thought[: -len(END_THINK)])
                return thought[-len(END_THINK) :]
            self._think("".join((*self._maybe_thought, thought)))
            self._place, self._maybe_thought = "after thought", []
        if self._place == "after thought" and (rest := rest.lstrip()):
            self._place = "text"
        self._say(rest)
        return ""

    def _say(self, text: str) -> None:
        self._text.append(text)
        if text and self._on_text:
            self._on_text(text)

    def _think(self, text: str) -> None:
        self._thought.append(text)
        if text and self._on_thought:
            self._on_thought(text)
