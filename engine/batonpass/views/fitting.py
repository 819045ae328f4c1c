"""Makes a view fit in a number of characters. Whatever is left out leaves a note in its place."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace

from pydantic_core import to_json

from batonpass.core.log.records import Attachment
from batonpass.core.messages import Message, ToolCall
from batonpass.views import wording
from batonpass.views.selection import Block, flatten

# What a message or a call takes beyond its words, such as its role and id.
FRAMING = 20
# A model reads an image at a size of its own, and little of a document's bytes is words.
IMAGE = 3000
DOCUMENT_BYTES_PER_CHARACTER = 10
# An older message is dropped sooner than cut below this. One that must stay is cut further.
SHORTEST_OLDER = 500
SHORTEST = 80
# Room for the short notes that open and close a view, and that stand for dropped messages.
NOTES = 170


def size(messages: Iterable[Message]) -> int:
    """About how many characters of a model's context these take."""
    total = 0
    for message in messages:
        total += FRAMING + len(message.text)
        if message.native:
            total += _state_size(message)
        for call in message.calls:
            total += FRAMING + len(call.name) + len(call.arguments)
        for file in message.attachments:
            total += _file_size(file)
    return total


def size_of(blocks: Iterable[Block]) -> int:
    return size(flatten(blocks))


def fits(blocks: list[Block], room: int) -> bool:
    return size_of(blocks) + NOTES <= room


def fit(blocks: list[Block], room: int, claims: list[set[int]]) -> list[Block]:
    """`blocks` in `room`. `claims` holds the indexes of those that must stay, in order of rank."""
    if not blocks or fits(blocks, room):
        return blocks
    room -= NOTES
    waiting = dict(enumerate(blocks))
    kept: dict[int, Block] = {}
    for claim in claims:
        group = sorted(claim & waiting.keys())
        needed = [waiting.pop(index) for index in group]
        others = size_of(waiting.values())
        if size_of(needed) > room - min(others, room // 8):
            # These are cut in any case, so the others may have up to half.
            needed = _squeezed(needed, room - min(others, room // 2))
        kept.update(zip(group, needed, strict=True))
        room -= size_of(needed)
    older = list(waiting.values())
    dropped = len(older) - _how_many_fit(older, room)
    if dropped:
        count = len(flatten(older[:dropped]))
        note = wording.note(f"{count:,} earlier messages are left out for lack of room.")
        kept[list(waiting)[dropped - 1]] = Block(older[dropped - 1].seq, note)
    shortened = _cut_evenly(older[dropped:], room, SHORTEST_OLDER)
    kept.update(zip(list(waiting)[dropped:], shortened, strict=True))
    return [kept[index] for index in sorted(kept)]


def shorten(text: str, length: int) -> str:
    """The start and the end of `text`, in about `length` characters with the note between them."""
    if len(text) <= length:
        return text
    half = max(length - len(wording.gap(len(text))), 2) // 2
    # The note stays on the last line of the start, so that quoted text stays quoted.
    start, end = text[:half].rstrip(), text[-half:]
    return start + wording.gap(len(text) - len(start) - len(end)) + end


def _how_many_fit(blocks: list[Block], room: int) -> int:
    """How many of the newest fit, if each is cut as far as it may be."""
    for count, block in enumerate(reversed(blocks)):
        room -= size_of(_cut([block], SHORTEST_OLDER))
        if room < 0:
            return count
    return len(blocks)


def _squeezed(blocks: list[Block], room: int) -> list[Block]:
    """Every one of `blocks`, in `room`. Calls that are too many to fit are told as one text."""
    if size_of(_cut(blocks, SHORTEST)) > room:
        blocks = [
            block._replace(messages=wording.traffic("You", block.messages))
            if block.messages[0].calls
            else block
            for block in blocks
        ]
    return _cut_evenly(blocks, room, SHORTEST)


def _cut_evenly(blocks: list[Block], room: int, shortest: int) -> list[Block]:
    """Cut the long parts to one length, the greatest at which all fit."""
    lengths = range(shortest, room + 1)
    too_long = bisect_left(lengths, True, key=lambda length: size_of(_cut(blocks, length)) > room)
    return _cut(blocks, shortest + max(too_long - 1, 0))


def _cut(blocks: list[Block], length: int) -> list[Block]:
    return [
        block._replace(messages=tuple(_cut_message(message, length) for message in block.messages))
        for block in blocks
    ]


def _cut_message(message: Message, length: int) -> Message:
    if size([message]) <= length:
        return message
    text = shorten(message.text, length)
    calls = tuple(_cut_call(call, length) for call in message.calls)
    files = tuple(file for file in message.attachments if _file_size(file) <= length)
    if missing := len(message.attachments) - len(files):
        text += f"\n[Attachments left out for lack of room: {missing}.]"
    # A provider's state holds the uncut words.
    intact = (text, calls) == (message.text, message.calls) and _state_size(message) <= length
    native = message.native if intact else None
    return replace(message, text=text, calls=calls, attachments=files, native=native)


def _cut_call(call: ToolCall, length: int) -> ToolCall:
    """Arguments must stay a JSON object, so cut ones become a text inside one."""
    if len(call.arguments) <= length:
        return call
    arguments = to_json({"shortened": shorten(call.arguments, length)}).decode()
    return replace(call, arguments=arguments) if len(arguments) < len(call.arguments) else call


def _state_size(message: Message) -> int:
    return len(to_json(message.native.data)) if message.native else 0


def _file_size(file: Attachment) -> int:
    if file.media_type.startswith("image/"):
        return IMAGE
    if file.media_type.startswith("text/") and file.url.startswith("data:"):
        return len(file.url)
    return max(len(file.url) // DOCUMENT_BYTES_PER_CHARACTER, IMAGE)
