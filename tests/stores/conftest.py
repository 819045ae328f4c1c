from functools import partial

import pytest

from batonpass import PostgresStore, SQLiteStore
from tests.stores.children import Journal
from tests.support.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def open_store(request, tmp_path):
    """Opens a new store object on one empty database. It can be sent to a child process."""
    if request.param == "sqlite":
        return partial(SQLiteStore, tmp_path / "desk.db")
    return partial(PostgresStore, request.getfixturevalue("postgres_url"), connections=3)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")
