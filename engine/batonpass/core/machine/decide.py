"""From an input to events: record what came in, then settle all that follows from it."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from batonpass.core.errors import CommandRefused, listed, suggest
from batonpass.core.log import commands as cmd
from batonpass.core.log import events as ev
from batonpass.core.machine import effects as fx
from batonpass.core.machine.draft import UNKNOWN, Draft
from batonpass.core.machine.settle import settle
from batonpass.core.machine.state import Frame, State, apply
from batonpass.core.messages import Attachment
from batonpass.core.team.compiled import CompiledTeam
from batonpass.core.team.rules import follow
from batonpass.core.text import MAX_ATTACHMENTS, MAX_MESSAGE, clean, is_name
from batonpass.core.text_files import text_in


class Decision(NamedTuple):
    """The events to append, the state after them, and anything that a pattern raised."""

    events: list[ev.Event]
    state: State
    cause: Exception | None


def initial(team: CompiledTeam) -> State:
    return State(owner=team.entry.name, rules=tuple(rule.start for rule in team.rules))


def fold(team: CompiledTeam, state: State, events: Sequence[ev.Event]) -> State:
    """The state after stored `events`, with the team's rules caught up."""
    state = apply(state, *events)
    for event in events if team.rules else ():
        state.rules = follow(team.rules, state.rules, event)
    return state


def decide(
    team: CompiledTeam,
    state: State,
    input: cmd.Command | fx.EffectResult,
    at: float,
    message_id: str | None = None,
) -> Decision:
    """What `input` leads to at time `at`. Raises `CommandRefused` if it cannot be accepted."""
    d = Draft(team, state, at)
    d.message_id = message_id
    match input:
        case fx.ModelAnswered():
            d.add(
                d.event(
                    ev.ModelReplied,
                    state.frames[input.frame],
                    **input.bill,
                    text=input.text,
                    calls=input.calls,
                    native=input.native,
                    fault=input.fault,
                    problem=input.problem,
                )
            )
        case fx.ToolReturned():
            frame = state.frames[input.frame]
            d.add(
                d.event(
                    ev.ToolFinished,
                    frame,
                    call=input.call,
                    tool=frame.calls[input.call].call.name,
                    status=input.status,
                    result=input.result,
                    transfer=input.transfer,
                )
            )
        case cmd.Send():
            _send(d, input)
        case fx.ModelErred():
            frame = state.frames[input.frame]
            d.add(
                d.event(ev.ModelFailed, frame, **input.bill, status=input.status, error=input.error)
            )
        case fx.SummaryWritten():
            frame = state.frames[input.frame]
            d.add(
                d.event(ev.Summarised, frame, **input.bill, text=input.text, through=input.through)
            )
        case fx.Interrupted():
            d.end_turn("cancelled", "the turn was cancelled")
        case cmd.Approve() | cmd.Reject():
            _decide_approval(d, input)
        case cmd.Resume():
            _resume(d)
        case cmd.TakeOver():
            _take_over(d, input.by)
        case cmd.HumanReply():
            _check_text("reply", input.text)
            _require_human(d, "HumanReply")
            d.add(d.event(ev.HumanReplied, state.owner, text=input.text))
        case cmd.GiveBack():
            _give_back(d, input.to)
        case _:
            assert_never(input)
    settle(d)
    return Decision(d.events, d.state, d.cause)


def _send(d: Draft, message: cmd.Send) -> None:
    attachments = tuple(message.attachments)
    _check_text("message", message.text, may_be_empty=bool(attachments))
    if attachments:
        _check_attachments(attachments)
    _close_crashed(d)
    state = d.state
    asker, position = state.asker, None
    if state.human:
        who: Frame | str = state.owner
    elif asker and not _team_changed(d):
        who = asker
    else:
        position = _fresh_start(d, "the user sent a new message")
        who = d.team.seats[position.path].name
    opens = {"position": position, "frame": state.seq + 1} if position else {}
    d.add(d.event(ev.UserMessage, who, text=message.text, attachments=attachments, **opens))


def _decide_approval(d: Draft, command: cmd.Approve | cmd.Reject) -> None:
    waiting = {approval.id: (frame, id, approval) for frame, id, approval in d.state.awaiting()}
    if not isinstance(command.id, str) or command.id not in waiting:
        raise CommandRefused(
            f"Approval {command.id!r} is not pending: it is decided, void or unknown. "
            f"Pending: {listed(waiting)}."
        )
    frame, call, approval = waiting[command.id]
    if d.state.status == "running":
        raise CommandRefused("The last turn crashed. Send Resume() first, then decide.")
    if _team_changed(d):
        raise CommandRefused(
            f"Approval {command.id!r} is void: the team has changed since it was requested. "
            "Send a message or Resume() to go on from the entry agent."
        )
    if _expired(d, approval):
        raise CommandRefused(f"Approval {command.id!r} has expired. Send Resume() to go on.")
    if isinstance(command, cmd.Approve):
        d.decide_approval(frame, call, approval, "approved", "")
    else:
        _check_text("reason", command.reason, may_be_empty=True)
        d.decide_approval(frame, call, approval, "rejected", command.reason)


