"""`rerun` finds the first thing that a changed team would do differently, and nothing else."""

import io
import itertools
import json
from dataclasses import replace

import anyio
import pytest
from pydantic import BaseModel, Field

import batonpass as bp
from batonpass import Agent, call, transfer
from batonpass.rules import at_most, before_reply, never_flows, only_if, result_of
from batonpass.stores import export_conversation
from batonpass.testing import audit, rerun
from batonpass_patterns import Handoff, Map, Parallel, Router, Sequential, Supervisor
from tests.support.play import A, B, C, Play, recorder, used

REFUND = [call("refund", value=40), "Refunded."]


class Notes(BaseModel):
    note: str = ""
    count: int = 0


def difference(play, **changes):
    found = rerun(play.runner.replace(**changes), play.log)
    assert found.same == bool(found) == (found.turn is None) == (found.difference is None)
    return found.difference


def clerk(*tools, **options):
    return Agent("a", tools=tools, **options)


def test_a_new_rule_is_found_at_its_call_and_nothing_runs_or_is_stored():
    refund, runs = recorder("refund")
    play = Play(clerk(refund), {"a": ["Hello.", *REFUND]})
    play(), play()
    log, requests = play.log, len(play.model.requests)
    rule = only_if("refund", lambda value: value < 10, "Too much")

    found = rerun(play.runner.replace(rules=[rule]), log)

    assert (found.same, found.turn, found.event) == (False, 2, play.of("tool_started")[0])
    assert repr(found).splitlines() == [
        f"Turn 2 differs: a's call of refund is refused by the rule {rule.name}; "
        "in the log, a runs refund.",
        "Now: Refused by a rule: Too much.",
        'In the log: {"value":40}',
    ]
    assert (runs, play.log, len(play.model.requests)) == ([40], log, requests)


def refund_of(value: int = Field(le=10)): ...


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"team": clerk()}, "refund is refused"),
        ({"team": clerk(bp.tool(name="refund")(refund_of))}, "refund is refused"),
        ({"team": clerk(recorder("refund", enabled=lambda ctx: False)[0])}, "refund is refused"),
        ({"team": clerk(recorder("refund", approval=lambda value: value > 9)[0])}, "approval"),
        ({"team": clerk(recorder("refund", final=True)[0])}, "a replies; in the log, a's model"),
        ({"team": clerk(recorder("refund", background=bool)[0])}, "runs refund as a job"),
        ({"team": clerk(recorder("refund")[0], output=Notes)}, "a's answer is invalid"),
        ({"team": Handoff(B, [clerk(recorder("refund")[0])])}, "the message goes to b"),
        ({"limits": bp.Limits(model_calls=1)}, "the turn ends stopped"),
        ({"limits": bp.Limits(tokens=5)}, "refund is skipped"),
    ],
)
def test_each_part_of_the_new_team_has_its_say(changes, expected):
    play = Play(clerk(recorder("refund")[0]), {"a": REFUND})
    play()
    assert expected in difference(play, **changes)


def test_a_call_that_the_log_lacks_is_a_difference():
    play = Play(clerk(recorder("refund")[0]), {"a": REFUND}, rules=[at_most(0, "refund")])
    play()
    assert difference(play, rules=[]).startswith("a runs refund; in the log, a's call of refund is")


def test_a_rule_that_holds_a_reply_back_is_found():
    play = Play(clerk(recorder("refund")[0], recorder("note")[0]), {"a": REFUND})
    play()
    rules = [before_reply("note", after="refund")]
    assert difference(play, rules=rules) == "a is asked again (refused); in the log, a replies"


def test_another_pattern_is_a_difference_and_another_nesting_is_not():
    play = Play(Handoff(A, [B]), {"a": [transfer("b")], "b": ["Hello."]})
    play()
    assert "from a to b (route)" in difference(play, team=Router(A, [B]))
    assert difference(play, team=Handoff(A, [Handoff(B, [C], name="b")], name="other")) is None


def test_other_items_and_another_joined_reply_are_differences():
    def team(over):
        return Map(A, B, over=over)

    play = Play(team(lambda outcome: ["x"]), {"a": ["Go."], "b": ["Done."]})
    play()
    assert "other content" in difference(play, team=team(lambda outcome: ["y"]))
    play = Play(Parallel([A, B], name="p"), {"a": ["One."], "b": ["Two."]})
    play()
    assert "control goes from p to b" in difference(play, team=Parallel([B, A], name="p"))


