import pytest
from pydantic import BaseModel

from batonpass import Agent, Limits, ModelError, TeamError
from batonpass_patterns import Graph, Sequential, When
from tests.support.play import A, B, C, Play


class Notes(BaseModel):
    grade: str = ""


def test_the_first_edge_that_holds_is_taken_and_a_member_with_none_ends_it():
    edges = {"a": [When(lambda o: o.text == "good", "c"), When(lambda o: True, "b")], "b": "a"}
    play = Play(Graph([A, B, C], edges), {"a": ["bad", "good"], "b": ["better"], "c": ["Done."]})
    assert (play().trace, play.to_user) == ("a → b → a → c → user", "Done.")


def test_with_no_edge_that_holds_it_ends_with_that_members_outcome():
    assert (
        Play(Graph([A, B], {"a": [When(lambda o: False, "b")]}), {"a": ["Mine."]})().reply
        == "Mine."
    )


@pytest.mark.parametrize(
    "test", [lambda data: data.grade == "A", lambda got, data: got.text == data.grade == "A"]
)
def test_a_test_gets_the_data_with_the_members_own_answer_in_it(test):
    graph = Graph([Agent("a", output_to="grade"), B, C], {"a": [When(test, "b"), "c"]})
    assert Play(graph, {"a": ["A"], "b": ["Passed."]}, data=Notes)().reply == "Passed."


@pytest.mark.parametrize(
    "test", [lambda got: got == "good", lambda got: got != 3, lambda got: got in ("good", "fine")]
)
def test_comparing_the_whole_outcome_with_a_value_fails_and_takes_no_edge(test):
    result = Play(Graph([A, B, C], {"a": [When(test, "b"), "c"]}), {"a": ["good"]})()
    assert result.status == "failed" and "Compare its .text or its .output" in result.reason


def test_a_failure_ends_it():
    assert Play(Graph([A, B], {"a": "b"}), {"a": [ModelError("Down.")]})().status == "failed"


def test_a_visit_past_the_bound_stops_the_workflow_and_its_moves_are_no_transfers():
    runs = []

    def spin():
        runs.append(1)

    team = Sequential([Graph([spin], {"spin": "spin"}, max_visits=30), B], name="all")
    result = Play(team, {}, limits=Limits(transfers=0))()
    assert (result.status, len(runs)) == ("stopped", 30) and "max_visits=30" in result.reason
    assert "moves=5" in Play(team, {}, limits=Limits(moves=5))().reason


@pytest.mark.parametrize(
    "edges", [{"x": "a"}, {"a": "x"}, {"a": ["a", "b"]}, {"a": [When("b", bool)]}, {"a": 5}, ["a"]]
)
def test_edges_that_cannot_work_are_refused(edges):
    with pytest.raises(TeamError):
        Graph([A, B], edges)
