"""Cuts a failing conversation down to what the failure needs.

Hypothesis's own shrinker does this slowly and badly: what a draw means depends on all the steps
before it, so it cannot drop a turn. Steps name what they act on, and so can be dropped freely.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from batonpass.core.messages import Reply
from batonpass.testing.auditing import Violation
from batonpass.testing.steps import Beat

Found = tuple[list[Beat], Violation]


def shrink(found: Found, rerun: Callable[[Sequence[Beat]], Found | None]) -> Found:
    """A conversation that breaks the same rule, and from which nothing more can be dropped."""
    rule = found[1].rule
    while True:
        beats, violation = found
        needed = [b for b in beats if not b.events or b.events[0].seq <= violation.event.seq]
        results = (rerun(shorter) for shorter in _shorter(needed))
        better = next((result for result in results if result and result[1].rule == rule), None)
        if better is None:
            return found
        found = better


def _shorter(beats: list[Beat]) -> Iterator[list[Beat]]:
    for size in reversed(range(1, len(beats))):
        # Any run is worth trying from the start; further in, a turn or two is enough.
        for start in range(len(beats) - size + 1 if size <= 8 else 2):
            yield beats[:start] + beats[start + size :]
    for index, beat in enumerate(beats):
        for simpler in _simpler(beat):
            yield [*beats[:index], simpler, *beats[index + 1 :]]


def _simpler(beat: Beat) -> Iterator[Beat]:
    step, reply, _ = beat
    if any(step.gated):
        yield beat._replace(step=replace(step, gated=()))
    if isinstance(reply, Reply) and reply.calls:
        if reply.text:
            yield beat._replace(reply=Reply(calls=reply.calls))
        for index in range(len(reply.calls)) if len(reply.calls) > 1 else ():
            yield beat._replace(reply=Reply(calls=reply.calls[:index] + reply.calls[index + 1 :]))
