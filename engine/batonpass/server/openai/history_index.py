"""From a history's fingerprint to the logs that have produced that history.

The index lives in the store, so it outlasts a restart and is shared between servers. A store
holds only logs, so each fingerprint gets a tiny one, of turns in which nothing happens.
"""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from pydantic_core import to_json

from batonpass.core.log.events import TurnEnded
from batonpass.core.messages import Record
from batonpass.server.openai.chat_request import Said
from batonpass.stores.protocol import INDEX_PREFIX, WAIT_SECONDS, Store

CLAIM = "claimed"


class Mark(Record):
    """The history was complete at event `seq` of `conversation`.

    `digest` stands for all that the log held by then, seen by the user or not. `owner` is set
    if the conversation could be given to that agent with nothing else carried over.
    """

    conversation: str
    seq: int
    digest: str
    owner: str | None


def fingerprint(before: str, said: Said) -> str:
    """Whitespace is left out, because clients trim and rewrap what they send back."""
    words = "".join(said.text.split())
    files = [file.url for file in said.attachments]
    return hashlib.sha256(to_json([before, said.by_user, words, files])).hexdigest()


class HistoryIndex:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def marks(self, key: str) -> list[Mark]:
        return _marks(await self._notes(key))

    async def add(self, key: str, mark: Mark) -> None:
        """A mark that would change no answer is left out, so a common greeting stays cheap."""
        if _tells_more(mark, await self.marks(key)):
            async with self._writing(key) as write:
                await write(mark.model_dump_json())

    async def claim(self, key: str) -> bool:
        """True for only one caller, ever: the one who may go on in the marked log itself."""
        async with self._writing(key) as write:
            if CLAIM in await self._notes(key):
                return False
            await write(CLAIM)
            return True

    async def _notes(self, key: str) -> list[str]:
        log = await self._store.read(INDEX_PREFIX + key)
        return [event.reason or "" for event in log if event.type == "turn_ended"]

    @asynccontextmanager
    async def _writing(self, key: str) -> AsyncIterator[Callable[[str], Awaitable[None]]]:
        hold = self._store.hold(INDEX_PREFIX + key, wait=WAIT_SECONDS, on_cancel=lambda: None)
        async with hold as lease:
            seq = lease.head[0] + 1
            # Time 0 puts these after every real conversation in a store's listing.
            note = TurnEnded(
                seq=seq, turn=seq, agent="index", frame=0, at=0, status="replied", owner="index"
            )
            yield lambda text: lease.append([note.model_copy(update={"reason": text})])


def _marks(notes: Sequence[str]) -> list[Mark]:
    return [Mark.model_validate_json(note) for note in notes if note != CLAIM]


def _tells_more(mark: Mark, marks: Sequence[Mark]) -> bool:
    digests, owners = {each.digest for each in marks}, {each.owner for each in marks}
    return len(marks) < 2 or any(
        len(seen) == 1 and value not in seen
        for value, seen in ((mark.digest, digests), (mark.owner, owners))
    )
