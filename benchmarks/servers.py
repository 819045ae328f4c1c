"""What the benchmarks start on 127.0.0.1: the tests' PostgreSQL, and a model that answers at once.

Run as a program, this is that model. It speaks OpenAI's chat completions, streamed or not.
"""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from script import ANSWER, FOUND

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.postgres import running_postgres

__all__ = ["loopback_model", "running_postgres"]

ENVELOPE = {"id": "1", "created": 0, "model": "stub"}
STREAMED_ANSWER = " ".join([ANSWER] * 6)  # 30 words, which are sent one a chunk


@contextmanager
def loopback_model() -> Iterator[str]:
    """The base URL of the model, which has a process of its own."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


def deltas(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Transfer, look up, then answer. Each agent has one tool."""
    [name] = [tool["function"]["name"] for tool in request["tools"]]
    if name == "lookup" and request["messages"][-1]["content"] == FOUND:
        return [{"content": word} for word in re.findall(r"\S+ ?", STREAMED_ANSWER)]
    arguments = {"order_id": "1042"} if name == "lookup" else {"agent_name": "billing"}
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [{"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": function}]}]


def stream(request: dict[str, Any]) -> str:
    *first, last = [{"index": 0, "delta": delta} for delta in deltas(request)]
    reason = "stop" if "content" in last["delta"] else "tool_calls"
    choices = [*first, {**last, "finish_reason": reason}]
    chunks = [{**ENVELOPE, "object": "chat.completion.chunk", "choices": [c]} for c in choices]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])


def completion() -> str:
    message = {"role": "assistant", "content": ANSWER}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    return json.dumps({**ENVELOPE, "object": "chat.completion", "choices": [choice]})


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Bare HTTP, so that the model takes little of the machine from what is measured."""
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            request = json.loads(await reader.readexactly(length))
            if request.get("stream"):
                kind, body = "text/event-stream", stream(request)
            else:
                kind, body = "application/json", completion()
            headers = f"Content-Type: {kind}\r\nContent-Length: {len(body)}"
            writer.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}".encode())


async def main() -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
