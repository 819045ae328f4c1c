"""A real Temporal dev server on 127.0.0.1, for as long as a `with` block lasts."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".cache" / "temporal"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program():
    """The path of `temporal`. Without one, this skips the test."""
    found = shutil.which("temporal") or shutil.which("temporal", path=CACHE / "bin")
    if found is None:
        pytest.skip(
            "the `temporal` program is neither on PATH nor in .cache/temporal/bin. Install it: "
            "micromamba create -p .cache/temporal -c conda-forge temporalio-cli"
        )
    return found


@contextmanager
def dev_server(folder, settings=()):
    """Yields the server's address. `settings` are its dynamic configuration, as `key=value`."""
    port, log = free_port(), folder / "temporal.log"
    command = [program(), "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    command += [f"--dynamic-config-value={setting}" for setting in settings]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        # It prints its address once it is ready.
        while "Server:" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
