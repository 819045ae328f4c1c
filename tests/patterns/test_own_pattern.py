import pytest

from batonpass import Agent, Finding, Fork, Outcome, Pattern, Pop, Replace, Retry, RunFailed
from batonpass.rules import Broken, Rule
from tests.support.play import A, B, C, Play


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
