from itertools import count
from typing import Any

import agent_framework as af
from agent_framework.orchestrations import HandoffBuilder
from script import ANSWER, MEMBERS, QUESTION, Open, Script, Turn

ids = count()


class Scripted(af.FunctionInvocationLayer, af.ChatMiddlewareLayer, af.BaseChatClient):
    def __init__(self, script: Script, agent: str) -> None:
        super().__init__()
        self.script, self.agent = script, agent

    def _inner_get_response(self, *, messages: Any, stream: bool, **_: Any) -> Any:
        async def respond() -> af.ChatResponse:
            last = messages[-1]
            result = last.contents[-1].result if last.role == "tool" else None
            act, value = await self.script.reply(self.agent, result)
            content: Any = value
            if act != "say":
                name, arguments = {
                    "billing": ("lookup", {"order_id": value}),
                    "triage": (f"handoff_to_{value}", {}),
                    "lead": (value, {"task": QUESTION}),
                }[self.agent]
                content = af.Content.from_function_call(f"id{next(ids)}", name, arguments=arguments)
            return af.ChatResponse(messages=[af.Message("assistant", [content])])

        async def updates() -> Any:
            contents = (await respond()).messages[0].contents
            yield af.ChatResponseUpdate(role="assistant", contents=contents)

        return self._build_response_stream(updates()) if stream else respond()


def _agent(script: Script, name: str, **options: Any) -> af.Agent:
    return af.Agent(Scripted(script, name), name=name, instructions=name, **options)


def transfer(script: Script) -> Open:
    kept = {"require_per_service_call_history_persistence": True}
    triage = _agent(script, "triage", **kept)
    billing = _agent(script, "billing", tools=[script.tool()], **kept)

    def open() -> Turn:
        # A workflow holds one conversation. Building it is not counted.
        builder = HandoffBuilder(participants=[triage, billing]).with_start_agent(triage)
        builder.with_termination_condition(lambda said: bool(said) and said[-1].text == ANSWER)
        workflow = builder.build()

        async def turn() -> str:
            return str((await workflow.run(QUESTION)).get_outputs()[-1].text)

        return turn

    return open


def supervisor(script: Script) -> Open:
    lead = _agent(script, "lead", tools=[_agent(script, name).as_tool() for name in MEMBERS])

    async def turn() -> str:
        return str((await lead.run(QUESTION)).text)

    return lambda: turn
