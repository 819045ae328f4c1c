"""One reply's calls: mistakes are refused, tools run, and only then does control move."""

from operator import attrgetter

from batonpass.core.compiled.seats import Edge
from batonpass.core.errors import DataError
from batonpass.core.log import events as ev
from batonpass.core.machine.admission import admit, refuse
from batonpass.core.machine.call_queue import CallQueue
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.fold import files
from batonpass.core.machine.menu import is_open, menu_for
from batonpass.core.machine.phases import READY
from batonpass.core.machine.spending import may_spend, transfer_barred
from batonpass.core.machine.state import Frame, OpenCall
from batonpass.core.machine.tool_calls import close_unanswered, start_tool
from batonpass.core.machine.transfers import arrival
from batonpass.core.team.pattern import Push

LOST = "Not made: another call in the same reply moved control first. It remains an option."
ANSWERED = "Not made: a final tool in the same reply gave your answer."


def settle_calls(draft: Draft, frame: Frame) -> None:
    # Once a call has been delegated, no tool is left to run. The calls that queue for a place are
    # not looked at again until their turn, unless a command may have changed something.
    if (frame.children or frame.unread) and not draft.by_command:
        if not draft.limit:
            _move_in_order(draft, frame)
        return
    state, seq = draft.state, draft.state.seq
    is_alone = len(frame.calls) == len(state.frames) == 1
    if draft.team.rules and not (is_alone or draft.call_queue):
        draft.call_queue = CallQueue.of(draft.team, state)
    queue, ids = draft.call_queue, list(frame.calls)
    for id in queue.to_ask(ids) if queue else ids:
        # A visit that runs out of its budget closes all its calls at once.
        if (open_call := frame.calls.get(id)) and open_call.phase in READY:
            (_judge_step if open_call.unchecked else _settle_call)(draft, frame, open_call)
    if frame.id not in state.frames or draft.limit:
        return
    left = list(frame.calls.values())
    for open_call in left:
        if open_call.call.kind == "tool":
            if queue and state.seq == seq and _waits_only_for_calls(frame, queue):
                queue.set_aside(frame)
            return
    if frame.ending:  # A final tool has answered for the agent.
        for open_call in left:
            draft.close(frame, open_call, "skipped", ANSWERED)
        return
    _move_in_order(draft, frame)


def _waits_only_for_calls(frame: Frame, queue: CallQueue) -> bool:
    """A call may also be held by a budget, and the queue would not wake its frame for that."""
    return not any(frame.calls[id].phase in READY for id in queue.to_ask(frame.calls))


def _move_in_order(draft: Draft, frame: Frame) -> None:
    # A transfer that a tool returned goes before those that the model wrote.
    for open_call in sorted(frame.calls.values(), key=attrgetter("by_tool"), reverse=True):
        if open_call.phase == "delegated":
            continue
        if open_call.phase in READY and (problem := _problem(draft, frame, open_call)):
            refuse(draft, frame, open_call, problem)
            return
        if not _move_control(draft, frame, open_call):
            return


def _judge_step(draft: Draft, frame: Frame, open_call: OpenCall) -> None:
    """Act on a step's verdict, unless the runtime must ask the user's code for it."""
    verdict = draft.team.environment.step_verdict(draft.seat(frame).tools[frame.agent])
    if verdict is None:
        return
    problem = "Refused by a hook." if verdict == "refuse" else None
    call = open_call.call.model_copy(update={"gated": verdict == "ask", "problem": problem})
    _settle_call(draft, frame, OpenCall(call))
    if (waiting := frame.calls.get(call.id)) and waiting.unchecked:
        draft.store_verdict(frame, call)


def _settle_call(draft: Draft, frame: Frame, open_call: OpenCall) -> None:
    if open_call.work:
        close_unanswered(draft, frame, open_call)
    elif problem := _problem(draft, frame, open_call):
        refuse(draft, frame, open_call, problem)
    elif open_call.call.kind == "tool":
        start_tool(draft, frame, open_call)


