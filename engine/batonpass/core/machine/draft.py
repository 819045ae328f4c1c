"""A decision in the making: the events so far, and the state that they lead to."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from batonpass.core.compiled.rule_set import Objection
from batonpass.core.compiled.seats import Seat
from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.errors import DataError
from batonpass.core.log import events as ev
from batonpass.core.log.commands import checked_by
from batonpass.core.log.writes import Write
from batonpass.core.machine.call_queue import CallQueue
from batonpass.core.machine.fold import fold
from batonpass.core.machine.state import Frame, Home, OpenCall, State, WaitingCall
from batonpass.core.team.outcome import Outcome

UNKNOWN = (
    "Outcome unknown: the call was interrupted after it started, so it may have taken effect, "
    "or may still. Check whether it did, or ask the user."
)
NOT_BEGUN = "Not run: the call was interrupted while it waited to begin."
LISTED_AGAIN = 20


class Head(TypedDict):
    """The fields that every event has."""

    seq: int
    turn: int
    agent: str
    frame: int
    at: float
    message_id: str | None


class Draft:
    def __init__(self, team: CompiledTeam, state: State, at: float) -> None:
        self.team = team
        self.state = state.copy()
        self.at = at
        self.events: list[ev.Event] = []
        self.message_id: str | None = None
        """The caller's id for the turn, until an event carries it."""
        self.not_begun: Collection[str] = ()
        self.by_command = False
        """Whether the input is a command, before which the team may have changed."""
        self.by_message = False
        """Whether a new message is closing what was open."""
        self.made_at: dict[str, int] = {}
        """For the text of each answer that a pattern has just made, that pattern's level."""
        self.awake: set[int] = set()
        """The frames that may have something to do. The others wait for a report or a return."""
        self.call_queue: CallQueue | None = None
        """Made once rules may have to put several calls in order."""
        self.limit: str | None = None
        """Why some frame cannot go on. The turn stops once nothing else is running."""
        self.cause: Exception | None = None
        """What a pattern raised, for the runtime to log."""

    def head(self, who: Frame | str, opens: bool = False) -> Head:
        """How the next event begins: in a frame, or for a name whose first frame it `opens`."""
        state = self.state
        seq = state.seq + 1
        if isinstance(who, Frame):
            agent, frame = who.agent, who.id
        else:
            agent, frame = who, seq if opens else 0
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
        if self.call_queue:
            self.call_queue.follow(self.state, event)
        self.events.append(event)
        self.message_id = None

    def seat(self, frame: Frame) -> Seat:
        return self.team.seats[frame.position.path]

    def objections(self, event: ev.Event) -> Iterable[Objection]:
        """What the enforced rules object to in `event`."""
        rules, state = self.team.rules, self.state
        return rules.objections(state.rules, event, state.data) if event.type in rules.types else ()

    def objection(self, event: ev.Event) -> Objection | None:
        return next(iter(self.objections(event)), None)

    def commit(
        self, changes: Sequence[Write], built_on: Mapping[str, Any] | None = None
    ) -> tuple[Write, ...]:
        """The writes that make `changes` to the data as it now is. Raises `DataError`."""
        for name, seen in (built_on or {}).items():
            if self.state.data.get(name) != seen:
                raise DataError(
                    f"It read {name} and then set it, but another call had written {name} in "
                    f"between. Use ctx.add({name}=...) for what several calls change."
                )
        return self.team.data.commit(self.state.data, changes) if changes and self.team.data else ()

    def answer_writes(self, frame: Frame) -> tuple[Write, ...]:
        """What the agent's `output_to` writes, if its answer is accepted. Raises `DataError`."""
        data, ending = self.team.data, frame.ending
        if not (data and ending and ending.status == "ok" and not ending.action):
            return ()
        agent = self.seat(frame).agent
        if not (agent and agent.output_to):
            return ()
        value = ending.text if agent.output is None else self.team.output(agent.name, ending.text)
        return self.commit(data.changes("set", {agent.output_to: value}))

    def is_plain_text(self, outcome: Outcome) -> bool:
        """Whether `outcome` is a step's text that a reload would otherwise read as a value."""
        is_text = outcome.author in self.team.steps and outcome.ok and outcome.output is None
        return is_text and self.team.output(outcome.author, outcome.text) is not None

    def close(
        self,
        frame: Frame,
        open_call: OpenCall,
        status: ev.CallStatus,
        result: str,
        rule: str | None = None,
        error: str | None = None,
    ) -> None:
        """Give a call a result that is the engine's and not the tool's."""
        call = open_call.call
        self.void_request(frame, open_call, result)
        if open_call.by_tool:
            self.refuse_transfer(frame, call.target or "", result, call=call.id, rule=rule)
            return
        self.add(
            ev.ToolFinished(
                **self.head(frame),
                call=call.id,
                tool=call.name,
                status=status,
                result=result,
                rule=rule,
                error=error,
                effect_possible=status == "unknown",
                job=self.job_left_open(open_call, status == "unknown"),
                closed_by_message=status == "unknown" and self.by_message,
            )
        )

    def store_verdict(self, frame: Frame, call: ev.Call) -> None:
        """Record what has been decided about a step's call."""
        self.add(
            ev.StepChecked(
                **self.head(frame),
                call=call.id,
                problem=call.problem,
                gated=call.gated,
                why_gated=call.why_gated,
                error=call.error,
            )
        )

    def job_left_open(self, open_call: OpenCall, effect_possible: bool) -> str | None:
        """A call that had no effect leaves no job, unless it repeats one that had."""
        if open_call.job is None or open_call.job not in self.state.jobs:
            return None
        is_repeat = self.state.jobs[open_call.job].call.id != open_call.call.id
        return open_call.job if effect_possible or is_repeat else None

    def void_request(self, frame: Frame, open_call: OpenCall, reason: str) -> None:
        if open_call.approval and open_call.phase == "awaiting":
            waiting = WaitingCall(frame, open_call.call.id, open_call.approval)
            self.decide_approval(waiting, "void", reason)

    def interrupt(self, frame: Frame, open_call: OpenCall) -> None:
        """Close a call that has started, and whose result will never come."""
        if open_call.call.id in self.not_begun:
            self.close(frame, open_call, "error", NOT_BEGUN)
        else:
            self.close(frame, open_call, "unknown", UNKNOWN)

    def refuse_transfer(
        self,
        frame: Frame,
        target: str,
        reason: str,
        call: str | None = None,
        rule: str | None = None,
    ) -> None:
        self.add(
            ev.TransferRefused(
                **self.head(frame),
                source=frame.agent,
                target=target,
                reason=reason,
                call=call,
                rule=rule,
            )
        )

    def decide_approval(
        self,
        waiting: WaitingCall,
        decision: ev.ApprovalDecision,
        reason: str,
        by: str | None = None,
        edited: ev.Call | None = None,
    ) -> None:
        self.add(
            ev.ApprovalDecided(
                **self.head(waiting.frame),
                id=waiting.approval.id,
                call=waiting.call,
                decision=decision,
                reason=reason,
                edited=edited,
                by=checked_by(by),
            )
        )

    def give_return(
        self, frame: Frame, status: ev.VisitStatus, text: str, author: str, plain_text: bool = False
    ) -> None:
        self.awake.add(frame.address.parent)
        self.add(
            ev.Returned(
                **self.head(frame),
                source=frame.agent,
                target=self.state.frames[frame.address.parent].agent,
                status=status,
                text=text,
                author=author,
                plain_text=plain_text,
                made_at=self.made_at.get(text),
                call=frame.address.call,
                writes=self.answer_writes(frame) if status == "ok" else (),
            )
        )

    def unwind(self, frame: Frame | None, status: ev.VisitStatus, reason: str) -> None:
        """Return every delegation under `frame`, innermost first, and close every call."""
        if frame is None:
            return
        others = self.state.frames.values() if frame.children else ()
        for child in [other for other in others if other.address.parent == frame.id]:
            self.unwind(child, status, reason)
            self.give_return(child, status, reason, child.agent)
        for open_call in list(frame.calls.values()):
            if open_call.work:
                self.void_request(frame, open_call, f"Withdrawn: {reason}.")
                self.interrupt(frame, frame.calls[open_call.call.id])
            else:
                self.close(frame, open_call, "skipped", f"Not run: {reason}.")

    def home(self) -> ev.Position:
        """Where the next visit opens, as the team now stands."""
        return self.opening(self.seat_for(self.state.next_home))

    def seat_for(self, home: Home) -> Seat:
        team = self.team
        seat = team.seats.get(home.position.path) if home.position else None
        there = seat and (seat.entry if home.senders is None else seat.next_turn)
        if there and there.position.step and home.senders is not None:
            there = team.owner_among(home.senders)
        return there if there and there.path in team.owners else team.entry

    def opening(self, seat: Seat) -> ev.Position:
        """How a turn opens at `seat`. What a packet forbade stays so until the next transfer."""
        allowed = self.state.narrowed.get(seat.name)
        if allowed is None:
            return seat.position
        return seat.position.model_copy(update={"allowed": allowed})

    def end_turn(self, status: ev.TurnStatus, reason: str | None = None) -> None:
        state = self.state
        root, asker = state.root, state.asker
        asked = status == "replied" and asker is not None
        blocked = state.blocked and state.status == "running"
        stays_open = status == "paused" or asked or blocked
        if not stays_open and root and (root.calls or root.children):
            why = reason or f"{state.owner} took over the conversation"
            self.unwind(root, "stopped" if status == "stopped" else "cancelled", why)
        home = self.home()
        expiries = [each.job.expires for each in state.jobs.values() if each.job.expires]
        if state.human or blocked:
            owner = state.owner
        else:
            owner = asker.agent if asker and stays_open else self.team.seats[home.path].name
        head = self.head(root if root and not blocked else state.owner)
        waiting = state.calls_awaiting() if stays_open else []
        listed = _requests_to_list(waiting, head["turn"]) if waiting else ()
        self.add(
            ev.TurnEnded(
                **head,
                status=status,
                owner=owner,
                reason=reason,
                position=None if stays_open else home,
                approvals=listed,
                more_approvals=len(waiting) - len(listed),
                job_expires=min(expiries, default=None),
            )
        )


def _requests_to_list(waiting: Sequence[OpenCall], turn: int) -> tuple[ev.Approval, ...]:
    """The requests that the end of `turn` lists: all that it made, and some of the older ones.

    If every turn listed them all, a log could grow with the square of their number. Enough are
    listed to show which kinds of request wait, and when the first of them expires.
    """
    seen: Counter[tuple[str, bool]] = Counter()
    listed, earliest = [], math.inf
    for open_call in waiting:
        request = open_call.approval
        assert request
        kind, expires = (request.approver, request.external), request.expires or math.inf
        if open_call.asked_in == turn or seen[kind] < LISTED_AGAIN or expires < earliest:
            listed.append(request)
            seen[kind] += 1
            earliest = min(earliest, expires)
    return tuple(listed)
