"""Slow reads, outside locks, a frozen server and a pooler: who waits, and who must not."""

import random
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from functools import partial

import anyio
import pytest

from batonpass import (
    Agent,
    ConversationBusy,
    FunctionModel,
    PostgresStore,
    Runner,
    SQLiteStore,
    StoreError,
    UserMessage,
    call,
)
from batonpass.stores.sql import tables

psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
pytestmark = pytest.mark.anyio

# Far above one timeout, and far below what the callers' timeouts add up to.
TIMEOUT, CALLERS, PATIENCE = 1, 20, 8


@pytest.fixture
def anyio_backend():
    return "asyncio"


def payer(store, in_tool=anyio.lowlevel.checkpoint):
    async def pay() -> str:
        await in_tool()
        return "Paid."

    def respond(request):
        return request.messages[-1].text if request.messages[-1].role == "tool" else call("pay")

    return Runner(Agent("desk", tools=[pay]), model=FunctionModel(respond), store=store)


def hold(store, id, wait=30):
    return store.hold(id, wait=wait, on_cancel=lambda: None)


async def test_long_reads_hold_up_no_turn_and_no_renewal(open_store, monkeypatch):
    store, reading, may_end, decode = (
        open_store(lease_seconds=1),
        threading.Event(),
        threading.Event(),
        tables.decode,
    )
    log = [UserMessage(seq=n, turn=1, agent="a", frame=1, at=1, text="") for n in range(1, 500)]
    async with hold(store, "long") as lease:
        await lease.append(log)

    def slow_decode(line):
        reading.set()
        may_end.wait(60)
        return decode(line)

    async def read():
        assert await store.read("long") == log

    async def outlast_the_lease():
        with pytest.raises(ConversationBusy):
            async with hold(open_store(), "c", wait=1.5):
                pass

    monkeypatch.setattr(tables, "decode", slow_decode)
    async with anyio.create_task_group() as tasks:
        for _ in range(30):
            tasks.start_soon(read)
        try:
            assert await anyio.to_thread.run_sync(reading.wait, 60)
            with anyio.fail_after(30):
                result = await payer(store, outlast_the_lease).run("Pay.", conversation="c")
        finally:
            may_end.set()
    assert result.reply == "Paid."


async def test_a_lock_that_outlasts_the_lease_loses_no_result(tmp_path):
    async def lock_the_file():
        db.execute("BEGIN IMMEDIATE")
        threading.Timer(0.6, db.rollback).start()

    path = tmp_path / "desk.db"
    with closing(sqlite3.connect(path, check_same_thread=False)) as db:
        runner = payer(SQLiteStore(path, lease_seconds=0.2), lock_the_file)
        assert (await runner.run("Pay.")).reply == "Paid."


async def assert_all_fail_in_time(calls, message):
    async def fails(work):
        with pytest.raises(StoreError, match=message):
            await work()

    with anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as tasks:
            for work in calls:
                tasks.start_soon(fails, work)
                await anyio.sleep(0.002)


def writes(store):
    return [lambda: payer(store).run("Pay.")] * CALLERS + [lambda: store.delete("c")]


def reads(store):
    return [lambda: store.read("c"), store.conversations] * CALLERS


@contextmanager
def locked(url, table):
    with psycopg.connect(url) as db:
        db.execute(f"LOCK TABLE {table}")
        yield


async def test_a_locked_file_fails_every_write_in_time_and_still_gives_its_logs(tmp_path):
    store = SQLiteStore(tmp_path / "desk.db", timeout=TIMEOUT)
    result = await payer(store).run("Pay.", conversation="c")
    with locked_file(store.path):
        await assert_all_fail_in_time(writes(store), "stays locked")
        assert await store.read("c") == list(result.events)
    assert (await payer(store).run("Pay.")).reply == "Paid."


