from contextlib import aclosing, asynccontextmanager, nullcontext

import pytest

from batonpass import MemoryStore
from batonpass.stores.memory import _MemoryLease
from batonpass.testing.stores import StoreConformance


class TestMemoryStore(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSQLStores(StoreConformance):
    @pytest.fixture
    async def store(self, open_store):
        async with aclosing(open_store()) as store:
            yield store

    @pytest.fixture
    async def other(self, open_store):
        async with aclosing(open_store()) as store:
            yield store


class Unlocked(MemoryStore):
    @asynccontextmanager
    async def hold(self, conversation, *, wait, on_cancel):
        yield await _MemoryLease(self._logs, set(), conversation, nullcontext()).__aenter__()


@pytest.mark.anyio
@pytest.mark.parametrize(
    "test",
    [
        StoreConformance.test_a_second_writer_gives_up_after_its_wait,
        StoreConformance.test_a_lease_that_has_ended_writes_nothing,
        StoreConformance.test_a_cancelled_waiter_leaves_the_line,
    ],
)
async def test_the_suite_fails_a_store_without_leases(test):
    store = Unlocked()
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        await test(StoreConformance(), store, store)
