"""Plan, execute, replan: a pattern of your own, written on public names alone.

The planner lists steps, the executor does the first, and the planner plans again with the
result. The prices are made up. Offline, the rules in `offline` stand in for a model.
"""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from batonpass import (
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
    Retry,
    Runner,
    ToolError,
    Visit,
    call,
    say,
)


class Plan(BaseModel):
    steps: list[str] = Field(default=[], description="What remains to do. Empty when finished.")
    answer: str = Field(default="", description="The reply to the user, once no step remains.")


class PlanExecute(Pattern):
    """`executor` does the first step of each `Plan` from `planner`, at most `max_steps` times."""

    def __init__(self, planner: Agent, executor: Agent, *, max_steps: int = 8) -> None:
        super().__init__([executor], lead=planner)
        if planner.output is not Plan:
            self.refuse("the planner needs output=Plan.")
        self.executor, self.max_steps = executor.name, max_steps

    def successors(self, member: str) -> Sequence[str]:
        return [self.executor if member == self.lead else self.lead]

    def finished(self, visit: Visit, outcome: Outcome) -> Move:
        state: Sequence[list[str]] = visit.state or ([], [])
        steps, results = state
        if visit.member == self.executor:
            # A step that failed is news for the planner, not the end of the turn.
            results.append(outcome.text if outcome.ok else "It failed.")
            done = "\n".join(f"{s} => {r}" for s, r in zip(steps, results, strict=True))
            return Replace(self.lead, task=f"Plan again. Done:\n{done}", state=(steps, results))
        if not outcome.ok:
            return Pop(outcome)
        plan = outcome.output if isinstance(outcome.output, Plan) else Plan()
        if visit.test(lambda _: plan.steps, outcome):
            if len(steps) >= self.max_steps:
                return Pop(Outcome(f"the plan took over {self.max_steps} steps", "stopped"))
            step = next(iter(plan.steps), "")
            return Replace(self.executor, task=step, state=([*steps, step], results))
        if visit.test(lambda _: plan.answer.strip(), outcome):
            return Pop(Outcome(plan.answer))
        if visit.retried:
            return Pop(Outcome("the planner gave neither a step nor an answer", "failed"))
        return Retry("Give either a step or the answer.")

    def speaks(self, visit: Visit) -> bool:
        return False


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
    "supplier if the warehouse is short. When no step remains, answer with the total.",
    output=Plan,
)
executor = Agent(
    "executor", instructions="Do the step and report its result.", tools=[quote], context=Isolated()
)


def offline(request: Request) -> Reply:
    if request.agent == "executor":
        if request.messages[-1].role == "tool":
            return say(request.messages[-1].text)
        _, count, item, *_, source = request.user_text.split()
        return call("quote", item=item, count=count, source=source)
    done = dict(re.findall(r"(.+) => (.+)", request.task or ""))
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
    answer = "\n".join([*lines, f"Total: ${total}"]) if lines else "Order something, like 3 lamps."
    return say(Plan(steps=steps, answer="" if steps else answer).model_dump_json())


team = Runner(PlanExecute(planner, executor), model=FunctionModel(offline))

if __name__ == "__main__":
    from command_line import arguments, talk

    talk(team, arguments(__doc__, "What would 3 lamps and 9 desks cost?").parse_args())
