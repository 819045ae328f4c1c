"""Graphs of plain nodes over `MessagesState`, LangGraph's lightest public form."""

from itertools import count
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from script import CONNECTIONS, MEMBERS, QUESTION, Open, Script, Turn

ids = count()


class Scripted(BaseChatModel):
    script: Any
    _llm_type = property(lambda self: "scripted")

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        raise NotImplementedError("The benchmark is async.")

    async def _agenerate(self, messages: Any, *_: Any, **__: Any) -> ChatResult:
        result = messages[-1].content if messages[-1].type == "tool" else None
        act, value = await self.script.reply(messages[0].content, result)
        arguments = {"order_id" if act == "lookup" else "agent_name": value}
        calls = [] if act == "say" else [{"name": act, "args": arguments, "id": f"id{next(ids)}"}]
        message = AIMessage("" if calls else value, tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def _conversations(script: Script, names: list[str], checkpointer: Any = None) -> Open:
    model = Scripted(script=script)

    def node(name: str) -> Any:
        async def step(state: MessagesState) -> Command[Any]:
            messages = state["messages"]
            shown = messages[:-1] if name in MEMBERS else messages
            reply = await model.ainvoke([SystemMessage(name), *shown])
            if name in MEMBERS:
                result = ToolMessage(reply.content, tool_call_id=messages[-1].tool_calls[0]["id"])
                return Command(goto="lead", update={"messages": [result]})
            call = reply.tool_calls[0] if reply.tool_calls else None
            if call is None or call["name"] == "lookup":
                return Command(goto="tools" if call else END, update={"messages": [reply]})
            results = [] if name == "lead" else [ToolMessage("ok", tool_call_id=call["id"])]
            return Command(goto=call["args"]["agent_name"], update={"messages": [reply, *results]})

        return step

    builder = StateGraph(MessagesState)
    for name in names:
        builder.add_node(name, node(name))
    if "billing" in names:
        builder.add_node("tools", ToolNode([script.tool()])).add_edge("tools", "billing")
    graph = builder.add_edge(START, names[0]).compile(checkpointer)

    def open() -> Turn:
        config = {"configurable": {"thread_id": f"c{next(ids)}"}} if checkpointer else None

        async def turn() -> str:
            state = await graph.ainvoke({"messages": [HumanMessage(QUESTION)]}, config)
            return str(state["messages"][-1].content)

        return turn

    return open


def transfer(script: Script) -> Open:
    return _conversations(script, ["triage", "billing"])


async def postgres(script: Script, url: str) -> Open:
    """At its default durability, which writes each step while the next one runs."""
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(url, min_size=CONNECTIONS, kwargs=settings, open=False)
    await pool.open(wait=True)
    saver = AsyncPostgresSaver(pool)
    await saver.setup()
    return _conversations(script, ["triage", "billing"], saver)


def supervisor(script: Script) -> Open:
    return _conversations(script, ["lead", *MEMBERS])
