"""An MCP server for the tests: `mcp_server.py FOLDER [FD]`, on stdio or on a listening socket.

It lists two tools a page, and notes each call in FOLDER/calls.
"""

import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

LONG = "reports." + "x" * 100
NUMBERS = {"a": {"type": "number"}, "b": {"type": "number"}}
SCHEMAS = {
    "math.add": {"properties": NUMBERS, "required": ["a", "b"]},
    "math_add": {},
    "letters": {"properties": {"tool": {"type": "string", "pattern": r"^\p{L}+$"}}},
    **{name: {} for name in ("pid", "die", "hang", "fail", "reject", "media", "data", "secret")},
    LONG + "a": {},
    LONG + "b": {},
}
TOOLS = [
    types.Tool(name=name, description=f"About {name}.", input_schema={"type": "object", **schema})
    for name, schema in SCHEMAS.items()
]


def note(line):
    with Path(sys.argv[1], "calls").open("a") as file:
        print(line, file=file)


async def list_tools(ctx, params):
    start = int((params and params.cursor) or 0)
    cursor = str(start + 2) if start + 2 < len(TOOLS) else None
    return types.ListToolsResult(tools=TOOLS[start : start + 2], next_cursor=cursor)


async def call_tool(ctx, params):
    name, arguments = params.name, params.arguments
    note(name)
    text = name
    match name:
        case "math.add":
            text = arguments["a"] + arguments["b"]
        case "letters":
            text = arguments["tool"]
        case "pid":
            text = os.getpid()
        case "secret":
            text = ctx.request.headers["x-key"] if ctx.request else sorted(os.environ)
        case "die":
            os._exit(1)
        case "hang":
            try:
                await anyio.sleep_forever()
            finally:
                note("cancelled")
        case "reject":
            raise MCPError(types.INVALID_PARAMS, "Not today.")
        case "data":
            return types.CallToolResult(content=[], structured_content={"rows": 2})
        case "media":
            page = types.TextResourceContents(uri="note://1", text="A note.")
            blob = types.BlobResourceContents(uri="note://2", blob="AAAA")
            return types.CallToolResult(
                content=[
                    types.ImageContent(data="AAAA", mime_type="image/png"),
                    types.EmbeddedResource(resource=page),
                    types.EmbeddedResource(resource=blob),
                    types.ResourceLink(name="more", uri="note://3"),
                ]
            )
    return types.CallToolResult(
        content=[types.TextContent(text=str(text))], is_error=name == "fail"
    )


async def serve_stdio(server):
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    if len(sys.argv) > 2:
        uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[2]), log_level="error")
    else:
        anyio.run(serve_stdio, server)
