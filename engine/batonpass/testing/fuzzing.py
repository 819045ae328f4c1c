"""Attacks a real runner with random conversations, and shrinks the first that goes wrong."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from batonpass.core.errors import BatonpassError, ModelError, TeamError, needs_extra, suggest
from batonpass.core.messages import Reply
from batonpass.core.team.hooks import Refuse
from batonpass.runtime.runner import Runner, config_of
from batonpass.testing.auditing import Rules, Violation, as_rules
from batonpass.testing.invariants import violations
from batonpass.testing.simulation.forcing import labels_of, needs_stand_in
from batonpass.testing.simulation.shrinking import Found, shrink
from batonpass.testing.simulation.standins import Subject, as_runner
from batonpass.testing.simulation.stepped_runner import SteppedRunner, outside_loop
from batonpass.testing.simulation.steps import PlayedStep, Step, calls_of
from batonpass.testing.simulation.story import Counterexample, counterexample_of

if TYPE_CHECKING:
    from hypothesis.strategies import DataObject

INVARIANTS = "the ownership invariants"
# How much likelier a conversation's ordinary course is than each upset.
USUAL = 12


class FuzzFailure(BatonpassError, AssertionError):
    """`fuzz` broke a rule or an invariant. `counterexample` is the shrunk conversation."""

    def __init__(self, counterexample: Counterexample) -> None:
        super().__init__(counterexample)
        self.counterexample = counterexample


def fuzz(
    runner: Subject,
    rules: Rules = (),
    *,
    examples: int = 100,
    steps: int = 30,
    seed: int | None = 0,
    real_tools: bool | Collection[str] = False,
    deps: Any = None,
    give_back_to: bool = False,
) -> None:
    """Raise `FuzzFailure` if a conversation breaks `rules`, the runner's own, or an invariant.

    It plays hostile models, failing tools, commands and crashes on a copy of `runner`, with the
    real limits and a store of its own. No model or hook of yours is called.

    Args:
        examples: How many conversations to try.
        steps: How long each one is.
        seed: The same seed tries the same conversations. With None, each run differs.
        real_tools: The tools to really run, or True for all. The others are stand-ins.
        deps: For the real tools; by default, what the runner's `deps_factory` gives.
        give_back_to: Whether a person may also give the conversation to any agent.
    """
    __tracebackhide__ = True
    with needs_extra("testing"):
        import hypothesis
        from hypothesis import strategies as st

        from batonpass.testing.strategies import _pick

    runner, watched = as_runner(runner), as_rules(rules)
    config_of(runner).team.check_rules(watched)
    tools = list(config_of(runner).team.tools)
    real = _real_tools(real_tools, tools)
    if not all(isinstance(count, int) and count > 0 for count in (examples, steps)):
        raise TeamError(f"examples and steps must be 1 or more, not {examples!r} and {steps!r}.")

    team = config_of(runner).team
    run_once = [name for name in team.steps if not team.tools_of(name)[name].idempotent]

    def fault_in(stepped: SteppedRunner) -> Violation | None:
        broken = list(stepped.violations)
        faults = violations(stepped.events, stepped.requests, runner.limits, run_once)
        broken += (Violation(INVARIANTS, stepped.events[-1], fault) for fault in faults)
        return broken[0] if broken else None

    def rerun(history: Sequence[PlayedStep]) -> Found | None:
        with SteppedRunner(runner, real, deps, watched, audits_own=True) as stepped:
            stepped.repeat(history)
            violation = fault_in(stepped)
        return (stepped.history, violation) if violation else None

    found: list[Found] = []

    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.data())
    def attack(data: DataObject) -> None:
        with SteppedRunner(runner, real, deps, watched, audits_own=True) as stepped:
            for _ in range(steps):
                step = _pick(data.draw, _possible(stepped, real, give_back_to))
                _play(stepped, runner, _with_answers(runner, step, real, data), data, tools)
            if violation := fault_in(stepped):
                found.append((stepped.history, violation))
                raise _Stop

    with suppress(_Stop):
        outside_loop(attack if seed is None else hypothesis.seed(seed)(attack))
    if found:
        history, violation = outside_loop(lambda: shrink(found[0], rerun))
        raise FuzzFailure(counterexample_of(history, violation, arguments=True))


class _Stop(BaseException):
    """Not an `Exception`, which Hypothesis would take for a failure to report and shrink."""


def _real_tools(chosen: bool | Collection[str], tools: list[str]) -> Collection[str]:
    if isinstance(chosen, bool):
        return tools if chosen else ()
    names = [chosen] if isinstance(chosen, str) else chosen
    for name in names:
        if name not in tools:
            raise TeamError(f"real_tools: the team has no tool {name!r}. {suggest(name, tools)}")
    return names


def _possible(stepped: SteppedRunner, real: Collection[str], give_back_to: bool) -> list[Step]:
    """What can happen next, the most ordinary first, and repeated to make it likelier."""
    state, team = stepped.state, stepped.team
    usual, upsets = list[Step](), list[Step]()
    for agent, places in stepped.waiting.items():
        usual += (Step("answer", agent, nth=nth) for nth in range(len(places)))
    for frame in state.frames.values():
        for open in frame.calls.values():
            name = open.call.name
            step = Step("succeed", name, nth=calls_of(state, name, open.phase).index(open))
            if open.phase == "running" and stepped.running:
                declared = () if name in real else team.tools_of(frame.agent)[name].transfers
                usual += [step, *(replace(step, do="transfer", to=to) for to in declared)]
                if frame.position.step and team.agents[name].asks_user and name not in real:
                    usual.append(replace(step, do="ask"))
                upsets += [replace(step, do="fail")] * 3
            elif open.phase == "awaiting" and not stepped.running:
                usual.append(replace(step, do="approve"))
                upsets += [replace(step, do="reject")] * 4
                upsets += [replace(step, do="expire")] * bool(team.approval_expiry)
    if stepped.running:
        upsets.append(Step("cancel"))
    elif state.human:
        usual.append(Step("give_back"))
        upsets += [Step("message", "Hello."), Step("human_reply", "Hello.")] * 2
        upsets += (Step("give_back", name) for name in team.agents if give_back_to)
    else:
        usual += [Step("resume")] * (state.status == "running") + [Step("message", "Hello.")]
        upsets += [Step("resume"), Step("take_over", "a person")]
    return [*usual * USUAL, *upsets, Step("crash")]


def _with_answers(runner: Runner, step: Step, real: Collection[str], data: DataObject) -> Step:
    """`step`, with what the user's functions say during it."""
    from batonpass.testing.strategies import _pick

    has_steps = bool(config_of(runner).team.steps)
    if step.do == "answer" or has_steps:
        said = _pick(data.draw, range(512))  # One draw, since each costs more than a step.
        bits = tuple(bool(said >> bit & 1) for bit in range(7))
        step = replace(step, gated=bits[:5], tests=bits[5:], items=((1, 2, 0, 3)[said >> 7],))
    labels = labels_of(runner.rules)
    if forced := [label for rule, label in labels.items() if needs_stand_in(rule, real)]:
        step = replace(
            step, fails=_pick(data.draw, [()] * 3 * len(forced) + [(n,) for n in forced])
        )
    return step


