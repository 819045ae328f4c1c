"""The pinned values were computed by commit 582c9ca, whose stored histories depend on them."""

import json

import pytest
from pydantic import TypeAdapter, create_model

from batonpass import Attachment, Event
from batonpass.core.log import events as ev
from batonpass.server.openai.digest import digest
from tests.fixtures.version_1 import EXPORT

ODD = {"z": [1, 1.0, 1e22, 1e-7, 2**70, None, True], "id": '\0 "退" \u2028', "position": {}}
CALL = {"id": "1", "name": "t", "arguments": ODD}
FULL_CALL = CALL | {"kind": "transfer", "raw": "", "changed": {}, "problem": "p", "gated": True}
FULL_CALL |= {"target": "b", "value": "v", "packet": ODD}
POSITION = {"path": ["a"], "memory": [ODD, None], "branches": [["b", None]], "allowed": []}
FINISHED = {"type": "tool_finished", "call": "1", "tool": "t", "status": "ok", "result": ""}
ODD_EVENTS = [
    {"type": "user_message", "text": "", "attachments": [{"url": "u", "media_type": "a/b"}]},
    {"type": "resumed", "position": POSITION},
    {"type": "model_replied", "calls": [CALL, FULL_CALL], "fault": "invalid", "problem": "p"},
    FINISHED | {"rule": "r", "transfer": FULL_CALL},
]
BASE = {"seq": 1, "turn": 1, "agent": "a", "frame": 1, "at": 1.5}


def test_events_of_version_1_keep_their_digest():
    read = TypeAdapter(Event).validate_json
    every_type = map(read, EXPORT.read_text(encoding="utf-8").splitlines()[1:])
    assert digest("", every_type)[:32] == "b7c4d4318983a62022fd04dcc4551e39"
    odd = [read(json.dumps(BASE | fields)) for fields in ODD_EVENTS]
    assert digest("", odd)[:32] == "c8a4d76e34764f759e047ceb0bec8706"


def grown(record, **fields):
    return create_model(record.__name__, __base__=record, **fields)


def test_a_later_field_counts_only_when_it_is_used():
    later = grown(ev.Resumed, extra=(int, 0))
    assert digest("", [later(**BASE)]) == digest("", [ev.Resumed(**BASE)])
    assert digest("", [later(**BASE, extra=1)]) != digest("", [ev.Resumed(**BASE)])


@pytest.mark.parametrize(
    ("event", "fields", "name", "record", "values"),
    [
        (ev.Resumed, {}, "position", ev.Position, POSITION),
        (ev.ToolFinished, FINISHED, "transfer", ev.Call, CALL),
        (ev.ModelReplied, {}, "calls", ev.Call, CALL),
        (ev.UserMessage, {"text": ""}, "attachments", Attachment, {"url": "", "media_type": ""}),
    ],
)
def test_a_later_field_of_a_nested_record_counts_only_when_it_is_used(
    event, fields, name, record, values
):
    several = name in ("calls", "attachments")
    record = grown(record, extra=(int, 0))
    later = grown(event, **{name: tuple[record, ...] if several else record})

    def digest_of(kind, values):
        return digest("", [kind(**BASE, **fields, **{name: [values] if several else values})])

    assert digest_of(later, values) == digest_of(event, values)
    assert digest_of(later, values | {"extra": 1}) != digest_of(event, values)
