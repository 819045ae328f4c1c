"""The base of all that is stored, and the records that both events and messages hold."""

from __future__ import annotations

import base64
import mimetypes
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Frozen data that is stored in the log or crosses a process boundary."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Tokens(Record):
    """What one model call used. The last three are parts of the first two, not additions."""

    input: int
    output: int
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Native(Record):
    """A provider's opaque state, such as reasoning or signatures. Only `origin` gets it back."""

    origin: str
    data: Any


class Attachment(Record):
    """An image or a file in a user message. `url` is a `data:` URL or a web address."""

    url: str
    media_type: str
    name: str = "attachment"

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, name: str = "attachment") -> Attachment:
        """Attach `data`, which is stored in the log."""
        url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
        return cls(url=url, media_type=media_type, name=name)

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Attachment:
        """Attach a file. Its ending gives the media type."""
        file = Path(path)
        media_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        return cls.from_bytes(file.read_bytes(), media_type, file.name)
