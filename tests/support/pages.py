"""Runs the examples of one page of the manual, in the working directory.

Python blocks run in order in one namespace, as they would in a notebook. One whose first line is
`# name.py` is saved as that file instead, and `# name.py, continued` adds to the file. A `csv`
block is saved as `cases.csv`. Commands go to a `Terminal`.
"""

import ast
import asyncio
import inspect
import os
import re
import sys
import types
from pathlib import Path

from tests.support.terminal import Terminal

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"# (\w+\.py)(, continued)?\n")


def run_page(page, first_commands):
    text = page.read_text(encoding="utf-8")
    sys.modules["page"] = module = types.ModuleType("page")
    sys.path[0] = os.getcwd()
    with Terminal() as terminal:
        terminal.run_block("sh", first_commands)
        for block in BLOCK.finditer(text):
            language, source = block.groups()
            if language in ("sh", "console"):
                terminal.run_block(language, source)
            elif language == "csv":
                Path("cases.csv").write_text(source, encoding="utf-8")
            elif language == "python" and (file := FILE.match(source)):
                with open(file[1], "a" if file[2] else "w", encoding="utf-8") as saved:
                    saved.write(source)
            elif language == "python":
                in_place = "\n" * text.count("\n", 0, block.start(2)) + source
                code = compile(in_place, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if inspect.iscoroutine(outcome := eval(code, vars(module))):
                    asyncio.run(outcome)


if __name__ == "__main__":
    page, folder, first_commands = sys.argv[1:]
    os.chdir(folder)
    run_page(Path(page), first_commands)
