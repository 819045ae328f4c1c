"""From a history's fingerprint to the logs that have produced that history.

The index lives in the store, so it outlasts a restart and is shared between servers.
"""

import hashlib
from collections.abc import Sequence

from pydantic_core import to_json

from batonpass.server.openai.chat_request import Said
from batonpass.stores.history_index import Mark


def fingerprint(before: str, said: Said) -> str:
    """Whitespace is left out, because clients trim and rewrap what they send back."""
    words = "".join(said.text.split())
    files = [file.url for file in said.attachments]
    return hashlib.sha256(to_json([before, said.by_user, words, files])).hexdigest()


def tells_more(mark: Mark, marks: Sequence[Mark]) -> bool:
    """Whether adding `mark` could change an answer. A common greeting's marks soon cannot."""
    digests, owners = {each.digest for each in marks}, {each.owner for each in marks}
    if len(marks) < 2:
        return True
    first_other_digest = len(digests) == 1 and mark.digest not in digests
    first_other_owner = len(owners) == 1 and mark.owner not in owners
    return first_other_digest or first_other_owner
