"""JSON as it goes to an endpoint."""

import json
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def dump(value: Any) -> bytes:
    return _encode(value).encode(errors="replace")


def arguments_text(arguments: Any) -> str:
    """Some servers send a call's arguments as an object, not as its JSON."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else _encode(arguments)
