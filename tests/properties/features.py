"""What happened in a generated conversation, so that a test can tell that it tried everything."""

from batonpass.testing.invariants import step_work

FEATURES = (
    "a message sets data",
    "a message is blocked",
    "a message is blocked while a request is pending",
    "a tool writes",
    "a step writes",
    "a call that transfers writes",
    "a withheld result writes",
    "a hook writes with a transfer",
    "an answer goes to a field",
    "writes are dropped at commit",
    "a plain step runs",
    "a gated step runs",
    "a step's function asks for approval",
    "a step transfers",
    "a step's outcome is unknown",
    "an idempotent step runs again",
    "Resume goes on from a later member",
    "Resume is refused, to spare a step",
    "a crashed turn is resumed",
    "a Map has more items than places",
    "an external call is answered",
    "a final tool answers",
    "an approval edits arguments",
    "a rule refuses a call",
    "an approval lifts a rule",
    "a call waits for another",
)


def features_of(world, events):
    sorts = {node.name: node.options["sort"] for node in world.root.walk() if node.kind == "Step"}
    work = step_work(events)
    found = {
        "an idempotent step runs again": len(set(work.values())) < len(work),
        "Resume is refused, to spare a step": any("not idempotent" in r for r in world.refusals),
    }
    seen = {feature for feature, happened in found.items() if happened}
    for before, event in zip([None, *events], events, strict=False):
        found = _features(before, event, sorts.get(event.agent))
        seen.update(feature for feature, happened in found.items() if happened)
    return seen


def _features(before, event, sort):
    """`sort` is set if the event is a step's."""
    match event.type:
        case "user_message":
            pending = event.blocked and getattr(before, "approvals", ())
            return {
                "a message sets data": event.writes,
                "a message is blocked": event.blocked,
                "a message is blocked while a request is pending": pending,
            }
        case "resumed":
            return {
                "Resume goes on from a later member": event.goes_on,
                "a crashed turn is resumed": before.type != "turn_ended",
            }
        case "approval_requested":
            asks = sort == "asks" and event.tool == event.agent and not event.rules
            return {"a step's function asks for approval": asks}
        case "approval_decided":
            return {"an approval edits arguments": event.edited}
        case "tool_started":
            waited = before.type == "tool_finished" and before.status in ("ok", "error")
            return {
                "a plain step runs": sort == "plain",
                "a gated step runs": sort == "gated",
                "an approval lifts a rule": event.lifted,
                "a call waits for another": waited and before.frame == event.frame,
            }
        case "tool_finished":
            return {
                "a step writes" if sort else "a tool writes": event.writes,
                "a call that transfers writes": event.writes and event.transfer,
                "a withheld result writes": event.writes and event.status == "error",
                "writes are dropped at commit": "writes were dropped" in event.result,
                "a step's outcome is unknown": sort and event.status == "unknown",
                "an external call is answered": event.ok and event.tool.startswith("outside"),
                "a final tool answers": event.final,
                "a rule refuses a call": event.rule,
            }
        case "transferred":
            fork = event.position
            queued = fork and fork.isolated and len(fork.branches) > fork.concurrency
            return {
                "a hook writes with a transfer": event.call and event.writes,
                "a step transfers": sort and event.call,
                "a Map has more items than places": queued,
            }
        case "replied" | "returned":
            return {"an answer goes to a field": event.writes}
    return {}