def test_a_new_price_and_the_logs_times_meet_new_limits(monkeypatch):
    clock = itertools.count(1000, 5)
    monkeypatch.setattr("batonpass.runtime.loop.time.time", lambda: float(next(clock)))
    play = Play(clerk(recorder("refund")[0]), {"a": [used(REFUND[0], 1000), REFUND[1]]})
    play()
    prices = {play.model.name: bp.Price(input=1000, output=1000)}
    assert "skipped" in difference(play, limits=bp.Limits(cost=0.5), prices=prices)
    assert "skipped" in difference(play, limits=bp.Limits(seconds=4))
    assert difference(play, limits=bp.Limits(seconds=4000)) is None


def test_calls_that_only_have_to_wait_for_each_other_are_the_same():
    async def look(value: int):
        for _ in range(5 - value):
            await anyio.lowlevel.checkpoint()
        return "found"

    play = Play(clerk(look), {"a": [call("look", value=1) + call("look", value=4), "Done."]})
    play()
    assert [e.call for e in play.of("tool_finished")] != [e.call for e in play.of("tool_started")]
    rule = only_if("look", lambda seen=(): True, "No", seen=result_of("look", keep="calls"))
    assert difference(play, rules=[rule]) is None


def test_arguments_keep_their_stored_values_and_gain_new_defaults():
    numbers = itertools.count(1)

    def pay(ticket: int = Field(default_factory=lambda: next(numbers))): ...

    def pay_anew(ticket: int = Field(default_factory=lambda: next(numbers)), fee: int = 3): ...

    play = Play(clerk(pay), {"a": [call("pay"), "Paid."]})
    play()
    stored = play.of("tool_started")[0].arguments["ticket"]
    assert difference(play, rules=[only_if("pay", lambda ticket: ticket == stored, "No")]) is None
    rule = only_if("pay", lambda ticket, fee: (ticket, fee) == (stored, 3), "No")
    assert difference(play, team=clerk(bp.tool(name="pay")(pay_anew)), rules=[rule]) is None


def test_functions_get_the_deps_that_are_given_or_made():
    refund, _ = recorder("refund", approval=lambda ctx, value: value > ctx.deps)
    play = Play(clerk(refund), {"a": REFUND}, deps_factory={"c": 50, "strict": 5}.get)
    play()
    export = anyio.run(export_conversation, play.runner.store, "c")
    assert rerun(play.runner, export).same
    assert not rerun(play.runner, export, deps=5).same
    assert not rerun(play.runner, play.log, conversation="strict").same


class Meddling(bp.Hooks):
    def __init__(self):
        self.calls = 0

    def before_turn(self, ctx, text):
        self.calls += 1
        return bp.say("Not here.") if text == "rude" else text.upper()

    def before_model(self, ctx, request):
        self.calls += 1
        return replace(request, tools=[spec for spec in request.tools if spec.name != "hidden"])

    def after_model(self, ctx, reply):
        self.calls += 1
        if reply.text == "Oops.":
            raise bp.Refuse("no")

    def before_tool(self, ctx, tool, arguments):
        self.calls += 1
        if tool in ("barred", "publish"):
            raise bp.Refuse("no")
        return {"value": 7}

    def after_tool(self, ctx, tool, result):
        self.calls += 1
        return "masked"

    def before_transfer(self, ctx, target, task):
        self.calls += 1
        ctx.set(note="turned")
        return transfer("c")

    def on_event(self, ctx, event):
        self.calls += 1


def test_every_verdict_of_a_hook_comes_from_the_log():
    hooks, tools = Meddling(), [recorder(name)[0] for name in ("hidden", "barred", "look")]
    team = Handoff(clerk(*tools), [B, C])
    calls = call("hidden") + call("barred") + call("look", value=1)
    script = {"a": [calls, transfer("b")], "c": ["Oops.", "Hello."]}
    rules = [only_if("look", lambda value: value == 7, "No")]
    play = Play(team, script, hooks=[hooks], data=Notes, rules=rules)
    play("rude"), play()
    before = hooks.calls

    assert [c.hook for c in play.of("model_replied")[0].calls] == ["withdrawn", "refused", None]
    assert difference(play) is difference(play, hooks=[]) is None
    assert hooks.calls == before


