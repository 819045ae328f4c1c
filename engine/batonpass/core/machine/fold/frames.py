"""How transfers and returns change the tree of frames."""

from batonpass.core.compiled.as_calls import BY_COMMAND
from batonpass.core.log import events as ev
from batonpass.core.log.nesting import Delegations, delegations_after, will_return
from batonpass.core.machine.fold import files, steps
from batonpass.core.machine.fold.branch_keys import key_of_next_branch
from batonpass.core.machine.fold.calls import change_call, close_call
from batonpass.core.machine.fold.fit import broken, frame_of, require, require_unwound
from batonpass.core.machine.frame_table import FrameTable
from batonpass.core.machine.state import (
    Assignment,
    Ending,
    Frame,
    Return,
    ReturnAddress,
    State,
    VisitCounts,
)


def open_frame(
    state: State, event: ev.Event, agent: str, position: ev.Position, delegations: Delegations
) -> Frame:
    frame = Frame(event.seq, agent, position, counts=VisitCounts(began=state.clock))
    frame.queue = position.branches
    steps.opened(frame)
    if delegations:
        sent = delegations[-1]
        frame.address = ReturnAddress(
            delegations=delegations,
            parent=sent.frame,
            delegated_seq=sent.seq,
            caller_level=sent.depth,
            call=sent.call,
            caller_task=sent.task,
            parallel=sent.parallel or state.frames[sent.frame].address.parallel,
        )
    return frame


def transferred(state: State, event: ev.Transferred) -> None:
    if event.kind in BY_COMMAND:
        _owner_set_by_command(state, event)
        return
    source = frame_of(state, event)
    files.handed_on(state, source, event)
    if event.call:
        state.counts.transfers += 1
    else:
        state.counts.moves += 1
    state.counts.visits += (event.target,)
    position = event.position
    if position is None:
        require(not source.address.parallel, event, "a parallel branch cannot change the owner")
        close_call(source, event)
        state.owner, state.human, state.closing = event.target, True, "with_human"
        return

    delegations = delegations_after(event, source.address.delegations)
    frame = state.frames[event.seq] = open_frame(state, event, event.target, position, delegations)
    frame.assignment = _assignment(state, source, event, position)
    if will_return(event):
        _delegated(source, event)
    else:
        _replaced(state, source, frame, event)


def _assignment(
    state: State, source: Frame, event: ev.Transferred, position: ev.Position
) -> Assignment:
    previous = None
    if event.answer is not None:
        author = event.author or event.source
        previous = Ending("ok", event.answer, author, plain_text=event.plain_text)
    elif event.kind == "branch" and not event.isolated:
        previous = source.assignment.previous
    entered_by = (event.entered_by or event.source) if position.branches else None
    senders: tuple[tuple[str, ...], ...] = ()
    if not will_return(event):
        senders = source.assignment.senders
        if event.call:
            senders += (source.position.path,)
    return Assignment(_key_after(state, source, event), event.task, previous, entered_by, senders)


def _key_after(state: State, source: Frame, event: ev.Transferred) -> str:
    """Only a model's call begins new work. `Resume()` may make any other transfer again."""
    if event.call is not None:
        return steps.key_after_call(source, event.call)
    return key_of_next_branch(state.past, source) if source.queue else f"{source.assignment.key}/0"


def _owner_set_by_command(state: State, event: ev.Transferred) -> None:
    require_unwound(state, event)
    state.user = state.user or event.user
    state.owner, state.human = event.target, event.position is None
    if event.position:
        state.home, state.frames = event.position, FrameTable()
    if event.kind != "reset":
        state.closing = "with_human" if state.human else "given_back"


def _delegated(caller: Frame, event: ev.Transferred) -> None:
    if event.call:
        change_call(caller, event, "delegate")
        delegation = (event.target, event.task, event.packet)
        counts = caller.counts
        counts.repeats = counts.repeats + 1 if delegation == counts.last_delegation else 1
        counts.last_delegation = delegation
    caller.queue = caller.queue[1:]
    caller.children += 1


def _replaced(state: State, old: Frame, new: Frame, event: ev.Transferred) -> None:
    close_call(old, event)
    require(not old.calls and not old.children, event, "a call has no result")
    del state.frames[old.id]
    if not new.address.parent and new.position.allowed != state.narrowed.get(new.agent):
        state.narrowed = {**state.narrowed, new.agent: new.position.allowed}
    if event.call:
        new.counts.handoffs = (*old.counts.handoffs, (event.source, event.target))


def transfer_refused(state: State, event: ev.TransferRefused) -> None:
    frame = frame_of(state, event)
    ending = Ending("stopped", event.reason, event.target)
    if event.call:
        close_call(frame, event)
        if not frame.has_model:
            frame.ending = ending
    elif frame.queue:
        (member, _), frame.queue = frame.queue[0], frame.queue[1:]
        frame.returns += (Return(event.seq, len(frame.position.path), member, ending),)
        frame.unread += 1
    else:
        frame.ending = ending


def returned(state: State, event: ev.Returned) -> None:
    frame = frame_of(state, event)
    caller = state.frames.get(frame.address.parent)
    if caller is None or (caller.agent, frame.address.call) != (event.target, event.call):
        raise broken(event, "that is not its caller")
    require(not frame.calls and not frame.children, event, "a call has no result")
    del state.frames[frame.id]
    close_call(caller, event)
    member = frame.position.path[frame.address.caller_level]
    ending = Ending(event.status, event.text, event.author, plain_text=event.plain_text)
    if event.ok:
        ending = ending._replace(files=files.of_answer(state, frame, event.author, event.text))
    caller.returns += (
        Return(frame.address.delegated_seq, frame.address.caller_level, member, ending),
    )
    caller.unread += 1
    caller.children -= 1
