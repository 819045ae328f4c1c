"""Logs in a SQLite file, shared by the processes of one machine."""

import os
from pathlib import Path

from batonpass.core.errors import StoreError
from batonpass.stores.sql.jobs import Job
from batonpass.stores.sql.store import LEASE_SECONDS, SQLStore
from batonpass.stores.sql.worker import Worker


class SQLiteStore(SQLStore):
    """Keeps conversations in a file on a local disk, which is opened on first use.

    Any number of threads, event loops and processes may share it. Every step is flushed to disk
    before the turn goes on.

    Args:
        path: The file. One that is not a batonpass store is refused and left as it is.
        create: Whether to make the file if it is missing or empty.
        upgrade: Whether to migrate a store of an earlier release. If not, it is refused.
        lease_seconds: How long the hold of a dead or paused process lasts.
        timeout: How many seconds to wait while another process has the file locked.
    """

    _needed_workers = 2

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        create: bool = True,
        upgrade: bool = True,
        lease_seconds: float = LEASE_SECONDS,
        timeout: float = 30.0,
    ) -> None:
        name = os.fspath(path)
        if name in ("", ":memory:") or "://" in name or "\0" in name:
            # The name is left out, as a URL may hold a password.
            raise StoreError(
                "SQLiteStore needs the path of a file, such as 'desk.db'. "
                "For a URL use PostgresStore, and for no file use MemoryStore."
            )
        self.path = Path(os.path.expanduser(name)).absolute()
        self._create, self._upgrade = create, upgrade
        super().__init__(lease_seconds, timeout)

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    async def delete(self, conversation: str) -> bool:
        """Remove a conversation, after any running turn, and erase its text from the files.

        Returns whether it existed.
        """
        from batonpass.stores.sql.sqlite_file import empty_wal, rewrite_if_small

        existed = await super().delete(conversation)
        # Even if it is gone, since an earlier delete may have got no further than this.
        try:
            await self._writer.run(Job(rewrite_if_small))
            await self._writer.run(Job(empty_wal))
        except StoreError as error:
            raise StoreError(
                "The conversation is deleted, but its text is still in the store's files. "
                f"{error} Then delete it again."
            ) from error
        return existed

    def _new_workers(self) -> list[Worker]:
        from batonpass.stores.sql.sqlite_file import SQLiteFile

        jobs = ("writes", "long reads", "searches")
        files = [SQLiteFile(self.path, self._create, self._upgrade) for _ in jobs]
        return [Worker(file, self._timeout) for file in files]
