"""The floor: a hand-written loop with no log, validation, views or limits."""

from typing import Any

from script import QUESTION, Open, Script, Turn


def _conversations(script: Script, entry: str) -> Open:
    lookup = script.tool()

    async def visit(agent: str, messages: list[dict[str, Any]]) -> str:
        while True:
            last = messages[-1]
            act, value = await script.reply(agent, last["text"] if last["role"] == "tool" else None)
            messages.append({"role": "assistant", "act": act, "text": value})
            if act == "say":
                return value
            if act == "lookup":
                result = await lookup(value)
            elif agent == "lead":
                result = await visit(value, messages[:-1])
            else:
                agent, result = value, "transferred"
            messages.append({"role": "tool", "text": result})

    def open() -> Turn:
        messages: list[dict[str, Any]] = []

        async def turn() -> str:
            messages.append({"role": "user", "text": QUESTION})
            return await visit(entry, messages)

        return turn

    return open


def transfer(script: Script) -> Open:
    return _conversations(script, "triage")


def supervisor(script: Script) -> Open:
    return _conversations(script, "lead")
