"""Takes the tables from version 1 to version 2, within the caller's one transaction.

A version-1 process reads the version only when it connects, so one that is still running must be
stopped by its own statements. All its writes begin at `batonpass_writers`, and all its reads of a
log name the column `events`. Both are renamed here.
"""

import re

from batonpass.core.errors import StoreError
from batonpass.stores.history_index import blank_mark, is_claimed, marks_in
from batonpass.stores.protocol import INDEX_PREFIX
from batonpass.stores.sql import history_index, tables
from batonpass.stores.sql.schema import ADDED_COLUMNS, ADDED_IN_VERSION_2
from batonpass.stores.sql.tables import Session
from batonpass.stores.summary import summarise, words_of

INDEX_LOG = re.compile(f"{INDEX_PREFIX}([0-9a-f]{{64}})")
CHANGES = (
    # This comes first, because on PostgreSQL it waits for the writes that are under way.
    "ALTER TABLE batonpass_writers RENAME TO batonpass_leases",
    "DELETE FROM batonpass_leases",
    "ALTER TABLE batonpass_conversations RENAME COLUMN events TO last_seq",
    *(f"ALTER TABLE batonpass_conversations ADD COLUMN {column}" for column in ADDED_COLUMNS),
    "ALTER TABLE batonpass_events ADD COLUMN words TEXT",
    "UPDATE batonpass_conversations SET last_at = updated",
    "DROP TABLE IF EXISTS batonpass_format",
    *ADDED_IN_VERSION_2,
)


def migrate(db: Session, compact: str) -> None:
    for statement in CHANGES:
        db.execute(statement.format(compact=compact))
    for (id,) in list(db.execute("SELECT id FROM batonpass_conversations")):
        if not isinstance(id, str):  # SQLite lets a damaged row hold any type.
            continue
        _bind_checksums(db, id)
        if index_log := INDEX_LOG.fullmatch(id):
            _move_index_log(db, id, index_log[1])
        else:
            _fill_summary(db, id)


def _bind_checksums(db: Session, id: str) -> None:
    """The new checksum is made from the old one, not from the text, so a wrong one stays wrong.

    The ranges leave out only damaged rows, whose product could overflow.
    """
    db.execute(
        "UPDATE batonpass_events SET checksum = checksum * (? + seq) WHERE conversation = ? "
        f"AND checksum BETWEEN 0 AND {2**32 - 1} AND seq BETWEEN 1 AND {2**30}",
        (tables.salt(id), id),
    )


def _fill_summary(db: Session, id: str) -> None:
    try:
        log = tables.read(db, id, 0)
    except StoreError:
        return  # The damage is reported to whoever opens this conversation.
    if log:
        summary = summarise(log)
        db.execute(
            "UPDATE batonpass_conversations "
            "SET status = ?, owner = ?, title = ?, approval_expires = ? WHERE id = ?",
            (summary.status, summary.owner, summary.title, summary.approval_expires, id),
        )
        db.executemany(
            "UPDATE batonpass_events SET words = ? WHERE conversation = ? AND seq = ?",
            [(words, id, event.seq) for event in log if (words := words_of(event))],
        )


def _move_index_log(db: Session, id: str, fingerprint: str) -> None:
    try:
        log = tables.read(db, id, 0)
        marks, claimed = marks_in(log), is_claimed(log)
    except (StoreError, ValueError):
        marks, claimed = [blank_mark()], True  # Some log produced this history, but which is lost.
    for mark in marks:
        history_index.add(db, fingerprint, mark)
    if claimed:
        history_index.claim(db, fingerprint, "version 1")
    tables.remove_log(db, id)
