"""An orchestrator with isolated workers, evidence and budgets.

Each worker sees only its task, works beside the others within a budget, and returns a Finding,
so the lead can tell when sources disagree. The records are made up. Offline, the rules in
`offline` stand in for a model.
"""

from batonpass import (
    Agent,
    Budget,
    Evidence,
    Finding,
    FunctionModel,
    Limits,
    Reply,
    Request,
    Runner,
    call,
    say,
)
from batonpass_patterns import Supervisor

SEATS = {
    "contracts": {"Acme": 120, "Globex": 40},
    "invoices": {"Acme": 120, "Globex": 40},
    "logins": {"Acme": 134},
}


def worker(source: str) -> Agent:
    def search_records(query: str) -> str:
        """Find the number of seats of each customer that the query names."""
        rows = [
            f"{c} has {n} seats" for c, n in SEATS[source].items() if c.lower() in query.lower()
        ]
        return " and ".join(rows) or "No record"

    return Agent(
        source,
        description=f"Finds a customer's number of seats in the {source}.",
        instructions=f"Answer from the {source} alone, and cite them as your source.",
        tools=[search_records],
        output=Finding,
        budget=Budget(seconds=120, tokens=20_000),
    )


lead = Agent(
    "orchestrator",
    instructions="Ask every source at once, each with a task that stands alone. Report what "
    "their evidence shows, and say so if they conflict or one gave no answer.",
)


def offline(request: Request) -> Reply:
    last = request.messages[-1]
    if request.agent == "orchestrator":
        if last.role == "tool":
            return say(_weigh([result.text for result in request.messages[-len(SEATS) :]]))
        return sum((call(source, task=request.user_text) for source in SEATS), Reply())
    if last.role != "tool":
        return call("search_records", query=request.user_text)
    evidence = [] if last.text == "No record" else [Evidence(claim=last.text, source=request.agent)]
    return say(Finding(conclusion=last.text, evidence=evidence).model_dump_json())


def _weigh(results: list[str]) -> str:
    claims: dict[str, list[str]] = {}
    silent = []
    for source, result in zip(SEATS, results, strict=True):
        # A worker that failed or ran out of budget returns a sentence, not a Finding.
        evidence = Finding.model_validate_json(result).evidence if result.startswith("{") else []
        silent += [] if evidence else [source]
        for item in evidence:
            claims.setdefault(item.claim, []).append(item.source)
    lines = ["The sources conflict."] if len(claims) > 1 else []
    lines += [
        f"{claim}, according to {' and '.join(sources)}." for claim, sources in claims.items()
    ]
    return "\n".join([*lines, *(f"No evidence from {source}." for source in silent)])


team = Runner(
    Supervisor(lead, [worker(source) for source in SEATS], mode="tool"),
    model=FunctionModel(offline),
    limits=Limits(model_calls=20, seconds=300),
)

if __name__ == "__main__":
    from command_line import arguments, talk

    talk(team, arguments(__doc__, "How many seats does Acme have?").parse_args())
