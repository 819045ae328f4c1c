"""What a message does, and the commands of a person who holds the conversation."""

from collections.abc import Mapping

from batonpass.core.errors import CommandRefused, DataError, suggest
from batonpass.core.log import commands as cmd
from batonpass.core.log import events as ev
from batonpass.core.log.table import look_up
from batonpass.core.log.writes import Write
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.effects import MessageBlocked
from batonpass.core.text import is_name

INTERRUPTED = "the turn was interrupted"


def send(draft: Draft, message: cmd.Send, user: str | None, by_hook: bool = False) -> None:
    cmd.check_message(message)
    draft.by_message = True
    close_crashed(draft)
    state, earlier = draft.state, replaced_position(draft, message)
    asker, position = state.asker, None
    if state.human:
        head = draft.head(state.owner)
    elif earlier:
        draft.unwind(state.root, "cancelled", "the user sent a new message")
        position, head = earlier, draft.head(draft.team.seats[earlier.path].name, opens=True)
    elif asker and message.replaces is None and not team_changed(draft):
        head = draft.head(asker)
    else:
        position = fresh_start(draft, "the user sent a new message")
        head = draft.head(draft.team.seats[position.path].name, opens=True)
    draft.add(
        ev.UserMessage(
            **head,
            writes=sent_writes(draft, message),
            text=message.text,
            attachments=tuple(message.attachments),
            position=position,
            user=None if state.seq else user,
            team=_new_team(draft),
            hook="changed" if by_hook else None,
            replaces=message.replaces,
            quoted=tuple(message.quoted),
        )
    )
    draft.by_message = False


def replaced_position(draft: Draft, message: cmd.Send) -> ev.Position | None:
    """Where the turn that `message` replaces began, unless a person got it or holds control now."""
    number, state = message.replaces, draft.state
    if number is None:
        return None
    home = look_up(state.receivers, number) if type(number) is int else None
    if home is None:
        raise CommandRefused(
            f"replaces={number!r:.40} names no turn that began with a user's message.",
            "cannot_replace",
        )
    if state.human or not home:
        return None
    seat = draft.seat_for(home)
    if home.position and home.position.path == seat.path:  # Its packet may have narrowed it then.
        return seat.position.model_copy(update={"allowed": home.position.allowed})
    return draft.opening(seat)


def _new_team(draft: Draft) -> str | None:
    return None if draft.state.team == draft.team.name else draft.team.name


def sent_writes(draft: Draft, message: cmd.Send) -> tuple[Write, ...]:
    if message.data is None:
        return ()
    if not isinstance(message.data, Mapping):
        raise CommandRefused("A message's data must be a dict of fields and their values.")
    if draft.team.data is None:
        raise CommandRefused("This runner has no data to set. Pass Runner(team, data=YourModel).")
    try:
        return draft.commit(draft.team.data.changes("set", message.data))
    except DataError as error:
        raise CommandRefused(f"The message's data is refused. {error}") from None


def block(draft: Draft, blocked: MessageBlocked, user: str | None) -> None:
    """Store a message that a hook turned away, in a turn that changes nothing else."""
    draft.by_message = True
    close_crashed(draft)
    owner, message = draft.state.owner, blocked.message
    draft.add(
        ev.UserMessage(
            **draft.head(owner),
            text=message.text,
            attachments=tuple(message.attachments),
            blocked=True,
            error=blocked.error,
            user=None if draft.state.seq else user,
        )
    )
    if blocked.status == "replied":
        draft.add(ev.Replied(**draft.head(owner), text=blocked.text, author=owner))
    else:
        draft.end_turn(blocked.status, blocked.text)


def expired(draft: Draft, approval: ev.Approval) -> bool:
    return approval.expires is not None and draft.at >= approval.expires


def take_over(draft: Draft, person: str) -> None:
    if not is_name(person) or len(person) > 200 or person in draft.team.agents:
        raise CommandRefused(
            "TakeOver needs a person's name: printable, at most 200 characters, and no agent's."
        )
    close_crashed(draft)
    draft.unwind(draft.state.root, "cancelled", f"{person} took over the conversation")
    draft.add(_new_owner(draft, "takeover", person, None))


def human_reply(draft: Draft, reply: cmd.HumanReply) -> None:
    cmd.check_text("reply", reply.text)
    _require_human(draft, "HumanReply")
    head = draft.head(draft.state.owner)
    draft.add(ev.HumanReplied(**head, text=reply.text, by=cmd.checked_by(reply.by)))


def give_back(draft: Draft, to: str | None, by: str | None) -> None:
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
    event = _new_owner(draft, "give_back", team.seats[position.path].name, position)
    redirected = event.target != team.seats[draft.home().path].name
    event = event.model_copy(update={"redirected": redirected, "by": cmd.checked_by(by)})
    if objection := draft.objection(event):
        raise CommandRefused(
            f"Giving the conversation to {event.target!r} breaks {objection.rule}: "
            f"{objection.in_full}. Choose another agent.",
            "breaks_rule",
        )
    draft.add(event)


def fresh_start(draft: Draft, reason: str) -> ev.Position:
    """Void whatever is waiting, and say where a new visit opens."""
    state, team = draft.state, draft.team
    # Whoever has asked the user a question is the owner only for the answer.
    changed, only_asked = team_changed(draft), state.asker is not None
    draft.unwind(state.root, "cancelled", reason)
    home = draft.home()
    if changed or (team.seats[home.path].name != state.owner and not only_asked):
        # An owner who has only moved within the team keeps the conversation.
        moved = (seat for seat in team.owners.values() if seat.name == state.owner)
        seat = team.entry if changed else next(moved, team.entry)
        home = draft.opening(seat)
        draft.add(_new_owner(draft, "reset", seat.name, home))
    return home


def team_changed(draft: Draft) -> bool:
    """Whether some open frame is at a place that the team no longer has."""
    team = draft.team
    return bool(draft.state.frames) and any(
        not team.still_has(frame.agent, frame.position)
        or any((*frame.position.path, name) not in team.seats for name, _ in frame.queue)
        for frame in draft.state.frames.values()
    )


def give_up(draft: Draft, status: ev.TurnStatus, reason: str) -> None:
    """End a crashed turn. With none, withdraw the requests or the question that are open."""
    if draft.state.status == "running":
        close_crashed(draft, status, reason)
    else:
        draft.end_turn(status, reason)


def close_crashed(
    draft: Draft, status: ev.TurnStatus = "cancelled", reason: str = INTERRUPTED
) -> None:
    """End a turn that a crash left open. The caller's `message_id` is kept for the new turn."""
    state = draft.state
    if state.status != "running":
        return
    message_id, draft.message_id = draft.message_id, None
    if team_changed(draft) and not (state.human or state.blocked):
        fresh_start(draft, "the team has changed")
    if state.closing or state.human:
        draft.end_turn(state.closing or "with_human")
    else:
        draft.end_turn(status, reason)
    draft.message_id = message_id


def _new_owner(
    draft: Draft, kind: ev.TransferKind, target: str, position: ev.Position | None
) -> ev.Transferred:
    source = draft.state.owner
    head = draft.head(source)
    return ev.Transferred(**head, source=source, target=target, kind=kind, position=position)


def _require_human(draft: Draft, command: str) -> None:
    if not draft.state.human:
        raise CommandRefused(
            f"{command} needs a person to hold the conversation, and {draft.state.owner!r} does. "
            "Send TakeOver(name) first.",
            "not_with_human",
        )
    close_crashed(draft)
