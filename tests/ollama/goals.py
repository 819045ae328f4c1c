"""Compares the three patterns on cases with a goal, with one real model in every role.

python -m tests.ollama.goals MODEL BASE_URL REPORT_FILE
"""

import sys
from dataclasses import replace
from pathlib import Path

from batonpass import Limits, OpenAIModel, Runner
from batonpass.evals import Case, Judge, Turn, compare_sync
from batonpass.evals.chat import lines_of
from batonpass.models.profiles import PROFILES
from batonpass_patterns import Handoff, Router, Supervisor
from tests.ollama.trial import AGENTS

LIMITS = Limits(model_calls=4)
# Each begins with a fixed message, since this model writes none when it must open the chat.
CASES = [
    Case(
        "refund",
        [Turn("I want a refund for order 1042.")],
        goal="Get a refund for order 1042.",
        checks=[Judge("The tool refund was called.")],
        max_turns=1,
    ),
    Case(
        "parcel",
        [Turn("Can you track parcel 301?")],
        goal="Find out when parcel 301 arrives.",
        checks=[Judge("The tool track was called.")],
        max_turns=1,
    ),
]


def show(trial):
    """The chat, and the judge's verdict beside what the log says."""
    called = [event.tool for event in trial.events if event.type == "tool_started"]
    print(f"\n{trial.team}, {trial.case.name}: called {called}")
    for line in lines_of(trial.events):
        print(f"  {line.by}: {line.text!r}")
    print(f"  failures: {trial.failures}, errors: {trial.errors}")


def main(name, base_url, report_file):
    # Without the schema, this model's verdicts are seldom JSON. Only the judge has an output type.
    profile = replace(PROFILES["ollama"], structured_output=True)
    model = OpenAIModel(
        name, base_url=base_url, profile=profile, max_retries=0, temperature=0, max_tokens=100
    )
    teams = {
        pattern.__name__: Runner(pattern(AGENTS[0], AGENTS[1:]), model=model, limits=LIMITS)
        for pattern in (Router, Supervisor, Handoff)
    }
    found = compare_sync(
        teams, CASES, concurrency=3, user_model=model, judge_model=model, on_trial=show
    )
    Path(report_file).write_text(found.to_html(), encoding="utf-8")
    print("", *found.notes, found.verdict, sep="\n")
    print(f"Tokens: simulated user {found.user_tokens}, judge {found.judge_tokens}")
    # A weak model may fail every case. Only a chat that never took place shows nothing.
    return not any(trial.replies for trial in found.trials)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
