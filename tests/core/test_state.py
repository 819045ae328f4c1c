import pytest

import batonpass as bp
from batonpass.core.state import State, apply, pending
from batonpass_patterns import Supervisor
from tests.support.play import A, Play, recorder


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
