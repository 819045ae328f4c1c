import pytest

from batonpass import SQLiteStore
from tests.server.a2a.shop import Shop, served, signed_in


@pytest.fixture(scope="module")
def shared_shop(tmp_path_factory):
    return Shop(store=SQLiteStore(tmp_path_factory.mktemp("a2a") / "shop.db"))


@pytest.fixture
def shop(shared_shop):
    shared_shop.reset()
    yield shared_shop
    shared_shop.gate.set()


@pytest.fixture(scope="module")
def server(shared_shop):
    with served(shared_shop.runner) as running:
        yield running


@pytest.fixture(scope="module")
def with_sign_in(shared_shop):
    with served(shared_shop.runner, identify=signed_in) as running:
        yield running


@pytest.fixture
def client(server, shop):
    return server.client()
