"""A team for `batonpass serve`: each agent hands the next message on, round a ring of three."""

from batonpass import Agent, FunctionModel, transfer
from batonpass_patterns import Handoff

RING = ["red", "green", "blue"]


def respond(request):
    """The reply names the owner who got the message, so a wrong owner shows."""
    if request.task:
        return f"{request.user_text} came to {request.task}"
    return transfer(RING[(RING.index(request.agent) + 1) % 3], request.agent)


first, *others = [Agent(name, model=FunctionModel(respond)) for name in RING]
team = Handoff(first, others)
