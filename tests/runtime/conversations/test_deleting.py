import sqlite3
from contextlib import closing

import pytest

from batonpass import CommandRefused, SQLiteStore, StoreError
from batonpass.stores.sql import sqlite_file
from tests.support.operating import Plain, Shop, store  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def copy(runner, source, id, user):
    first, *rest = await runner.events(source)
    async with runner.store.hold(id, wait=1, on_cancel=lambda: None) as lease:
        await lease.append([first.model_copy(update={"copy_of": source, "user": user}), *rest])


async def test_delete_takes_the_same_users_copies_and_their_copies(store):  # noqa: F811
    runner = Shop(store).runner
    await runner.run("secret", conversation="c", user="u1")
    await runner.run("other", conversation="kept", user="u1")
    await copy(runner, "c", "copy", "u1")
    await copy(runner, "copy", "copy of copy", "u1")
    await copy(runner, "c", "theirs", "u2")
    assert await runner.delete("c") and not await runner.delete("c")
    assert {row.id for row in await runner.conversations()} == {"kept", "theirs"}
    assert await runner.conversations(user="u1", text="secret") == []


async def test_no_cache_or_retry_brings_a_conversation_back(store):  # noqa: F811
    shop = Shop(store)
    runner, other = shop.runner, shop.runner.replace()
    await runner.run("pay secret", conversation="c", message_id="m1", user="u1")
    await other.delete("c")
    assert (await runner.state("c")).turns == 0
    with pytest.raises(CommandRefused, match="was deleted"):
        await runner.run("pay secret", conversation="c", message_id="m1", user="u1")
    fresh = await runner.run("hi", conversation="c", user="u2")
    assert await runner.events("c") == list(fresh.events) and len(shop.ran) == 1


def files_with(text, folder):
    return [file.name for file in folder.iterdir() if text in file.read_bytes()]


def leave_titles_in_unused_space(path):
    """As a row that moves between pages can."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("CREATE TABLE copied AS SELECT title FROM batonpass_conversations")
        db.execute("DROP TABLE copied")


async def test_no_text_is_left_in_sqlites_files(tmp_path):
    runner = Shop(SQLiteStore(tmp_path / "shop.db")).runner
    await runner.run("hi from xyzzy" * 1000, conversation="c", message_id="m1")
    await runner.run("hi from plugh", conversation="kept")
    leave_titles_in_unused_space(tmp_path / "shop.db")
    await runner.delete("c")
    assert (files_with(b"xyzzy", tmp_path), files_with(b"plugh", tmp_path)) == ([], ["shop.db"])
    await runner.aclose()


async def test_a_delete_says_so_if_a_writer_keeps_the_text_in_sqlites_files(tmp_path, monkeypatch):
    def locked_first(connection):
        if not db.in_transaction:
            db.execute("BEGIN IMMEDIATE")
        rewrite(connection)

    runner = Shop(SQLiteStore(tmp_path / "shop.db", timeout=0.3)).runner
    await runner.run("hi from xyzzy", conversation="c")
    leave_titles_in_unused_space(tmp_path / "shop.db")
    rewrite = sqlite_file.rewrite_if_small
    monkeypatch.setattr(sqlite_file, "rewrite_if_small", locked_first)
    with (
        closing(sqlite3.connect(tmp_path / "shop.db", check_same_thread=False)) as db,
        pytest.raises(StoreError, match=r"its text is still in the store's files.*locked"),
    ):
        await runner.delete("c")
    monkeypatch.undo()
    assert not await runner.delete("c")
    assert files_with(b"xyzzy", tmp_path) == []
    await runner.aclose()


async def test_a_delete_says_so_if_a_reader_keeps_the_text_in_sqlites_files(tmp_path):
    runner = Shop(SQLiteStore(tmp_path / "shop.db", timeout=0.3)).runner
    await runner.run("hi from xyzzy", conversation="c")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.execute("BEGIN")
        db.execute("SELECT * FROM batonpass_events").fetchall()
        with pytest.raises(StoreError, match="its text is still in the store's files"):
            await runner.delete("c")
    assert not await runner.delete("c")
    assert files_with(b"xyzzy", tmp_path) == []
    await runner.aclose()
