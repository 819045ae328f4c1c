import json
from itertools import count
from typing import Any

import agents
from openai import AsyncOpenAI
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from script import MEMBERS, QUESTION, Open, Script, Turn

agents.set_tracing_disabled(True)
ids = count()


class Scripted(agents.Model):
    def __init__(self, script: Script) -> None:
        self.script = script

    async def get_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> agents.ModelResponse:
        agent, id = system_instructions or "", f"id{next(ids)}"
        act, value = await self.script.reply(agent, input[-1].get("output"))
        item: Any
        if act == "say":
            text = ResponseOutputText(type="output_text", text=value, annotations=[])
            item = ResponseOutputMessage(
                id=id, type="message", role="assistant", status="completed", content=[text]
            )
        else:
            name, arguments = {
                "billing": ("lookup", {"order_id": value}),
                "triage": (f"transfer_to_{value}", {}),
                "lead": (value, {"input": QUESTION}),
            }[agent]
            item = ResponseFunctionToolCall(
                type="function_call", call_id=id, name=name, arguments=json.dumps(arguments)
            )
        return agents.ModelResponse(output=[item], usage=agents.Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("The benchmark does not stream.")


def _conversations(entry: agents.Agent, db: str | None = None) -> Open:
    def open() -> Turn:
        session = agents.SQLiteSession(f"c{next(ids)}", db) if db else None
        last: list[agents.RunResult] = []

        async def turn() -> str:
            history = last.pop().to_input_list() if last and not session else []
            input: Any = [*history, {"role": "user", "content": QUESTION}]
            last[:] = [await agents.Runner.run(entry, input, session=session)]
            return str(last[0].final_output)

        return turn

    return open


def _agent(name: str, model: agents.Model, **options: Any) -> agents.Agent:
    return agents.Agent(name=name, instructions=name, model=model, **options)


def transfer(script: Script, db: str | None = None) -> Open:
    billing = _agent("billing", Scripted(script), tools=[agents.function_tool(script.tool())])
    return _conversations(_agent("triage", Scripted(script), handoffs=[billing]), db)


def supervisor(script: Script) -> Open:
    tools = [_agent(name, Scripted(script)).as_tool(name, name) for name in MEMBERS]
    return _conversations(_agent("lead", Scripted(script), tools=tools))


def http(url: str) -> Open:
    client = AsyncOpenAI(base_url=url, api_key="none")
    return _conversations(_agent("solo", agents.OpenAIChatCompletionsModel("stub", client)))
