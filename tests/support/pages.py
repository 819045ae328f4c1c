"""Runs the examples of one page of the manual, in the working directory.

Python blocks run in order in one namespace, as they would in a notebook. One whose first line is
`# name.py` is saved as that file instead, and `# name.py, continued` adds to the file. In the
tutorial and the guides, each command of a `console` block runs too, and must print what the block
shows. There, `...` stands for any text.
"""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
import types
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"# (\w+\.py)(, continued)?\n")


def teaches(page):
    return page.name == "tutorial.md" or page.parent.name == "guides"


def environment():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "COLUMNS": "200"}


def run_console(block):
    env = environment()
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        printed = subprocess.run(
            command, shell=True, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ).stdout.decode()
        pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
        assert re.fullmatch(pattern, " ".join(printed.split())), f"$ {command}\n{printed}"


def run_page(page):
    text = page.read_text(encoding="utf-8")
    sys.modules["page"] = module = types.ModuleType("page")
    sys.path.insert(0, os.getcwd())
    for block in BLOCK.finditer(text):
        language, source = block.groups()
        if language == "console" and teaches(page):
            run_console(source)
        elif language == "python" and (file := FILE.match(source)):
            with open(file[1], "a" if file[2] else "w", encoding="utf-8") as saved:
                saved.write(source)
        elif language == "python":
            in_place = "\n" * text.count("\n", 0, block.start(2)) + source
            code = compile(in_place, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(outcome := eval(code, vars(module))):
                asyncio.run(outcome)


if __name__ == "__main__":
    del sys.path[0]  # This folder's modules would hide a page's own.
    run_page(Path(sys.argv[1]))
