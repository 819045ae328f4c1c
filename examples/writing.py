"""A coordinator, a writer and a reviewer: a bounded Loop inside a Supervisor.

The reviewer ends the loop, and the writer's last draft reaches the user word for word. Offline,
the rules in `offline` stand in for a model: they can shorten a text, but not compose one.
"""

import re

from batonpass import Agent, FunctionModel, Reply, Request, Runner, call, say, transfer
from batonpass_patterns import Loop, Supervisor

PLAINER = {
    "at this point in time": "now",
    "due to the fact that": "because",
    "in order to": "to",
    "prior to": "before",
    "utilize": "use",
}


def check_style(draft: str) -> str:
    """List the phrases in a draft that the house style forbids."""
    faults = [f'Replace "{a}" with "{b}".' for a, b in PLAINER.items() if a in draft.lower()]
    return "\n".join(faults) or "No faults."


coordinator = Agent(
    "coordinator", instructions="Pass each writing job to the writer, with a full brief."
)
writer = Agent(
    "writer",
    description="Writes or rewrites a text, and has it reviewed.",
    instructions="Write the text, or revise it as the reviewer asks. Answer with the text alone.",
)
reviewer = Agent(
    "reviewer",
    instructions="Run check_style on the latest draft. Say what must change, or end the loop.",
    tools=[check_style],
)
drafting = Loop([writer, reviewer], max_rounds=3, exit_by="reviewer", reply_from="writer")


def offline(request: Request) -> Reply:
    if request.agent == "coordinator":
        return transfer("writer", request.user_text)
    if request.agent == "writer":
        draft = request.user_text
        for old, new in re.findall(r'Replace "(.+)" with "(.+)"', _heard(request, "reviewer")):
            draft = draft.replace(old, new).replace(old.capitalize(), new.capitalize())
        return say(draft)
    last = request.messages[-1]
    if last.role != "tool":
        return call("check_style", draft=_heard(request, "writer"))
    return call("exit_loop", answer="Approved.") if last.text == "No faults." else say(last.text)


def _heard(request: Request, agent: str) -> str:
    """What `agent` last answered. It arrives as a header line, then quoted lines."""
    quotes = [m.text for m in request.messages if m.text.startswith(f"[{agent} answered")]
    return "\n".join(line[2:] for line in quotes[-1].split("\n")[1:]) if quotes else ""


team = Runner(Supervisor(coordinator, [drafting], forward="always"), model=FunctionModel(offline))

if __name__ == "__main__":
    from command_line import arguments, talk

    sample = "In order to utilize the new printer, sign in prior to sending a job."
    talk(team, arguments(__doc__, sample).parse_args())
