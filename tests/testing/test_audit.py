import anyio
import pytest

from batonpass import Agent, Runner, StoreError, TextDelta, call
from batonpass.rules import at_most, only_after
from batonpass.stores import export_conversation
from batonpass.testing import ScriptedModel, audit

VERIFIED = only_after("refund", "verify")


async def verify(): ...


async def refund(): ...


def log_of(*tools):
    model = ScriptedModel({"a": [*map(call, tools), "Done."]})
    return Runner(Agent("a", tools=[verify, refund]), model=model).run_sync("Hello.").events


def test_every_violation_is_found_in_order():
    once = at_most(1, "refund")
    found = audit(log_of("refund", "verify", "refund"), [once, VERIFIED])
    assert [(v.rule, v.event.seq) for v in found] == [(VERIFIED.name, 4), (once.name, 12)]
    assert found[1].message == "refund is limited to 1 per conversation"


def test_exports_give_the_same_as_events(tmp_path):
    events, file = log_of("refund"), tmp_path / "log.jsonl"
    delta = TextDelta(seq=1, turn=1, agent="a", frame=1, at=0, text="x", to_user=True)
    file.write_text("\n\n".join(event.model_dump_json() for event in [delta, *events]))
    expected = audit(events, VERIFIED)
    with file.open() as lines:
        assert audit(lines, VERIFIED) == expected != []
    assert audit([event.model_dump(mode="json") for event in events], VERIFIED) == expected


def test_what_export_conversation_writes_can_be_audited():
    runner = Runner(Agent("a", tools=[refund]), model=ScriptedModel({"a": [call("refund"), "Ok."]}))
    result = runner.run_sync("Hello.")
    export = anyio.run(export_conversation, runner.store, result.conversation)
    assert audit(export.split("\n") * 2, VERIFIED) == audit(result.events, VERIFIED) * 2 != []
    with pytest.raises(StoreError, match="format version 99"):
        audit(export.replace('"version":2', '"version":99').split("\n"), VERIFIED)


def test_one_conversation_does_not_unlock_the_next():
    assert len(audit([*log_of("verify"), *log_of("refund")], [VERIFIED])) == 1


@pytest.mark.parametrize(
    ("log", "message"),
    [(["", "{"], "Item 2 of the log"), ([{"type": "x"}], "Item 1"), ("log.jsonl", "an open file")],
)
def test_what_is_no_log_is_refused(log, message):
    with pytest.raises(StoreError, match=message):
        audit(log, [VERIFIED])