@contextmanager
def locked_file(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def read_only(postgres):
    def switch(value):
        postgres.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        postgres.execute("SELECT pg_reload_conf()")
        while postgres.execute("SHOW default_transaction_read_only") != [(value,)]:
            time.sleep(0.01)

    switch("on")
    try:
        yield
    finally:
        switch("off")


@pytest.fixture(params=["locked file", "locked tables", "failover"])
def unwritable(request, tmp_path):
    """What opens a store, and a context in which its database can be read but not written."""
    if request.param == "locked file":
        return partial(SQLiteStore, tmp_path / "desk.db"), locked_file(tmp_path / "desk.db")
    url = request.getfixturevalue("postgres_url")
    if request.param == "failover":
        return partial(PostgresStore, url), read_only(request.getfixturevalue("postgres"))
    both = "batonpass_leases, batonpass_events IN EXCLUSIVE MODE"
    return partial(PostgresStore, url), locked(url, both)


async def test_a_read_does_not_wait_behind_a_turn_that_cannot_begin(unwritable):
    open_store, refusing_writes = unwritable
    store = open_store(timeout=600)
    result = await payer(store).run("Pay.", conversation="c")
    async with anyio.create_task_group() as tasks:
        with refusing_writes:
            tasks.start_soon(partial(payer(store).run, "Pay.", conversation="c"))
            await anyio.sleep(0.2)
            with anyio.fail_after(30):
                assert await store.read("c") == list(result.events)
    assert (await payer(store).state("c")).turns == 2
    await store.aclose()


async def test_a_read_behind_a_write_that_fails_gives_the_log(unwritable):
    async def append():
        with pytest.raises(StoreError, match=r"locked|lock timeout|read-only"):
            await lease.append([second])

    async def read():
        assert await store.read("c") == [first]

    open_store, refusing_writes = unwritable
    store = open_store(timeout=TIMEOUT, lease_seconds=60)
    first, second = (UserMessage(seq=n, turn=1, agent="a", frame=1, at=1, text="") for n in (1, 2))
    async with hold(store, "c") as lease:
        await lease.append([first])
        with refusing_writes:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(append)
                tasks.start_soon(read)
    await store.aclose()


async def test_a_frozen_server_fails_every_call_in_time(postgres, postgres_url):
    used, unused = (PostgresStore(postgres_url, timeout=TIMEOUT, connections=3) for _ in range(2))
    result = await payer(used).run("Pay.", conversation="c")
    with postgres.frozen():
        calls = [work for store in (used, unused) for work in writes(store) + reads(store)]
        await assert_all_fail_in_time([*calls, lambda: used.cancel("c")], "cannot be reached")
        with anyio.fail_after(PATIENCE):
            await used.aclose()
    for store in (used, unused):
        assert await once_it_works(store.read, "c") == list(result.events)


async def once_it_works(work, *arguments):
    with anyio.fail_after(60):
        while True:
            try:
                return await work(*arguments)
            except StoreError:
                await anyio.sleep(0.05)


async def test_a_server_that_freezes_in_a_tool_fails_the_turn_and_repeats_nothing(
    postgres, postgres_url
):
    freezing, runs = postgres.frozen(), []

    async def freeze():
        runs.append(freezing.__enter__())

    runner = payer(PostgresStore(postgres_url, timeout=TIMEOUT, lease_seconds=1), freeze)

    async def send():
        return await runner.run("Pay.", conversation="c", message_id="m")

    try:
        await assert_all_fail_in_time([send], "no answer")
    finally:
        freezing.__exit__(None, None, None)
    result = await once_it_works(send)
    [finished] = [event for event in result.events if event.type == "tool_finished"]
    assert finished.status == "unknown" and result.reply != "Paid."
    assert len(runs) == 1


async def test_a_locked_table_fails_every_call_in_time_and_leaves_no_waiter(postgres, postgres_url):
    store = PostgresStore(postgres_url, timeout=TIMEOUT, connections=3)
    await payer(store).run("Pay.", conversation="c")
    with locked(postgres_url, "batonpass_conversations"):
        await assert_all_fail_in_time(writes(store) + reads(store), "lock timeout|no answer")
        with anyio.fail_after(PATIENCE):
            while postgres.execute("SELECT 1 FROM pg_locks WHERE NOT granted"):
                await anyio.sleep(0.05)
    assert (await payer(store).run("Pay.")).reply == "Paid."


async def test_turns_work_behind_pgbouncer_in_transaction_mode(postgres):
    async def converse(runner, id):
        for _ in range(2):
            assert (await runner.run("Pay.", conversation=id)).reply == "Paid."

    with postgres.behind_pgbouncer() as url:
        runners = [payer(PostgresStore(url)) for _ in range(2)]
        async with anyio.create_task_group() as tasks:
            for n in range(10):
                tasks.start_soon(converse, runners[n % 2], f"c{n // 2}")
        assert [(await runners[0].state(f"c{n}")).turns for n in range(5)] == [4] * 5
        assert await runners[1].store.delete("c0")
        for runner in runners:
            await runner.aclose()


async def test_an_idle_store_keeps_none_of_pgbouncers_servers(postgres, monkeypatch):
    """The pauses let each answer arrive before psycopg has sent all that ends a pipeline."""
    from batonpass.stores.sql.postgres_connection import Connection

    def now_and_then_slow(steps):
        try:
            awaited = next(steps)
            while True:
                ready = yield awaited
                time.sleep(pauses.choice([0, 0.003]))
                awaited = steps.send(ready)
        except StopIteration as end:
            return end.value

    pauses, watched = random.Random(1), Connection._watched
    monkeypatch.setattr(Connection, "_watched", lambda db, s: watched(db, now_and_then_slow(s)))
    with postgres.behind_pgbouncer() as url:
        # There are two servers, so a third store would get none.
        stores = [PostgresStore(url, timeout=5) for _ in range(4)]
        for store in stores:
            assert (await payer(store).run("Pay.", conversation="c")).reply == "Paid."
            assert await store.read("c")
        for store in stores:
            await store.aclose()
