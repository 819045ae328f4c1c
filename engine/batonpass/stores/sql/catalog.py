"""The catalog of a SQL store, read from `batonpass_conversations` through its indexes."""

import re
from collections.abc import Callable, Iterable

from batonpass.stores.catalog import Catalog, ConversationRow, Query
from batonpass.stores.sql import tables
from batonpass.stores.sql.jobs import Job
from batonpass.stores.sql.tables import MAX_INTEGER, Session
from batonpass.stores.sql.worker import Worker
from batonpass.stores.summary import folded

HELD = "id IN (SELECT conversation FROM batonpass_leases WHERE expires > unix_now())"
SELECT = (
    "SELECT id, CASE WHEN status IS NULL THEN 'damaged' WHEN status <> 'running' THEN status "
    "WHEN EXISTS (SELECT 1 FROM batonpass_leases WHERE conversation = id AND expires > unix_now()) "
    "THEN 'running' ELSE 'crashed' END, owner, user_id, title, updated, last_seq "
    "FROM batonpass_conversations"
)
HAS_TEXT = (
    "(lower(id) LIKE ? ESCAPE '!' OR id LIKE ? ESCAPE '!' OR EXISTS "
    "(SELECT 1 FROM batonpass_events WHERE conversation = id AND words LIKE ? ESCAPE '!'))"
)


class SQLCatalog(Catalog):
    def __init__(self, worker_for: Callable[[str], Worker], long_reader: Worker) -> None:
        self._worker_for = worker_for
        self._long_reader = long_reader

    async def find(self, query: Query) -> list[ConversationRow]:
        rows = await self._long_reader.run(Job(lambda db: list(db.execute(*statement(query)))))
        return [ConversationRow(*row) for row in rows]

    async def row(self, id: str) -> ConversationRow | None:
        job = Job(lambda db: list(db.execute(f"{SELECT} WHERE id = ?", (id,))))
        rows = await self._worker_for(id).run(job)
        return ConversationRow(*rows[0]) if rows else None

    async def counts(self, statuses: Iterable[str]) -> dict[str, int]:
        wanted = list(statuses)
        return await self._long_reader.run(Job(lambda db: {s: _count(db, s) for s in wanted}))

    async def was_deleted(self, id: str, message_id: str) -> bool:
        job = Job(lambda db: tables.was_deleted(db, id, message_id))
        return await self._worker_for(id).run(job)

    async def cancelled_seq(self, id: str) -> int:
        return await self._worker_for(id).run(Job(lambda db: tables.cancelled_seq(db, id)))


def statement(query: Query) -> tuple[str, list[object]]:
    where, values = _where(query)
    limit = MAX_INTEGER if query.limit is None else min(query.limit, MAX_INTEGER)
    # These are few, so sorting them beats walking the index of all times, which `+ 0` rules out.
    order = "updated" if query.copy_of is None and query.expired_by is None else "updated + 0"
    return f"{SELECT} WHERE {where} ORDER BY {order} DESC, id DESC LIMIT ?", [*values, limit]


def _count(db: Session, status: str) -> int:
    where, values = _where(Query(status=status))
    [(count,)] = db.execute(f"SELECT count(*) FROM batonpass_conversations WHERE {where}", values)
    return int(count)


def _where(query: Query) -> tuple[str, list[object]]:
    conditions: list[str] = []
    values: list[object] = []

    def require(condition: str, *given: object) -> None:
        if None not in given:
            conditions.append(condition)
            values.extend(given)

    # A user has few conversations, so the other columns are kept from using their own indexes.
    status, owner = ("status || ''", "owner || ''") if query.user else ("status", "owner")
    require("user_id = ?", query.user)
    require(f"{owner} = ?", query.owner)
    require("copy_of = ?", query.copy_of)
    require("approval_expires <= ?", query.expired_by)
    if query.status == "damaged":
        require(f"{status} IS NULL")
    elif query.status in ("running", "crashed"):
        require(f"{status} = 'running' AND {'' if query.status == 'running' else 'NOT '}{HELD}")
    else:
        require(f"{status} = ?", query.status)
    if query.id_end:
        require("id LIKE ? ESCAPE '!'", f"%{_literal(query.id_end)}")
    if query.before:
        require("(updated, id) < (?, ?)", *query.before)
    if query.text:
        wanted, as_typed = _literal(folded(query.text)), _literal(query.text.replace("\0", " "))
        require(HAS_TEXT, f"{wanted}%", f"{as_typed}%", f"%{wanted}%")
    return " AND ".join(conditions) or "TRUE", values


def _literal(text: str) -> str:
    """`text` in a pattern for LIKE."""
    return re.sub(r"[!%_]", r"!\g<0>", text)
