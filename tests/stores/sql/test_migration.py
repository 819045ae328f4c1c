"""Stores that commit 582c9ca wrote open whole and go on, and that release can then do no harm."""

import io
import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import ExitStack, closing

import anyio
import pytest

from batonpass import Approve, GiveBack, Limits, MemoryStore, Resume, StoreError
from batonpass.stores import export_conversation, import_conversation
from batonpass.testing.invariants import violations
from tests.conftest import ROOT
from tests.fixtures.release_1 import FOLDER, IDS, chat, desk, open_store
from tests.stores import children
from tests.stores.children import child, exit_code, processes

psycopg = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
HISTORY = json.loads((FOLDER / "history.json").read_text())


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """The path or the URL of a store of version 1."""
    if request.param == "sqlite":
        return str(shutil.copy(FOLDER / "desk.sqlite", tmp_path))
    url = request.getfixturevalue("postgres_url")
    lines = (FOLDER / "postgres.sql").read_text(encoding="utf-8").splitlines()
    # Without psql's own commands, and into this test's schema.
    lines = [line for line in lines if not line.startswith("\\") and "search_path" not in line]
    sql(url, "\n".join(lines).replace("public.", ""))
    return url


def connect(place):
    if "://" in place:
        return psycopg.connect(place, autocommit=True)
    return sqlite3.connect(place, isolation_level=None)


def sql(place, statement):
    with closing(connect(place)) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


def contents(place):
    names = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if "://" in place:
        names = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    return {name: set(sql(place, f"SELECT * FROM {name}")) for (name,) in sql(place, names)}


def listed(place):
    store = open_store(place, create=False)
    rows = anyio.run(store.conversations)
    anyio.run(store.aclose)
    return rows


def assert_all_go_on(store):
    ran = []
    runner = desk(store, ran.append)
    [approval] = anyio.run(runner.state, "paused").approvals
    approved = runner.run_sync(Approve(approval.id), conversation="paused")
    assert approved.reply == "refund: result of refund"
    assert "unknown" in runner.run_sync(Resume(), conversation="crashed").reply
    answered = runner.run_sync("Oslo", conversation="asking")
    assert [(e.source, e.status) for e in answered.events if e.type == "returned"] == [
        ("courier", "ok")
    ]
    assert runner.run_sync("Anyone?", conversation="taken-over").status == "with_human"
    runner.run_sync(GiveBack(), conversation="taken-over")
    assert runner.run_sync("Back?", conversation="taken-over").reply == "Back?: nothing"
    assert ran == ["refund"]
    for id in IDS:
        assert violations(anyio.run(store.read, id), [], Limits()) == []


def test_every_line_is_kept_and_every_conversation_goes_on(place):
    lines = "SELECT event FROM batonpass_events WHERE conversation = '{}' ORDER BY seq"
    before = {id: [line for (line,) in sql(place, lines.format(id))] for id in IDS}
    store = open_store(place)
    for id in IDS:
        assert anyio.run(export_conversation, store, id).splitlines()[1:] == before[id]
    assert_all_go_on(store)


def test_exports_go_on():
    store = MemoryStore()
    for id in IDS:
        anyio.run(import_conversation, store, (FOLDER / f"{id}.jsonl").read_text(encoding="utf-8"))
    assert_all_go_on(store)


def test_a_chat_history_goes_on_and_is_regenerated(place):
    ran = []
    runner = desk(open_store(place), ran.append)
    assert anyio.run(chat, runner, HISTORY, "next")[-1]["content"] == "next: result of look_up"
    assert len(listed(place)) == len(IDS) + 1
    assert anyio.run(chat, runner, HISTORY[:2], "more") == HISTORY
    assert (ran, len(listed(place))) == ([], len(IDS) + 2)
    assert "v1-index:" not in repr(contents(place))


def test_the_summary_of_each_conversation_is_filled_in(place):
    listed(place)
    rows = sql(
        place,
        "SELECT id, status, owner, user_id, title, approval_expires IS NOT NULL "
        "FROM batonpass_conversations WHERE id NOT LIKE 'v1-%' ORDER BY id",
    )
    assert rows == [
        ("asking", "replied", "courier", None, "ship", False),
        ("crashed", "running", "front", None, "charge", False),
        ("paused", "paused", "billing", None, "refund", True),
        ("taken-over", "with_human", "operator", None, "Hello, 退款 please", False),
    ]


