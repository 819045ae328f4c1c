"""One reply's calls: mistakes are refused, tools run, and only then does control move."""

import hashlib

from pydantic_core import to_json

from batonpass.core.log import events as ev
from batonpass.core.machine.draft import Draft
from batonpass.core.machine.menu import is_open, menu_for
from batonpass.core.machine.moves import arrival, may_spend
from batonpass.core.machine.spending import transfer_barred
from batonpass.core.machine.state import Frame, OpenCall
from batonpass.core.team.compiled import Edge
from batonpass.core.team.pattern import Push

LOST = "Not made: another call in the same reply moved control first. It remains an option."


def settle_calls(d: Draft, frame: Frame) -> None:
    for open in list(frame.calls.values()):
        if open.phase in ("new", "approved", "denied") and open.call.id in frame.calls:
            if problem := _problem(d, frame, open):
                _refuse(d, frame, open, problem)
            elif open.call.kind == "tool":
                _start_tool(d, frame, open)
    calls = list(frame.calls.values())
    if frame.id not in d.state.frames or d.limit or "tool" in [o.call.kind for o in calls]:
        return
    for open in sorted(calls, key=lambda open: not open.by_tool):
        if open.phase != "delegated" and not _move_control(d, frame, open):
            return


def _problem(d: Draft, frame: Frame, open: OpenCall) -> str | None:
    """Why the call cannot run. The team is asked again, since it may have changed meanwhile."""
    call, seat = open.call, d.seat(frame)
    if open.phase == "denied":
        return f"Not run: it was not approved. {open.denial}".strip()
    if call.problem:
        return call.problem
    if call.kind == "transfer":
        edge = d.team.edge(seat, call.target or "", open.by_tool)
        available = edge is not None and is_open(edge, frame)
    else:
        menu = menu_for(seat, frame)
        available = call.name in (menu.tools if call.kind == "tool" else menu.actions)
    return None if available else f"{call.target or call.name} is not available here."


def _refuse(d: Draft, frame: Frame, open: OpenCall, why: str, rule: str | None = None) -> None:
    if may_spend(d, frame, "transfers" if open.call.kind == "transfer" else "tool_calls"):
        d.close(frame, open, "refused", why, rule)


def _admit(d: Draft, frame: Frame, open: OpenCall, event: ev.Event, gated: bool = False) -> bool:
    """Whether the call may go ahead as `event` now. If not, it is refused or awaits approval."""
    call = open.call
    if objection := d.objection(event):
        _refuse(d, frame, open, objection[1], objection[0])
    elif (gated or call.gated) and open.phase == "new":
        # The time is in the id so that one conversation's id cannot approve another's call.
        id = hashlib.sha256(to_json([d.at, call.id, call.name, call.effective])).hexdigest()[:12]
        expiry = d.team.approval_expiry
        d.add(
            d.event(
                ev.ApprovalRequested,
                frame,
                id=id,
                call=call.id,
                tool=call.name,
                arguments=call.effective,
                expires=None if expiry is None else d.at + expiry,
            )
        )
    else:
        return True
    return False


def _start_tool(d: Draft, frame: Frame, open: OpenCall) -> None:
    if may_spend(d, frame, "tool_calls"):
        call = open.call
        event = d.event(
            ev.ToolStarted, frame, call=call.id, tool=call.name, arguments=call.effective
        )
        if _admit(d, frame, open, event):
            d.add(event)


def _move_control(d: Draft, frame: Frame, open: OpenCall) -> bool:
    """Act on a transfer, a question or an action. Returns whether later calls may go beside it."""
    call = open.call
    edge = d.team.edge(d.seat(frame), call.target, open.by_tool) if call.target else None
    cap = _concurrency(edge)
    if open.phase == "awaiting":
        return cap > 1
    if frame.children >= cap or (frame.children and _exclusive(d, frame)):
        return False
    if not may_spend(d, frame, "transfers" if edge else None):
        return False
    event = _control_event(d, frame, open, edge)
    if event.type == "transferred" and (barred := transfer_barred(d.team, d.state, frame, event)):
        d.limit = barred
    elif _admit(d, frame, open, event, edge is not None and edge.target.member.approval):
        if len(frame.calls) > 1 and not (event.type == "transferred" and _returns(edge)):
            for other in list(frame.calls.values()):
                if other.call.id != call.id:
                    d.close(frame, other, "skipped", LOST)
            return False  # The winner is judged again, on the log as it now stands.
        d.add(event)
        return cap > 1
    return False


def _control_event(d: Draft, frame: Frame, open: OpenCall, edge: Edge | None) -> ev.Event:
    call = open.call
    if edge is None:
        if call.kind == "question":
            return d.event(
                ev.Replied, frame, text=call.value or "", author=frame.agent, call=call.id
            )
        return d.event(ev.Acted, frame, call=call.id, action=call.name, value=call.value or "")

    move = edge.move
    kind: ev.TransferKind
    if isinstance(move, Push):
        kind, task = "handoff" if edge.target.human else "delegation", call.value
        task = task or (frame.task if edge.tool and not call.packet else None)
    else:
        kind = "handoff" if move.kind == "step" else move.kind
        task = call.value or (frame.task if kind == "route" else frame.brief)
    position = arrival(frame, edge.depth, edge.target)
    if position and call.packet and call.packet.get("allowed_actions") is not None:
        position = position.model_copy(update={"allowed": tuple(call.packet["allowed_actions"])})
    return d.event(
        ev.Transferred,
        frame,
        source=frame.agent,
        target=edge.target.entry.name,
        kind=kind,
        position=position,
        call=call.id,
        task=task,
        packet=call.packet,
        depth=edge.depth,
        isolated=bool(edge.tool and position),
        parallel=_concurrency(edge) > 1
        and sum(_concurrent(d, frame, o) for o in frame.calls.values()) > 1,
    )


def _returns(edge: Edge | None) -> bool:
    return edge is not None and isinstance(edge.move, Push) and not edge.target.human


def _concurrency(edge: Edge | None) -> int:
    return edge.move.concurrency if edge and _returns(edge) and isinstance(edge.move, Push) else 1


def _concurrent(d: Draft, frame: Frame, open: OpenCall) -> bool:
    """Whether the call is a delegation that can run beside others."""
    return _concurrency(d.seat(frame).edges.get(open.call.target or "")) > 1


def _exclusive(d: Draft, frame: Frame) -> bool:
    """Whether a running delegation must have the frame to itself."""
    running = (open for open in frame.calls.values() if open.phase == "delegated")
    return not all(_concurrent(d, frame, open) for open in running)
