"""Runs the `batonpass` command as a user would: in this process for speed, or in a real one."""

import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from batonpass.cli import main

DESK = str(Path(__file__).parents[2] / "examples" / "support_desk" / "team.py")
IMPORTS = "from batonpass import *\nfrom batonpass_patterns import *\n"


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line of a refusal or a failure."""
        assert self.code != 0
        [line] = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def batonpass(tmp_path, monkeypatch, capsys):
    """`batonpass("run", ...)` in an empty working directory, as if in a new process each time."""
    monkeypatch.chdir(tmp_path)
    # A desk that an earlier test imported would remember its refunds.
    for name, module in list(sys.modules.items()):
        if str(Path(DESK).parent) in repr(getattr(module, "__spec__", None)):
            monkeypatch.delitem(sys.modules, name)

    def run(*arguments, stdin=""):
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["batonpass", *arguments])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), "utf-8"))
            patch.setattr(sys, "path", [*sys.path])
            patch.setattr(sys, "dont_write_bytecode", True)
            before = set(sys.modules)
            with pytest.raises(SystemExit) as ended:
                main()
        for name in set(sys.modules) - before:
            spec = repr(getattr(sys.modules[name], "__spec__", None))
            if str(tmp_path) in spec or str(Path(DESK).parent) in spec:
                del sys.modules[name]
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return run


def write_team(source, path="team.py"):
    """Write a team file. Its own text starts on line 3, after the imports."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(IMPORTS + dedent(source).lstrip("\n"), encoding="utf-8")
    return path


def spawn(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "batonpass.cli", *arguments]
    return subprocess.Popen(command, encoding="utf-8", **pipes | options)