def test_each_append_keeps_the_summary(place):
    assert_all_go_on(open_store(place))
    desk(open_store(place)).run_sync("refund", conversation="new")
    rows = sql(
        place,
        "SELECT id, status, owner, title, approval_expires IS NOT NULL "
        "FROM batonpass_conversations WHERE id IN ('new', 'paused', 'taken-over') ORDER BY id",
    )
    assert rows == [
        ("new", "paused", "billing", "refund", True),
        ("paused", "replied", "billing", "refund", False),
        ("taken-over", "replied", "billing", "Hello, 退款 please", False),
    ]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE batonpass_events SET event = replace(event, 'ship', 'shop')",
        f"UPDATE batonpass_events SET checksum = {2**63 - 1}",
        f"UPDATE batonpass_events SET seq = {2**63 - 1}",
        "DELETE FROM batonpass_events",
    ],
)
def test_a_damaged_row_stays_damaged_and_blocks_nothing(place, damage):
    sql(place, f"{damage} WHERE conversation = 'asking' AND seq = 1")
    sql(place, "DELETE FROM batonpass_events WHERE conversation LIKE 'v1-index:%' AND seq = 2")
    store = open_store(place)
    with pytest.raises(StoreError, match="'asking' is damaged: event 1"):
        anyio.run(store.read, "asking")
    assert len(anyio.run(store.read, "paused")) == 8
    assert len(listed(place)) == len(IDS) + 1
    assert anyio.run(chat, desk(store), HISTORY[:2], "more")[-1]["content"] == "more: nothing"
    assert anyio.run(store.delete, "asking")


def test_a_migration_killed_at_any_statement_changes_nothing(place):
    before = contents(place)
    for step in itertools.count(1, 3):
        with child(children.migrate_until_killed, place, step) as process:
            if exit_code(process) != -signal.SIGKILL:
                break
        assert contents(place) == before
    assert (process.exitcode, step > 30) == (0, True)
    assert_all_go_on(open_store(place))


def test_processes_that_race_migrate_once(place):
    barrier = processes.Barrier(4)
    with ExitStack() as stack:
        racers = [
            stack.enter_context(child(children.migrate_slowly, place, barrier)) for _ in range(4)
        ]
        assert [exit_code(racer) for racer in racers] == [0] * 4
    assert_all_go_on(open_store(place))


def test_events_of_a_newer_version_are_left_alone(place):
    listed(place)
    sql(place, "UPDATE batonpass_format SET event_version = 3")
    before = contents(place)
    with pytest.raises(StoreError, match=r"event format version 3.*Upgrade"):
        desk(open_store(place)).run_sync("Hello.")
    assert contents(place) == before


# The first statement of each of version 1's transactions, and its read of a log.
RELEASED_STATEMENTS = [
    "DELETE FROM batonpass_writers WHERE conversation = ? AND expires <= unix_now()",
    "DELETE FROM batonpass_writers WHERE conversation = ? AND ticket = ?",
    "UPDATE batonpass_writers SET expires = unix_now() + ? "
    "WHERE conversation = ? AND ticket = ? AND expires > unix_now()",
    "UPDATE batonpass_writers SET cancelled = 1 WHERE conversation = ? AND ticket = ?",
    "SELECT events FROM batonpass_writers LEFT JOIN batonpass_conversations "
    "ON id = conversation WHERE conversation = ? AND ticket = ? AND expires > unix_now()",
    "SELECT events, seq, checksum, event FROM batonpass_conversations "
    "LEFT JOIN batonpass_events ON conversation = id AND seq > ? WHERE id = ? ORDER BY seq",
]


def test_the_statements_of_version_1_fail_on_a_connection_that_was_open(place):
    statements = [s.replace("?", "'1'").replace("unix_now()", "0") for s in RELEASED_STATEMENTS]
    with closing(connect(place)) as db:
        for statement in statements * 6:  # Often enough for psycopg to prepare them.
            db.execute(statement)
        listed(place)
        for statement in statements:
            with pytest.raises((sqlite3.Error, psycopg.Error), match=r"no such|does not exist"):
                db.execute(statement)


ARCHIVE = ["git", "-C", ROOT, "archive", "582c9ca", "engine", "patterns"]
RELEASED_PROGRAM = """
import sys, anyio
from batonpass import StoreError
from tests.fixtures.release_1 import desk, open_store

runner = desk(open_store(sys.argv[1]), lambda name: input("In the tool.\\n"))
for work in (
    lambda: runner.run("charge", conversation="live"),
    lambda: runner.run("charge", conversation="new"),
    lambda: runner.store.delete("paused"),
    lambda: desk(open_store(sys.argv[1])).run("charge"),
):
    try:
        anyio.run(work)
    except StoreError as error:
        print("Failed:", error)
"""


def test_a_running_process_of_version_1_fails_and_writes_nothing(place, tmp_path):
    archive = subprocess.run(ARCHIVE, capture_output=True)
    if archive.returncode:
        pytest.skip("Not in this checkout: the history of commit 582c9ca")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(tmp_path, filter="data")
    path = os.pathsep.join(map(str, [tmp_path / "engine", tmp_path / "patterns", ROOT]))
    with subprocess.Popen(
        [sys.executable, "-c", RELEASED_PROGRAM, place],
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as old:
        assert old.stdout.readline() == "In the tool.\n"
        listed(place)
        before = contents(place)
        said = old.communicate("Go on.\n", timeout=60)[0].splitlines()
    assert [line.split()[0] for line in said] == ["Failed:"] * 4
    assert "Upgrade batonpass" in said[-1]
    assert contents(place) == before
    ran = []
    resumed = desk(open_store(place), ran.append).run_sync(Resume(), conversation="live")
    assert "unknown" in resumed.reply and ran == []
