import pytest

from batonpass import Agent, Finding, Limits, Member, Packet, Reply, call, transfer
from batonpass_patterns import Handoff, Loop, Parallel, Supervisor
from tests.support.play import OPERATOR, A, B, C, D, Play, recorder

ASKER = Agent("c", asks_user=True)


def work(*names):
    return sum((call(name, task="job") for name in names), Reply())


def mixed(*workers):
    """`a` reaches `b` by a transfer that runs alone, and `workers` as tools."""
    return Supervisor(Supervisor(A, [B]), workers, mode="tool")


def moves(play):
    """Each transfer as `>target` and each return as `<source`, in order."""
    return " ".join(
        f">{event.target}" if event.type == "transferred" else f"<{event.source}"
        for event in play.log
        if event.type in ("transferred", "returned")
    )


def test_a_worker_waits_for_a_delegation_that_runs_alone():
    play = Play(mixed(C), {"a": [transfer("b") + work("c"), "ok"], "b": ["B"], "c": ["C"]})
    assert (play().reply, moves(play)) == ("ok", ">b <b >c <c")


@pytest.mark.parametrize(
    ("reply", "parallel"),
    [
        (work("c"), [False]),
        (work("c") + transfer("b"), [False, False]),
        (transfer("b") + work("c", "c"), [False, True, True]),
        (work("c", "c") + transfer("b"), [True, True, False]),
    ],
)
def test_only_workers_that_run_beside_each_other_are_parallel(reply, parallel):
    play = Play(mixed(C), {"a": [reply, "ok"], "b": ["B"], "c": ["C"] * 2})
    assert play().reply == "ok"
    assert [event.parallel for event in play.of("transferred")] == parallel


def test_a_call_does_not_pass_an_earlier_one_that_waits_for_room():
    script = {"a": [work("c", "c") + transfer("b") + work("d"), "ok"], "c": ["C"] * 2}
    play = Play(mixed(C, D), script | {"b": ["B"], "d": ["D"]})
    assert (play().reply, moves(play)) == ("ok", ">c >c <c <c >b <b >d <d")


@pytest.mark.parametrize(
    ("team", "reply"),
    [
        (Supervisor(A, [B, C], mode="tool"), work("b", "b", "c")),
        (
            Supervisor(Supervisor(A, [B], mode="tool", concurrency=2), [C], mode="tool"),
            work("b", "b", "c"),
        ),
        (Supervisor(A, [Parallel([B, C, D])]), transfer("b+c+d")),
    ],
)
def test_branches_all_open_before_any_is_asked(team, reply):
    play = Play(team, {"a": [reply, "ok"], "b": ["B"] * 2, "c": ["C"], "d": ["D"]})
    play()
    opened = [event.seq for event in play.of("transferred") if event.parallel]
    assert opened == [opened[0], opened[0] + 1, opened[0] + 2]


def test_a_cap_of_two_lets_a_worker_pass_a_gated_one():
    team = Supervisor(A, [Member(B, approval=True), C], mode="tool", concurrency=2)
    play = Play(team, {"a": [work("b", "c")], "c": ["C"]})
    assert (play().status, moves(play)) == ("paused", ">c <c")


def test_a_person_as_a_tool_takes_over_only_when_the_workers_are_back():
    team = Supervisor(A, [B, OPERATOR], mode="tool")
    play = Play(team, {"a": [work("b", "operator")], "b": ["B"]})
    assert (play().owner, moves(play)) == ("operator", ">b <b >operator")
    assert [event.isolated for event in play.of("transferred")] == [True, False]


def test_a_lone_branch_may_ask_the_user():
    play = Play(Parallel([ASKER]), {"c": [call("ask_user", question="When?")]})
    assert play().reply == "When?"


def test_a_tool_in_a_parallel_branch_cannot_reach_a_person():
    escalate, _ = recorder("escalate", transfer("operator"), transfers=["operator"])
    team = Parallel([Handoff(Agent("a", tools=[escalate]), [OPERATOR]), B])
    play = Play(team, {"a": [call("escalate"), "A"], "b": ["B"]})
    assert play().status == "replied"
    assert play.results("a") == ["No transfer to operator. operator is not available here."]


@pytest.mark.parametrize(
    "member",
    [
        Agent("b", output=Finding),
        Parallel([Agent("b", output=Finding), C], name="b"),
        Loop([C], name="b", until=lambda outcome: 1 / 0),
    ],
    ids=["invalid output", "one branch fails and one is stopped", "a pattern raises"],
)
def test_a_member_that_cannot_answer_returns_as_failed(member):
    c = ["C"] if isinstance(member, Loop) else [call("x")] * 3
    script = {"a": [transfer("b"), "ok"], "b": ["not json"] * 3, "c": c}
    play = Play(Supervisor(A, [member]), script, limits=Limits(steps_per_visit=3))
    assert (play().reply, play.of("returned")[-1].status) == ("ok", "failed")


@pytest.mark.parametrize("inner", [Supervisor, Handoff])
def test_whoever_a_parallel_branch_transfers_to_cannot_ask_the_user(inner):
    script = {"a": [transfer("c"), "A"], "b": ["B"], "c": ["C"]}
    play = Play(Parallel([inner(A, [ASKER]), B]), script)
    assert play().status == "replied" and "ask_user" not in play.tools("c")


def test_a_branch_keeps_its_place_in_the_answer_after_a_handoff():
    script = {"a": ["A"], "b": [transfer("c")], "c": ["C"]}
    assert Play(Parallel([A, Handoff(B, [C])]), script)().reply == "[a]\nA\n\n[b]\nC"


def test_a_branch_has_no_outer_targets():
    play = Play(Handoff(Parallel([A]), [OPERATOR]), {"a": ["A"]})
    assert (play().status, play.tools("a")) == ("replied", [])


def test_a_callers_task_lasts_through_every_handoff():
    script = {"a": [transfer("b", "job"), "ok"], "b": [transfer("c")], "c": [transfer("d")]}
    play = Play(Supervisor(A, [Handoff(B, [C, D])]), script | {"d": ["D"]})
    assert (play().reply, play.request("d").task) == ("ok", "job")


@pytest.mark.parametrize(
    ("mode", "context", "task"),
    [("tool", None, "job"), ("tool", Packet(), None), ("transfer", None, None)],
)
def test_a_worker_that_would_be_shown_nothing_gets_its_callers_task(mode, context, task):
    ask, _ = recorder("ask", transfer("c", goal="the goal"), transfers=["c"])
    inner = Supervisor(Agent("b", tools=[ask]), [Agent("c", context=context)], mode=mode)
    script = {"a": [transfer("b", "job")], "b": [call("ask"), "B"], "c": ["C"]}
    play = Play(Handoff(A, [inner]), script)
    assert (play().reply, play.request("c").task) == ("B", task)
