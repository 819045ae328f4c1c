import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.server.ag_ui.shop import CLIENT, Shop
from tests.server.serving import serving


@pytest.fixture(scope="session")
def node():
    if not shutil.which("node"):
        pytest.skip("node is not on PATH")
    if not (CLIENT / "node_modules").exists():
        pytest.skip(f"@ag-ui/client is not installed; run `npm ci` in {CLIENT}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", CLIENT / "drive.js"], **pipes) as process:
        yield process


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def serve(shop):
    with ExitStack() as stack:
        yield lambda runner=shop.runner, **options: stack.enter_context(serving(runner, **options))
        shop.gate.set()


@pytest.fixture
def http(serve):
    return serve()
