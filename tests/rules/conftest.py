import anyio
import pytest

from batonpass import SQLiteStore
from tests.rules.shop import Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def sqlite(tmp_path):
    """Opens another store on the test's one file."""
    opened = []

    def open_store():
        opened.append(SQLiteStore(tmp_path / "shop.sqlite"))
        return opened[-1]

    yield open_store
    for store in opened:
        anyio.run(store.aclose)
