"""From MCP's names and results to those that a model is given."""

import hashlib
import re

from mcp import types
from pydantic_core import from_json, to_json

from batonpass.core.errors import ToolError


def name_for_models(name: str) -> str:
    """MCP allows dots and 128 characters; providers allow neither."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if len(plain) <= 64:
        return plain
    return f"{plain[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def text_of(result: types.CallToolResult) -> str:
    """The result as text. Raises `ToolError` with that text if the server marked it an error."""
    parts = [_part(block) for block in result.content]
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.structured_content is not None and not _repeats(texts, result.structured_content):
        parts.append(to_json(result.structured_content).decode())
    if result.is_error:
        raise ToolError("\n".join(parts))
    return "\n".join(parts)


def _repeats(texts: list[str], structured: object) -> bool:
    """Whether the text already says all that the structured content does."""
    values = [_parsed(text) for text in texts]
    said = [*texts, *values, texts, values] if texts else []
    # The Python SDK wraps a value that is no object, and sends a list as one text for each item.
    return any(structured in (value, {"result": value}) for value in said)


def _parsed(text: str) -> object:
    try:
        return from_json(text)
    except ValueError:
        return text


def _part(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=resource):
            return f"[The binary resource {resource.uri} is left out.]"
        case types.ResourceLink():
            return f"[A link to {block.name}: {block.uri}]"
        case _:
            return f"[The {block.type} ({block.mime_type}) is left out.]"
