import pytest

from batonpass import SQLiteStore
from tests.server.serving import Desk, serving


@pytest.fixture
def desk(request, tmp_path):
    on_disk = getattr(request, "param", "memory") == "sqlite"
    return Desk(store=SQLiteStore(tmp_path / "desk.db") if on_disk else None)


@pytest.fixture
def http(desk):
    with serving(desk.runner) as client:
        yield client
        desk.gate.set()
