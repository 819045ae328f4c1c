"""Finds the log for a client that sends nothing but its history.

A history that one log produced goes on in that log, once; after that, in a copy. If several
logs produced it, nobody can tell whose it is, so only what they all agree on is carried over.
What no log vouches for is imported as quoted text.
"""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from batonpass.core.log.commands import GiveBack, HumanReply, Send, TakeOver
from batonpass.core.log.events import Event
from batonpass.core.machine.decide import decide
from batonpass.core.machine.effects import PlainCommand
from batonpass.core.machine.fold import apply, initial
from batonpass.runtime.runner import Runner, config_of
from batonpass.server.openai.chat_request import Said
from batonpass.server.openai.digest import digest
from batonpass.server.openai.history_index import fingerprint, tells_more
from batonpass.stores.history_index import Mark, history_index
from batonpass.stores.protocol import WAIT_SECONDS

IMPORTER = "unverified history"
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


class Histories:
    def __init__(self, runner: Runner) -> None:
        self._store = runner.store
        self._team = config_of(runner).team
        self._index = history_index(runner.store)

    async def find(self, client: str, dialogue: Sequence[Said]) -> Thread:
        """The thread for `dialogue`'s last message. Different `client`s have nothing in common."""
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
                return Thread(mark.conversation, mark.seq, mark.digest, key)
            if log := await self._log_at(mark, sole):
                if whole:
                    return Thread(await self._create(log), mark.seq, mark.digest, key)
                return await self._import(log, history[length:], owner, key)
        return await self._import([], history, owner, key)

    async def remember(self, thread: Thread, events: Sequence[Event], answer: str) -> None:
        """Index `answer`, which tells the client of `events`: all that follow `thread.seen`."""
        ended = events[-1]
        if thread.key is None or ended.type != "turn_ended":
            return
        plain = ended.status == "replied" and ended.position and ended.position.allowed is None
        mark = Mark(
            conversation=thread.conversation,
            seq=ended.seq,
            digest=digest(thread.digest, events),
            owner=ended.owner if plain else None,
        )
        key = fingerprint(thread.key, Said(False, answer))
        if tells_more(mark, await self._index.marks(key)):
            await self._index.add(key, mark)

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
        self, start: Sequence[Event], history: Sequence[Said], owner: str | None, key: str
    ) -> Thread:
        """A new log: `start`, then `history` as if a person had held the conversation meanwhile.

        So no model or tool runs, and no agent takes the client's word for its own.
        """
        team, log = self._team, list(start)
        state = apply(initial(team), *log, rules=team.rules)
        if history:
            known = any(seat.name == owner for seat in team.owners.values())
            commands: list[PlainCommand] = [
                TakeOver(IMPORTER),
                *(
                    Send(s.text, s.attachments) if s.by_user else HumanReply(s.text)
                    for s in history
                ),
                TakeOver(state.owner) if state.human else GiveBack(owner if known else None),
            ]
            for command in commands:
                events, state, _ = decide(team, state, command, time.time())
                log += events
        return Thread(await self._create(log), len(log), digest("", log), key)

    async def _create(self, log: Sequence[Event]) -> str:
        id = f"v1-{secrets.token_hex(16)}"
        if log:
            async with self._store.hold(id, wait=WAIT_SECONDS, on_cancel=lambda: None) as lease:
                await lease.append(log)
        return id
