import anyio
import pytest

from batonpass import (
    Agent,
    Approve,
    CommandRefused,
    GiveBack,
    Human,
    HumanReply,
    Limits,
    Resume,
    Send,
    TakeOver,
    call,
    tool,
    transfer,
)
from batonpass_patterns import Handoff, Parallel, Router, Sequential, Supervisor
from tests.support.hostile import store_holding
from tests.support.play import OPERATOR, A, B, C, D, Play, recorder


def crashed_in_a_tool(idempotent):
    keys = []

    @tool(idempotent=idempotent)
    async def pay(ctx):
        keys.append(ctx.idempotency_key)

    script = {"a": [transfer("b"), "lost", "A", "A2"], "b": [call("pay"), "lost", "B"]}
    play = Play(Supervisor(A, [Agent("b", tools=[pay])]), script)
    play(message_id="m1")
    play.restart(crash_after="tool_started")
    return play, keys


def test_resume_closes_a_started_call_as_unknown_and_finishes_the_same_turn():
    play, keys = crashed_in_a_tool(idempotent=False)
    assert (play.state.running, play.state.status) == (True, None)
    result = play(Resume())
    assert (result.reply, len(keys), play.state.turns) == ("A", 1, 1)
    assert play.of("tool_finished")[0].status == "unknown"
    assert play.results("b")[0].startswith("Outcome unknown")


def test_resume_runs_an_idempotent_tool_again_with_its_key():
    play, keys = crashed_in_a_tool(idempotent=True)
    play(Resume())
    assert (keys, play.results("b")) == ([keys[0]] * 2, ["Done."])


def test_a_new_message_closes_a_crashed_turn_and_runs_nothing_again():
    play, keys = crashed_in_a_tool(idempotent=True)
    result = play("hello?", message_id="m2")
    assert [event.status for event in play.of("turn_ended")] == ["cancelled", "replied"]
    assert (len(keys), {event.turn for event in [*result.events, *play.streamed]}) == (1, {2})
    assert play("hello", message_id="m1").status == "cancelled"
    assert play("hello?", message_id="m2") == result


def test_sending_a_crashed_message_again_resumes_it():
    play, keys = crashed_in_a_tool(idempotent=False)
    assert (play("hello", message_id="m1").reply, len(keys)) == ("A", 1)
    assert len(play.of("user_message")) == 1


def test_a_repeated_message_id_gives_the_first_result_and_runs_nothing():
    play = Play(A, {"a": ["one", "two"]})
    first = play(message_id="m1")
    play(message_id="m2")
    play.restart()
    assert play("other words", message_id="m1") == first
    assert (play.to_user, len(play.model.requests)) == ("one", 2)


def test_an_answer_that_was_stored_is_delivered_without_another_model_call():
    play = Play(A, {"a": ["stored"]})
    play()
    play.restart(crash_after="model_replied")
    assert (play(Resume()).reply, play.model.requests) == ("stored", [])


def test_a_turn_that_crashed_after_its_reply_is_closed_as_replied():
    play = Play(A, {"a": ["one", "two"]})
    play()
    play.restart(crash_after="replied")
    play()
    assert [event.status for event in play.of("turn_ended")] == ["replied", "replied"]


def test_resume_after_a_stop_tries_again_with_fresh_limits():
    play = Play(Handoff(A, [B]), {"a": [transfer("b")], "b": ["ok"]}, limits=Limits(model_calls=1))
    assert play().status == "stopped"
    assert (play(Resume()).trace, play.request("b").user_text) == ("b → user", "hello")
    with pytest.raises(CommandRefused, match="the last turn ended 'replied'"):
        play(Resume())


@pytest.mark.parametrize(
    ("input", "message"),
    [
        (Resume(), "there is no turn yet"),
        ("", "The message is empty"),
        ("a\ud800", "lone surrogate"),
        ("x" * 1_000_001, "1,000,001 characters; the limit is 1,000,000"),
        (Send(None), "must be text, not NoneType"),
        (42, "neither text nor a command"),
    ],
    ids=range(6),
)
def test_bad_input_is_refused_before_anything_runs(input, message):
    play = Play(A, {})
    with pytest.raises(CommandRefused, match=message):
        play(input)
    assert (play.log, play.model.requests) == ([], [])


