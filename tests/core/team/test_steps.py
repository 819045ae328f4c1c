"""Plain code as a member of a team."""

import enum

import anyio
import pytest
from pydantic import BaseModel

from batonpass import (
    Agent,
    Approve,
    CommandRefused,
    GiveBack,
    Hooks,
    Isolated,
    Limits,
    ModelError,
    Refuse,
    Reject,
    Reply,
    Resume,
    RunFailed,
    Runner,
    TakeOver,
    TeamError,
    ToolError,
    call,
    step,
    tool,
    transfer,
)
from batonpass.rules import at_most, only_replies
from batonpass.runtime.runner import conversations_of
from batonpass_patterns import Handoff, Loop, Parallel, Router, Sequential, Supervisor
from tests.support.play import OPERATOR, A, B, C, Play

DOWN = ModelError("down")


class Quote(BaseModel):
    cents: int


class Colour(enum.StrEnum):
    RED = "red"


def counted(name="charge", result="Charged.", **options):
    """A step, and the list that gets the idempotency key of each of its runs."""
    runs = []

    def run(ctx):
        runs.append(ctx.idempotency_key)
        outcome = result(len(runs)) if callable(result) else result
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return step(name=name, **options)(run), runs


def test_a_team_of_steps_needs_no_model_and_makes_no_model_event():
    def quote(ctx) -> Quote:
        return Quote(cents=len(ctx.user_text))

    async def bill(ctx):
        return f"{ctx.previous.author} says {ctx.previous.output.cents}"

    result = Runner(Sequential([quote, bill]), limits=Limits(model_calls=1)).run_sync("four")
    assert (result.reply, result.usage.model_calls) == ("quote says 4", 0)
    assert [event.type for event in result.events] == [
        *("user_message", "tool_started", "tool_finished", "transferred"),
        *("tool_started", "tool_finished", "replied", "turn_ended"),
    ]


@pytest.mark.parametrize(
    ("hint", "value", "text", "output"),
    [
        (None, {"a": 1}, '{"a":1}', {"a": 1}),
        (None, "words", "words", None),
        (None, None, "", None),
        (str, "42", "42", None),
        (None, "42", "42", None),
        (int | str, "42", "42", None),
        (int, 0, "0", 0),
        (tuple[int, ...], [1], "[1]", (1,)),
        (Colour, Colour.RED, "red", Colour.RED),
        (Quote | str | Reply, Quote(cents=1), '{"cents":1}', Quote(cents=1)),
        (Quote | str, "none", "none", None),
    ],
)
def test_a_value_reads_the_same_live_and_after_a_reload(hint, value, text, output):
    def first():
        return value

    first.__annotations__ = {"return": hint} if hint else {}
    seen = []
    second = step(name="second", approval=lambda ctx: seen.append(ctx.previous) or True)(
        lambda ctx: seen.append(ctx.previous)
    )
    play = Play(Sequential([first, second]), {})
    paused = play()
    play.restart()
    assert play(Approve(paused.approvals[0].id)).status == "replied"
    assert [(found.text, found.output) for found in seen] == [(text, output)] * 2


def test_a_value_that_does_not_fit_the_annotation_is_no_success():
    def quote() -> Quote:
        return {"cents": "many"}

    result = Play(quote, {})()
    assert result.status == "failed" and "return annotation" in result.reason


def test_a_step_never_keeps_the_conversation():
    charge, runs = counted()
    script = {"a": [transfer("b")], "b": [transfer("charge"), "You are welcome."]}
    play = Play(Handoff(A, [B, Sequential([charge, counted("mail")[0]])]), script)
    assert play().owner == "b"
    assert play("Thanks").reply == "You are welcome." and len(runs) == 1
    play(TakeOver("sam"))
    with pytest.raises(CommandRefused, match="not an agent that can own"):
        play(GiveBack("charge"))


