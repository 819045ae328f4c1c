"""Repeats a refused request without the part that the endpoint will not take.

Whatever is in the history goes with every later request, so one part that is refused would end
the conversation for good.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from batonpass.core.log.records import Attachment
from batonpass.core.messages import Message, Reply, Request
from batonpass.models.attachments import note
from batonpass.models.errors import (
    ContextOverflow,
    EndpointError,
    ModelRefused,
    StateRejected,
)
from batonpass.models.message_cache import MessageCache

Send: TypeAlias = Callable[[Request], Awaitable[Reply]]

# How many attachments are left out one at a time, before several are left out together.
_TRIED_ALONE = 4
_ABOUT_A_FILE = re.compile(r"\b(images?|image_url|vision|multi-?modal|file input|audio)\b", re.I)

logger = logging.getLogger("batonpass.models")


class Concessions:
    """What one model has learnt to leave out. `origin` marks that model's opaque state."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._plainer: MessageCache[Message] = MessageCache()

    async def ask(self, request: Request, send: Send) -> Reply:
        """The reply that `send` gives to `request`, or to as much of it as is accepted."""
        try:
            return await self._ask_without(request, (), send)
        except EndpointError as error:
            if not _may_be_a_file(error):
                raise
            first = error
        # Errors seldom say which file is at fault, but a request that is refused costs nothing.
        for files in _suspects(self._accepted(request.messages)):
            try:
                reply = await self._ask_without(request, files, send)
            except EndpointError as error:
                if not _may_be_a_file(error):
                    raise
                continue
            names = ", ".join(repr(file.name) for file in files)
            logger.warning("The endpoint refused a request with %s; a note stands in.", names)
            for message in request.messages:
                if message.attachments:
                    self._remember(message, _noted(self._plainer.get(message) or message, files))
            return reply
        raise first

    async def _ask_without(
        self, request: Request, files: Sequence[Attachment], send: Send
    ) -> Reply:
        try:
            return await send(self._reduced(request, files))
        except StateRejected as error:
            if error.began or not self._drop_state(request):
                raise
        return await send(self._reduced(request, files))

    def _reduced(self, request: Request, files: Sequence[Attachment]) -> Request:
        messages = self._accepted(request.messages)
        if files:
            messages = [_noted(message, files) for message in messages]
        return request if messages is request.messages else replace(request, messages=messages)

    def _accepted(self, messages: Sequence[Message]) -> Sequence[Message]:
        if not self._plainer:
            return messages
        return [self._plainer.get(message) or message for message in messages]

    def _drop_state(self, request: Request) -> bool:
        """Stop sending these messages' opaque state. False if none was being sent."""
        dropped = False
        for message, sent in zip(request.messages, self._accepted(request.messages), strict=True):
            if sent.native and sent.native.origin == self._origin:
                self._remember(message, replace(sent, native=None))
                dropped = True
        return dropped

    def _remember(self, message: Message, plainer: Message) -> None:
        if plainer is not message:
            self._plainer.put(message, plainer)


def _may_be_a_file(error: EndpointError) -> bool:
    if error.began:
        return False
    if error.status in (404, 500):
        # OpenRouter and self-hosted servers say it this way when a model has no eyes.
        return bool(_ABOUT_A_FILE.search(str(error)))
    if isinstance(error, ContextOverflow):
        return True
    return type(error) in (EndpointError, ModelRefused) and error.status in (400, 413, 415, 422)


def _suspects(messages: Sequence[Message]) -> Iterator[list[Attachment]]:
    """Groups of attachments to try leaving out, the smallest loss first."""
    holders = [message for message in reversed(messages) if message.attachments]
    files = [file for message in holders for file in message.attachments]
    kinds = list(dict.fromkeys(file.media_type for file in files))
    groups = [
        *([file] for file in files[:_TRIED_ALONE]),
        *([file for file in files if file.media_type == kind] for kind in kinds[:_TRIED_ALONE]),
        [file for message in holders[1:] for file in message.attachments],
        files,
    ]
    groups.sort(key=len)
    for place, group in enumerate(groups):
        if group and group not in groups[:place]:
            yield group


def _noted(message: Message, files: Sequence[Attachment]) -> Message:
    """`message`, with a note in place of any of `files`."""
    notes = [note(file) for file in message.attachments if file in files]
    if not notes:
        return message
    kept = tuple(file for file in message.attachments if file not in files)
    return replace(message, text="\n\n".join([message.text, *notes]).strip(), attachments=kept)
