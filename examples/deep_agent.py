"""A deep agent: a to-do list and files in data, isolated sub-agents, and summaries within a turn.

It takes notes on Python's language reference. Offline, `deep_agent_offline.py` plays the model.
"""

from pydoc_data.topics import topics

from deep_agent_offline import offline
from pydantic import BaseModel

from batonpass import Agent, FunctionModel, Limits, Runner, Summary, ToolContext, ToolError, tool
from batonpass_patterns import Supervisor

TOKENS = 8000  # No request is larger, however long the turn.
PAGE = 6000  # The characters in one page of the reference.


class Workspace(BaseModel):
    todos: dict[str, bool] = {}  # Whether each item is done.
    files: dict[str, str] = {}


Context = ToolContext[None, Workspace]


def write_todos(ctx: Context, items: list[str]) -> None:
    """Replace the to-do list."""
    ctx.set(todos=dict.fromkeys(items, False))


def finish_todo(ctx: Context, item: str) -> None:
    """Mark an item of the to-do list as done."""
    if item not in ctx.data.todos:
        raise ToolError(f"{item!r} is not on the list.")
    ctx.add(todos={item: True})


def write_file(ctx: Context, path: str, text: str) -> None:
    """Create a file, or replace it."""
    ctx.add(files={path: text})  # Unlike `set`, this keeps what other sub-agents write meanwhile.


@tool(idempotent=True)
def read_file(ctx: Context, path: str) -> str:
    """Read a file."""
    if path not in ctx.data.files:
        raise ToolError(f"There is no file {path!r}.")
    return ctx.data.files[path]


@tool(idempotent=True)
def read_reference(topic: str, page: int = 1) -> str:
    """Read a page of Python's language reference, on a topic such as "import" or "with"."""
    if topic not in topics:
        raise ToolError(f"There is no such topic. Choose from: {', '.join(topics)}.")
    pages = [topics[topic][start : start + PAGE] for start in range(0, len(topics[topic]), PAGE)]
    if not 1 <= page <= len(pages):
        raise ToolError(f"The pages are numbered 1 to {len(pages)}.")
    return f"Page {page} of {len(pages)}\n{pages[page - 1]}"


def lead_instructions(ctx: Context) -> str:
    """The list and the files' names are given afresh each time, so no summary can lose them."""
    todos = [f"[{'x' if done else ' '}] {item}" for item, done in ctx.data.todos.items()]
    return "\n".join(
        [
            "Plan the work with write_todos. Give each item to the reader, check the files that it "
            "wrote, and mark the item done. Answer when all are done.",
            *todos,
            f"Files: {', '.join(ctx.data.files) or 'none'}",
        ]
    )


lead = Agent(
    "lead",
    instructions=lead_instructions,
    tools=[write_todos, finish_todo, read_file, write_file],
    context=Summary(tokens=TOKENS),
)
reader = Agent(
    "reader",
    description="Reads one topic of the reference, and writes notes on it to files.",
    instructions="Read every page on your topic, and write your notes on each page to a file. "
    "Answer with only the files' names.",
    tools=[read_reference, read_file, write_file],
    context=Summary(tokens=TOKENS, isolated=True),
)

team = Runner(
    Supervisor(lead, [reader], mode="tool"),
    model=FunctionModel(offline),
    data=Workspace,
    limits=Limits(model_calls=500, tool_calls=500, transfers=100, steps_per_visit=200),
)

if __name__ == "__main__":
    from command_line import arguments, talk

    talk(team, arguments(__doc__, "Take notes on assert, import and specialnames.").parse_args())
