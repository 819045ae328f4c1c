"""What each command does. One that cannot be accepted raises `CommandRefused`."""

from batonpass.core.errors import CommandRefused, listed, suggest
from batonpass.core.log import commands as cmd
from batonpass.core.log import events as ev
from batonpass.core.log.frozen import build
from batonpass.core.machine.draft import UNKNOWN, Draft
from batonpass.core.machine.state import Frame, WaitingCall
from batonpass.core.text import is_name


def send(draft: Draft, message: cmd.Send) -> None:
    cmd.check_message(message)
    _close_crashed(draft)
    state = draft.state
    asker, position = state.asker, None
    if state.human:
        head = draft.head(state.owner)
    elif asker and not _team_changed(draft):
        head = draft.head(asker)
    else:
        position = _fresh_start(draft, "the user sent a new message")
        head = draft.head(draft.team.seats[position.path].name, opens=True)
    files = tuple(message.attachments)
    draft.add(
        build(ev.UserMessage, **head, text=message.text, attachments=files, position=position)
    )


def decide_approval(draft: Draft, command: cmd.Approve | cmd.Reject) -> None:
    waiting = _decidable(draft, command.id)
    if isinstance(command, cmd.Approve):
        draft.decide_approval(waiting, "approved", "")
    else:
        cmd.check_text("reason", command.reason, may_be_empty=True)
        draft.decide_approval(waiting, "rejected", command.reason)


def _decidable(draft: Draft, id: str) -> WaitingCall:
    waiting = {found.approval.id: found for found in draft.state.awaiting()}
    if not isinstance(id, str) or id not in waiting:
        raise CommandRefused(
            f"Approval {id!r} is not pending: it is decided, void or unknown. "
            f"Pending: {listed(waiting)}."
        )
    if draft.state.status == "running":
        raise CommandRefused("The last turn crashed. Send Resume() first, then decide.")
    if _team_changed(draft):
        raise CommandRefused(
            f"Approval {id!r} is void: the team has changed since it was requested. "
            "Send a message or Resume() to go on from the entry agent."
        )
    if _expired(draft, waiting[id].approval):
        raise CommandRefused(f"Approval {id!r} has expired. Send Resume() to go on.")
    return waiting[id]


def resume(draft: Draft) -> None:
    state = draft.state
    if state.status not in ("running", "paused", "failed", "stopped", "cancelled"):
        why = f"the last turn ended {state.status!r}" if state.status else "there is no turn yet"
        raise CommandRefused(f"There is nothing to resume: {why}. Send a message.")
    if state.human or state.closing or (state.frames and not _team_changed(draft)):
        draft.add(build(ev.Resumed, **draft.head(state.root or state.owner)))
        for frame in state.frames.values():
            _recover(draft, frame)
        return
    _close_crashed(draft)
    position = _fresh_start(draft, "the team has changed")
    name = draft.team.seats[position.path].name
    draft.add(build(ev.Resumed, **draft.head(name, opens=True), position=position))


def _recover(draft: Draft, frame: Frame) -> None:
    """Close what a crash left running, unless it is safe to run again, and what has expired."""
    for id, open_call in list(frame.calls.items()):
        approval = open_call.approval
        if open_call.phase == "running":
            tool = draft.team.tools_of(frame.agent).get(open_call.call.name)
            if tool is None or not tool.idempotent:
                draft.close(frame, open_call, "unknown", UNKNOWN)
        elif approval and open_call.phase == "awaiting" and _expired(draft, approval):
            draft.decide_approval(WaitingCall(frame, id, approval), "void", "The request expired.")


def _expired(draft: Draft, approval: ev.Approval) -> bool:
    return approval.expires is not None and draft.at >= approval.expires


def take_over(draft: Draft, person: str) -> None:
    if not is_name(person) or len(person) > 200 or person in draft.team.agents:
        raise CommandRefused(
            "TakeOver needs a person's name: printable, at most 200 characters, and no agent's."
        )
    _close_crashed(draft)
    draft.unwind(draft.state.root, "cancelled", f"{person} took over the conversation")
    draft.add(_new_owner(draft, "takeover", person, None))


def human_reply(draft: Draft, text: str) -> None:
    cmd.check_text("reply", text)
    _require_human(draft, "HumanReply")
    draft.add(build(ev.HumanReplied, **draft.head(draft.state.owner), text=text))


def give_back(draft: Draft, to: str | None) -> None:
    _require_human(draft, "GiveBack")
    team = draft.team
    if to is None:
        position = draft.home()
    else:
        seats = [seat for seat in team.seats.values() if seat.entry.path in team.owners]
        seat = next((seat for seat in seats if seat.name == to), None)
        if seat is None:
            hint = suggest(to, dict.fromkeys(seat.name for seat in seats))
            raise CommandRefused(f"{to!r} is not an agent that can own the conversation. {hint}")
        position = draft.opening(seat.entry)
    draft.add(_new_owner(draft, "give_back", team.seats[position.path].name, position))


def _fresh_start(draft: Draft, reason: str) -> ev.Position:
    """Void whatever is waiting, and say where a new visit opens."""
    state, team = draft.state, draft.team
    changed = _team_changed(draft)
    draft.unwind(state.root, "cancelled", reason)
    home = draft.home()
    if changed or team.seats[home.path].name != state.owner:
        # An owner who has only moved within the team keeps the conversation.
        moved = (seat for seat in team.owners.values() if seat.name == state.owner)
        seat = team.entry if changed else next(moved, team.entry)
        home = draft.opening(seat)
        draft.add(_new_owner(draft, "reset", seat.name, home))
    return home


def _team_changed(draft: Draft) -> bool:
    """Whether some open frame is at a place that the team no longer has."""
    seats = draft.team.seats
    for frame in draft.state.frames.values():
        seat = seats.get(frame.position.path)
        if (
            seat is None
            or seat.name != frame.agent
            or seat.human
            or (seat.agent is None) != bool(frame.position.branches)
            or any((*seat.path, name) not in seats for name, _ in frame.queue)
        ):
            return True
    return False


def _close_crashed(draft: Draft) -> None:
    """End a turn that a crash left open. The caller's `message_id` is kept for the new turn."""
    state = draft.state
    if state.status != "running":
        return
    message_id, draft.message_id = draft.message_id, None
    if _team_changed(draft) and not state.human:
        _fresh_start(draft, "the team has changed")
    if state.closing or state.human:
        draft.end_turn(state.closing or "with_human")
    else:
        draft.end_turn("cancelled", "the turn was interrupted")
    draft.message_id = message_id


def _new_owner(
    draft: Draft, kind: ev.TransferKind, target: str, position: ev.Position | None
) -> ev.Transferred:
    source = draft.state.owner
    head = draft.head(source)
    return build(ev.Transferred, **head, source=source, target=target, kind=kind, position=position)


def _require_human(draft: Draft, command: str) -> None:
    if not draft.state.human:
        raise CommandRefused(
            f"{command} needs a person to hold the conversation, and {draft.state.owner!r} does. "
            "Send TakeOver(name) first."
        )
    _close_crashed(draft)
