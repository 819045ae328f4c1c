"""A job outlasts its turn, and ends exactly once."""

import time

import anyio
import pytest
from pydantic import BaseModel

import batonpass as bp
from batonpass import Agent, Answer, Reject, call
from batonpass.rules import only_after, only_if, result_of
from batonpass.stores import export_conversation, import_conversation
from batonpass.testing import ScriptedModel
from batonpass_patterns import Sequential, Supervisor
from tests.support.play import Play, recorder


class Decision(BaseModel):
    approved: bool


def desk(script, *tools, error=None, expires=None, answer=Decision, context=None, **options):
    """A conversation whose first turn has asked a manager, and the job's id."""
    ids = []

    @bp.tool(background=answer, expires=expires)
    async def ask(ctx, amount: float) -> str:
        ids.append(ctx.job)
        if error:
            raise error
        return "Asked."

    agent = Agent("a", tools=[ask, *tools], context=context)
    play = Play(agent, {"a": [call("ask", amount=40), "I have asked.", *script]}, **options)
    play()
    return play, ids[0]


def refusal_of(play, command, **options):
    with pytest.raises(bp.CommandRefused) as refusal:
        play(command, **options)
    return refusal.value.code


@pytest.mark.parametrize("context", [None, bp.Isolated(), bp.Window(1)])
def test_a_job_outlives_messages_edits_and_restarts_and_its_owner_is_told(context):
    play, id = desk(["Not yet.", "Still not.", "It is approved."], context=context)
    play("Any news?"), play(bp.Send("Well?", replaces=1)), play.restart()
    assert [(j.id, j.tool, j.arguments) for j in play.state.jobs] == [(id, "ask", {"amount": 40})]
    assert refusal_of(play, Answer(id, "yes")) == "invalid"
    assert play(Answer(id, {"approved": True})).reply == "It is approved."
    assert '> {"approved":true}' in play.text("a") and not play.state.jobs
    assert '> ask({"amount":40' in play.text("a")
    assert refusal_of(play, Answer(id, {"approved": True})) == "not_pending"


@pytest.mark.parametrize("context", [None, bp.Isolated(), bp.Window(1), bp.Shared(tools=True)])
def test_a_jobs_arguments_are_shown_only_to_those_who_see_its_call(context):
    @bp.tool(background=str)
    async def ask(iban: str) -> str:
        return "Asked."

    team = Supervisor(Agent("lead", context=context), [Agent("pay", tools=[ask])])
    script = {
        "lead": [bp.transfer("pay"), "Wait.", bp.transfer("pay"), "It is paid."],
        "pay": [call("ask", iban="DE4411"), "Asked.", "Paid."],
    }
    play = Play(team, script)
    play()
    play(Answer(play.state.jobs[0].id, "granted"))
    told = play.text("lead")
    assert "> ask" in told and "> granted" in told
    assert ("DE4411" in told) == (context == bp.Shared(tools=True))
    assert '> ask({"iban":"DE4411"})\n> granted' in play.text("pay")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("context", [None, bp.Window(9), lambda event: True])
def test_a_jobs_end_stays_when_the_only_message_before_it_is_taken_back(context, restarts):
    play, id = desk(["It is approved.", "As I said."], context=context)
    play(Answer(id, {"approved": True}))
    if restarts:
        play.restart()
    play(bp.Send("Well?", replaces=1))
    assert '> {"approved":true}' in play.text("a")


@pytest.mark.parametrize(("error", "jobs"), [(bp.ToolError("No."), 0), (OSError(), 1)])
def test_only_a_tool_error_leaves_no_job(error, jobs):
    assert len(desk([], error=error)[0].state.jobs) == jobs


def test_an_answer_is_only_stored_during_a_pause_and_learnt_when_the_agents_go_on():
    pay, _ = recorder("pay", approval=True)
    play, id = desk([call("pay"), "Done."], pay)
    (request,) = play("Pay").approvals
    stored = play(Reject(id, "On leave."))
    assert (stored.status, stored.reply, stored.approvals) == ("paused", None, [request])
    play(bp.Approve(request.id))
    assert "On leave." in play.text("a")


def test_an_answer_does_not_start_a_workflow_again():
    ask = bp.tool(name="ask", background=bool)(lambda: "Asked.")
    team = Sequential([Agent("a", tools=[ask]), bp.step(name="log")(lambda: "Logged.")])
    play = Play(team, {"a": [call("ask"), "Asked."]})
    play()
    result = play(Answer(play.state.jobs[0].id, True))
    assert [event.type for event in result.events] == ["job_ended", "turn_ended"]
    assert (result.status, result.reply) == ("replied", None)


def test_an_answer_resumes_a_crashed_turn_first():
    play, id = desk(["Asked, I think.", "Approved."])
    play.restart(crash_after="tool_started")
    assert play(Answer(id, {"approved": True})).reply == "Approved."
    assert [event.status for event in play.of("turn_ended")] == ["replied", "replied"]


def test_a_sweep_ends_an_expired_job_and_a_late_answer_is_refused(monkeypatch):
    play, id = desk(["A reminder."], expires=60)
    assert anyio.run(play.runner.sweep) == []
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert refusal_of(play, Answer(id, {"approved": True})) == "expired"
    assert [result.reply for result in anyio.run(play.runner.sweep)] == ["A reminder."]
    assert anyio.run(play.runner.sweep) == [] and not play.state.jobs


@pytest.mark.parametrize("yes", [True, False])
@pytest.mark.parametrize(
    "rule",
    [
        only_after("pay", "ask"),
        only_if("pay", lambda it: it, "No", it=result_of("ask")),
        only_if("pay", lambda it: all(r for _, r in it), "No", it=result_of("ask", keep="calls")),
    ],
)
def test_for_rules_a_job_succeeds_only_with_its_answer(rule, yes):
    pay, runs = recorder("pay")
    play, id = desk([call("pay"), "Not yet.", call("pay"), "Done."], pay, answer=bool, rules=[rule])
    play("Pay now")
    assert runs == []
    play(Answer(id, yes))
    assert len(runs) == yes


def test_a_job_whose_outcome_is_unknown_is_not_begun_again_though_a_rule_looks_it_up():
    pay, _ = recorder("pay")
    rule = only_if("pay", lambda it: it, "No", it=result_of("ask"))
    play, id = desk([], pay, error=OSError(), rules=[rule])
    play.restart(crash_after="tool_finished")
    play.runner = play.runner.replace(model=ScriptedModel({"a": [call("ask", amount=40), "Ok."]}))
    play(bp.Resume())
    assert [job.id for job in play.state.jobs] == [id]


def test_a_user_cannot_answer_and_a_copy_has_no_job():
    play, id = desk([])
    store = play.runner.store
    text = anyio.run(export_conversation, store, "c")
    anyio.run(import_conversation, store, text, "copy")
    copy = anyio.run(play.runner.state, "copy")
    assert (copy.jobs, copy.status, copy.owner) == ((), "replied", "a")
    assert refusal_of(play, Answer(id, {"approved": True}), user="ann") == "not_theirs"


def test_a_team_of_the_same_name_leaves_anothers_expired_job_alone():
    play, _ = desk(["A reminder."], expires=1e-6)
    assert anyio.run(play.runner.replace(team=Agent("a")).sweep) == []
    assert len(anyio.run(play.runner.sweep)) == 1


def test_an_answer_to_an_unknown_id_is_not_called_an_approval():
    play, id = desk([])
    with pytest.raises(bp.CommandRefused, match=f"^'other' is not pending in this conv.*{id}"):
        play(Answer("other", {"approved": True}))
