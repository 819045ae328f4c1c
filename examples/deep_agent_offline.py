"""Rules that stand in for the deep agent's model. A team with an LLM needs none of this.

Like an LLM, they get only a request and keep nothing.
"""

import re
from pydoc_data.topics import topics

from batonpass import Reply, Request, call, say


def offline(request: Request) -> Reply:
    if not request.tools:  # Only a request for a summary has none.
        return say("The work so far is in the to-do list and the files.")
    return _lead(request) if request.agent == "lead" else _reader(request)


def _lead(request: Request) -> Reply:
    """Plan, and then for each item: delegate it, read its first file, and mark it done."""
    if request.messages[-1].role != "tool":
        words = dict.fromkeys(re.findall(r"[\w-]+", request.user_text.lower()))
        return call("write_todos", items=[word for word in words if word in topics])
    instructions = request.messages[0].text
    todos = re.findall(r"^\[ \] (.*)", instructions, re.MULTILINE)
    if not todos:
        return say(f"Nothing is left to do. {instructions.splitlines()[-1]}")
    match next(message.calls[-1].name for message in reversed(request.messages) if message.calls):
        case "reader":
            return call("read_file", path=f"{todos[0]}-1.md")
        case "read_file":
            return call("finish_todo", item=todos[0])
    return call("reader", task=todos[0])


def _reader(request: Request) -> Reply:
    """Turn the pages, and note the first line of each paragraph."""
    topic, last = request.user_text, request.messages[-1]
    if last.role != "tool":
        return call("read_reference", topic=topic)
    found = re.fullmatch(r"Page (\d+) of (\d+)\n(.*)", last.text, re.DOTALL)
    if not found:
        return say(f"The notes begin in {topic}-1.md.")
    page, pages = int(found[1]), int(found[2])
    notes = "\n".join(paragraph.strip().partition("\n")[0] for paragraph in found[3].split("\n\n"))
    write = call("write_file", path=f"{topic}-{page}.md", text=notes)
    return write + call("read_reference", topic=topic, page=page + 1) if page < pages else write
