import pytest

from batonpass import Agent, FunctionModel, Human, Member, Runner, TeamError, tool, transfer
from batonpass.diagrams import team_graph
from batonpass.rules import never_transfer, only_after
from batonpass_patterns import Handoff, Router, Sequential, arrangements

MODEL = FunctionModel(lambda request: request.messages[0].text)


def look(): ...
def pay(): ...


def test_the_same_agents_stand_in_each_arrangement():
    team = Router(Agent("lead"), [Agent("a"), Agent("b")], fallback="b")
    runners = arrangements(Runner(team, model=MODEL))
    kinds = {name: {edge.kind for edge in team_graph(r).edges} for name, r in runners.items()}
    assert kinds == {
        "router": {"route", "fallback"},
        "supervisor": {"delegation"},
        "supervisor-tool": {"delegation"},
        "handoff": {"handoff"},
        "single": set(),
    }
    assert runners["supervisor-tool"].team.mode == "tool"


def test_single_has_all_tools_instructions_people_and_the_rules_that_still_apply():
    async def dynamic(ctx):
        return f"You are {ctx.agent}."

    lead = Agent("lead", instructions="Greet.", model=FunctionModel(lambda r: "only routes"))
    inner = Sequential([Agent("a", instructions=dynamic, tools=[look]), Agent("b", tools=[pay])])
    rules = [only_after("pay", "look"), never_transfer("lead", "b")]
    runner = Runner(Handoff(lead, [inner, Human("person")]), model=MODEL, rules=rules)
    single = arrangements(runner)["single"]
    _, solo, person = team_graph(single).nodes
    assert (solo.tools, person.name, single.rules) == (("look", "pay"), "person", (rules[0],))
    assert "## lead\nGreet.\n\n## a\nYou are a." in single.run_sync("hi").reply


def test_single_keeps_a_shared_tools_approval():
    agents = [Agent("a", tools=[pay]), Agent("b", tools=[tool(approval=True)(pay)])]
    single = arrangements(Runner(Handoff(Agent("lead"), agents), model=MODEL))["single"]
    assert [found.approval for found in single.team.tools] == [True]


@tool(transfers=["b"])
def escalate():
    return transfer("b")


@pytest.mark.parametrize(
    ("member", "left", "why"),
    [
        (Member(Agent("a"), approval=True), 4, "without that member's gate"),
        (Agent("a", tools=[tool(name="pay")(look)]), 4, "Two different tools"),
        (Agent("a", tools=[escalate]), 1, "'escalate' transfers to 'b'"),
    ],
)
def test_an_arrangement_that_cannot_work_is_left_out_with_the_reason(member, left, why):
    runner = Runner(Handoff(Agent("lead"), [member, Agent("b", tools=[pay])]), model=MODEL)
    with pytest.warns(UserWarning, match=why):
        runners = arrangements(runner)
    assert len(runners) == left and "single" not in runners


def test_a_lone_agent_cannot_be_rearranged():
    with pytest.raises(TeamError, match="no members"):
        arrangements(Runner(Agent("a"), model=MODEL))
