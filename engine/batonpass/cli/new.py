"""`batonpass new`: start a project."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from batonpass.cli.terminal import show
from batonpass.core.errors import BatonpassError

FILES = ("team.py", "test_team.py", "README.md")


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where to put it; made if it is missing.")
    ],
) -> None:
    """Start a project: a team that answers offline, a rule, and tests."""
    if taken := [name for name in FILES if os.path.lexists(folder / name)]:
        raise BatonpassError(
            f"{folder} already has {', '.join(taken)}, so nothing was written. "
            "Choose another folder."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            with (folder / name).open("xb") as file:
                file.write((Path(__file__).parent / "starter" / f"{name}.txt").read_bytes())
    except OSError as error:
        problem = "it is a file" if folder.exists() and not folder.is_dir() else error.strerror
        raise BatonpassError(
            f"Cannot write to {folder}: {problem}. Choose another folder."
        ) from None
    show(f"Wrote {', '.join(FILES)} in {folder}. Next:\n")
    show(f"  cd {shlex.quote(str(folder))}\n  batonpass chat team.py\n  batonpass check team.py")
