"""A turn that goes on by itself, whatever becomes of whoever began it."""

from collections.abc import AsyncIterator

from batonpass.core.log.events import Event, LiveEvent
from batonpass.runtime.caller import Caller
from batonpass.runtime.conversations import recovery
from batonpass.runtime.conversations.conversations import Conversations
from batonpass.runtime.conversations.feed import Feed, JoiningReader, Reader
from batonpass.runtime.conversations.order import Order
from batonpass.runtime.result import Result, unless_failed


class RunningTurn:
    """What `Runner.start` returns: a handle on one turn, which may already have ended.

    Do not build one yourself: `conversations`, `feed` and `first` are the runner's own.

    Attributes:
        conversation: The conversation's id.
        number: The turn's number in it, from 1.
    """

    def __init__(self, conversations: Conversations, feed: Feed, first: Event) -> None:
        self.conversation = feed.order.conversation
        self.number = first.turn
        self._conversations, self._feed, self._first = conversations, feed, first

    def events(self) -> AsyncIterator[Event]:
        """The turn's events from its beginning, and then new ones until it ends.

        Each call gives them all again. Leaving early does nothing to the turn.
        """
        return Reader(self._feed)

    async def result(self) -> Result:
        """Wait for the turn's end, and give or raise what `Runner.run` would."""
        return unless_failed(*await self._feed.wait_for_outcome())

    async def cancel(self) -> bool:
        """Interrupt this turn, in whichever process. Returns False if it has ended."""
        feed, last = self._feed, self._feed.events[-1]
        if last and last.type == "turn_ended":
            return False
        if feed.caller.runs_here and not feed.task.ended:
            feed.interrupt()
            return True
        stored = (e for e in reversed(feed.events) if e and not isinstance(e, LiveEvent))
        return await recovery.cancel(self._conversations, self.conversation, next(stored))


def joined_events(turn: RunningTurn) -> AsyncIterator[Event]:
    """As `turn.events()`, but a reader who is behind gets the waiting text in one delta."""
    return JoiningReader(turn._feed)


async def start(conversations: Conversations, order: Order, reasoning: bool = False) -> RunningTurn:
    """Begin `order`'s turn, and return once its input is stored."""
    order.command()
    # Sharing a feed gives a repeat the live text too. Any other repeat is found in the log.
    key = order.conversation, order.message_id, order.user
    feed = conversations.started.get(key) if order.message_id else None
    if feed is None or feed not in conversations.unattended or not await feed.has_begun():
        feed = conversations.feed(order, Caller(reasoning=reasoning, from_beginning=True))
        feed.leave_unattended()
        conversations.started[key] = feed
        if not await feed.has_begun():
            await feed.wait_for_outcome()
    first = feed.events[0]
    assert first
    return RunningTurn(conversations, feed, first)
