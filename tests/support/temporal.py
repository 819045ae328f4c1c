"""A real Temporal dev server on 127.0.0.1, for as long as a `with` block lasts."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.processes import free_port, running_server

CACHE = Path(__file__).parents[2] / ".cache" / "temporal"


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
    # It prints its address once it is ready.
    with running_server(command, log, "Server:", env=environment):
        yield f"127.0.0.1:{port}"
