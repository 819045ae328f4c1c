import dataclasses

import pytest
from pydantic import ValidationError

import batonpass as bp
from batonpass import (
    Agent,
    Brief,
    Finding,
    Outcome,
    Push,
    Shared,
    Summary,
    Tokens,
    ToolCall,
    ToolContext,
    rules,
)
from batonpass.core.log.events import Call
from batonpass.rules import only_replies
from tests.support.play import A, Play, recorder

PUBLIC = [getattr(module, name) for module in (bp, rules) for name in module.__all__]
CORE = [kind for kind in PUBLIC if isinstance(kind, type) and ".core." in kind.__module__]
HEAD = {"seq": 1, "turn": 1, "agent": "a", "frame": 1, "at": 0}


def test_public_data_is_frozen():
    kinds = [kind for kind in CORE if dataclasses.is_dataclass(kind)]
    assert Agent in kinds
    assert [kind for kind in kinds if not kind.__dataclass_params__.frozen] == []


def test_an_event_can_be_copied_but_not_changed():
    event = Play(A, {"a": ["hi"]})().events[0]
    assert (event.model_copy(update={"text": "other"}).text, event.text) == ("other", "hello")
    with pytest.raises(ValidationError, match="frozen"):
        event.text = "other"


@pytest.mark.parametrize("fields", [{"unknown": 1}, {"at": float("nan")}])
def test_an_event_holds_nothing_that_a_store_would_lose(fields):
    with pytest.raises(ValidationError):
        bp.ModelCalled(**HEAD | fields)


def test_agents_tools_and_rules_are_equal_only_to_themselves():
    rule, lookup = only_replies("a"), recorder()[0]
    for thing in (A, lookup, rule):
        assert thing != dataclasses.replace(thing) and thing in {thing}


@pytest.mark.parametrize(
    ("make", "defaults"),
    [
        (lambda: Agent("a"), {"instructions": "", "tools": ()}),
        (lambda: Finding(conclusion="yes"), {"evidence": [], "uncertainty": ""}),
        (lambda: Brief(goal="go"), {"facts": [], "missing": [], "allowed_actions": None}),
        (lambda: Summary(), {"after": 40, "keep": 10}),
        (lambda: Shared(), {"tools": False}),
        (lambda: Tokens(input=1, output=1), {"cached": 0, "cache_write": 0, "reasoning": 0}),
        (lambda: ToolCall("x"), {"arguments": "{}", "id": ""}),
        (lambda: bp.Request("a", []), {"user_text": "", "conversation": ""}),
        (lambda: ToolContext(None), {"conversation": "", "agent": ""}),
        (lambda: Push("a"), {"as_tool": False, "concurrency": 1}),
        (
            lambda: bp.Tool(bp.ToolSpec("x", "", {}), print, dict),
            {"approval": False, "idempotent": False},
        ),
        (lambda: bp.ModelReplied(**HEAD), {"model": "", "text": "", "problem": ""}),
        (lambda: bp.ModelFailed(**HEAD, error="x"), {"status": "failed"}),
        (lambda: bp.Transferred(**HEAD, source="a", target="b", kind="step"), {"depth": 0}),
        (lambda: bp.ApprovalDecided(**HEAD, id="i", call="c", decision="void"), {"reason": ""}),
        (lambda: Outcome("x"), {"author": ""}),
        (lambda: Call(id="i", name="x", arguments={}), {"kind": "tool"}),
    ],
)
def test_what_is_left_out_has_its_default(make, defaults):
    assert {name: getattr(make(), name) for name in defaults} == defaults
