import pytest

from batonpass import (
    Action,
    Agent,
    Finding,
    Fork,
    Member,
    Outcome,
    Pattern,
    Pop,
    Push,
    Replace,
    Retry,
    RunFailed,
    call,
    transfer,
)
from batonpass.rules import Broken, Rule
from batonpass_patterns import Handoff, Loop, Sequential, Supervisor
from tests.support.play import OPERATOR, A, B, C, Play


class MapReduce(Pattern):
    def successors(self, member):
        return ["b"] if member == "a" else []

    def finished(self, visit, outcome):
        if visit.member == "a":
            return Fork([("b", task) for task in outcome.text.split()], state=("mapped", 1))
        return Pop(Outcome(f"{visit.state} {outcome.text}"))

    def joined(self, visit, outcomes):
        return Replace("c", task=" ".join(f"{name}={o.text}" for name, o in outcomes))


def test_a_pattern_can_fork_tasks_join_them_and_keep_json_state():
    play = Play(MapReduce([A, B, C], name="mr"), {"a": ["x y"], "b": ["1", "2"], "c": ["sum"]})
    result = play()
    assert (result.reply, result.replied_by) == ("['mapped', 1] sum", "c")
    assert [play.request("b", n).task for n in (0, 1)] == ["x", "y"]
    assert play.request("c").task == "b=1 b=2"


def test_a_refused_branch_is_an_outcome_for_the_join():
    script = {"a": ["x"], "c": ["sum"]}
    closed = Rule(
        "closed",
        start=0,
        step=lambda s, e: Broken("no") if e.kind == "branch" else s,
        on=["transferred"],
    )
    play = Play(MapReduce([A, B, C], name="mr"), script, rules=[closed])
    assert play().status == "replied"
    assert play.request("c").task == "b=Refused by a rule: no."


def test_a_pattern_gets_typed_output():
    class Conclusion(Pattern):
        def finished(self, visit, outcome):
            return Pop(Outcome(outcome.output.conclusion))

    team = Conclusion([Agent("a", output=Finding)])
    assert Play(team, {"a": ['{"conclusion": "yes"}']})().reply == "yes"


