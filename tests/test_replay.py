import pytest

from batonpass.rules import only_after
from batonpass.testing import audit
from batonpass_patterns import Handoff, Router, Supervisor
from tests.support.replay import GENERALIST, OWNER, PATTERNS, RECORDINGS, load, replay, summary

pytestmark = pytest.mark.anyio

CHANGES = [name for name in OWNER if name.startswith(("cancel", "modify", "return", "exchange"))]
VERIFIED_FIRST = only_after(CHANGES, ["find_user_id_by_email", "find_user_id_by_name_zip"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def recordings(shared_data):
    return load(shared_data(RECORDINGS))


def calls_of(turns):
    return [recorded for turn in turns for batch in turn.batches for recorded in batch]


def ran_in_order(played, turns):
    """The calls that ran, batch by batch. Those of one batch run at once, in any order."""
    place = {id(recorded): n for n, recorded in enumerate(calls_of(turns))}
    batches = ([recorded for _, recorded in batch] for batch in played.ran)
    return [c for batch in batches for c in sorted(batch, key=lambda c: place[id(c)])]


def assert_as_recorded(pattern, played, turns):
    calls = calls_of(turns)
    assert ran_in_order(played, turns) == calls
    for agent, recorded in (run for batch in played.ran for run in batch):
        assert agent == OWNER[recorded.tool] or (pattern, agent) == (Router, GENERALIST)
    assert [text for batch in played.shown for text in batch] == [c.result for c in calls]
    failed = [e.result for e in played.events if e.type == "tool_finished" and not e.ok]
    assert sorted(failed) == sorted(c.result for c in calls if c.result.startswith("Error"))
    assert {result.status for result in played.results} == {"replied"}
    assert [result.reply for result in played.results[:-1]] == [turn.reply for turn in turns[:-1]]
    assert sum(result.usage.model_calls for result in played.results) == played.requests


@pytest.mark.parametrize(
    ("pattern", "dialect", "stream"),
    [(Router, "vllm", True), (Supervisor, "generic", False), (Handoff, "openai", False)],
)
async def test_every_recording_replays_and_an_audit_finds_the_unverified_change(
    recordings, pattern, dialect, stream
):
    done = await replay(pattern, recordings, dialect=dialect, stream=stream)
    print(summary(pattern, done))
    assert len(done) == 114
    assert sum(len(batch) for played in done.values() for batch in played.ran) == 873
    for task, played in done.items():
        assert_as_recorded(pattern, played, recordings[task])
    flagged = [task for task, played in done.items() if audit(played.events, [VERIFIED_FIRST])]
    assert flagged == ["87"]


async def test_enforcing_the_rule_changes_no_other_conversation(recordings):
    others = {task: turns for task, turns in recordings.items() if task != "87"}
    done = await replay(Handoff, others, rules=[VERIFIED_FIRST])
    assert len(done) == 113
    for task, played in done.items():
        assert_as_recorded(Handoff, played, recordings[task])


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_enforcing_the_rule_refuses_the_unverified_change(recordings, pattern):
    turns = recordings["87"]
    played = (await replay(pattern, {"87": turns}, rules=[VERIFIED_FIRST]))["87"]
    [refusal] = [e for e in played.events if e.type == "tool_finished" and e.status == "refused"]
    assert (refusal.tool, refusal.rule) == ("modify_pending_order_items", VERIFIED_FIRST.name)
    assert [refusal.result] in played.shown
    assert ran_in_order(played, turns) == [c for c in calls_of(turns) if c.tool != refusal.tool]
    assert {result.status for result in played.results} == {"replied"}
