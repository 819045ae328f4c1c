"""The text that answers one request."""

from collections.abc import Callable, Sequence

from starlette.exceptions import HTTPException

from batonpass.core.log.events import Event, HumanReplied, ModelEvent, Replied
from batonpass.runtime.result import Result
from batonpass.server.public import notice

BROKE_OFF = "The reply broke off before its end. What the turn had done by then stays done."


class Answer:
    """Paragraphs of text. Each piece goes to `write` once it is sure to be part of them.

    If `eager`, all that `speakers` write is. Otherwise what they write must become the reply.
    """

    def __init__(self, speakers: frozenset[str], eager: bool, write: Callable[[str], None]) -> None:
        self.text = ""
        self._speakers = speakers
        self._eager = eager
        self._write = write
        self._paragraph = ""  # what has been written of the last one, until it is closed
        self._blank = ""
        self._model_is_done = False
        self._has_missed_reply = False

    def catch_up(self, missed: Sequence[Event]) -> None:
        """Begin with the replies that came between the client's requests."""
        answered = {event.turn for event in missed if event.type == "user_message"}
        for event in missed:
            if isinstance(event, Replied | HumanReplied) and event.turn not in answered:
                self._add(event.text)
                self._has_missed_reply = True

    def see(self, event: Event) -> None:
        if isinstance(event, ModelEvent):
            self._blank, self._model_is_done = "", True
        elif event.type == "text_delta" and event.to_user and event.agent in self._speakers:
            if self._eager and self._model_is_done:
                self._paragraph = ""
            self._model_is_done = False
            self._blank += event.text
            # A reply of only whitespace is asked for again, so that much is held back.
            if self._paragraph or self._blank.strip():
                self._extend(self._blank)
                self._blank = ""

    def finish(self, result: Result) -> None:
        if result.reply is not None:
            self._add(result.reply)
        elif not (result.status == "with_human" and self._has_missed_reply):
            # The reference also makes this history unlike any other, so that what an operator
            # does next is sure to reach the right client.
            self._add(f"{notice(result, result.events)} (Reference {result.conversation[-8:]})")

    def _add(self, whole: str) -> None:
        if whole.startswith(self._paragraph):
            self._extend(whole[len(self._paragraph) :])
        elif not self._eager:
            raise HTTPException(424, BROKE_OFF)
        elif whole.strip() not in self._paragraph:
            self._paragraph = ""
            self._extend(whole)
        self._paragraph = ""

    def _extend(self, text: str) -> None:
        if text:
            piece = f"\n\n{text}" if self.text and not self._paragraph else text
            self._write(piece)
            self.text += piece
            self._paragraph += text
