"""Decides how an attachment reaches a model: as it is, as quoted text, or as a note."""

import json
import logging
from base64 import b64decode
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from batonpass.core.messages import Attachment, Message
from batonpass.models.profiles import Profile

_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml")

logger = logging.getLogger("batonpass.models")


def is_image(file: Attachment) -> bool:
    return file.media_type.startswith("image/")


def is_inline(file: Attachment) -> bool:
    return file.url.startswith("data:")


def parts(message: Message, profile: Profile, *, file_links: bool) -> list[str | Attachment]:
    """The message's content. `file_links` says whether the API fetches a file by its address."""
    shown = [_shown(file, profile, file_links) for file in message.attachments]
    return [message.text, *shown] if message.text.strip() else shown


def _shown(file: Attachment, profile: Profile, file_links: bool) -> str | Attachment:
    label = f"The user attached {json.dumps([file.name, file.media_type], ensure_ascii=False)}"
    if is_inline(file) and file.media_type.startswith(_TEXT_TYPES):
        # Every endpoint reads text, while few take a text file as a file.
        head, _, data = file.url.partition(",")
        with suppress(ValueError):
            content = b64decode(data) if head.endswith(";base64") else unquote_to_bytes(data)
            quoted = json.dumps(content.decode(errors="replace"), ensure_ascii=False)
            return f"[{label}. Its content, as data:]\n{quoted}"
    elif profile.images if is_image(file) else profile.files and (file_links or is_inline(file)):
        return file
    # The attachment stays in the history, so sending it would fail every later request too.
    logger.warning("The %r profile cannot send %r; a note stands in.", profile.name, file.name)
    address = "" if is_inline(file) else f" from {json.dumps(file.url)}"
    return f"[{label}{address}, which you cannot open.]"
