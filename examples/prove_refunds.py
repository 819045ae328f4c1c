"""Find a route to a refund that skips verification, close it, and prove that it is closed.

python examples/prove_refunds.py
"""

import sys
from dataclasses import replace
from pathlib import Path

from batonpass import Agent, Event, Runner
from batonpass.rules import Broken, Rule, only_after
from batonpass.testing import check
from batonpass_patterns import Handoff

sys.path.insert(0, str(Path(__file__).parent / "support_desk"))
import team as desk

# What the shop promises.
rules = [only_after("issue_refund", "verify_identity")]

# How it means to keep the promise: a verifier stands in front of billing, and lets nobody pass
# until their identity is verified.
verifier = Agent("verifier", description="Checks who the customer is", tools=[desk.verify_identity])
billing = replace(desk.billing, tools=[desk.look_up_order, desk.issue_refund])


def guard_the_door(verified: bool, event: Event) -> bool | Broken:
    if event.type == "tool_finished":
        return verified or (event.tool == "verify_identity" and event.ok)
    if event.type == "transferred" and event.kind == "handoff" and event.source == "verifier":
        return verified or Broken("verify the customer before you pass them on")
    return verified


door = Rule(
    "verifier passes on only the verified",
    start=False,
    step=guard_the_door,
    tools=["verify_identity"],
    agents=["verifier"],
)


def desk_where(lost_parcels_go_to: str) -> Runner:
    edges = {
        "intake": ["verifier", "delivery", "operator"],
        "verifier": ["billing"],
        "billing": ["intake"],
        "delivery": ["intake", lost_parcels_go_to],
    }
    team = Handoff(desk.intake, [verifier, billing, desk.delivery, desk.operator], edges=edges)
    return desk.handoff.replace(team=team, rules=[door])


flawed = desk_where(lost_parcels_go_to="billing")
repaired = desk_where(lost_parcels_go_to="verifier")
enforced = repaired.replace(rules=[door, *rules])

if __name__ == "__main__":
    print("1. Delivery sends a customer whose parcel is lost straight to billing.\n")
    print(check(flawed, rules))
    print("\n2. Delivery sends them to the verifier instead.\n")
    print(check(repaired, rules, must_reach=["issue_refund"]))
    print("\n3. The promise itself is enforced too, so that it holds whatever a person does.\n")
    print(check(enforced, rules, must_reach=["issue_refund"], give_back_to=True))
