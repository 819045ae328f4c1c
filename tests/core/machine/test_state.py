import pytest

import batonpass as bp
from batonpass.core.machine.fold import apply
from batonpass.core.machine.state import State, pending
from batonpass_patterns import Parallel, Supervisor
from tests.support.play import OPERATOR, A, B, C, Play, recorder


@pytest.fixture(scope="module")
def log():
    team = Supervisor(A, [bp.Agent("b", tools=[recorder()[0]])])
    play = Play(team, {"a": [bp.transfer("b"), "end"], "b": [bp.call("lookup"), "B"]})
    return play().events


def test_apply_leaves_its_argument_alone(log):
    before = apply(State(), *log[:6])
    copy = apply(State(), *log[:6])
    assert apply(before, *log[6:]).status == "replied"
    assert before == copy


def test_pending_names_what_has_begun_and_has_no_result(log):
    due = {event.type: pending(apply(State(), *log[: event.seq])) for event in log}
    assert [(e.frame, e.call) for e in due.pop("tool_started")] == [(4, log[6].call)]
    assert [(e.frame, e.call) for e in due.pop("model_called")] == [(1, None)]
    assert not any(due.values())


LEAD, MEMBER = {"agent": "a", "frame": 1}, {"agent": "b", "frame": 4}
HOME = {"path": ("a",)}
BACK = {"source": "b", "status": "ok", "text": "", "author": "b", "call": "000002000"}
MOVE = {"source": "b", "target": "a", "kind": "handoff", "position": HOME}
RUN = {"call": "000005000", "tool": "lookup"}


@pytest.mark.parametrize(
    ("after", "kind", "fields", "problem"),
    [
        (1, bp.ModelCalled, {**LEAD, "seq": 3}, "out of sequence"),
        (1, bp.ModelCalled, {**LEAD, "turn": 2}, "in the wrong turn"),
        (1, bp.ModelCalled, {"agent": "b", "frame": 1}, "'b' has no such visit"),
        (1, bp.ModelCalled, MEMBER, "'b' has no such visit"),
        (1, bp.ModelReplied, LEAD, "no model was called"),
        (1, bp.HumanReplied, {**LEAD, "text": "x"}, "not the owner"),
        (1, bp.TextDelta, {**LEAD, "text": "x", "to_user": True}, "never stored"),
        (2, bp.ModelCalled, LEAD, "a call has no result"),
        (2, bp.TurnEnded, {**LEAD, "status": "paused", "owner": "a"}, "a call has no result"),
        (3, bp.ModelCalled, LEAD, "a call has no result"),
        (
            3,
            bp.TurnEnded,
            {**LEAD, "status": "failed", "owner": "a", "position": HOME},
            "no result",
        ),
        (4, bp.ModelCalled, LEAD, "not active"),
        (4, bp.UserMessage, {**LEAD, "text": "x", "position": HOME}, "a call has no result"),
        (4, bp.Transferred, {**LEAD, **MOVE, "kind": "reset"}, "a call has no result"),
        (4, bp.Replied, {**MEMBER, "text": "x", "author": "b"}, "a member must return"),
        (4, bp.Returned, {**MEMBER, **BACK, "target": "c"}, "not its caller"),
        (4, bp.Returned, {**MEMBER, **BACK, "target": "a", "call": "x"}, "not its caller"),
        (1, bp.Returned, {**LEAD, **BACK, "target": "a"}, "not its caller"),
        (6, bp.Returned, {**MEMBER, **BACK, "target": "a"}, "a call has no result"),
        (6, bp.Transferred, {**MEMBER, **MOVE}, "a call has no result"),
        (
            6,
            bp.ApprovalDecided,
            {**MEMBER, "id": "x", "call": RUN["call"], "decision": "approved"},
            "not waiting",
        ),
        (7, bp.ToolStarted, {**MEMBER, **RUN, "arguments": {}}, "not waiting for that"),
        (8, bp.ToolStarted, {**MEMBER, **RUN, "arguments": {}}, "not waiting for that"),
        (8, bp.ToolFinished, {**MEMBER, **RUN, "status": "ok", "result": ""}, "not open"),
        (14, bp.Replied, {**LEAD, "text": "x", "author": "a"}, "already has its reply"),
    ],
)
def test_apply_rejects_an_event_that_breaks_ownership(log, after, kind, fields, problem):
    event = kind(**{"seq": after + 1, "turn": 1, "at": 0, **fields})
    with pytest.raises(bp.StoreError, match=f"Event {event.seq} .{event.type}. .*{problem}"):
        apply(State(), *log[:after], event)


def test_apply_leaves_the_open_calls_of_its_argument_alone(log):
    before = apply(State(), *log[:6])
    apply(before, log[6])
    assert pending(before) == []


FORK = {"agent": "a+b", "frame": 1}
INNER = {"agent": "b+c", "frame": 4}
BRANCH = {"agent": "a", "frame": 2}


def forked():
    return Play(Parallel([A, B]), {"a": ["A"], "b": ["B"]})().events


def forked_below():
    script = {"a": [bp.transfer("b+c"), "A"], "b": ["B"], "c": ["C"]}
    return Play(Supervisor(A, [Parallel([B, C])]), script)().events


def held():
    return Play(A, {})(bp.TakeOver("staff")).events


@pytest.mark.parametrize(
    ("played", "after", "kind", "fields", "problem"),
    [
        (forked, 1, bp.ModelCalled, FORK, "not active"),
        (forked, 3, bp.Transferred, {**FORK, **MOVE}, "no result"),
        (forked, 3, bp.Transferred, {**FORK, **MOVE, "kind": "reset"}, "no result"),
        (forked, 3, bp.Transferred, {**BRANCH, **MOVE, "position": None}, "change the owner"),
        (forked_below, 6, bp.Returned, {**INNER, **BACK, "target": "a"}, "no result"),
        (held, 1, bp.HumanReplied, {**LEAD, "text": "x"}, "not the owner"),
        (held, 1, bp.UserMessage, {**LEAD, "text": "x", "position": HOME}, "a person holds"),
    ],
)
def test_apply_guards_forks_and_a_persons_hold(played, after, kind, fields, problem):
    event = kind(**{"seq": after + 1, "turn": 1, "at": 0, **fields})
    with pytest.raises(bp.StoreError, match=f"Event {event.seq} .*{problem}"):
        apply(State(), *played()[:after], event)


def test_an_agent_that_is_owner_cannot_reply_as_a_person(log):
    event = bp.HumanReplied(seq=len(log) + 1, turn=2, at=0, text="x", **LEAD)
    with pytest.raises(bp.StoreError, match="not the owner"):
        apply(State(), *log, event)


def test_an_agent_cannot_reply_once_it_has_reached_a_person():
    log = Play(Supervisor(A, [OPERATOR]), {"a": [bp.transfer("operator")]})().events[:-1]
    event = bp.Replied(seq=len(log) + 1, turn=1, at=0, text="x", author="a", **LEAD)
    with pytest.raises(bp.StoreError, match="does not fit the log"):
        apply(State(), *log, event)
