from collections import Counter
from dataclasses import fields, replace
from random import Random

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batonpass as bp
from batonpass.core.compiled.environment import Environment
from batonpass.core.machine import calls as settling
from batonpass.core.machine import decide as deciding
from batonpass.core.machine import fold, jobs, tool_calls
from batonpass.core.machine.call_queue import CallQueue
from batonpass.core.machine.decide import decide
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.fold import apply, calls, files, initial
from batonpass.core.team.data_view import DataView
from batonpass.rules import keys, only_if
from batonpass.rules.conditions import OnlyIf
from batonpass.runtime import loop as turn
from batonpass.runtime.runner import conversations_of
from batonpass.testing import audit, rerun
from batonpass.views import transcript, wording
from tests.properties.features import FEATURES, features_of
from tests.support.hostile import World
from tests.support.oracle import faults
from tests.support.plain_queue import PlainQueue
from tests.support.teams import Ledger, random_team, teams

SCALE = settings().max_examples

limits = st.just(bp.Limits()) | st.builds(
    bp.Limits,
    model_calls=st.integers(1, 20),
    transfers=st.integers(0, 8),
    tool_calls=st.integers(0, 8),
    steps_per_visit=st.integers(1, 6),
    visits_per_agent=st.none() | st.integers(1, 3),
    tokens=st.none() | st.integers(10, 200),
)
junk = st.lists(st.text(st.characters(), max_size=12), min_size=1, max_size=4)
worlds = st.tuples(teams(), limits, st.integers(0, 2**32), junk)


async def assert_sound(world, reruns=True):
    events = await world.runner.events("c")
    ruled = bool(world.rules)
    found = faults(world.root, events, world.requests, world.limits, world.witness, ruled)
    assert not found, "\n".join(found)
    assert audit(events, world.rules, data=Ledger) == []
    assert not events or events[-1].type == "turn_ended"
    crashes = [e for e in events if e.type == "model_failed" and "model is down" not in e.error]
    assert crashes == []
    if events and reruns:
        assert_reruns(world, events)
    return events


def assert_reruns(world, events):
    """The log is the same on its own team, and differs where a new rule first bars a call."""
    done = len(world.witness.runs), len(world.requests), len(world.witness.hook_writes)
    found = rerun(world.runner, events)
    assert found.same, found
    if started := [event.tool for event in events if event.type == "tool_started"]:
        tool = started[len(events) % len(started)]
        rules = [*world.rules, only_if(tool, lambda: False, "Never")]
        admitted = (e for e in events if e.type in ("tool_started", "approval_requested"))
        made = (call for event in events if event.type == "model_replied" for call in event.calls)
        transfers = {call.id for call in made if call.kind == "transfer"}
        first = next(e for e in admitted if e.tool == tool and e.call not in transfers)
        assert rerun(world.runner.replace(rules=rules), events).event == first
    assert done == (len(world.witness.runs), len(world.requests), len(world.witness.hook_writes))


async def converse(parts):
    """Play one conversation, hold it against the invariants, and say what happened in it."""
    world = World(*parts)
    for _ in range(10):
        await world.send(await world.command())
    world.upsets = False
    if (await world.runner.state("c")).running:
        assert await world.send(bp.Resume())
    events = await assert_sound(world)
    player = conversations_of(world.runner)
    team = player.config.team
    assert apply(initial(team), *events, rules=team.rules) == await player.state("c")
    return features_of(world, events)


@given(worlds, st.sampled_from(["asyncio", "trio"]))
def test_invariants_hold_whatever_models_tools_and_people_do(parts, backend):
    anyio.run(converse, parts, backend=backend)


def seeded_worlds():
    """Deep teams, and flat ones, in which the same tools and steps meet more often."""
    for seed in range(4 * SCALE):
        random = Random(seed)
        team = random_team(random, depth=1 if seed % 2 else 3)
        while seed % 8 == 1 and not delegates_to_a_step(team):
            team = random_team(random, depth=1)
        yield team, bp.Limits(), seed, ["?"]


def delegates_to_a_step(team):
    kinds = [node.kind for node in team.walk()]
    return kinds[:3] == ["Supervisor", "Agent", "Step"]


def test_invariants_hold_in_conversations_that_use_every_feature():
    # Hypothesis favours small teams that resemble one another, in which the rare cases never arise.
    seen = Counter()
    for parts in seeded_worlds():
        seen.update(anyio.run(converse, parts))
    assert [feature for feature in FEATURES if not seen[feature]] == []


def ignoring_what_was_read(commit):
    return lambda draft, changes, built_on=None: commit(draft, changes)


def forgetting_commits(note):
    def changed(state, *rest):
        note(state, *rest)
        state.past.committed = frozenset()

    return changed


def taking_exceptions_for_no_effect(finish):
    def changed(draft, returned):
        finish(draft, replace(returned, effect_possible=returned.status != "error"))

    return changed