@pytest.mark.parametrize("team", [Handoff(A, [C]), Supervisor(A, [B]), A])
def test_a_lost_owner_is_replaced_by_the_entry_agent_in_a_recorded_event(team):
    play = Play(Handoff(A, [B]), {"a": [transfer("b"), "A"], "b": ["B"]})
    play()
    play.restart(team=team)
    moved = play().events[0]
    assert (moved.type, moved.kind, moved.source, moved.target) == (
        "transferred",
        "reset",
        "b",
        "a",
    )


def test_an_owner_who_has_only_moved_keeps_the_conversation():
    play = Play(Handoff(A, [B]), {"a": [transfer("b")], "b": ["B", "still me"]})
    play()
    play.restart(team=Handoff(A, [Handoff(C, [B])]))
    assert play().reply == "still me"


@pytest.mark.parametrize("input", ["hello", Resume()])
@pytest.mark.parametrize(
    "team",
    [Supervisor(A, [C]), Supervisor(A, [Router(B, [C])]), Supervisor(A, [Parallel([C], name="b")])],
)
def test_a_lost_paused_agent_voids_its_request(input, team):
    refund, runs = recorder("refund", approval=True)
    play = Play(
        Supervisor(A, [Agent("b", tools=[refund])]),
        {"a": [transfer("b"), "A"], "b": [call("refund")]},
    )
    id = play().approvals[0].id
    play.restart(team=team)
    with pytest.raises(CommandRefused, match="the team has changed"):
        play(Approve(id))
    assert (play(input).reply, runs, play.of("transferred")[-1].kind) == ("A", [], "reset")


def test_a_crash_in_a_lost_agent_is_closed_with_a_recorded_move():
    play, _ = crashed_in_a_tool(idempotent=True)
    play.restart(team=C)
    play(TakeOver("staff"))
    assert [event.kind for event in play.of("transferred")] == ["delegation", "reset", "takeover"]
    assert play(GiveBack()).owner == "c"


def endings(play):
    return [(event.status, event.reason) for event in play.of("turn_ended")]


INTERRUPTED = ("cancelled", "the turn was interrupted")
HELD = ("with_human", None)


def test_a_crashed_turn_is_closed_as_interrupted_under_no_message_id():
    play, _ = crashed_in_a_tool(idempotent=False)
    play("hello?", message_id="m2")
    assert endings(play) == [INTERRUPTED, ("replied", None)]
    assert play.results("a")[0].startswith("Failed: the turn was interrupted.")
    marked = [(event.type, event.message_id) for event in play.log if event.message_id]
    assert marked == [("user_message", "m1"), ("user_message", "m2")]


def test_resume_closes_a_crashed_turn_of_a_lost_agent_and_opens_another():
    play, _ = crashed_in_a_tool(idempotent=False)
    play.restart(team=Supervisor(A, [C]))
    assert (play(Resume()).reply, endings(play)) == ("A", [INTERRUPTED, ("replied", None)])


def test_resume_does_not_run_a_tool_that_the_team_has_lost():
    play, _ = crashed_in_a_tool(idempotent=True)
    play.restart(team=Supervisor(A, [B]))
    assert (play(Resume()).reply, play.of("tool_finished")[0].status) == ("A", "unknown")


def test_resume_after_a_cancelled_turn_tries_again():
    async def stop():
        await play.runner.cancel("c")
        await anyio.sleep_forever()

    play = Play(Agent("a", tools=[stop]), {"a": [call("stop"), "ok"]})
    assert (play().status, play(Resume()).reply) == ("cancelled", "ok")


@pytest.mark.parametrize(("input", "turns"), [(Resume(), 2), ("hello?", 3), (HumanReply("hi"), 3)])
def test_a_crash_while_a_person_holds_the_conversation_leaves_it_with_them(input, turns):
    play = Play(A, {})
    play(TakeOver("staff"))
    play()
    play.restart(crash_after="user_message")
    assert (play(input).owner, endings(play)) == ("staff", [HELD] * turns)


