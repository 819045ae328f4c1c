"""Fixtures for testing a batonpass team. pytest loads this file in every project, so it stands
outside the package, and imports that only when a test asks for one of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from batonpass import Result
    from batonpass.testing import Report, ScriptedModel


@pytest.fixture
def scripted_model() -> Iterator[Callable[..., ScriptedModel]]:
    """`scripted_model({agent: [replies]})` is a `ScriptedModel` whose script must be used up."""
    from batonpass.testing import ScriptedModel

    made: list[ScriptedModel] = []

    def make(script: Any) -> ScriptedModel:
        made.append(ScriptedModel(script))
        return made[-1]

    yield make
    for model in made:
        model.assert_finished()


@pytest.fixture
def assert_trace() -> Callable[..., None]:
    """`assert_trace(result, "intake", ..., "user")` checks who had control. `...` is any run."""
    return _assert_trace


@pytest.fixture
def assert_proved() -> Callable[..., Report]:
    """`assert_proved(runner, rules)` is `check`, failing with its story and a test for it."""
    return _assert_proved


def _assert_trace(result: Result, *expected: object) -> None:
    __tracebackhide__ = True
    from batonpass.runtime.result import trace_of
    from batonpass.testing.simulation.story import describe

    if not _fits(trace_of(result.events), expected):
        wanted = " → ".join("..." if name is ... else str(name) for name in expected)
        told = (f"{e.seq:>4}  {words}" for e in result.events if (words := describe(e)))
        lines = ["The trace differs.", f"expected: {wanted}", f"     got: {result.trace}", *told]
        raise AssertionError("\n".join(lines))


def _fits(trace: list[str], expected: tuple[object, ...]) -> bool:
    places = {0}  # How much of the trace the names so far can account for.
    for name in expected:
        if name is ... and places:
            places = set(range(min(places), len(trace) + 1))
        else:
            places = {at + 1 for at in places if trace[at : at + 1] == [name]}
    return len(trace) in places


def _assert_proved(runner: Any, rules: Any = (), **options: Any) -> Report:
    __tracebackhide__ = True
    from batonpass.testing import check

    report = check(runner, rules, **options)
    if not report.ok or not (report.rules or options.get("must_reach") or report.stays_possible):
        found = report.counterexample or next(iter(report.dead_ends.values()), None)
        raise AssertionError(f"{report}\n\n{found.test()}" if found else str(report))
    return report
