"""How a turn begins, replies and ends."""

from batonpass.core.log import events as ev
from batonpass.core.log.table import EMPTY, look_up, with_entry, without
from batonpass.core.machine.fold import files, steps
from batonpass.core.machine.fold.calls import close_call
from batonpass.core.machine.fold.fit import active_frame, require, require_unwound
from batonpass.core.machine.fold.frames import open_frame
from batonpass.core.machine.frame_table import FrameTable
from batonpass.core.machine.state import Assignment, Home, MessageCounts, State, pending


def begun(state: State, event: ev.UserMessage | ev.Resumed) -> None:
    if event.type == "user_message":
        state.user, state.team = state.user or event.user, event.team or state.team
        _note_receiver(state, event)
        if event.blocked:
            state.closing = "stopped"  # All else stays as it was.
            return
        state.user_text = event.text
        files.message_begun(state, event)
        if state.past.doubts:
            state.past.doubts = {
                likeness: doubt._replace(outlasts_message=False)
                for likeness, doubt in state.past.doubts.items()
                if doubt.outlasts_message
            }
    if event.position:
        _open_root(state, event, event.position)
    elif event.type == "resumed":
        for frame in state.frames.values():
            frame.model_call_seq = 0  # Those replies were lost with the process.
            for id, open_call in frame.calls.items():
                if open_call.phase == "running":
                    frame.calls[id] = open_call._replace(rerun=True)
        return
    elif not state.human:
        asker = active_frame(state, event)
        asker.asking = False
        steps.answered(asker, event)
        for frame in state.frames.values():
            frame.counts.model_calls = 0
    state.counts = MessageCounts(began=state.clock, visits=(event.agent,))


def job_ended(state: State, event: ev.JobEnded) -> None:
    require(event.id in state.jobs, event, "its job is not open")
    state.jobs = without(state.jobs, event.id)
    if event.position:
        state.closing = None
        files.message_begun(state, event)
        _open_root(state, event, event.position)
        state.counts = MessageCounts(began=state.clock, visits=(event.agent,))
    else:
        state.closing = state.last_status  # All else stays as it was.


def _note_receiver(state: State, event: ev.UserMessage) -> None:
    position = event.position
    if event.replaces is not None:
        is_known = look_up(state.receivers, event.replaces) is not None
        require(is_known, event, "the turn that it replaces began with no message")
        if position:
            state.owner = event.agent
            state.narrowed = {**state.narrowed, event.agent: position.allowed}
    home = Home(position) if position else state.next_home
    state.receivers = with_entry(state.receivers, event.turn, False if state.human else home)


def _open_root(
    state: State, event: ev.UserMessage | ev.Resumed | ev.JobEnded, position: ev.Position
) -> None:
    require(not state.human, event, "a person holds the conversation")
    require_unwound(state, event)
    frame, last = open_frame(state, event, event.agent, position, ()), state.past.last_visit
    state.frames = FrameTable()
    state.frames[frame.id] = frame
    if event.type == "resumed" and event.goes_on and last:
        frame.assignment = last.assignment
    else:
        frame.assignment = Assignment(key=str(event.seq))
        state.past.steps_started, state.past.step_starts, state.past.step_work = {}, {}, {}
        state.past.forks = EMPTY
    if state.past.committed and event.type == "user_message":
        state.past.committed &= {doubt.work for doubt in state.past.doubts.values()}
    state.past.last_visit = None


def replied(state: State, event: ev.Replied) -> None:
    if state.blocked:
        state.closing = "replied"
        return
    frame = active_frame(state, event)
    require(not state.closing, event, "the turn already has its reply")
    require(bool(event.call) or not frame.address.parent, event, "a member must return")
    close_call(frame, event)
    if event.attachments or event.citations:
        state.files = state.files._replace(attached=(), cited=())
    frame.asking, frame.unread = event.call is not None, 0
    state.closing = "replied"


def turn_ended(state: State, event: ev.TurnEnded) -> None:
    if position := event.position:
        require_unwound(state, event)
        if state.past.steps_started and state.frames:
            state.past.last_visit = state.root
        state.home, state.frames = position, FrameTable()
    state.status, state.closing, state.owner = event.status, None, event.owner
    if not state.blocked:
        state.last_status = event.status
    if not state.frames:
        return
    require(not pending(state), event, "a call has no result")
    for frame in state.frames.values():
        steps.forget_verdict(frame)
