"""Tells of a fault in the user's own code in one line, in place of a traceback."""

import logging
import os
import sysconfig
import traceback
from pathlib import Path

from batonpass.core.errors import BatonpassError

LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,
)


def explain(error: BaseException) -> str:
    """An exception in one line, with the place in the user's own code that it came from."""
    message = str(error)
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if _is_users(frame.filename)]
    if isinstance(error, SyntaxError) and error.filename:
        message, places = error.msg, [(error.filename, error.lineno)]
    if not isinstance(error, BatonpassError):
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    message = " ".join(message.split())
    if not places:
        return message
    file, line = places[-1]
    return f"{file.removeprefix(os.getcwd() + os.sep)}, line {line}: {message}"


def warning_in(record: logging.LogRecord) -> str:
    """A record of the engine's log, with its exception if it has one."""
    error = record.exc_info[1] if record.exc_info else None
    if error is None:
        return record.getMessage()
    if record.module == "model_call":  # Its message would only repeat the error.
        return explain(error)
    return f"{record.getMessage()} {explain(error)}"


def _is_users(filename: str) -> bool:
    return not filename.startswith(("<", *LIBRARIES)) and "batonpass_patterns" not in filename
