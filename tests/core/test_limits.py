import anyio
import pytest

from batonpass import (
    Agent,
    Budget,
    FunctionModel,
    Limits,
    Price,
    Reply,
    Runner,
    TeamError,
    Tokens,
    call,
    transfer,
)
from batonpass_patterns import Handoff, Parallel, Sequential, Supervisor
from tests.support.play import A, B, C, Play, recorder, used

PRICES = {"scripted": Price(input=1e5, output=2e5)}


def test_the_defaults():
    limits = Limits()
    assert (limits.model_calls, limits.transfers, limits.tool_calls, limits.steps_per_visit) == (
        50,
        25,
        100,
        15,
    )


def test_peers_that_always_transfer_are_a_cycle_and_the_next_turn_works():
    play = Play(Handoff(A, [B]), {"a": [transfer("b")] * 4 + ["fine"], "b": [transfer("a")] * 3})
    result = play()
    assert (result.status, result.reason, result.usage.model_calls) == (
        "stopped",
        "cycle: a → b → a",
        7,
    )
    assert play().reply == "fine"


def test_a_cycle_names_its_whole_ring():
    script = {"a": [transfer("b")] * 3, "b": [transfer("c")] * 2, "c": [transfer("a")] * 2}
    assert Play(Handoff(A, [B, C]), script)().reason == "cycle: a → b → c → a"


def test_a_long_chain_of_new_edges_is_not_a_cycle():
    agents = [Agent(str(n)) for n in range(12)]
    script = {str(n): [transfer(str(n + 1))] for n in range(11)} | {"11": ["end"]}
    assert Play(Handoff(agents[0], agents[1:]), script)().reply == "end"


def test_the_fourth_identical_delegation_is_a_cycle():
    play = Play(Supervisor(A, [B]), {"a": [transfer("b", "same")] * 4, "b": ["x"] * 3})
    result = play()
    assert (result.status, result.reason) == ("stopped", "cycle: a → b → a, with the same task")
    assert len(play.of("returned")) == 3


@pytest.mark.parametrize(
    "delegations",
    [
        [transfer("b"), transfer("c")] * 3,
        [transfer("b", str(n)) for n in range(6)],
        [transfer("b")] * 3 + [transfer("c")] + [transfer("b")] * 3,
    ],
)
def test_varied_delegations_are_not_a_cycle(delegations):
    script = {"a": [*delegations, "done"], "b": ["x"] * 6, "c": ["y"] * 3}
    assert Play(Supervisor(A, [B, C]), script)().reply == "done"


@pytest.mark.parametrize(
    ("limits", "reason", "calls"),
    [
        (Limits(model_calls=9), "model_calls=9 was reached", 9),
        (Limits(transfers=10), "transfers=10 was reached", 11),
        (Limits(tool_calls=2), "tool_calls=2 was reached", 5),
        (Limits(visits_per_agent=2), "visits_per_agent=2 was reached for a", 4),
        (Limits(tokens=30), "tokens=30 was reached", 2),
        (Limits(cost=6), "cost=6 was reached", 3),
    ],
)
def test_limits_cover_the_whole_turn_and_reset_with_the_next(limits, reason, calls):
    team = Handoff(Agent("a", tools=[recorder()[0]]), [Agent("b", tools=[recorder()[0]])])
    script = {
        "a": [used(call("lookup") + transfer("b"), 10, 5)] * 20,
        "b": [used(transfer("a"), 10, 5)] * 20,
    }
    play = Play(team, script, limits=limits, prices=PRICES)
    result = play()
    assert (result.status, result.reason, result.usage.model_calls) == (
        "stopped",
        f"the limit {reason}",
        calls,
    )
    assert play().usage.model_calls >= calls - 1


@pytest.mark.parametrize(
    ("mistake", "limit"), [(transfer("zz"), "transfers"), (call("zz"), "tool_calls")]
)
def test_mistakes_count_against_the_limits(mistake, limit):
    result = Play(Handoff(A, [B]), {"a": [mistake] * 9}, limits=Limits(**{limit: 2}))()
    assert (result.reason, result.usage.model_calls) == (f"the limit {limit}=2 was reached", 3)


def test_tools_in_flight_keep_their_results_when_a_limit_strikes():
    lookup, runs = recorder()
    reply = call("lookup", value=1) + call("lookup", value=2) + call("lookup", value=3)
    play = Play(Agent("a", tools=[lookup]), {"a": [reply, "ok"]}, limits=Limits(tool_calls=2))
    assert (play().status, sorted(runs)) == ("stopped", [1, 2])
    play()
    assert play.results("a") == ["found", "found", "Not run: the limit tool_calls=2 was reached."]


def test_a_stopped_turn_returns_every_delegation():
    play = Play(
        Supervisor(A, [Parallel([B, C])]),
        {"a": [transfer("b+c")], "b": ["B"]},
        limits=Limits(model_calls=2),
    )
    assert play().status == "stopped"
    assert [(e.source, e.status) for e in play.of("returned")] == [
        ("b", "ok"),
        ("c", "stopped"),
        ("b+c", "stopped"),
    ]


