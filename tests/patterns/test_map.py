import json

import anyio
import pytest
from pydantic import BaseModel

from batonpass import (
    Agent,
    Approve,
    FunctionModel,
    Isolated,
    Limits,
    ModelError,
    Resume,
    Runner,
    TeamError,
    ToolError,
    step,
    transfer,
)
from batonpass_patterns import Loop, Map, Parallel, Sequential, Supervisor
from tests.support.play import A, B, Play

PLANNER = Agent("planner", output=list[str | dict])
DOWN = ModelError("down")


class Note(BaseModel):
    about: str


@pytest.mark.parametrize("context", [None, Isolated()])
def test_each_worker_sees_only_its_item(context):
    script = {"planner": ['["tea", {"n": 1}, ""]'], "w": ["1", "2", "3"]}
    play = Play(Map(PLANNER, Agent("w", context=context)), script)
    assert play("A secret").output == ["1", "2", "3"]
    seen = [play.seen("w", n) for n in range(3)]
    assert seen == [[("user", "tea")], [("user", '{"n":1}')], [("user", '""')]]


def test_outputs_keep_their_types_and_order_through_a_restart():
    seen = []
    writer = step(name="writer", approval=True)(lambda ctx: seen.append(ctx.previous))
    script = {"planner": ['["a", "b", "c"]'], "w": ['{"about": "a"}', DOWN, '{"about": "c"}']}
    play = Play(Sequential([Map(PLANNER, Agent("w", output=Note)), writer]), script)
    paused = play()
    play.restart()
    play(Approve(paused.approvals[0].id))
    assert seen[0].output == [Note(about="a"), None, Note(about="c")]
    assert json.loads(seen[0].text) == [{"about": "a"}, None, {"about": "c"}]


def test_maps_nest_and_a_loop_can_keep_ones_outcome():
    def split(ctx) -> list[str]:
        return list(ctx.task)

    def note(ctx) -> Note:
        return Note(about=ctx.task)

    team = Loop([Map(PLANNER, Map(split, note)), B], max_rounds=1, reply_from="planner")
    result = Play(team, {"planner": ['["ab", "c"]'], "b": ["B"]})()
    assert result.output == [[Note(about="a"), Note(about="b")], [Note(about="c")]]


def test_no_items_is_a_success_and_all_failing_is_a_failure():
    result = Play(Map(PLANNER, B), {"planner": ["[]"]})()
    assert (result.reply, result.output) == ("[]", [])
    assert Play(Map(PLANNER, B), {"planner": ['["x", "y"]'], "b": [DOWN] * 2})().status == "failed"


@pytest.mark.anyio
async def test_a_new_branch_starts_as_soon_as_one_ends():
    running, peak, last_started = set(), [], anyio.Event()

    async def work(ctx):
        running.add(ctx.task)
        peak.append(len(running))
        if ctx.task == "5":
            last_started.set()
        await (last_started.wait() if ctx.task == "0" else anyio.lowlevel.checkpoint())
        running.remove(ctx.task)
        return ctx.task

    team = Map(A, work, over=lambda outcome: range(6), concurrency=2)
    result = await Runner(team, model=FunctionModel(lambda request: "Go")).run("hi")
    assert result.output == list("012345") and max(peak) == 2


def test_it_stops_before_the_first_branch_and_names_the_limits_that_would_do():
    team, script = Map(A, B, over=lambda outcome: range(60)), {"a": ["Go"], "b": ["B"] * 60}
    play = Play(team, script, limits=Limits(moves=25))
    result = play()
    assert result.status == "stopped" and len(play.model.requests) == 1
    assert "Limits(moves=61, model_calls=61)" in result.reason
    assert len(Play(team, script, limits=Limits(moves=61, model_calls=61))().output) == 60


@pytest.mark.parametrize("items", ["text", {"a": 1}, Note(about="x"), None])
def test_items_that_are_no_list_fail_with_the_reason(items):
    result = Play(Map(A, B, over=lambda outcome: items), {"a": ["Go"]})()
    assert result.status == "failed" and "must be a list" in result.reason


def test_a_supervisor_gets_the_list_as_its_result():
    script = {"a": [transfer("planner", "Go"), "Done."], "planner": ['["x"]'], "b": ["B"]}
    play = Play(Supervisor(A, [Map(PLANNER, B)]), script)
    assert play().reply == "Done." and play.results("a") == ['["B"]']


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Map(A, B), "no items"),
        (lambda: Map(PLANNER, B, concurrency=0), "1 or more"),
        (lambda: Map(PLANNER, B, over="items"), "function"),
        (lambda: Loop([A, B], judge="a"), "until="),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(TeamError, match=words):
        make()


def test_a_loop_tests_until_after_its_judge():
    team = Loop([A, B], until=lambda outcome: outcome.text == "Good", judge="a")
    assert Play(team, {"a": ["Bad", "Good"], "b": ["Good"]})().trace == "a → b → a → user"


@pytest.mark.parametrize("again", ["ABA", "BA", "AB", "CAB", "CDE", "ABAA"])
def test_an_item_keeps_its_own_key_if_resume_leads_to_another_list(again):
    lists, keys = ["ABA", again], [[], []]

    @step(idempotent=True)
    async def unpaid() -> list[str]:
        return list(lists.pop(0))

    @step(idempotent=True)
    async def pay(ctx) -> str:
        keys[0 if lists else 1].append((ctx.task, ctx.idempotency_key))
        if lists:
            raise ToolError("The bank is closed.")
        return "Paid."

    play = Play(Parallel([Map(unpaid, pay, concurrency=1), Agent("a")]), {"a": [DOWN, "Done."]})
    assert play().status == "failed"
    play.restart()
    assert play(Resume()).status == "replied"
    first, second = keys
    assert "".join(item for item, _ in second) == again
    for item in "ABCDE":
        before, after = ([key for each, key in run if each == item] for run in keys)
        assert before[: len(after)] == after[: len(before)]
    assert len({key for _, key in second}) == len(second)
    assert len({key for _, key in first + second}) == len({*first, *second})
