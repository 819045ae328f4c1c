"""Real processes on one database: killed, paused and racing."""

import itertools
import multiprocessing
import os
import signal
import time
from collections import Counter
from contextlib import ExitStack

import anyio
import pytest

from batonpass import Approve, Limits, StoreError
from batonpass.testing.invariants import violations
from tests.stores import children
from tests.stores.children import child, desk, exit_code, processes, shop


def race(open_store, journal, inputs_of_each):
    barrier = processes.Barrier(len(inputs_of_each))
    with ExitStack() as stack:
        racers = [
            stack.enter_context(child(children.send_all, open_store, journal, barrier, inputs))
            for inputs in inputs_of_each
        ]
        assert [exit_code(racer) for racer in racers] == [0] * len(racers)
    return Counter(status for (status,) in journal.read("status"))


def kill_at_every_step(function, open_store, journal):
    """The ids of the conversations, one for each step, whose processes were killed."""
    ids = []
    for step in itertools.count(1):
        with child(function, open_store, journal, step) as process:
            if exit_code(process) != -signal.SIGKILL:
                assert process.exitcode == 0
                break
        ids.append(f"c{step}")
    return ids


def test_a_process_killed_at_any_step_loses_nothing_and_repeats_nothing(open_store, journal):
    ids = kill_at_every_step(children.converse_until_killed, open_store, journal)
    store = open_store()
    left = {id: anyio.run(store.read, id) for id in ids}
    for id in ids:
        stored = {event.message_id for event in left[id]}
        assert {entry[0] for entry in journal.read(id, "acknowledged")} <= stored

    with child(children.recover, open_store, journal, ids) as process:
        assert exit_code(process) == 0

    unknown, repeated = set(), set()
    for id in ids:
        log = anyio.run(store.read, id)
        assert log[: len(left[id])] == left[id]
        assert violations(log, [], Limits()) == []
        assert journal.read(id, "invalid") == []
        assert [event.message_id for event in log if event.message_id] == ["m1", "m2", "m3"]
        assert {tuple(entry) for entry in journal.read(id, "acknowledged")} == {
            ("m1", "paused", None),
            ("m2", "replied", "You are refunded."),
            ("m3", "replied", "Goodbye."),
        }
        status = {event.tool: event.status for event in log if event.type == "tool_finished"}
        for name in ("freeze", "email", "refund", "survey"):
            runs = len(journal.read(id, "ran", name))
            assert (status[name], runs) in {("ok", 1), ("unknown", 1), ("unknown", 0)}
            unknown.add((name, status[name], runs))
        keys = [key for (key,) in journal.read(id, "ran", "note")]
        assert (status["note"], len(set(keys))) == ("ok", 1)
        repeated.add(len(keys))
    # The kills did land on both sides of each side effect.
    assert (len(unknown), repeated) == (4 * 3, {1, 2})


def order_from(log):
    """What the data must be, going by the results in `log` and not by its writes."""
    results = [event for event in log if event.type == "tool_finished" and event.ok]
    done = ["plan" if e.tool == "plan" else e.result for e in results if e.tool != "sign"]
    return children.Order(
        customer="c7" if log else "",
        done=done,
        spent=len("".join(done)),
        handed_to=[e.target for e in log if e.type == "transferred" and e.kind == "handoff"],
        receipt="".join(event.text for event in log if event.type == "replied"),
    )


def test_data_agrees_with_the_results_wherever_a_process_is_killed(open_store, journal):
    ids = kill_at_every_step(children.buy_until_killed, open_store, journal)
    store = open_store()
    runner, left = shop(store, journal), {id: anyio.run(store.read, id) for id in ids}
    for id in ids:
        assert anyio.run(runner.state, id).data == order_from(left[id])

    with child(children.finish_buying, open_store, journal, ids) as process:
        assert exit_code(process) == 0

    outcomes, plans = set(), set()
    for id in ids:
        log, data = anyio.run(store.read, id), anyio.run(runner.state, id).data
        assert log[: len(left[id])] == left[id]
        assert violations(log, [], Limits(), run_once=["reserve", "charge"]) == []
        assert data == order_from(log)
        for name in ("tea", "rice", "wrap", "charge"):
            outcomes.add((name, len(journal.read(id, "ran", name)), data.done.count(name)))
        keys = [key for (key,) in journal.read(id, "ran", "plan")]
        assert (data.done.count("plan"), len(set(keys))) == (1, 1)
        plans.add(len(keys))
        lost = any(e.type == "tool_finished" and e.status == "unknown" for e in log)
        assert lost or (len(data.done), data.receipt) == (5, "Said by writer.")
    # Each ran and wrote, ran and was lost, and never ran. None ran twice.
    fates = [(1, 1), (1, 0), (0, 0)]
    assert outcomes == {(n, *fate) for n in ("tea", "rice", "wrap", "charge") for fate in fates}
    assert plans == {1, 2}


