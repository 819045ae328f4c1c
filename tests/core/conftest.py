import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def clock(monkeypatch):
    """The log's clock, which stands still until a test moves `now`."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock
