"""Finds the log for a client that sends nothing but its history.

A history that one log produced goes on in that log, once; after that, in a copy. If several
logs produced it, nobody can tell whose it is, so only what they all agree on is carried over.
What no log vouches for is imported as quoted text.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from batonpass.core.log.events import Event
from batonpass.runtime.runner import Runner
from batonpass.server.openai.chat_request import Said
from batonpass.server.openai.digest import digest
from batonpass.server.openai.history_index import fingerprint, tells_more
from batonpass.server.openai.importing import Exchange, Importer
from batonpass.stores.history_index import Mark, history_index
from batonpass.stores.protocol import WAIT_SECONDS

LOOK_BACK = 20  # how many of a history's last replies are looked up


@dataclass(frozen=True, slots=True)
class Thread:
    """Where a request's turn is played.

    The client has been told of the log up to `seen`, and `digest` stands for that much. `key` is
    the fingerprint of the request's history, if the answer is to be indexed.
    """

    conversation: str
    seen: int
    digest: str = ""
    key: str | None = None
    owner: str | None = None
    """The agent who gets the request's message, if every log of its history agrees on that."""
    message_key: str = ""
    """The fingerprint of that message alone, under which it is noted if it is blocked."""


class Histories:
    def __init__(self, runner: Runner) -> None:
        self._store = runner.store
        self._importer = Importer(runner)
        self._index = history_index(runner.store)

    async def find(self, client: str, dialogue: Sequence[Said]) -> Thread:
        """The thread for `dialogue`'s last message. Different `client`s have nothing in common."""
        thread = await self._find(client, dialogue)
        return replace(thread, message_key=_message_key(client, dialogue[-1]))

    async def _find(self, client: str, dialogue: Sequence[Said]) -> Thread:
        *keys, key = accumulate(dialogue, fingerprint, initial=client)
        history, owner = dialogue[:-1], None
        for length in range(len(history), 1, -2)[:LOOK_BACK]:
            marks = await self._index.marks(keys[length])
            whole = length == len(history)
            if whole and len({mark.owner for mark in marks}) == 1:
                owner = marks[0].owner
            if len({mark.digest for mark in marks}) != 1 or not marks[0].conversation:
                continue
            mark, sole = marks[0], len(marks) == 1
            if whole and sole and await self._can_go_on(mark, keys[length]):
                return Thread(mark.conversation, mark.seq, mark.digest, key, owner)
            if log := await self._log_at(mark, sole):
                if whole:
                    id = _new_id()
                    await self._create(id, await self._importer.branch(id, log))
                    return Thread(id, mark.seq, mark.digest, key, owner)
                return await self._import(client, log, history[length:], owner, key)
        return await self._import(client, [], history, owner, key)

    async def remember(self, thread: Thread, events: Sequence[Event], answer: str) -> None:
        """Index `answer`, which tells the client of `events`: all that follow `thread.seen`."""
        ended = events[-1]
        if thread.key is None or ended.type != "turn_ended":
            return
        plain = ended.status == "replied" and ended.position and ended.position.allowed is None
        owner = ended.owner if plain else None
        if events[0].type == "user_message" and events[0].blocked:
            owner = thread.owner  # Nothing else has happened since the last answer.
        mark = Mark(
            conversation=thread.conversation,
            seq=ended.seq,
            digest=digest(thread.digest, events),
            owner=owner,
        )
        key = fingerprint(thread.key, Said(False, answer))
        if tells_more(mark, await self._index.marks(key)):
            await self._index.add(key, mark)
        if any(e.type == "user_message" and e.blocked and e.turn == ended.turn for e in events):
            blocked_key = fingerprint(thread.message_key, Said(False, answer))
            if not await self._index.marks(blocked_key):
                await self._index.add(blocked_key, mark)

    async def _can_go_on(self, mark: Mark, key: str) -> bool:
        tail = await self._store.read(mark.conversation, mark.seq - 1)
        if not tail or any(event.type == "user_message" for event in tail):
            return False
        return await self._index.claim(key)

    async def _log_at(self, mark: Mark, sole: bool) -> Sequence[Event]:
        """The log up to `mark`; if it is surely this client's, with what operators did next."""
        log = await self._store.read(mark.conversation)
        if digest("", log[: mark.seq]) != mark.digest:
            return ()  # It was deleted.
        end = mark.seq
        for event in log[mark.seq :] if sole else ():
            if event.type == "user_message":
                break
            if event.type == "turn_ended":
                end = event.seq
        return log[:end]

    async def _import(
        self,
        client: str,
        start: Sequence[Event],
        history: Sequence[Said],
        owner: str | None,
        key: str,
    ) -> Thread:
        # The sides take turns and a history ends with a reply, so only its first may be unasked.
        messages = [None, *history[:-1]]
        exchanges = [
            Exchange(message, said.text, await self._was_blocked(client, message, said))
            for message, said in zip(messages, history, strict=False)
            if not said.by_user
        ]
        id = _new_id()
        log = await self._importer.extended(id, start, exchanges, owner) if history else start
        await self._create(id, log)
        return Thread(id, len(log), digest("", log), key, owner)

    async def _was_blocked(self, client: str, message: Said | None, answer: Said) -> bool:
        """A hook may not give the same verdict twice, so its first one is looked up."""
        if message is None or not self._importer.judges_messages:
            return False
        return bool(await self._index.marks(fingerprint(_message_key(client, message), answer)))

    async def _create(self, id: str, log: Sequence[Event]) -> None:
        if log:
            async with self._store.hold(id, wait=WAIT_SECONDS, on_cancel=lambda: None) as lease:
                await lease.append(log)


def _message_key(client: str, message: Said) -> str:
    return fingerprint(f"blocked for {client}", message)


def _new_id() -> str:
    return f"v1-{secrets.token_hex(16)}"
