"""`rerun`, and what it finds."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from batonpass.core.compiled.environment import Environment
from batonpass.core.errors import StoreError
from batonpass.core.log.events import BaseEvent, Event
from batonpass.core.machine.fold import apply
from batonpass.core.machine.state import State
from batonpass.runtime.caller import Caller
from batonpass.runtime.conversation import Conversation
from batonpass.runtime.effects.hooks import Chain, resolved
from batonpass.runtime.effects.turn_context import RunnerConfig, TurnContext
from batonpass.runtime.runner import Runner, conversations_of
from batonpass.runtime.sync_loop import run_blocking
from batonpass.stores.export import parse_export
from batonpass.testing.auditing import Exported, read_events
from batonpass.testing.rerunning.playback import Playback
from batonpass.testing.rerunning.sights import Differs
from batonpass.testing.simulation.standins import Subject, as_runner
from batonpass.testing.simulation.stepped_runner import outside_loop

UNNAMED = "rerun"


@dataclass(frozen=True, slots=True, repr=False)
class Rerun:
    """What `rerun` found. It is true if the conversation is the same."""

    event: Event | None = None
    """The stored event in whose place something else happens, if anything does."""
    difference: str | None = None
    """What happens instead, worded alike for all the conversations that differ alike."""
    detail: str = ""
    """The arguments, words and reasons on both sides."""

    @property
    def same(self) -> bool:
        """Whether the conversation goes as it did."""
        return self.event is None

    @property
    def turn(self) -> int | None:
        """The number of the turn that differs, or None."""
        return self.event.turn if self.event else None

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        if self.same:
            return "The conversation is the same."
        return f"Turn {self.turn} differs: {self.difference}.\n{self.detail}".strip()


def rerun(
    runner: Subject,
    events: Iterable[Exported] | Path | str | bytes,
    *,
    deps: Any = None,
    live: bool = False,
    ignore: Collection[str] = (),
    conversation: str | None = None,
) -> Rerun:
    """Play a stored conversation's inputs on `runner`'s team, up to the first difference.

    No tool, step, hook or remote agent runs, and no store is touched. Raises `StoreError` if
    `events` is not one whole log.

    Args:
        events: A conversation's events, or its export: a `Path`, an open file, text or lines.
        deps: What `approval` and `enabled` functions get. By default it comes from `deps_factory`.
        live: Whether the team's models answer, so that each reply is compared with the stored
            one. Instruction functions and `before_model` hooks then run too.
        ignore: The names of tools' arguments in which a live call may differ.
        conversation: The id that `deps_factory` and `ctx.conversation` get. An export has its own.
    """
    if live and not isinstance(runner, Runner):
        runner = Runner(runner)  # This says which agent has no model.
    exported_as, log = _read(events)
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    id, subject = conversation or exported_as or UNNAMED, as_runner(runner)
    return outside_loop(
        lambda: run_blocking(lambda: rerun_log(subject, id, log, deps, live, ignored), "rerun")
    )


async def rerun_log(
    runner: Runner, id: str, log: Sequence[Event], deps: Any, live: bool, ignore: Collection[str]
) -> Rerun:
    hooked = conversations_of(runner).config
    config = _without_hooks(hooked, log, live)
    if deps is None and config.deps_factory and (live or _has_functions(config)):
        deps = await resolved(config.deps_factory(id))
    user = getattr(log[0], "user", None)
    turn = TurnContext(config, Conversation(id, config.team), deps, user, Caller(), _tell_nobody)
    try:
        await Playback(turn, hooked, live, ignore).play(log)
    except Differs as found:
        return Rerun(found.event, found.difference, found.detail)
    return Rerun()


def _without_hooks(config: RunnerConfig, log: Sequence[Event], live: bool) -> RunnerConfig:
    """A live rerun keeps `before_model`, so that nothing which it masks reaches a provider."""

    def stripped(hooks: Chain) -> Chain:
        kept = Chain(())
        kept.before_model = hooks.before_model if live else []
        return kept

    team = copy(config.team)
    if any(event.type == "step_checked" and event.problem for event in log):
        team.environment = Environment(tool_hooks=True)  # The log's refusal holds without its hook.
    agent_hooks = {name: stripped(hooks) for name, hooks in config.agent_hooks.items()}
    return replace(config, team=team, hooks=stripped(config.hooks), agent_hooks=agent_hooks)


def _has_functions(config: RunnerConfig) -> bool:
    team = config.team
    tools = (tool for agent in team.agents for tool in team.tools_of(agent).values())
    return team.conditional or any(callable(tool.approval) for tool in tools)


def _tell_nobody(after: tuple[int, float], events: Sequence[Event]) -> None:
    """A rerun has no followers."""


def _read(events: Iterable[Exported] | Path | str | bytes) -> tuple[str | None, list[Event]]:
    """The id that an export gives, and the log."""
    if isinstance(events, Path):
        events = events.read_bytes()
    if isinstance(events, str) and events.strip() and "{" not in events:
        raise StoreError(f"That text is no export. For a file, pass Path({events!r:.200}).")
    if isinstance(events, str | bytes):
        events = [events]
    if not isinstance(events, Iterable) or isinstance(events, Mapping | BaseEvent):
        raise StoreError(
            f"rerun takes a conversation's events or its export, not {type(events).__name__}. "
            "Pass `await runner.events(id)`, or the Path of an exported file."
        )
    items = list(events)
    texts = [item for item in items if isinstance(item, str | bytes)]
    if texts and len(texts) == len(items):
        decoded = (t.decode(errors="replace") if isinstance(t, bytes) else t for t in texts)
        items = list(chain.from_iterable(text.split("\n") for text in decoded))
        if '"format"' in str(items[0])[:20]:
            id, log, _ = parse_export("\n".join(map(str, items)))
            return id, log
    log = list(read_events(items))
    if not log:
        raise StoreError("The log is empty, so there is nothing to rerun. Check its id.")
    apply(State(), *log)  # This raises if it is only a part of a log, or more than one.
    return None, log