def _resume(d: Draft) -> None:
    state = d.state
    if state.status not in ("running", "paused", "failed", "stopped", "cancelled"):
        why = f"the last turn ended {state.status!r}" if state.status else "there is no turn yet"
        raise CommandRefused(f"There is nothing to resume: {why}. Send a message.")
    if state.human or state.closing or (state.frames and not _team_changed(d)):
        d.add(d.event(ev.Resumed, state.root or state.owner))
        for frame in state.frames.values():
            _recover(d, frame)
        return
    _close_crashed(d)
    position = _fresh_start(d, "the team has changed")
    name = d.team.seats[position.path].name
    d.add(d.event(ev.Resumed, name, position=position, frame=state.seq + 1))


def _recover(d: Draft, frame: Frame) -> None:
    """Close what a crash left running, unless it is safe to run again, and what has expired."""
    for id, open in list(frame.calls.items()):
        if open.phase == "running":
            tool = d.team.agents[frame.agent]._tools.get(open.call.name)
            if tool is None or not tool.idempotent:
                d.close(frame, open, "unknown", UNKNOWN)
        elif open.approval and open.phase == "awaiting" and _expired(d, open.approval):
            d.decide_approval(frame, id, open.approval, "void", "The request expired.")


def _expired(d: Draft, approval: ev.Approval) -> bool:
    return approval.expires is not None and d.at >= approval.expires


def _take_over(d: Draft, person: str) -> None:
    if not is_name(person) or len(person) > 200 or person in d.team.agents:
        raise CommandRefused(
            "TakeOver needs a person's name: printable, at most 200 characters, and no agent's."
        )
    _close_crashed(d)
    d.unwind(d.state.root, "cancelled", f"{person} took over the conversation")
    _move(d, "takeover", person, None)


def _give_back(d: Draft, to: str | None) -> None:
    _require_human(d, "GiveBack")
    if to is None:
        position = d.home()
    else:
        owners = d.team.owners
        seats = [s for s in d.team.seats.values() if s.entry.path in owners]
        seat = next((seat for seat in seats if seat.name == to), None)
        if seat is None:
            hint = suggest(to, dict.fromkeys(seat.name for seat in seats))
            raise CommandRefused(f"{to!r} is not an agent that can own the conversation. {hint}")
        position = d.opening(seat.entry)
    _move(d, "give_back", d.team.seats[position.path].name, position)


def _fresh_start(d: Draft, reason: str) -> ev.Position:
    """Void whatever is waiting, and say where a new visit opens."""
    state, team = d.state, d.team
    changed = _team_changed(d)
    d.unwind(state.root, "cancelled", reason)
    home = d.home()
    if changed or team.seats[home.path].name != state.owner:
        # An owner who has only moved within the team keeps the conversation.
        moved = (seat for seat in team.owners.values() if seat.name == state.owner)
        seat = team.entry if changed else next(moved, team.entry)
        home = d.opening(seat)
        _move(d, "reset", seat.name, home)
    return home


def _team_changed(d: Draft) -> bool:
    """Whether some open frame is at a place that the team no longer has."""
    for frame in d.state.frames.values():
        seat = d.team.seats.get(frame.position.path)
        if (
            seat is None
            or seat.name != frame.agent
            or seat.human
            or (seat.agent is None) != bool(frame.position.branches)
            or any((*seat.path, name) not in d.team.seats for name, _ in frame.queue)
        ):
            return True
    return False


def _close_crashed(d: Draft) -> None:
    if d.state.status == "running":
        message_id, d.message_id = d.message_id, None
        if _team_changed(d) and not d.state.human:
            _fresh_start(d, "the team has changed")
        closing = d.state.closing or ("with_human" if d.state.human else None)
        d.end_turn(closing or "cancelled", None if closing else "the turn was interrupted")
        d.message_id = message_id


def _move(d: Draft, kind: ev.TransferKind, target: str, position: ev.Position | None) -> None:
    source = d.state.owner
    d.add(
        d.event(ev.Transferred, source, source=source, target=target, kind=kind, position=position)
    )


def _require_human(d: Draft, command: str) -> None:
    if not d.state.human:
        raise CommandRefused(
            f"{command} needs a person to hold the conversation, and {d.state.owner!r} does. "
            "Send TakeOver(name) first."
        )
    _close_crashed(d)


def _check_attachments(attachments: Sequence[Attachment]) -> None:
    if not all(isinstance(attachment, Attachment) for attachment in attachments):
        raise CommandRefused("Each attachment must be an Attachment. See Attachment.from_file.")
    if sum(len(attachment.url) for attachment in attachments) > MAX_ATTACHMENTS:
        raise CommandRefused(f"The attachments are over {MAX_ATTACHMENTS:,} bytes as data URLs.")
    for attachment in attachments:
        _check_text("attachment's name", attachment.name + attachment.media_type)
        if clean(attachment.url) != attachment.url:
            raise CommandRefused("An attachment's URL is not valid Unicode.")
        try:
            text_in(attachment)
        except ValueError as error:
            raise CommandRefused(f"{attachment.name[:200]!r} cannot be read: {error}.") from None


def _check_text(what: str, text: str, may_be_empty: bool = False) -> None:
    if not isinstance(text, str):
        raise CommandRefused(f"The {what} must be text, not {type(text).__name__}.")
    if len(text) > MAX_MESSAGE:
        raise CommandRefused(
            f"The {what} has {len(text):,} characters; the limit is {MAX_MESSAGE:,}."
        )
    if not may_be_empty and not text.strip():
        raise CommandRefused(f"The {what} is empty.")
    if clean(text) != text:
        raise CommandRefused(f"The {what} is not valid Unicode: it holds a lone surrogate.")
