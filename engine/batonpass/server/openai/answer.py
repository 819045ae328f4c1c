"""The text that answers one request."""

from collections.abc import Sequence

from starlette.exceptions import HTTPException

from batonpass.core.log.events import Event, HumanReplied, LiveEvent, Replied, TurnEnded
from batonpass.runtime.chat_view import (
    ChatView,
    Dropped,
    Ended,
    Piece,
    Said,
    citations_of,
    files_of,
)
from batonpass.server.turns import Turns

BROKE_OFF = "The reply broke off before its end. What the turn had done by then stays done."


class Answer:
    """Paragraphs: the replies that the client `missed`, and then what its own turn says."""

    def __init__(
        self,
        turns: Turns,
        conversation: str,
        missed: Sequence[Replied | HumanReplied],
        streams: bool = False,
    ) -> None:
        self._view = turns.view() if streams else ChatView()
        self._eager = turns.eager
        self._conversation = conversation
        self._pieces = ["\n\n".join(map(_text, missed))] if missed else []
        self.attachments = [file for reply in missed for file in files_of(reply)]
        self.citations = [cited for reply in missed for cited in citations_of(reply)]
        self.events: list[Event] = []
        """The turn's stored events so far."""
        self._has_missed = bool(missed)

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    @property
    def ending(self) -> TurnEnded:
        last = self.events[-1]
        if not isinstance(last, TurnEnded):
            raise EOFError("The server stopped before the turn had ended.")
        return last

    def add(self, event: Event) -> str:
        """Returns what `event` adds to the text."""
        if not isinstance(event, LiveEvent):
            self.events.append(event)
        added, was_sent = "", False
        for shown in self._view.add(event):
            gap = "\n\n" if self._pieces or added else ""
            match shown:
                case Piece():
                    added += gap + shown.text if shown.is_first else shown.text
                case Dropped() if event.type == "replied" and _ends_with(shown.text, event.text):
                    was_sent = True  # The words before the reply turned out to be reasoning.
                case Said():
                    if not was_sent:
                        added += gap + _text(shown.reply) if shown.draft is None else shown.rest
                    self.attachments += shown.files
                    self.citations += citations_of(shown.reply)
                case Dropped() if not self._eager:  # The protocol cannot take words back.
                    raise HTTPException(424, BROKE_OFF)
                case Ended() if shown.event.status == "with_human" and self._has_missed:
                    pass
                case Ended() if shown.notice:
                    # The reference also makes this history unlike any other, so that what an
                    # operator does next is sure to reach the right client.
                    added += f"{gap}{shown.notice} (Reference {self._conversation[-8:]})"
        if added:
            self._pieces.append(added)
        return added


def _ends_with(sent: str, reply: str) -> bool:
    return bool(reply.strip()) and sent.rstrip().endswith(reply.strip())


def _text(reply: Replied | HumanReplied) -> str:
    """Most clients show no files, and would leave an empty reply out of their history."""
    return reply.text or "\n".join(file.name for file in files_of(reply))
