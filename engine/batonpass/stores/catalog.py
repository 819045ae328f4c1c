"""What is known of a store's conversations besides their logs: who, how they stand, and when.

A built-in store has its own, with indexes, as `_catalog`. `Catalog` itself reads every log,
so it works for any store.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, cast, get_args

from batonpass.core.errors import CommandRefused, ConversationBusy, StoreError, suggest
from batonpass.core.log.events import Event, TurnStatus
from batonpass.core.text import clean, is_name
from batonpass.stores.protocol import INDEX_PREFIX, Store
from batonpass.stores.summary import Summary, folded, summarise, words_of

RowStatus: TypeAlias = Literal[TurnStatus, "running", "crashed", "damaged"]
STATUSES: tuple[RowStatus, ...] = get_args(RowStatus)
MAX_TEXT = 1000
DAMAGED = Summary("damaged", owner=None, title=None, approval_expires=None)


@dataclass(frozen=True, slots=True)
class ConversationRow:
    """One conversation in the list that `Runner.conversations` gives."""

    id: str
    """The conversation's id."""
    status: RowStatus
    """How its last turn ended. An open turn is `running`, or `crashed` if no process plays it."""
    owner: str | None
    """The agent or person who gets the next message. None only if the log is `damaged`."""
    user: str | None
    """The user to whom it is bound."""
    title: str | None
    """The start of its first message."""
    updated: float
    """The Unix time of its last event. While a turn is open, it may be that of an earlier one."""
    events: int
    """How many events its log holds."""


@dataclass(frozen=True, slots=True)
class Query:
    """A conversation must meet every condition that is not None."""

    user: str | None = None
    status: str | None = None
    owner: str | None = None
    text: str | None = None
    limit: int | None = None
    before: tuple[float, str] | None = None
    """The `updated` and `id` of the last row of the page before."""
    copy_of: str | None = None
    expired_by: float | None = None
    """A time by which a pending approval has expired."""
    id_end: str | None = None
    """How the id ends, which is the reference that a `/v1` client is given."""

    def __post_init__(self) -> None:
        for what, name in (("user", self.user), ("owner", self.owner)):
            if name is not None and not is_name(name):
                raise CommandRefused(f"The {what} to look for must be a name, not {name!r:.80}.")
        if self.status is not None and self.status not in STATUSES:
            raise CommandRefused(
                f"{self.status!r:.80} is no status. {suggest(self.status, STATUSES)}"
            )
        text = self.text or ""
        if not isinstance(text, str) or len(text) > MAX_TEXT or clean(text) != text:
            raise CommandRefused(f"Search for valid text of at most {MAX_TEXT:,} characters.")
        if self.limit is not None and not (isinstance(self.limit, int) and self.limit >= 0):
            raise CommandRefused(f"limit must be a whole number, or None, not {self.limit!r}.")

    def matches(self, row: ConversationRow, summary: Summary, log: Iterable[Event]) -> bool:
        expires = summary.approval_expires
        return (
            self.user in (None, row.user)
            and self.status in (None, row.status)
            and self.owner in (None, row.owner)
            and row.id.endswith(self.id_end or "")
            and self.copy_of in (None, summary.copy_of)
            and (self.before is None or (row.updated, row.id) < self.before)
            and (self.expired_by is None or (expires is not None and expires <= self.expired_by))
            and (not self.text or _has_text(row.id, log, self.text))
        )


def catalog(store: Store) -> "Catalog":
    own = getattr(store, "_catalog", None)
    return own if isinstance(own, Catalog) else Catalog(store)


def row_of(
    id: str, summary: Summary, updated: float, events: int, crashed: bool
) -> ConversationRow:
    status = "crashed" if crashed else cast(RowStatus, summary.status)
    return ConversationRow(id, status, summary.owner, summary.user, summary.title, updated, events)


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def find(self, query: Query) -> list[ConversationRow]:
        """The rows that match, the most recently updated first."""
        listed = await self._store.conversations()
        found: list[ConversationRow] = []
        for info in sorted(listed, key=lambda info: (info.updated, info.id), reverse=True):
            if len(found) == query.limit:
                break
            if info.id.startswith(INDEX_PREFIX):
                continue
            try:
                log = await self._store.read(info.id)
            except StoreError:  # One damaged log must not hide the others.
                log, summary = (), DAMAGED
            else:
                if not log:
                    continue
                summary = summarise(log)
            row = row_of(
                info.id, summary, info.updated, info.events, await self._crashed(info.id, log)
            )
            if query.matches(row, summary, log):
                found.append(row)
        return found

    async def row(self, id: str) -> ConversationRow | None:
        if log := await self._store.read(id):
            return row_of(id, summarise(log), log[-1].at, len(log), await self._crashed(id, log))
        return None

    async def counts(self, statuses: Iterable[str]) -> dict[str, int]:
        return {status: len(await self.find(Query(status=status))) for status in statuses}

    async def was_deleted(self, id: str, message_id: str) -> bool:
        """Whether a turn with `message_id` was in the conversation when that was deleted."""
        return False

    async def cancelled_seq(self, id: str) -> int:
        """How long the log was when an open turn was last told to cancel, or 0.

        The process that was told may already have been dead.
        """
        return 0

    async def _crashed(self, id: str, log: Sequence[Event]) -> bool:
        if not log or log[-1].type == "turn_ended":
            return False
        try:
            async with self._store.hold(id, wait=0, on_cancel=lambda: None) as lease:
                return lease.head[0] == len(log)
        except ConversationBusy:
            return False


def _has_text(id: str, log: Iterable[Event], text: str) -> bool:
    wanted = folded(text)
    return folded(id).startswith(wanted) or any(wanted in (words_of(e) or "") for e in log)
