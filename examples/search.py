"""A supervisor over external and internal search, with a window and a cheaper model for members.

The external source is Python's language reference, which comes with Python; the internal one is
a made-up handbook. Offline, the rules in `offline` stand in for a model.
"""

import re
from pydoc_data.topics import topics

from batonpass import (
    Agent,
    FunctionModel,
    Model,
    OpenAIModel,
    Reply,
    Request,
    Runner,
    Window,
    call,
    say,
    transfer,
)
from batonpass_patterns import Supervisor

HANDBOOK = {
    "assert": "Use assert in tests only. Production runs with -O, which removes it.",
    "global": "No global statement outside a module's start-up code.",
    "import": "Each import goes at the top of the file, unless it takes over 100 ms.",
    "lambda": "A lambda may be an argument. Anything with a name is a def.",
}


def search_reference(query: str) -> str:
    """Search Python's language reference by keyword."""
    paragraphs = {title: page.split("\n\n")[1:2] for title, page in topics.items()}
    return _find(query, {title: " ".join(text) for title, text in paragraphs.items()}, "reference")


def search_handbook(query: str) -> str:
    """Search our own engineering handbook by keyword."""
    return _find(query, HANDBOOK, "handbook")


def _find(query: str, pages: dict[str, str], source: str) -> str:
    titles = [word for word in dict.fromkeys(re.findall(r"\w+", query.lower())) if word in pages]
    found = [f"{' '.join(pages[title].split())} ({source}: {title})" for title in titles[:3]]
    return "\n".join(found) or f"The {source} has nothing on that."


def build(member_model: Model | None = None) -> Supervisor:
    """Members only run a search and report it, so a cheaper model than the lead's will do."""
    report = "Search, then report what you found with its source. Add nothing."
    external = Agent(
        "external_search",
        description="Searches Python's language reference.",
        instructions=report,
        tools=[search_reference],
        model=member_model,
        context=Window(20),
    )
    internal = Agent(
        "internal_search",
        description="Searches our engineering handbook.",
        instructions=report,
        tools=[search_handbook],
        model=member_model,
        context=Window(20),
    )
    lead = Agent(
        "researcher",
        instructions="Have the language's rules looked up, and ours if the user asks about us. "
        "Answer from what was found, and keep the sources.",
        context=Window(20),
    )
    return Supervisor(lead, [external, internal])


def offline(request: Request) -> Reply:
    last = request.messages[-1]
    if request.agent != "researcher":
        search = call(request.tools[0].name, query=request.task)
        return say(last.text) if last.role == "tool" else search
    if last.role == "tool":
        asked = next(message for message in reversed(request.messages) if message.calls)
        return say("\n".join(result.text for result in request.messages[-len(asked.calls) :]))
    reply = transfer("external_search", request.user_text)
    if re.search(r"\b(we|our|us|handbook)\b", request.user_text, re.IGNORECASE):
        reply += transfer("internal_search", request.user_text)
    return reply


team = Runner(build(), model=FunctionModel(offline))

if __name__ == "__main__":
    from command_line import arguments, talk

    parser = arguments(__doc__, "What does assert do, and may we use it?")
    parser.add_argument("--member-model", help="a cheaper model for the two members")
    options = parser.parse_args()
    if options.member_model:
        cheaper = OpenAIModel(options.member_model, base_url=options.base_url)
        team = team.replace(team=build(cheaper))
    talk(team, options)
