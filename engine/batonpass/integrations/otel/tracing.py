"""Collects each turn's events, and emits its spans when it ends.

A hook is not told when a store fails or a lease is lost, so a span opened during a turn could stay
open for ever. Here every span starts and ends within one call, with the times of its events.
"""

import threading
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from batonpass.core.errors import TeamError
from batonpass.core.log.events import Event
from batonpass.core.team.hooks import Hooks
from batonpass.core.team.tool_context import ToolContext
from batonpass.integrations.otel.spans import Span, spans_of


@dataclass(slots=True)
class _Turn:
    conversation: str
    caller: trace.SpanContext
    events: list[Event]

    def goes_on_with(self, event: Event) -> bool:
        last = self.events[-1]
        return event.turn == last.turn and event.seq > last.seq and event.type != "resumed"


class Tracing(Hooks):
    """A hook that emits GenAI spans: `Runner(team, hooks=[Tracing()])`.

    Args:
        name: The workflow's name, on each turn's top span.
        tracer_provider: By default, OpenTelemetry's global one.
        model_provider: The `gen_ai.provider.name` of every model call, in place of its own.
        content: Whether spans hold messages, tasks, arguments, results and errors' texts.
        max_turns: How many unfinished turns to hold. Past that, the stalest is emitted as it is.
    """

    def __init__(
        self,
        name: str = "team",
        *,
        tracer_provider: trace.TracerProvider | None = None,
        model_provider: str | None = None,
        content: bool = False,
        max_turns: int = 10_000,
    ) -> None:
        if not isinstance(name, str):
            raise TeamError("Tracing: name must be text. Did you mean tracer_provider=...?")
        if not isinstance(max_turns, int) or max_turns < 1:
            raise TeamError(f"Tracing: max_turns must be 1 or more, not {max_turns!r}.")
        self._tracer = trace.get_tracer("batonpass", tracer_provider=tracer_provider)
        self._name, self._provider, self._content = name, model_provider, content
        self._max_turns = max_turns
        self._turns: dict[str, _Turn] = {}  # by conversation, the stalest first
        self._lock = threading.Lock()

    def on_event(self, ctx: ToolContext[Any], event: Event) -> None:
        """Take in a stored event. The runner calls this."""
        over = []
        with self._lock:
            turn = self._turns.pop(ctx.conversation, None)
            if turn is None or not turn.goes_on_with(event):
                over += [turn] if turn else []
                turn = _Turn(ctx.conversation, trace.get_current_span().get_span_context(), [])
            turn.events.append(event)
            if event.type == "turn_ended":
                over.append(turn)
            else:
                self._turns[ctx.conversation] = turn
            if len(self._turns) > self._max_turns:
                over.append(self._turns.pop(next(iter(self._turns))))
        for turn in over:
            self._emit_turn(turn)

    def flush(self) -> None:
        """Emit the turns that have not ended, as interrupted. Call it before you shut down."""
        with self._lock:
            turns, self._turns = self._turns, {}
        for turn in turns.values():
            self._emit_turn(turn)

    def _emit_turn(self, turn: _Turn) -> None:
        top = spans_of(turn.events, self._name, turn.conversation, self._provider, self._content)
        self._emit(top, trace.NonRecordingSpan(turn.caller))

    def _emit(self, span: Span, parent: trace.Span) -> None:
        made = self._tracer.start_span(
            span.name,
            trace.set_span_in_context(parent, Context()),
            trace.SpanKind.CLIENT if span.remote else trace.SpanKind.INTERNAL,
            span.attributes,
            start_time=round(span.start * 1e9),
        )
        try:
            if span.error:
                made.set_status(trace.StatusCode.ERROR, span.detail)
            for child in span.children:
                self._emit(child, made)
        finally:
            made.end(round(max(span.end, span.start) * 1e9))