def test_workflow_steps_count_as_transfers_and_visits():
    script = {"a": ["x"], "b": ["y"]}
    result = Play(Sequential([A, B, C]), script, limits=Limits(transfers=1))()
    assert (result.status, result.trace) == ("stopped", "a → b")
    team = Sequential([A, Sequential([B, A])])
    assert Play(team, script, limits=Limits(visits_per_agent=1))().reason.endswith("for a")


def test_a_member_out_of_steps_returns_and_a_lead_out_of_steps_stops():
    script = {"a": [transfer("b"), call("x")], "b": [call("x")] * 2}
    play = Play(Supervisor(A, [B]), script, limits=Limits(steps_per_visit=2))
    assert play().reason == "the limit steps_per_visit=2 was reached for a"
    assert play.results("a") == ["Failed: the limit steps_per_visit=2 was reached for b."]


@pytest.mark.parametrize(
    ("budget", "named"), [(Budget(tokens=20), "tokens=20"), (Budget(cost=2), "cost=2")]
)
def test_a_budget_covers_what_a_visit_delegates_and_ends_only_that_visit(budget, named):
    team = Supervisor(A, [Supervisor(Agent("b", budget=budget), [C])])
    script = {
        "a": [used(transfer("b")), transfer("b"), "ok"],
        "b": [used(transfer("c")), "B"],
        "c": [used(call("x"))],
    }
    play = Play(team, script, prices=PRICES)
    assert play().reply == "ok"
    assert play.results("a") == [f"Failed: b used up its budget ({named}).", "B"]


def test_an_answer_that_overshoots_is_still_delivered():
    assert Play(A, {"a": [used("ok", 99)]}, limits=Limits(tokens=5))().reply == "ok"


async def stall(request):
    if request.agent == "a":
        return request.messages[-1].text if request.messages[-1].role == "tool" else transfer("b")
    return call("wait") if request.tools else await anyio.sleep_forever()


async def wait():
    await anyio.sleep_forever()


@pytest.mark.parametrize("tools", [[], [wait]])
def test_a_member_out_of_time_returns(tools):
    team = Supervisor(A, [Agent("b", tools=tools, budget=Budget(seconds=0.05))])
    result = Runner(team, model=FunctionModel(stall)).run_sync("go")
    assert result.reply == "Failed: b used up its budget (seconds=0.05)."


@pytest.mark.parametrize(
    "team", [Supervisor(A, [Agent("b", tools=[wait])]), Parallel([B, Supervisor(A, [C])])]
)
def test_a_turn_out_of_time_is_stopped(team):
    result = Runner(team, model=FunctionModel(stall), limits=Limits(seconds=0.05)).run_sync("go")
    assert (result.status, result.reason) == ("stopped", "the limit seconds=0.05 was reached")


def test_usage_is_reported_per_agent_and_unknown_is_not_zero():
    usage = Tokens(input=100, output=10, cached=40, cache_write=20)
    script = {"a": [transfer("b") + Reply(usage=usage), OSError()], "b": ["no usage"]}
    prices = {"scripted": Price(input=1e6, output=2e6, cached=5e5, cache_write=3e6)}
    total = Play(Supervisor(A, [B]), script, prices=prices)().usage
    assert (total.model_calls, total.input_tokens, total.output_tokens, total.unreported) == (
        3,
        100,
        10,
        2,
    )
    assert (total.cached_tokens, total.cache_write_tokens, total.cost) == (
        40,
        20,
        40 + 20 + 60 + 20,
    )
    assert (total.by_agent["a"].model_calls, total.by_agent["a"].input_tokens) == (2, 100)
    assert (total.by_agent["b"].input_tokens, total.by_agent["b"].cost) == (None, None)


def test_cached_tokens_cost_as_input_unless_priced():
    reply = Reply("ok", usage=Tokens(input=10, output=0, cached=4, cache_write=3))
    assert Play(A, {"a": [reply]}, prices=PRICES)().usage.cost == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Limits(model_calls=0), "Limits: model_calls must be a number above 0, not 0."),
        (lambda: Limits(transfers=-1), "transfers must be a number from 0 up"),
        (lambda: Limits(steps_per_visit=None), "steps_per_visit must be a number"),
        (lambda: Limits(seconds=float("inf")), "seconds must be a number"),
        (lambda: Budget(tokens="9"), "Budget: tokens must be a number"),
        (lambda: Price(-1, 0), "Price: input must be a number from 0 up"),
        (lambda: Play(A, {}, limits=Limits(cost=1)), "prices={'scripted': Price("),
        (lambda: Play(Agent("a", budget=Budget(cost=1)), {}), "needs a price for every model"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(build, message):
    with pytest.raises(TeamError) as error:
        build()
    assert message in str(error.value)