def leaving_the_job_open(job_ended):
    def changed(state, event):
        before = state.jobs
        job_ended(state, event)
        state.jobs = before

    return changed


def dropping_the_first_key(judge):
    return lambda *given: judge(*given)._replace(work=None)


@pytest.mark.parametrize(
    ("owner", "name", "mutate", "fault"),
    [
        (Environment, "is_repeat", lambda _: lambda *_: False, "is repeated"),
        (tool_calls, "judge_repeat", dropping_the_first_key, "another idempotency key"),
        (deciding, "finish_tool", taking_exceptions_for_no_effect, "the log denies it"),
        (OnlyIf, "locks", lambda _: lambda *_: (), "may have been done"),
        (keys, "loosely", lambda _: lambda value: value, "may have been done"),
        (Draft, "commit", ignoring_what_was_read, "another call's write to .* is lost"),
        (DataView, "check_unchanged", lambda _: lambda _: None, "a write of its is lost"),
        (calls, "_note_effect", forgetting_commits, "the writes give|so are its writes"),
        (jobs, "_starts_work", lambda _: lambda _: False, "starts a workflow again"),
        (fold, "job_ended", leaving_the_job_open, "the open jobs are|though it is not open"),
        (wording, "job", lambda _: lambda *_: wording.note("A job ended."), "the answer is lost"),
        (
            transcript,
            "without_words",
            lambda _: lambda entries, turn: entries,
            "which was taken back",
        ),
        (files, "of_answer", lambda _: lambda *_: (), "a file that is lost"),
    ],
)
def test_the_oracle_notices_an_engine_that_repeats_or_loses_something(
    monkeypatch, owner, name, mutate, fault
):
    monkeypatch.setattr(owner, name, mutate(getattr(owner, name)))
    with pytest.raises(AssertionError, match=fault):
        for parts in seeded_worlds():
            anyio.run(converse, parts)


def test_reports_that_come_together_lead_to_the_events_of_separate_decisions(monkeypatch):
    sizes = Counter()

    def compared(team, state, input, *rest):
        together = decide(team, state, input, *rest)
        if isinstance(input, list):
            sizes[len(input)] += 1
            events = []
            for report in input:
                new, state, _ = decide(team, state, report, *rest)
                events += new
            assert (together.events, together.state) == (events, state)
        return together

    monkeypatch.setattr(turn, "decide", compared)
    for seed in range(SCALE):
        anyio.run(converse, (random_team(Random(seed)), bp.Limits(), seed, ["?"]))
    assert sizes[2] > 10 and sizes[3] > 10


def test_the_index_of_waiting_calls_changes_no_decision(monkeypatch):
    waits = Counter()

    class Counting(PlainQueue):
        def must_wait(self, call):
            waits[answer := super().must_wait(call)] += 1
            return answer

    def parts_of(queue):
        names = [part.name for part in fields(CallQueue) if part.name != "team"]
        return queue and [getattr(queue, name).copy() for name in names]

    def compared(team, state, *rest):
        before = parts_of(state.call_queue)
        decision = decide(team, state, *rest)
        assert parts_of(state.call_queue) == before
        with monkeypatch.context() as patch:
            patch.setattr(settling, "CallQueue", Counting)
            assert decide(team, state.copy(), *rest).events == decision.events
        if kept := decision.state.call_queue:
            anew = CallQueue.of(team, decision.state)
            assert (kept._lines, kept._running) == (anew._lines, anew._running)
        return decision

    monkeypatch.setattr(turn, "decide", compared)
    for seed in range(SCALE):
        anyio.run(converse, (random_team(Random(seed)), bp.Limits(), seed, ["?"]))
    assert waits[True] > 10


@given(worlds)
def test_restarting_between_turns_changes_no_request(parts):
    async def requests(restarts):
        world = World(*parts)
        for _ in range(6):
            await world.send(await world.command())
            if restarts:
                await world.restart()
        return world.requests

    assert anyio.run(requests, True) == anyio.run(requests, False)


@settings(max_examples=SCALE // 3)
@given(worlds)
def test_a_conversation_goes_on_from_every_prefix_and_repeats_no_tool(parts):
    async def main():
        world = World(*parts)
        for _ in range(3):
            await world.send(await world.command())
        log = await world.runner.events("c")
        world.upsets, witness = False, world.witness
        for cut in range(1, len(log)):
            await world.restart(log[:cut])
            world.requests.clear()
            world.witness = witness.of(log[:cut], log[cut:])
            if cut % 3 and log[cut - 1].type != "turn_ended":
                assert await world.send(bp.Resume())
            await world.send(await world.command())
            assert await world.send("said0!")
            # A store keeps all of a decision or none. With half of one, the input may be missing.
            is_whole = log[cut - 1].at != log[cut].at
            assert (await assert_sound(world, reruns=is_whole))[:cut] == log[:cut]

    anyio.run(main)