def test_a_pattern_that_always_retries_ends_at_the_step_limit():
    class Never(Pattern):
        def finished(self, visit, outcome):
            return Retry("again")

    result = Play(Never([A]), {"a": ["x"] * 20})()
    assert (result.status, result.usage.model_calls) == ("stopped", 15)


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda: Replace("c"), "'c' is not among successors('a')"),
        (lambda: Fork([]), "one or more members"),
        (lambda: Replace("b", state=object()), "serialize"),
        (lambda: Replace("b", task=3), "task that is text"),
        (lambda: "b", "'b' is not a move"),
        (lambda: Pop("text"), "AttributeError"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_bad_move_fails_the_turn_with_its_cause(move, message):
    class Wrong(Pattern):
        def successors(self, member):
            return ["b"]

        def finished(self, visit, outcome):
            return move()

    with pytest.raises(RunFailed) as error:
        Play(Wrong([A, B, C]), {"a": ["x"]}).runner.run_sync("hello")
    assert str(error.value).startswith("Wrong 'a' raised ") and message in str(error.value)
    assert error.value.__cause__ is not None


def pattern(*members, **answers):
    """A pattern named `own`, with these functions as its methods."""
    methods = {name: staticmethod(answer) for name, answer in answers.items()}
    return type("Own", (Pattern,), methods)(members, name="own")


def test_the_base_pattern_streams_its_leads_answer_as_the_reply():
    play = Play(Pattern([A, B]), {"a": ["hi"]})
    assert play().reply == "hi"
    assert [event.to_user for event in play.streamed if event.type == "text_delta"] == [True]


def test_a_plain_replace_that_a_model_chooses_is_a_handoff():
    play = Play(
        pattern(A, B, transfers=lambda _: [Replace("b")]), {"a": [transfer("b")], "b": ["B"]}
    )
    assert (play().reply, play.of("transferred")[0].kind) == ("B", "handoff")


def test_a_member_that_owes_a_return_has_no_action_or_transfer_that_would_skip_it():
    team = pattern(
        A,
        B,
        transfers=lambda member: [Push("b")] if member == "a" else [],
        actions=lambda _: [Action("stop", "Stop.", "why")],
        leads=lambda _: True,
    )
    play = Play(Handoff(team, [C]), {"a": [transfer("b"), "A"], "b": ["B"]})
    assert (play().reply, play.tools("a"), play.tools("b")) == (
        "A",
        ["transfer_to_agent", "stop"],
        [],
    )


def test_a_starting_forks_state_reaches_its_join_inside_other_patterns():
    inner = pattern(
        B,
        start=lambda: Fork(["b"], state="mine"),
        joined=lambda visit, _: Pop(Outcome(f"{visit.state} {visit.retried}")),
    )
    team = Sequential([Loop([A, inner], max_rounds=1)])
    assert Play(team, {"a": ["A"], "b": ["B"]})().reply == "mine True"


def test_a_join_can_have_the_caller_asked_again():
    team = pattern(A, B, transfers=lambda _: [Push("b")], joined=lambda *_: Retry("Check it."))
    play = Play(team, {"a": [transfer("b"), "checked"], "b": ["B"]})
    assert (play().reply, play.seen("a")[-1]) == ("checked", ("user", "[Check it.]"))


@pytest.mark.parametrize(
    ("b", "move", "message"),
    [
        (B, Retry("again"), "is not a move that can be made here"),
        (Member(B, approval=True), Replace("b"), "no approval= or enabled="),
        (Member(B, enabled=bool), Replace("b"), "no approval= or enabled="),
    ],
)
def test_a_forks_join_can_neither_retry_nor_pass_a_gate(b, move, message):
    team = pattern(A, b, start=lambda: Fork(["a"]), joined=lambda *_: move)
    result = Play(team, {"a": ["A"]})()
    assert result.status == "failed" and message in result.reason


@pytest.mark.parametrize("move", [Retry(3), Pop(Outcome(3))])
def test_a_moves_words_must_be_text(move):
    result = Play(pattern(A, finished=lambda *_: move), {"a": ["A"]})()
    assert result.status == "failed" and "is not a move" in result.reason


def test_a_patterns_words_are_made_fit_to_store():
    moves = {"one": Retry("n\ud800"), "two": Replace("b", task="t\ud800")}
    first = pattern(
        A,
        B,
        successors=lambda _: ["b"],
        finished=lambda _, outcome: moves.get(outcome.text, Pop(Outcome("a\ud800"))),
    )
    last = pattern(C, finished=lambda *_: Pop(Outcome("r\ud800")))
    team = Sequential([first, Sequential([last], name="last")])
    play = Play(team, {"a": ["one", "two"], "b": ["B"], "c": ["C"]})
    assert (play().reply, play.of("retried")[0].note) == ("r?", "n?")
    assert [(e.task, e.answer) for e in play.of("transferred")] == [("t?", "two"), (None, "a?")]


def test_a_fork_cannot_reach_a_person_even_as_its_only_branch():
    team = pattern(
        A, OPERATOR, successors=lambda _: ["operator"], finished=lambda *_: Fork(["operator"])
    )
    result = Play(team, {"a": ["A"]})()
    assert result.status == "stopped" and "operator is a person" in result.reason


def test_a_test_of_an_outcome_gives_true_or_false():
    def finished(visit, outcome):
        return Pop(Outcome(repr(visit.test(lambda found: found.text, outcome))))

    assert Play(pattern(A, finished=finished), {"a": ["words"]})().reply == "True"


def test_only_an_answer_is_read_as_typed_output():
    outputs, json = [], '{"conclusion": "yes"}'

    def finished(visit, outcome):
        outputs.append(outcome.output)
        return Pop(outcome)

    stop = Action("stop", "Stop.", "why")
    team = pattern(Agent("a", output=Finding), actions=lambda _: [stop], finished=finished)
    play = Play(team, {"a": [call("stop", why=json), call("stop", why="words")]})
    play()
    assert (play().output, outputs) == (None, [None, None])


def test_a_pattern_that_starts_with_a_fork_starts_with_it_on_every_turn():
    inner = pattern(B, C, start=lambda: Fork(["b"]), joined=lambda *_: Replace("c"))
    play = Play(Handoff(A, [inner]), {"a": [transfer("own")], "b": ["B"], "c": ["C"]})
    result = play()
    assert (result.reply, result.owner) == ("C", "own")


def test_a_member_may_delegate_in_turn_within_the_same_pattern():
    chain = {"a": [Push("b")], "b": [Push("c")], "c": []}
    script = {"a": [transfer("b"), "A"], "b": [transfer("c"), "B"], "c": ["C"]}
    result = Play(pattern(A, B, C, transfers=chain.get), script)()
    assert result.trace == "a → b → c → b → a → user"


def test_an_outcome_with_no_author_is_the_active_agents():
    play = Play(pattern(A, finished=lambda *_: Pop(Outcome("mine"))), {"a": ["A"]})
    assert (play().reply, play.of("replied")[0].author) == ("mine", "a")


@pytest.mark.parametrize(("first", "last", "reply"), [("b", "c", "A"), ("c", "b", "joined")])
def test_the_pattern_of_a_replys_last_delegation_is_asked_about_them_all(first, last, reply):
    inner = pattern(A, B, transfers=lambda _: [Push("b")], joined=lambda *_: Pop(Outcome("joined")))
    script = {"a": [transfer(first) + transfer(last), "A"], "b": ["B"], "c": ["C"]}
    assert Play(Supervisor(inner, [C]), script)().reply == reply


def test_an_answer_that_a_pattern_has_failed_returns_with_no_output():
    b = Agent("b", output=Finding)
    strict = pattern(b, finished=lambda _, found: Pop(Outcome(found.text, "failed", found.author)))
    team = pattern(
        strict,
        start=lambda: Fork(["own"]),
        joined=lambda _, outcomes: Pop(Outcome(repr(outcomes[0][1].output))),
    )
    assert Play(team, {"b": ['{"conclusion": "yes"}']})().reply == "None"


def test_a_pattern_that_makes_no_move_passes_the_outcome_on():
    assert Play(pattern(A, finished=lambda *_: None), {"a": ["A"]})().reply == "A"
