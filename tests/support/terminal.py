"""Types the manual's commands as its reader would, with everything on 127.0.0.1.

A command in an `sh` block must succeed. One in a `console` block must print what the block shows,
where `...` stands for any text. A server gets a free port, and runs until the page ends. A model
that a command names is answered by a stand-in.
"""

import os
import re
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from batonpass import say
from tests.support import temporal
from tests.support.endpoint import Endpoint
from tests.support.processes import free_port, running_server

# These install or download something, or are a test suite or a benchmark themselves.
NOT_RUN = (
    "mkdir desk",
    "python3 -m venv",
    "pip install",
    "ollama pull",
    "hf download",
    "make ",
    "python benchmarks/",
    "python -m tests.",
)
# How each server starts, the options that it gets here, and what it prints once it is ready.
SERVERS = {
    "batonpass serve": ("--port {port}", "OpenAI API"),
    "batonpass worker": ("--address 127.0.0.1:{port}", "Ctrl-C"),
    "uvicorn": ("--port {port}", "Uvicorn running"),
    "python examples/web_chat/app.py": ("--port {port}", "Uvicorn running"),
    "temporal server start-dev": ("--port {port} --headless", "Server:"),
}
ANSWER = "The stand-in answers."
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
TYPED = re.compile(r"^(?:you → \w+>|Approve\? \[y/n\]) (.*)", re.MULTILINE)


class Terminal(ExitStack):
    def __init__(self):
        super().__init__()
        self._port = free_port()
        self._model = self.enter_context(Endpoint(lambda seen: say(ANSWER)))
        claude = self.enter_context(Endpoint(lambda seen: say(ANSWER), dialect="claude"))
        programs = [Path(sys.executable).parent, os.environ["PATH"], temporal.CACHE / "bin"]
        self._env = os.environ | {
            "PATH": os.pathsep.join(map(str, programs)),
            "PYTHONUNBUFFERED": "1",
            "COLUMNS": "200",
            "OPENAI_BASE_URL": self._model.url,
            "ANTHROPIC_BASE_URL": claude.root,
            "ANTHROPIC_API_KEY": "test-key",
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",
        }

    def run_block(self, language, source):
        source = self._on_this_machine(source.replace("\\\n", " "))
        if language == "console":
            for command, shown in COMMAND_AND_OUTPUT.findall(source):
                self._run(command, shown)
        else:
            for line in source.splitlines():
                self._run(line, shown="")

    def _on_this_machine(self, source):
        for url in ("http://127.0.0.1:11434/v1", "https://llm.example.com/v1"):
            source = source.replace(url, self._model.url)
        return source.replace(":8000", f":{self._port}").replace("curl ", "curl --fail -sS ")

    def _run(self, command, shown):
        if not command or command.startswith(("#", *NOT_RUN)):
            return
        if command.startswith("export "):
            for name, value in re.findall(r"(\w+)=(\S+)", command):
                self._env[name] = value.replace("...", secrets.token_hex())
            return
        if server := next(filter(command.startswith, SERVERS), None):
            code, printed = 0, self._start(command, server)
        else:
            typed = "\n".join(TYPED.findall(shown)) or "Hello"
            code, printed = self._finish(command, typed)
        problem = f"$ {command}\n{printed}"
        if shown:
            pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
            assert re.fullmatch(pattern, " ".join(printed.split())), problem
        else:
            assert code == 0, problem
        if command.startswith("batonpass chat") and "--model" in command:
            assert ANSWER in printed, problem

    def _finish(self, command, typed):
        done = subprocess.run(
            command,
            shell=True,
            env=self._env,
            input=f"{typed}\n",
            encoding="utf-8",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return done.returncode, done.stdout

    def _start(self, command, server):
        """Returns what the server printed until it was ready."""
        options, ready = SERVERS[server]
        command = command.replace(server, f"exec {server} {options.format(port=self._port)}", 1)
        log = Path(self.enter_context(tempfile.TemporaryDirectory()), "server.log")
        return self.enter_context(running_server(command, log, ready, shell=True, env=self._env))