@pytest.mark.parametrize(
    ("pattern", "target", "trace"),
    [
        (Router, "b", "route → b → user"),
        (Supervisor, "b", "route → b → route → user"),
        (Router, "operator", "route → operator"),
    ],
)
def test_a_step_can_lead_by_returning_a_transfer(pattern, target, trace):
    route, _ = counted("route", transfer(target), transfers=[target])
    result = Play(pattern(route, [B, OPERATOR]), {"b": ["B"]})()
    assert result.trace == trace and result.reply == ("B" if target == "b" else None)


@pytest.mark.parametrize(
    "options",
    [
        lambda s: {"team": Router(s, [B])},
        lambda s: {"team": Handoff(s, [B]), "rules": [only_replies("b")]},
    ],
    ids=["a Retry", "a refused reply"],
)
def test_a_step_is_never_asked_again(options):
    charge, runs = counted()
    assert Play(script={}, **options(charge))().status == "stopped" and len(runs) == 1


def test_a_lead_is_told_a_steps_tool_error_but_not_its_exception():
    members = [counted("x", ToolError("No such card."))[0], counted("y", KeyError("secret"))[0]]
    play = Play(Supervisor(A, members), {"a": [transfer("x"), transfer("y"), "Sorry."]})
    play()
    assert "No such card." in play.results("a")[0] and "secret" not in play.text("a")


def test_a_steps_exception_is_the_cause_of_the_failed_turn():
    error = KeyError("card")
    with pytest.raises(RunFailed) as failed:
        Runner(counted(result=error)[0]).run_sync("Pay")
    assert failed.value.__cause__ is error


def test_rules_hooks_and_approvals_treat_a_step_as_a_tool():
    class Never(Hooks):
        def before_tool(self, ctx, tool, arguments):
            raise Refuse("no")

    charge, runs = counted()
    assert Play(charge, {}, hooks=[Never()])().status == "stopped"
    assert Play(charge, {}, rules=[at_most(0, "charge")])().status == "stopped"
    gated, gated_runs = counted(approval=True)
    play = Play(gated, {})
    assert play(Reject(play().approvals[0].id)).status == "stopped"
    assert runs == gated_runs == []


@pytest.mark.parametrize(
    ("idempotent", "status", "times"), [(False, "failed", 1), (True, "replied", 2)]
)
def test_after_a_crash_a_step_runs_again_only_if_idempotent(idempotent, status, times):
    charge, runs = counted(idempotent=idempotent)
    play = Play(charge, {})
    play()
    play.restart(crash_after="tool_started")
    assert play(Resume()).status == status and len(runs) == times and len(set(runs)) == 1


def test_a_step_that_a_step_delegates_to_keeps_its_key_when_both_run_again():
    keys = []

    @step(idempotent=True, transfers=["charge"])
    def choose():
        return transfer("charge")

    @step(idempotent=True)
    def charge(ctx):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ToolError("The bank is down.")
        return "Charged."

    play = Play(Supervisor(choose, [charge]), {})
    assert [play(c).status for c in ("Pay", Resume(), "Again")] == ["failed", "replied", "replied"]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("approval", [True, lambda ctx: True])
def test_a_step_that_awaits_approval_has_the_same_state_after_a_reload(approval):
    play = Play(counted(approval=approval)[0], {})
    play()
    live = anyio.run(conversations_of(play.runner).state, "c")
    play.restart()
    assert anyio.run(conversations_of(play.runner).state, "c") == live


@pytest.mark.parametrize("idempotent", [False, True])
def test_resume_goes_on_from_the_member_that_failed(idempotent):
    charge, runs = counted(idempotent=idempotent)
    writer = Agent("b", context=Isolated())
    play = Play(Sequential([A, charge, writer]), {"a": ["A"], "b": [DOWN, DOWN, "Paid."]})
    assert [play(command).status for command in ("Pay", Resume())] == ["failed"] * 2
    play.restart()
    assert play(Resume()).reply == "Paid." and len(runs) == 1
    assert play.seen("b") == play.seen("b", 0) and "Charged." in play.text("b")


