"""Child processes that do not outlast a test."""

import socket
import subprocess
import time
from contextlib import contextmanager


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def killed_afterwards(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def running_server(command, log, ready, **options):
    """Waits until the server has printed `ready` to the file `log`, and yields what it printed."""
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, **options)
    with killed_afterwards(server):
        deadline = time.monotonic() + 120
        while ready not in (printed := log.read_text(encoding="utf-8")):
            assert server.poll() is None and time.monotonic() < deadline, f"$ {command}\n{printed}"
            time.sleep(0.05)
        yield printed
