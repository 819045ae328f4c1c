"""Makes a JSON Schema fit to send."""

import math
from typing import Any


def finite(schema: Any) -> Any:
    """`schema` without the keys, such as a default or a bound, that hold an infinity or a NaN.

    JSON cannot spell those numbers. The tool's own validation still applies them.
    """
    if isinstance(schema, dict):
        return {key: finite(value) for key, value in schema.items() if _can_be_spelt(value)}
    if isinstance(schema, list | tuple):
        return [finite(item) for item in schema]
    return schema


def _can_be_spelt(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_can_be_spelt, value))
    return not isinstance(value, float) or math.isfinite(value)