def _problem(draft: Draft, frame: Frame, open_call: OpenCall) -> str | None:
    """Why the call cannot run. The team is asked again, since it may have changed meanwhile."""
    call, seat = open_call.call, draft.seat(frame)
    if open_call.phase == "denied":
        return f"Not run: it was not approved. {open_call.denial}".strip()
    if call.problem:
        return call.problem
    if call.kind == "transfer":
        edge = draft.team.edge(seat, call.target or "", open_call.by_tool)
        available = edge is not None and is_open(edge, frame)
    else:
        menu = menu_for(seat, frame)
        available = call.name in (menu.tools if call.kind == "tool" else menu.actions)
    return None if available else f"{call.target or call.name} is not available here."


def _move_control(draft: Draft, frame: Frame, open_call: OpenCall) -> bool:
    """Act on a transfer, a question or an action. Returns whether later calls may go beside it."""
    call = open_call.call
    edge = (
        draft.team.edge(draft.seat(frame), call.target, open_call.by_tool) if call.target else None
    )
    most_at_once = edge.concurrency if edge else 1
    if open_call.phase == "awaiting":
        return most_at_once > 1
    if frame.children >= most_at_once or (frame.children and _exclusive(draft, frame)):
        return False
    if not may_spend(draft, frame, "transfers" if edge else None):
        return False
    try:
        event = (
            _transfer(draft, frame, open_call, edge)
            if edge
            else _question_or_action(draft, frame, call)
        )
    except DataError as error:
        refuse(draft, frame, open_call, f"Refused: a hook's write was dropped. {error}")
        return False
    if event.type == "transferred" and (barred := transfer_barred(draft, frame, event)):
        draft.limit = barred
        return False
    if not admit(draft, frame, open_call, event, edge is not None and edge.target.member.approval):
        return False
    if len(frame.calls) > 1 and not (edge and edge.returns):
        for other in list(frame.calls.values()):
            if other.call.id != call.id:
                draft.close(frame, other, "skipped", LOST)
        return False  # The winner is judged again, on the log as it now stands.
    draft.add(event)
    return most_at_once > 1


def _question_or_action(draft: Draft, frame: Frame, call: ev.Call) -> ev.Replied | ev.Acted:
    head, value = draft.head(frame), call.value or ""
    if call.kind == "question":
        return ev.Replied(
            **head,
            text=value,
            author=frame.agent,
            call=call.id,
            attachments=files.of_reply(draft.state),
            citations=draft.state.files.cited,
        )
    return ev.Acted(**head, call=call.id, action=call.name, value=value)


def _transfer(draft: Draft, frame: Frame, open_call: OpenCall, edge: Edge) -> ev.Transferred:
    call = open_call.call
    if isinstance(edge.move, Push):
        inherited = frame.assignment.task if edge.tool and not call.packet else None
    else:
        inherited = frame.assignment.task if edge.kind == "route" else frame.address.caller_task
    position = arrival(frame, edge.level, edge.target)
    if position and call.packet and call.packet.get("allowed_actions") is not None:
        position = position.model_copy(update={"allowed": tuple(call.packet["allowed_actions"])})
    others = (other for other in frame.calls.values() if other.call.id != call.id)
    return ev.Transferred(
        **draft.head(frame),
        source=frame.agent,
        target=edge.target.entry.name,
        kind=edge.kind,
        position=position,
        call=call.id,
        task=call.value or inherited,
        packet=call.packet,
        writes=draft.commit(call.writes, call.built_on),
        depth=edge.level,
        isolated=bool(edge.tool and position),
        parallel=edge.concurrency > 1 and any(_concurrent(draft, frame, o) for o in others),
        lifted=open_call.lifted,
    )


def _concurrent(draft: Draft, frame: Frame, open_call: OpenCall) -> bool:
    """Whether the call is a delegation that can run beside others."""
    edge = draft.seat(frame).edges.get(open_call.call.target or "")
    return edge is not None and edge.concurrency > 1


def _exclusive(draft: Draft, frame: Frame) -> bool:
    """Whether a running delegation must have the frame to itself. Then it is the only one."""
    running = (open_call for open_call in frame.calls.values() if open_call.phase == "delegated")
    first = next(running, None)
    return first is not None and not _concurrent(draft, frame, first)
