"""A decision in the making: the events so far, and the state that they lead to."""

from typing import Any, TypeVar

from batonpass.core.log import events as ev
from batonpass.core.log.frozen import assemble, blank
from batonpass.core.machine.state import Frame, OpenCall, State, record
from batonpass.core.team.compiled import CompiledTeam, Seat
from batonpass.core.team.rules import Broken, follow, step

E = TypeVar("E", bound=ev.BaseEvent)

UNKNOWN = (
    "Outcome unknown: the call was interrupted after it started, so it may have taken effect, "
    "or may still. Check before you repeat it."
)


class Draft:
    __slots__ = ("at", "cause", "events", "limit", "message_id", "state", "team")

    def __init__(self, team: CompiledTeam, state: State, at: float) -> None:
        self.team = team
        self.state = state.copy()
        self.at = at
        self.events: list[ev.Event] = []
        self.message_id: str | None = None
        self.limit: str | None = None  # why some frame cannot go on
        self.cause: Exception | None = None  # what a pattern raised

    def event(self, kind: type[E], who: Frame | str, /, **fields: Any) -> E:
        """The next event, in a frame or for a name. Its fields were checked as they came in."""
        state, values = self.state, blank(kind)
        values["seq"] = state.seq + 1
        values["turn"] = state.turn + (state.status != "running")
        values["agent"], values["frame"] = (who, 0) if isinstance(who, str) else (who.agent, who.id)
        values["at"] = self.at
        values["message_id"] = self.message_id
        values.update(fields)
        return assemble(kind, values)

    def add(self, event: ev.Event) -> None:
        record(self.state, event)
        if self.team.rules:
            self.state.rules = follow(self.team.rules, self.state.rules, event)
        self.events.append(event)
        self.message_id = None

    def seat(self, frame: Frame) -> Seat:
        return self.team.seats[frame.position.path]

    def objection(self, event: ev.Event) -> tuple[str, str] | None:
        """The first enforced rule that `event` would break, and the words for the model."""
        rules = self.team.rules
        for rule, state in zip(rules, self.state.rules, strict=True) if rules else ():
            if isinstance(verdict := step(rule, state, event), Broken):
                return rule.name, f"Refused by a rule: {verdict.message}."
        return None

    def close(
        self,
        frame: Frame,
        open: OpenCall,
        status: ev.CallStatus,
        result: str,
        rule: str | None = None,
    ) -> None:
        """Give a call a result that is the engine's and not the tool's."""
        call = open.call
        if open.approval and open.phase == "awaiting":
            self.decide_approval(frame, call.id, open.approval, "void", result)
        if open.by_tool:
            source, target = frame.agent, call.target or ""
            self.add(
                self.event(
                    ev.TransferRefused,
                    frame,
                    source=source,
                    target=target,
                    reason=result,
                    call=call.id,
                    rule=rule,
                )
            )
        else:
            self.add(
                self.event(
                    ev.ToolFinished,
                    frame,
                    call=call.id,
                    tool=call.name,
                    status=status,
                    result=result,
                    rule=rule,
                )
            )

    def decide_approval(
        self,
        frame: Frame,
        call: str,
        approval: ev.Approval,
        decision: ev.ApprovalDecision,
        reason: str,
    ) -> None:
        self.add(
            self.event(
                ev.ApprovalDecided,
                frame,
                id=approval.id,
                call=call,
                decision=decision,
                reason=reason,
            )
        )

    def give_return(self, frame: Frame, status: ev.VisitStatus, text: str, author: str) -> None:
        self.add(
            self.event(
                ev.Returned,
                frame,
                source=frame.agent,
                target=self.state.frames[frame.parent].agent,
                status=status,
                text=text,
                author=author,
                call=frame.call,
            )
        )

    def unwind(self, frame: Frame | None, status: ev.VisitStatus, reason: str) -> None:
        """Return every delegation under `frame`, innermost first, and close every call."""
        if frame is None:
            return
        for child in [f for f in self.state.frames.values() if f.parent == frame.id]:
            self.unwind(child, status, reason)
            self.give_return(child, status, reason, child.agent)
        for open in list(frame.calls.values()):
            if open.phase == "running":
                self.close(frame, open, "unknown", UNKNOWN)
            else:
                self.close(frame, open, "skipped", f"Not run: {reason}.")

    def home(self) -> ev.Position:
        """Where the next visit opens, as the team now stands."""
        root = self.state.root
        position = root.position if root else self.state.home
        seat = self.team.seats.get(position.path) if position else None
        there = seat and (seat.next_turn if root else seat.entry)
        return self.opening(there if there and there.path in self.team.owners else self.team.entry)

    def opening(self, seat: Seat) -> ev.Position:
        """How a turn opens at `seat`. What a packet forbade stays so until the next transfer."""
        allowed = self.state.narrowed.get(seat.name)
        if allowed is None:
            return seat.position
        return seat.position.model_copy(update={"allowed": allowed})

    def end_turn(self, status: ev.TurnStatus, reason: str | None = None) -> None:
        state = self.state
        root, asker = state.root, state.asker
        waits = status == "paused" or (status == "replied" and asker is not None)
        if not waits and root and (root.calls or root.children):
            why = reason or f"{state.owner} took over the conversation"
            self.unwind(root, "stopped" if status == "stopped" else "cancelled", why)
        home = self.home()
        owner = state.owner if state.human else self.team.seats[home.path].name
        self.add(
            self.event(
                ev.TurnEnded,
                root or state.owner,
                status=status,
                owner=asker.agent if asker and waits else owner,
                reason=reason,
                position=None if waits else home,
                approvals=tuple(found[2] for found in state.awaiting()) if waits else (),
            )
        )