def test_resume_remembers_steps_from_before_a_question():
    charge, runs = counted()
    script = {"b": [call("ask_user", question="Where?"), DOWN, "Sent."]}
    play = Play(Sequential([charge, Agent("b", asks_user=True)]), script)
    assert [play(c).status for c in ("Pay", "Oslo", Resume())] == ["replied", "failed", "replied"]
    assert len(runs) == 1


def test_an_idempotent_step_that_failed_is_done_again_under_the_same_key():
    charge, charges = counted()
    mail, mails = counted("mail", lambda n: "Sent." if n > 1 else OSError(), idempotent=True)
    play = Play(Sequential([charge, mail]), {})
    assert [play(command).status for command in ("Pay", Resume(), "Pay")] == [
        *("failed", "replied", "replied")
    ]
    assert len(charges) == 2 and mails[0] == mails[1] != mails[2]


@pytest.mark.parametrize(
    "team",
    [
        lambda charge: Sequential([counted(result=OSError(), name="other")[0], charge]),
        lambda charge: Parallel([Sequential([charge, B]), C]),
        lambda charge: Supervisor(
            counted("go", transfer("charge"), transfers=["charge"], idempotent=True)[0],
            [Sequential([charge, B])],
        ),
    ],
)
def test_resume_is_refused_where_it_would_run_a_step_again(team):
    charge, runs = counted()
    play = Play(team(charge), {"b": [DOWN], "c": [DOWN]})
    assert play().status == "failed"
    log, before = play.log, len(runs)
    with pytest.raises(CommandRefused, match="not idempotent"):
        play(Resume())
    assert (play.log, len(runs)) == (log, before)


def test_resume_after_a_change_of_team_does_not_start_the_steps_again():
    charge, runs = counted()
    play = Play(Sequential([charge, B]), {"b": ["B"]})
    play()
    play.restart(crash_after="model_called", team=Sequential([charge, C]))
    with pytest.raises(CommandRefused, match="team has changed"):
        play(Resume())
    assert len(runs) == 1


def test_each_round_of_a_loop_has_a_key_of_its_own():
    charge, runs = counted()
    Play(Loop([charge], max_rounds=3), {})()
    assert len(set(runs)) == 3


def test_one_function_may_stand_in_two_places():
    def note():
        return "Noted."

    assert Play(Sequential([note, Sequential([A, note], name="inner")]), {"a": ["A"]})().reply


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: step(name="x")(lambda order: ""), "takes only ctx"),
        (lambda: Sequential([lambda: ""]), "name"),
        (lambda: Sequential([tool(name="x")(lambda: "")]), "already a tool"),
        (lambda: Agent("a", tools=[counted()[0]]), "'charge' is an agent or a step"),
        (lambda: Agent("a", tools=[B]), "'b' is an agent or a step"),
        (lambda: Sequential([Agent]), "cannot be a member"),
        (lambda: Runner(counted(transfers=["nobody"])[0]), "neither a target"),
    ],
)
def test_a_step_that_cannot_work_is_refused(make, words):
    with pytest.raises(TeamError, match=words):
        make()


def test_another_route_after_resume_is_other_work():
    class Tally(BaseModel):
        n: int = 0

    routes = ["first", "second"]

    @step(idempotent=True, transfers=routes)
    async def lead():
        return transfer(routes.pop(0))

    @step(idempotent=True)
    async def one(ctx):
        ctx.add(n=1)

    @step(idempotent=True)
    async def fail():
        raise ToolError("It is down.")

    async def second(ctx):
        ctx.add(n=10)

    team = Supervisor(lead, [Sequential([one, fail], name="first"), second])
    play = Play(team, {}, data=Tally)
    assert play().status == "failed"
    assert play(Resume()).data.n == 11