def test_resume_ends_a_give_back_that_crashed_and_calls_no_model():
    play = Play(A, {})
    play(TakeOver("staff"))
    play(GiveBack())
    play.restart(crash_after="transferred")
    assert (play(Resume()).status, play.model.requests) == ("given_back", [])


def test_a_person_who_was_reached_just_before_a_crash_outlasts_a_change_of_team():
    play = Play(Handoff(A, [OPERATOR]), {"a": [transfer("operator")]})
    play()
    play.restart(crash_after="transferred", team=C)
    assert (play().owner, endings(play)) == ("operator", [HELD, HELD])


def test_the_answer_to_a_lost_agents_question_goes_to_the_entry_agent():
    play = Play(Agent("b", asks_user=True), {"b": [call("ask_user", question="?")], "a": ["A"]})
    play()
    play.restart(team=A)
    assert (play().reply, play.of("transferred")[0].kind) == ("A", "reset")


def test_a_pause_that_a_change_of_team_voids_goes_on_from_the_entry_agent():
    c = Agent("c", tools=[recorder("refund", approval=True)[0]])
    script = {"a": [transfer("b"), "A"], "b": [transfer("c")], "c": [call("refund")]}
    play = Play(Handoff(A, [Supervisor(B, [c])]), script)
    assert play().owner == "b"
    play.restart(team=Handoff(A, [Supervisor(B, [D])]))
    assert play(Resume()).replied_by == "a"


@pytest.mark.parametrize(
    ("member", "after", "then"),
    [
        (Parallel([B, C], name="panel"), ("transferred", 0), ["branch", "branch"]),
        (Parallel([B], name="panel"), ("transferred", 0), ["reset"]),
        (Human("panel"), ("returned", 1), ["reset"]),
    ],
)
def test_a_crashed_fork_goes_on_only_if_the_team_still_has_it(member, after, then):
    script = {"a": [transfer("panel"), "A", "A"], "b": ["B"] * 2, "c": ["C"] * 2}
    play = Play(Supervisor(A, [Parallel([B, C], name="panel")]), script)
    play()
    last = play.of(after[0])[after[1]]
    store = anyio.run(store_holding, play.log[: last.seq])
    play.runner = play.runner.replace(team=Supervisor(A, [member]), store=store)
    play.model.requests.clear()
    assert play(Resume()).reply == "A"
    assert [event.kind for event in play.of("transferred") if event.seq > last.seq] == then


def test_a_pattern_that_took_the_owners_name_is_not_the_owner():
    play = Play(Handoff(A, [B]), {"a": [transfer("b"), "A"], "b": ["B"]})
    play()
    play.restart(team=Handoff(A, [Sequential([C], name="b")]))
    assert play().reply == "A"


def test_a_tool_is_not_idempotent_unless_it_says_so():
    pay, runs = recorder("pay")
    play = Play(Agent("a", tools=[pay]), {"a": [call("pay"), "lost", "ok"]})
    play()
    play.restart(crash_after="tool_started")
    assert (play(Resume()).reply, runs) == ("ok", [0])


def test_a_crash_below_an_owner_who_remains_is_closed_at_the_entry_agent():
    script = {"a": [transfer("b"), "A"], "b": [transfer("c"), "B"], "c": ["C"]}
    play = Play(Handoff(A, [Supervisor(B, [C])]), script)
    play()
    play.restart(crash_after="transferred", team=Handoff(A, [Supervisor(B, [D])]))
    assert play().reply == "A"


def test_a_paused_owner_who_can_no_longer_own_is_replaced_in_a_recorded_event():
    b = Agent("b", tools=[recorder(approval=True)[0]])
    play = Play(Handoff(A, [b]), {"a": [transfer("b"), "A"], "b": [call("lookup")]})
    play()
    play.restart(team=Supervisor(A, [b]))
    assert (play().reply, play.of("transferred")[-1].kind) == ("A", "reset")
