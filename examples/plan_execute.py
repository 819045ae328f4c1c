"""Plan, execute, replan: a pattern of your own, written on public names alone.

The planner lists steps, the executor does the first, and the planner plans again with the
result. The prices are made up. Offline, the rules in `offline` stand in for a model.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from pydantic import BaseModel, Field

from batonpass import (
    Action,
    Agent,
    FunctionModel,
    Isolated,
    Move,
    Outcome,
    Pattern,
    Pop,
    Replace,
    Reply,
    Request,
    Runner,
    Teammate,
    ToolError,
    Visit,
    call,
    say,
)

FINISH = Action("finish", "Reply to the user, because no step remains.", "answer")


class PlanExecute(Pattern):
    """`executor` does the first step of each of `planner`'s plans, at most `max_steps` times.

    A step hands on the answer just given, so plans and results travel with no code here.
    """

    def __init__(self, planner: Agent, executor: Teammate, *, max_steps: int = 8) -> None:
        super().__init__([executor], lead=planner)
        if max_steps < 1:
            self.refuse(f"max_steps must be 1 or more, not {max_steps!r}.")
        self.executor, self.max_steps = list(self.members)[1], max_steps

    def successors(self, member: str) -> Sequence[str]:
        return [self.executor if member == self.lead else self.lead]

    def actions(self, member: str) -> Sequence[Action]:
        return [FINISH] if member == self.lead else []

    def finished(self, visit: Visit, outcome: Outcome) -> Move:
        steps = visit.state or 0
        if visit.member == self.executor:
            # A step that failed is news for the planner, not the end of the turn.
            news = "That step is done." if outcome.ok else "That step failed."
            return Replace(self.lead, task=f"{news} Plan what remains, or finish.")
        if outcome.action == FINISH.name or not outcome.ok:
            return Pop(outcome)
        if steps >= self.max_steps:
            return Pop(Outcome(f"the plan took over {self.max_steps} steps", "stopped"))
        return Replace(self.executor, task="Do the plan's first step.", state=steps + 1)

    def speaks(self, visit: Visit) -> bool:
        return False


class Plan(BaseModel):
    steps: list[str] = Field(min_length=1, description="What remains to do, in order.")


# By item: how many there are, and the price of one.
OFFERS = {
    "warehouse": {"lamp": (10, 20), "desk": (4, 150)},
    "supplier": {"lamp": (500, 24), "desk": (50, 180)},
}


def quote(item: str, count: int, source: Literal["warehouse", "supplier"]) -> str:
    """Price a number of one item, named in the singular, from one source."""
    stock, price = OFFERS[source].get(item, (0, 0))
    if count > stock:
        raise ToolError(f"The {source} has only {stock}.")
    return f"${count * price}"


planner = Agent(
    "planner",
    instructions="Plan how to price the order, one item a step. Try the warehouse first, and the "
    "supplier if the warehouse is short. When no step remains, finish with the total.",
    output=Plan,
)
executor = Agent(
    "executor", instructions="Report the step and its result.", tools=[quote], context=Isolated()
)


def offline(request: Request) -> Reply:
    last = request.messages[-1]
    if request.agent == "executor":
        plan = request.messages[2].text.partition("\n> ")[2]  # It follows the task, quoted.
        step = Plan.model_validate_json(plan).steps[0]
        _, count, item, *_, source = step.split()
        asked = call("quote", item=item, count=count, source=source)
        return say(f"{step} => {last.text}") if last.role == "tool" else asked
    turn = takewhile(lambda message: message.text != request.user_text, reversed(request.messages))
    done = dict(re.findall(r"> (.+) => (.+)", "\n".join(message.text for message in turn)))
    steps, lines, total = [], [], 0
    for count, item in re.findall(r"(\d+) ([a-z]+?)s?\b", request.user_text.lower()):
        for source in OFFERS:
            if (step := f"Quote {count} {item} from the {source}") not in done:
                steps.append(step)
                break
            if done[step].startswith("$"):
                lines.append(f"{count} x {item} from the {source}: {done[step]}")
                total += int(done[step][1:])
                break
        else:
            lines.append(f"{count} x {item}: not available")
    if steps:
        return say(Plan(steps=steps).model_dump_json())
    answer = "\n".join([*lines, f"Total: ${total}"]) if lines else "Order something, like 3 lamps."
    return call("finish", answer=answer)


team = Runner(PlanExecute(planner, executor), model=FunctionModel(offline))

if __name__ == "__main__":
    from command_line import arguments, talk

    talk(team, arguments(__doc__, "What would 3 lamps and 9 desks cost?").parse_args())
