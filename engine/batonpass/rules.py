"""Control-flow rules: enforce them with `Runner(rules=...)`, prove them with `testing.check`."""

from collections.abc import Sequence
from typing import Literal

from batonpass.core.errors import TeamError
from batonpass.core.log.events import Event
from batonpass.core.team.rules import Broken, Rule

__all__ = ["Broken", "Rule", "at_most", "never_transfer", "only_after", "only_replies"]


def only_after(tool: str | Sequence[str], earlier: str | Sequence[str]) -> Rule[bool]:
    """`tool` starts only once one of `earlier` has succeeded in this conversation."""
    guarded, keys = _names("only_after", tool), _names("only_after", earlier)
    needed = " or ".join(keys)

    def step(unlocked: bool, event: Event) -> bool | Broken:
        if event.type == "tool_started" and event.tool in guarded and not unlocked:
            return Broken(f"{event.tool} may run only after {needed} has succeeded")
        return unlocked or (event.type == "tool_finished" and event.tool in keys and event.ok)

    return Rule(
        f"only_after({' or '.join(guarded)}, {needed})",
        start=False,
        step=step,
        on=("tool_started", "tool_finished"),
        tools=guarded + keys,
        _blind=True,
    )


def at_most(
    n: int, tool: str | Sequence[str], per: Literal["conversation", "turn"] = "conversation"
) -> Rule[int]:
    """`tool` starts at most `n` times. A turn that pauses and goes on counts as one turn."""
    counted = _names("at_most", tool)
    if not isinstance(n, int) or n < 0:
        raise TeamError(f"at_most({n!r}, ...): give the number first, a whole number from 0 up.")
    if per not in ("conversation", "turn"):
        raise TeamError(f"at_most(per={per!r}): per must be 'conversation' or 'turn'.")

    def step(count: int, event: Event) -> int | Broken:
        if event.type == "tool_started":
            if event.tool not in counted:
                return count
            return count + 1 if count < n else Broken(f"{event.tool} is limited to {n} per {per}")
        return count if event.type == "turn_ended" and event.status == "paused" else 0

    return Rule(
        f"at_most({n}, {' or '.join(counted)}, per={per})",
        start=0,
        step=step,
        on=("tool_started", "user_message", "turn_ended") if per == "turn" else ("tool_started",),
        tools=counted,
        _blind=True,
    )


def never_transfer(source: str | Sequence[str], target: str | Sequence[str]) -> Rule[None]:
    """No transfer leads straight from `source` to `target`. A person's commands are exempt."""
    sources, targets = _names("never_transfer", source), _names("never_transfer", target)

    def step(state: None, event: Event) -> Broken | None:
        if (
            event.type == "transferred"
            and event.kind not in ("takeover", "give_back", "reset")
            and event.source in sources
            and event.target in targets
        ):
            return Broken(f"{event.source} may not transfer to {event.target}")
        return None

    return Rule(
        f"never_transfer({' or '.join(sources)}, {' or '.join(targets)})",
        start=None,
        step=step,
        on=("transferred",),
        agents=sources + targets,
        _blind=True,
    )


def only_replies(*agents: str) -> Rule[None]:
    """No other agent replies to the user or asks them a question."""
    allowed = _names("only_replies", agents)

    def step(state: None, event: Event) -> Broken | None:
        if event.agent in allowed:
            return None
        return Broken(f"only {' or '.join(allowed)} may reply to the user, not {event.agent}")

    return Rule(
        f"only_replies({', '.join(allowed)})",
        start=None,
        step=step,
        on=("replied",),
        agents=allowed,
        _blind=True,
    )


def _names(rule: str, names: str | Sequence[str]) -> tuple[str, ...]:
    found = tuple(names) if isinstance(names, list | tuple | set | frozenset) else (names,)
    texts = tuple(name for name in found if isinstance(name, str))
    if not found or len(texts) < len(found):
        meant = [getattr(name, "name", getattr(name, "__name__", name)) for name in found]
        raise TeamError(f"{rule} takes a name or a list of names, as text, such as {meant!r}.")
    return texts
