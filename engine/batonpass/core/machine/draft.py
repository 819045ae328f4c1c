"""A decision in the making: the events so far, and the state that they lead to."""

from collections.abc import Collection
from typing import NamedTuple, TypedDict

from batonpass.core.log import events as ev
from batonpass.core.log.frozen import build
from batonpass.core.machine.fold import fold
from batonpass.core.machine.state import Frame, OpenCall, State, WaitingCall
from batonpass.core.team.compiled import CompiledTeam
from batonpass.core.team.rules import Broken, step
from batonpass.core.team.seats import Seat

UNKNOWN = (
    "Outcome unknown: the call was interrupted after it started, so it may have taken effect, "
    "or may still. Check before you repeat it."
)
NOT_BEGUN = "Not run: the call was interrupted while it waited to begin."


class Head(TypedDict):
    """The fields that every event has."""

    seq: int
    turn: int
    agent: str
    frame: int
    at: float
    message_id: str | None


class Objection(NamedTuple):
    """An enforced rule that an event would break, and the words for the model."""

    rule: str
    words: str


class Draft:
    __slots__ = ("at", "cause", "events", "limit", "message_id", "not_begun", "state", "team")

    def __init__(self, team: CompiledTeam, state: State, at: float) -> None:
        self.team = team
        self.state = state.copy()
        self.at = at
        self.events: list[ev.Event] = []
        self.message_id: str | None = None
        self.not_begun: Collection[str] = ()
        """The caller's id for the turn, until an event carries it."""
        self.limit: str | None = None
        """Why some frame cannot go on. The turn stops once nothing else is running."""
        self.cause: Exception | None = None
        """What a pattern raised, for the runtime to log."""

    def head(self, who: Frame | str, opens: bool = False) -> Head:
        """How the next event begins: in a frame, or for a name whose first frame it `opens`."""
        state = self.state
        seq = state.seq + 1
        if isinstance(who, str):
            agent, frame = who, seq if opens else 0
        else:
            agent, frame = who.agent, who.id
        return {
            "seq": seq,
            "turn": state.turn if state.status == "running" else state.turn + 1,
            "agent": agent,
            "frame": frame,
            "at": self.at,
            "message_id": self.message_id,
        }

    def add(self, event: ev.Event) -> None:
        fold(self.state, event, self.team.rules)
        self.events.append(event)
        self.message_id = None

    def seat(self, frame: Frame) -> Seat:
        return self.team.seats[frame.position.path]

    def objection(self, event: ev.Event) -> Objection | None:
        """The first objection that an enforced rule has to `event`."""
        rules = self.team.rules
        for rule, state in zip(rules, self.state.rules, strict=True) if rules else ():
            if isinstance(verdict := step(rule, state, event), Broken):
                return Objection(rule.name, f"Refused by a rule: {verdict.message}.")
        return None

    def close(
        self,
        frame: Frame,
        open_call: OpenCall,
        status: ev.CallStatus,
        result: str,
        rule: str | None = None,
    ) -> None:
        """Give a call a result that is the engine's and not the tool's."""
        call = open_call.call
        if open_call.approval and open_call.phase == "awaiting":
            self.decide_approval(WaitingCall(frame, call.id, open_call.approval), "void", result)
        if open_call.by_tool:
            self.refuse_transfer(frame, call.target or "", result, call=call.id, rule=rule)
            return
        self.add(
            build(
                ev.ToolFinished,
                **self.head(frame),
                call=call.id,
                tool=call.name,
                status=status,
                result=result,
                rule=rule,
            )
        )

    def refuse_transfer(
        self,
        frame: Frame,
        target: str,
        reason: str,
        call: str | None = None,
        rule: str | None = None,
    ) -> None:
        self.add(
            build(
                ev.TransferRefused,
                **self.head(frame),
                source=frame.agent,
                target=target,
                reason=reason,
                call=call,
                rule=rule,
            )
        )

    def decide_approval(
        self, waiting: WaitingCall, decision: ev.ApprovalDecision, reason: str
    ) -> None:
        self.add(
            build(
                ev.ApprovalDecided,
                **self.head(waiting.frame),
                id=waiting.approval.id,
                call=waiting.call,
                decision=decision,
                reason=reason,
            )
        )

    def give_return(self, frame: Frame, status: ev.VisitStatus, text: str, author: str) -> None:
        self.add(
            build(
                ev.Returned,
                **self.head(frame),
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
        for open_call in list(frame.calls.values()):
            if open_call.call.id in self.not_begun:
                self.close(frame, open_call, "error", NOT_BEGUN)
            elif open_call.phase == "running":
                self.close(frame, open_call, "unknown", UNKNOWN)
            else:
                self.close(frame, open_call, "skipped", f"Not run: {reason}.")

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
        stays_open = status == "paused" or (status == "replied" and asker is not None)
        if not stays_open and root and (root.calls or root.children):
            why = reason or f"{state.owner} took over the conversation"
            self.unwind(root, "stopped" if status == "stopped" else "cancelled", why)
        home = self.home()
        if asker and stays_open:
            owner = asker.agent
        else:
            owner = state.owner if state.human else self.team.seats[home.path].name
        self.add(
            build(
                ev.TurnEnded,
                **self.head(root or state.owner),
                status=status,
                owner=owner,
                reason=reason,
                position=None if stays_open else home,
                approvals=tuple(w.approval for w in state.awaiting()) if stays_open else (),
            )
        )
