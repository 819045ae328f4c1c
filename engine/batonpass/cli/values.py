"""Reads the data, arguments and answers that a person types."""

from typing import Any

from pydantic_core import from_json

from batonpass.core.errors import CommandRefused
from batonpass.core.text import explain, parse_object


def read_object(what: str, text: str) -> dict[str, Any]:
    try:
        return parse_object(text)
    except ValueError as error:
        raise CommandRefused(
            f'{what} takes a JSON object, such as {{"name": "value"}} ({explain(error)}).'
        ) from None


def read_answer(text: str) -> Any:
    """JSON if it is that, so that plain words need no quotes."""
    try:
        return from_json(text.encode(errors="surrogateescape"), allow_inf_nan=False)
    except ValueError:
        return text
