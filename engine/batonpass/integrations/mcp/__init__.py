"""An MCP server's tools as an agent's tools. Needs the `mcp` extra."""

from batonpass.core.errors import needs_extra

with needs_extra("mcp"):
    from batonpass.integrations.mcp.connection import MCPConnection

__all__ = ["MCPConnection"]
