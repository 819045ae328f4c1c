"""Puts other people's text on a terminal without letting it act there."""

import io
import os
import re
import sys
from typing import Literal, TextIO

import typer

# C0 and C1 controls but for tab and newline, the bidirectional overrides, and lone surrogates.
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Style = Literal["plain", "bold", "dim", "cyan", "yellow", "red"]


def safe(text: str) -> str:
    """`text` with each control character spelled out, as in `\\x1b`."""
    return ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def show(text: str, style: Style = "plain", *, file: TextIO | None = None, end: str = "\n") -> None:
    """Print `text` at once, made safe, and styled if a terminal is reading."""
    file, text = file or sys.stdout, safe(text)
    if isinstance(file, io.TextIOWrapper) and file.errors != "backslashreplace":
        file.reconfigure(errors="backslashreplace")  # Not every encoding has every character.
    if style != "plain" and file.isatty() and not os.environ.get("NO_COLOR"):
        colour = None if style in ("bold", "dim") else style
        text = typer.style(text, colour, bold=style == "bold" or None, dim=style == "dim" or None)
        typer.echo(text + end, file, nl=False)
    else:
        print(text, file=file, end=end, flush=True)


def show_json(lines: str, file: TextIO | None = None) -> None:
    """Print JSON Lines as UTF-8. What could act on a terminal is escaped, so no value changes."""
    escaped = re.sub(f"{ACTIVE.pattern}|[\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", lines)
    typer.echo(escaped.encode(), file)


def print_error(message: str) -> None:
    show(f"error: {message}", file=sys.stderr)
