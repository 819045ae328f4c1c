"""Learns what a rule depends on, by standing between it and the events."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from batonpass.core.errors import TeamError
from batonpass.core.log.events import Event
from batonpass.core.team.rules import Broken, Rule, step
from batonpass.testing.proof.spying import Read, Spy, attempt

# The fields whose every value the search tries. Of all others it tries only one.
SHOWN = (
    *("type", "agent", "tool", "status", "rule", "source", "target", "kind", "owner", "author"),
    *("decision", "action", "cause", "fault", "depth", "isolated", "parallel"),
)
ALSO_SHOWN = ("ok", "__class__", "__pydantic_decorators__")  # The last two serve `isinstance`.

Shape = tuple[Any, ...]


def is_built_in(rule: Rule[Any]) -> bool:
    # `dataclasses.replace` would carry the flag over to another `step`.
    return rule._blind and getattr(rule.step, "__module__", None) == "batonpass.rules"


class RuleProbe:
    """`rule` behaves as the original. `doubt` is set once that reads what is not in `SHOWN`."""

    def __init__(self, original: Rule[Any]) -> None:
        self.original = original
        self.built_in = is_built_in(original)
        self.rule = replace(original, step=self._step)
        self.doubt: str | None = None
        self.states: set[Any] = set()
        self._events: dict[Shape, Event] = {}
        self._known: dict[tuple[Any, Shape], Any] = {}
        self._keep(original.start)

    def reactions(self) -> Iterator[tuple[Event, Any, Any]]:
        """Each event so far that the rule does not ignore in some state so far, and the move."""
        for event in self._events.values():
            for state in self.states:
                after = step(self.original, state, event)
                if after != state or self._hidden_read(state, event, after):
                    yield event, state, after

    def _step(self, state: Any, event: Event) -> Any:
        shape = tuple([getattr(event, name) for name in _shown(type(event))])
        if not self.doubt and (state, shape) in self._known:
            return self._known[state, shape]
        after = step(self.original, state, event)
        self._keep(after)
        self._events.setdefault(shape, event)
        if not self.doubt:
            self._known[state, shape] = after
            self.doubt = self._hidden_read(state, event, after)
        return after

    def _keep(self, state: Any) -> None:
        try:
            if not isinstance(state, Broken):
                self.states.add(state)
        except TypeError:
            raise TeamError(
                f"Rule {self.original.name}: its state {state!r} cannot be hashed. "
                "Use tuples, frozensets and other values that do not change."
            ) from None

    def _hidden_read(self, state: Any, event: Event, after: Any) -> str | None:
        if self.built_in:
            return None
        # A spy misses a rule that tests `type(event)`; a bare event, one that dumps it.
        spy: Any = Spy(event, SHOWN + ALSO_SHOWN)
        bare = event.model_copy()
        for name in set(vars(bare)) - set(SHOWN):
            del vars(bare)[name]
        on_spy, raised = attempt(lambda: step(self.original, state, spy))
        reads = [e.args[0] for e in raised if isinstance(e, Read)]
        if reads:
            what = f"`{reads[0]}` of" if reads[0] in vars(event) else "the whole of"
            return f"{self._name} reads {what} a {event.type} event, which the search does not vary"
        if step(self.original, state, bare) != after or on_spy != after:
            return f"{self._name} depends on more than its state and what the search varies"
        return None

    @property
    def _name(self) -> str:
        return f"the rule {self.original.name}"


@cache
def _shown(kind: Any) -> tuple[str, ...]:
    return tuple(name for name in SHOWN if name in kind.model_fields)