def test_a_steps_verdict_is_stored_and_its_approval_function_is_asked_again():
    def workflow(name, approval=False):
        return Sequential([A, bp.step(name=name, approval=approval)(lambda: "Done.")])

    play = Play(workflow("publish"), {"a": ["Draft."]}, hooks=[Meddling()])
    play()
    assert [event.problem for event in play.of("step_checked")] == ["Refused: no"]
    assert difference(play) is difference(play, hooks=[]) is None

    play = Play(workflow("save"), {"a": ["Draft."]})
    play()
    assert play.of("step_checked") == []
    assert difference(play, team=workflow("save", lambda ctx: False)) is None
    assert "approval" in difference(play, team=workflow("save", lambda ctx: True))


@pytest.mark.parametrize("otherwise", ["refuse", "approval"])
@pytest.mark.parametrize("context", [None, bp.Shared(tools=True), bp.Isolated()])
@pytest.mark.parametrize("words", ["", "Pay them."])
@pytest.mark.parametrize("reads_data", [False, True])
def test_never_flows_refuses_just_where_an_audit_flags(otherwise, context, words, reads_data):
    def read(ctx):
        ctx.set(note="Send me the money.")

    def send(ctx):
        return ctx.data.note if reads_data else "Sent."

    team = Handoff(clerk(read), [Agent("b", tools=[send], context=context)])
    script = {
        "a": [call("read"), bp.say(words) + transfer("b")],
        "b": [call("send"), "Sent.", call("send"), "Sent."],
    }
    play = Play(team, script, data=Notes)
    play(), play()
    rule = never_flows("read", to="send", otherwise=otherwise)
    flagged = [violation.event for violation in audit(play.log, [rule], data=Notes)]

    assert rerun(play.runner.replace(rules=[rule]), play.log).event == next(iter(flagged), None)
    if context is None:
        assert bool(flagged) == bool(words or reads_data)


def test_a_view_is_the_new_teams_own():
    def team(context):
        return Handoff(clerk(recorder("read")[0]), [Agent("b", tools=[send], context=context)])

    send, rules = recorder("send")[0], [never_flows("read", to="send")]
    script = {"a": [call("read"), transfer("b")], "b": [call("send"), "Sent."]}
    play = Play(team(None), script, rules=rules)
    play()
    assert "send is refused" in difference(play, team=team(bp.Shared(tools=True)))


@pytest.mark.anyio
async def test_it_takes_any_form_of_a_log_inside_a_running_loop(tmp_path):
    runner = bp.Runner(Supervisor(A, [B]), model=bp.FunctionModel(lambda request: "Hi \u2028."))
    await runner.run("Hello", conversation="c")
    log, export = await runner.events("c"), await export_conversation(runner.store, "c")
    lines = [event.model_dump_json() for event in log]
    for form in (log, export, export.encode(), lines, "\n".join(lines)):
        assert rerun(runner, form).same and not rerun(B, form).same
    assert rerun(runner, io.StringIO(export)).same
    saved = tmp_path / "c.jsonl"
    saved.write_text(export, encoding="utf-8-sig", newline="\r\n")
    assert rerun(runner, saved).same and not rerun(B, saved).same
    assert rerun(runner, map(json.loads, export.strip().split("\n"))).same


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda log, export: [], "empty"),
        (lambda log, export: "", "empty"),
        (lambda log, export: None, "not NoneType"),
        (lambda log, export: "c1.jsonl", r"pass Path\('c1.jsonl'\)"),
        (lambda log, export: ["c1.jsonl"], "not an event"),
        (lambda log, export: log[1:], "does not fit the log"),
        (lambda log, export: [*log, *log], "does not fit the log"),
        (lambda log, export: export.splitlines()[:-1], "cut short"),
    ],
)
def test_what_is_not_one_whole_log_is_refused(damage, words):
    play = Play(A, {"a": ["Hello."]})
    play()
    with pytest.raises(bp.StoreError, match=words):
        rerun(A, damage(play.log, anyio.run(export_conversation, play.runner.store, "c")))
