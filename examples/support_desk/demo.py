"""Plays one refund conversation under the three patterns, side by side. Needs no key or input."""

import argparse
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from team import handoff, router, supervisor

from batonpass import Approve, BatonpassError, OpenAIModel, Result, Runner

MESSAGES = [
    "My espresso machine leaks. I'd like my money back.",
    "It's order 1044, and my email is home@example.com.",
    "Thanks! And where is order 1043?",
]


def play(runner: Runner) -> Iterator[list[Result]]:
    """For each message, its turn and those of any approvals that it needed."""
    for message in MESSAGES:
        turns = [runner.run_sync(message, conversation="demo")]
        while turns[-1].approvals:
            turns.append(runner.run_sync(Approve(turns[-1].approvals[0].id), conversation="demo"))
        yield turns


def cell(turns: list[Result]) -> Text:
    lines = []
    for turn in turns:
        lines.append(Text(turn.trace, "bold cyan"))
        lines += [Text(f"· {e.tool}", "dim") for e in turn.events if e.type == "tool_started"]
        lines += [Text(f"a person approves {a.tool}", "yellow") for a in turn.approvals]
    reply = turns[-1].reply or f"({turns[-1].status})"
    return Text("\n").join([*lines, Text("".join(c if c.isprintable() else " " for c in reply))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="an LLM to use in place of the rule-based agents")
    parser.add_argument("--base-url", help="an OpenAI-compatible endpoint for --model")
    options = parser.parse_args()
    runners = {"Router": router, "Supervisor": supervisor, "Handoff": handoff}
    try:
        if options.model:
            model = OpenAIModel(options.model, base_url=options.base_url)
            runners = {name: runner.replace(model=model) for name, runner in runners.items()}
        played = [list(play(runner)) for runner in runners.values()]
    except BatonpassError as error:
        parser.exit(1, f"error: {error}\n")

    console = Console(highlight=False, markup=False)
    for message, row in zip(MESSAGES, zip(*played, strict=True), strict=True):
        console.print(f"\nCustomer: {message}", style="bold")
        table = Table(box=box.ROUNDED, expand=True)
        for name in runners:
            table.add_column(name, ratio=1, overflow="fold")
        table.add_row(*map(cell, row))
        console.print(table)
    calls = [sum(turn.usage.model_calls for turns in rows for turn in turns) for rows in played]
    totals = ", ".join(f"{name} {count}" for name, count in zip(runners, calls, strict=True))
    console.print(f"\nModel calls: {totals}.")
    console.print("Talk to the desk yourself: batonpass chat examples/support_desk/team.py")


if __name__ == "__main__":
    main()
