"""What `Window` and `Summary` leave out. They cut between blocks, never inside one."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from batonpass.core.log.events import Summarised
from batonpass.core.messages import Message
from batonpass.core.team.context import Summary
from batonpass.views import wording
from batonpass.views.selection import Block
from batonpass.views.transcript import FrameInfo


class Overflow(NamedTuple):
    """What a `Summary` must now condense: `text`, which tells of the log up to `through`."""

    text: str
    through: int


def window(blocks: list[Block], n: int, info: FrameInfo) -> list[Message]:
    """The newest blocks that fit in `n` messages, after those that the agent cannot do without."""
    user = next((i for i in reversed(range(len(blocks))) if blocks[i].entry.from_user), None)
    needed = set() if user is None else {user}
    if info.transfer and info.transfer.task:
        later = range(_after(blocks, info.transfer.seq - 1), len(blocks))
        needed.update(i for i in later if blocks[i].entry.events[0] is info.transfer)
    if blocks and blocks[-1].messages[-1].role == "tool":
        needed.add(len(blocks) - 1)
    room = n - sum(len(blocks[i].messages) for i in needed)
    kept = set(needed)
    for i in reversed(range(len(blocks))):
        if i not in needed:
            room -= len(blocks[i].messages)
            if room < 0:
                break
            kept.add(i)
    order = sorted(kept)
    while order and order[0] not in needed and blocks[order[0]].messages[0].role != "user":
        del order[0]
    return _flatten(blocks[i] for i in order)


def summarised(blocks: list[Block], made: Summarised | None) -> list[Message]:
    if made is None:
        return _flatten(blocks)
    summary = wording.words("A summary of earlier messages", made.text)
    return [*summary, *_flatten(blocks[_after(blocks, made.through) :])]


def overflow(blocks: list[Block], made: Summarised | None, policy: Summary) -> Overflow | None:
    recent = blocks[_after(blocks, made.through if made else 0) :]
    left = sum(len(block.messages) for block in recent)
    if left <= policy.after:
        return None
    current = max((i for i, block in enumerate(recent) if block.entry.from_user), default=0)
    through = 0
    for block in recent[:current]:
        left -= len(block.messages)
        if left >= policy.keep:
            through = block.entry.seq
    old = recent[: _after(recent, through)]
    return Overflow(wording.narrate(summarised(old, made)), through) if old else None


def _after(blocks: list[Block], seq: int) -> int:
    return bisect_right(blocks, seq, key=lambda block: block.entry.seq)


def _flatten(blocks: Iterable[Block]) -> list[Message]:
    return [message for block in blocks for message in block.messages]
