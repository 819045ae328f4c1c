"""Holds rules against logs that already exist."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from batonpass.core.errors import StoreError
from batonpass.core.log.events import BaseEvent, Event, LiveEvent
from batonpass.core.machine.fold import observe
from batonpass.core.machine.state import State
from batonpass.core.team.rules import Broken, Rule, checked_rules, step
from batonpass.core.text import clip, explain
from batonpass.stores.export import _Stamp
from batonpass.stores.format import decode

Rules = Rule[Any] | Iterable[Rule[Any]]
Exported = Event | Mapping[str, Any] | str | bytes


@dataclass(frozen=True, slots=True)
class Violation:
    """`event` broke the rule named `rule`, and `message` says how."""

    rule: str
    event: Event
    message: str

    def __str__(self) -> str:
        return f"Event {self.event.seq} ({self.event.type}) breaks {self.rule}: {self.message}."


def audit(events: Iterable[Exported], rules: Rules) -> list[Violation]:
    """Every violation of `rules` in a log, in order.

    An item is an event, or its export: a dict or a line of JSON, so an open file will do. Logs
    may follow one another, since the rules start afresh wherever `seq` is 1. Give each from its
    start: a rule knows nothing of what came before the first item.
    """
    watched = as_rules(rules)
    start = tuple(rule.start for rule in watched)
    state, found = State(rules=start), []
    for event in _read(events):
        if event.seq == 1:
            state = State(rules=start)
        for rule, before in zip(watched, state.rules, strict=True):
            if isinstance(verdict := step(rule, before, event), Broken):
                found.append(Violation(rule.name, event, verdict.message))
        observe(state, event, watched)
    return found


def as_rules(rules: Rules) -> tuple[Rule[Any], ...]:
    found = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,)
    return checked_rules(found)


def _read(items: Iterable[Exported]) -> Iterator[Event]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise StoreError(
            f"audit takes events or lines of JSON, not {type(items).__name__}. "
            "Pass `await runner.events(id)`, or an open file."
        )
    for number, item in enumerate(items, 1):
        try:
            event = item if isinstance(item, BaseEvent) else _parse(item)
        except ValueError as error:
            why = clip(explain(error), 300)
            raise StoreError(f"Item {number} of the log is not an event ({why}).") from None
        if event and not isinstance(event, LiveEvent):
            yield event


def _parse(item: Mapping[str, Any] | str | bytes) -> Event | None:
    """None for a blank line, and for the header of an export."""
    data = item if isinstance(item, str | bytes) else to_json(item, fallback=repr)
    line = data if isinstance(data, str) else data.decode()
    try:
        return decode(line) if line.strip() else None
    except ValueError as error:
        try:
            stamp = _Stamp.model_validate_json(line)
        except ValueError:
            raise error from None
    stamp.check()
    return None
