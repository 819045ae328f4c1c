"""From MCP's names, schemas and results to those that a model is given."""

import hashlib
import logging
import re
from collections.abc import Callable
from typing import Any

import jsonschema  # type: ignore[import-untyped]
from mcp import types
from pydantic_core import from_json, to_json
from referencing import Registry

from batonpass.core.errors import ToolError

logger = logging.getLogger("batonpass.mcp")


def name_for_models(name: str) -> str:
    """MCP allows dots and 128 characters; providers allow neither."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if len(plain) <= 64:
        return plain
    return f"{plain[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def binder(tool: types.Tool) -> Callable[[str], dict[str, Any]]:
    """Checks arguments here, so that approvers and rules see only what the schema allows."""
    schema = tool.input_schema
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        # Such as a pattern that only JavaScript reads, which must not make the tool unusable.
        logger.warning("Only the server will check arguments of %r: %s", tool.name, error.message)
        schema = {}
    # With a registry of its own, it never fetches a `$ref`.
    validator = kind(schema, registry=Registry())

    def bind(text: str) -> dict[str, Any]:
        arguments: dict[str, Any] = from_json(text)
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            where = ".".join(map(str, error.absolute_path))
            raise ValueError(f"{where}: {error.message}" if where else error.message)
        return arguments

    return bind


def text_of(result: types.CallToolResult) -> str:
    """The result as text. Raises `ToolError` with that text if the server marked it an error."""
    parts = [_part(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(to_json(result.structured_content).decode())
    if result.is_error:
        raise ToolError("\n".join(parts))
    return "\n".join(parts)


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