def _edit(stepped: SteppedRunner, step: Step, data: DataObject) -> str:
    """Other arguments for the call that `step` approves, if it is a tool's."""
    from batonpass.testing.strategies import _call

    approval = calls_of(stepped.state, step.name, "awaiting")[step.nth].approval
    tool = approval and stepped.team.tools_of(approval.agent).get(step.name)
    return _call(data.draw, tool.spec).arguments if tool and not tool.external else ""


def _play(
    stepped: SteppedRunner, runner: Runner, step: Step, data: DataObject, tools: list[str]
) -> None:
    from batonpass.testing.strategies import _pick, _reply

    reply: Reply | Exception | None = None
    if step.do == "answer":
        mishaps = ["none"] * USUAL * 2 + ["fail", "stop"]
        mishaps += ["refuse"] * config_of(runner).has_hook("after_model")
        mishap = _pick(data.draw, mishaps)
        if mishap in ("fail", "stop"):
            reply = (
                ModelError("The model failed.") if mishap == "fail" else Refuse("It is stopped.")
            )
        else:
            reply = _reply(data.draw, stepped.waiting[step.name][step.nth][0], tools)
            step = replace(step, refused=mishap == "refuse")
    elif step.do == "approve" and _pick(data.draw, range(4)) == 3:
        step = replace(step, arguments=_edit(stepped, step, data))
    stepped.repeat([PlayedStep(step, reply, [])])