def test_four_processes_leave_a_hundred_whole_turns(open_store, journal):
    texts = [[f"{process}-{n}" for n in range(25)] for process in range(4)]
    assert race(open_store, journal, texts) == {"replied": 100}
    log = anyio.run(open_store().read, "c")
    assert violations(log, [], Limits()) == []
    said = [event.text for event in log if event.type == "user_message"]
    assert [event.text for event in log if event.type == "replied"] == [f"Heard: {t}" for t in said]
    assert [[text for text in said if text in mine] for mine in texts] == texts


def test_twenty_racing_approvals_run_the_tool_once(open_store, journal):
    runner = desk(open_store(), journal)
    [approval] = runner.run_sync("Refund me.", conversation="c").approvals
    outcomes = race(open_store, journal, [[Approve(approval.id)]] * 20)
    assert outcomes == {"replied": 1, "CommandRefused": 19}
    assert len(journal.read("c", "ran", "refund")) == 1


def pause(process, open_store):
    """Stop it between two renewals: a process stopped in a write keeps a SQLite file locked."""
    while True:
        os.kill(process.pid, signal.SIGSTOP)
        try:
            anyio.run(open_store(timeout=1).delete, "unused")
            return
        except StoreError:
            os.kill(process.pid, signal.SIGCONT)


@pytest.mark.parametrize("meanwhile", ["a turn", "a delete", "a hold that writes nothing"])
def test_a_paused_process_whose_lease_was_taken_writes_nothing_and_starts_no_tool(
    open_store, journal, meanwhile
):
    store, (ours, its) = open_store(), processes.Pipe()
    with child(children.send_and_wait, open_store, journal, its) as sleeper:
        assert ours.poll(60)
        pause(sleeper, open_store)
        time.sleep(children.SHORT_LEASE + 0.1)
        if meanwhile == "a turn":
            assert desk(store, journal).run_sync("Hi?", conversation="c").reply == "Heard: Hi?"
        elif meanwhile == "a delete":
            assert anyio.run(store.delete, "c")
        else:
            anyio.run(hold_briefly, store)
        before = anyio.run(store.read, "c")
        os.kill(sleeper.pid, signal.SIGCONT)
        ours.send("Go on.")
        assert exit_code(sleeper) == 0
    assert journal.read("status") == [["ConversationBusy"]]
    assert journal.read("c", "ran") == []
    assert anyio.run(store.read, "c") == before


async def hold_briefly(store):
    async with store.hold("c", wait=30, on_cancel=lambda: None):
        pass


def test_a_paused_process_whose_lease_nobody_took_goes_on(open_store, journal):
    ours, its = processes.Pipe()
    with child(children.send_and_wait, open_store, journal, its) as sleeper:
        assert ours.poll(60)
        pause(sleeper, open_store)
        time.sleep(children.SHORT_LEASE + 0.1)
        os.kill(sleeper.pid, signal.SIGCONT)
        ours.send("Go on.")
        assert exit_code(sleeper) == 0
    assert (journal.read("status"), len(journal.read("c", "ran"))) == ([], 1)
    assert anyio.run(open_store().read, "c")[-1].status == "replied"


def test_cancel_reaches_a_turn_in_another_process(open_store, journal):
    started, store = processes.Event(), open_store()
    with child(children.send_and_hang, open_store, journal, started) as process:
        assert started.wait(60)
        assert anyio.run(store.cancel, "c")
        assert exit_code(process) == 0
    assert journal.read("status") == [["cancelled"]]
    assert anyio.run(store.read, "c")[-1].status == "cancelled"


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_store_in_use_survives_a_fork(open_store, journal):
    runner = desk(open_store(), journal)
    runner.run_sync("Before.", conversation="c")
    forked = multiprocessing.get_context("fork").Process(
        target=lambda: runner.run_sync("Child.", conversation="c"), daemon=True
    )
    forked.start()
    assert exit_code(forked) == 0
    runner.run_sync("After.", conversation="c")
    said = [e.text for e in anyio.run(open_store().read, "c") if e.type == "user_message"]
    assert said == ["Before.", "Child.", "After."]
