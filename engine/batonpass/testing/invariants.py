"""The ownership invariants that hold for every team, judged from events and requests alone.

This shares no logic with the core on purpose: it is the second opinion.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from batonpass.core.log.events import Call, JobEnded, Resumed, Transferred, UserMessage

if TYPE_CHECKING:
    from batonpass.core.log.events import Event, Position, ToolFinished, TurnEnded
    from batonpass.core.messages import Request
    from batonpass.core.team.limits import Limits

Said = tuple[str, str, tuple[str, ...]]  # an agent, its words and the ids of its calls

NOT_RUN = ("refused", "skipped")
RETURNING = ("delegation", "branch")
BY_COMMAND = ("takeover", "give_back", "reset")
IN_A_BLOCKED_TURN = ("user_message", "replied", "turn_ended", "resumed", "approval_decided")
ENDS_A_CALL = ("tool_finished", "returned", "transfer_refused", "replied", "acted")


def violations(
    events: Sequence[Event],
    requests: Sequence[Request],
    limits: Limits,
    run_once: Collection[str] = (),
) -> list[str]:
    """What is wrong with one conversation's log and model requests. The last turn may be open.

    `run_once` names the steps that are not idempotent, and the tools that may not be repeated.
    """
    control = _Control()
    return [
        *_turns(events),
        *(f"event {e.seq} ({e.type}): {fault}" for e in events for fault in control.see(e)),
        *_limits(events, limits),
        *_writes(events),
        *_steps(events, run_once),
        *_repeats(events, run_once),
        *_turned_away(events, requests),
        *(f"request for {r.agent}: {fault}" for r in requests for fault in wire_faults(r)),
        *_attribution(events, requests),
    ]


def _turns(events: Sequence[Event]) -> Iterator[str]:
    if [event.seq for event in events] != list(range(1, len(events) + 1)):
        yield "the events are not numbered in order"
    turns = [(n, [e.type for e in group]) for n, group in groupby(events, lambda e: e.turn)]
    for expected, (number, types) in enumerate(turns, 1):
        if number != expected:
            yield f"turn {number} is out of order"
        if "turn_ended" in types[:-1] or (number < len(turns) and types[-1] != "turn_ended"):
            yield f"turn {number} does not end with exactly one turn_ended"
        if types.count("replied") > 1:
            yield f"turn {number} has more than one reply"


class _Control:
    """Follows who is active, who must return to whom, and which calls lack a result."""

    def __init__(self) -> None:
        self.agents: dict[int, str] = {}
        self.callers: dict[int, tuple[int, str | None]] = {}
        self.parallel: set[int] = set()
        self.calls: dict[str, tuple[int, Call]] = {}
        self.started: set[str] = set()
        self.decisions: dict[str, str] = {}
        self.owner: str | None = None
        self.human = False
        self.spoke: Event | None = None
        self.blocked_turn = 0
        self.quiet_turn = 0
        self.lifted: dict[str, tuple[str, ...]] = {}
        self.requested: dict[str, tuple[str, ...]] = {}
        self.steps: set[int] = set()

    def see(self, event: Event) -> Iterator[str]:
        if event.type == "user_message" and event.blocked:
            self.blocked_turn = event.turn
        if event.turn == self.blocked_turn:
            yield from self._blocked(event)
            return
        if event.type == "job_ended":
            yield from self._job_ended(event)
            return
        if event.turn == self.quiet_turn:
            if event.type not in ("turn_ended", "resumed"):
                yield "something happened in a turn that only stores a job's end"
            return
        yield from self._who(event)
        yield from self._calls(event)
        if event.type == "transferred":
            yield from self._transfer(event)
        elif event.type == "returned":
            caller, call = self.callers.pop(event.frame, (0, None))
            if (self.agents.get(caller), call) != (event.target, event.call):
                yield f"{event.source} returned to {event.target}, who is not its caller"
            self.agents.pop(event.frame, None)
        elif event.type == "replied":
            self.spoke = event
            if event.frame in self.parallel or (event.frame in self.callers and not event.call):
                yield f"{event.agent} replied to the user instead of returning"
        elif event.type == "turn_ended":
            yield from self._end(event)
        elif event.type == "user_message" or event.type == "resumed":
            is_plain = event.type == "user_message" and (self.human or not event.replaces)
            if is_plain and self.owner not in (None, event.agent):
                yield f"the message went to {event.agent}, but {self.owner} was the owner"
            if event.frame == event.seq:
                yield from self._unfinished()
                self.agents = {event.seq: event.agent}
        position = getattr(event, "position", None)
        if position and position.step and event.seq in self.agents:
            self.steps.add(event.seq)
            self._open_step_call(event.seq, event.seq, self.agents[event.seq])
        elif event.type == "user_message" and event.frame in self.steps:
            self._open_step_call(event.frame, event.seq, event.agent)
        elif event.type == "tool_finished" and event.status == "asked":
            self._open_step_call(event.frame, event.seq, "ask_user")

    def _open_step_call(self, frame: int, seq: int, name: str) -> None:
        """No model makes a step's calls: its visit, its question and the answer each open one."""
        call = Call(id=f"{seq:06x}000", name=name, arguments={})
        self.calls[call.id] = (frame, call)

    def _job_ended(self, event: JobEnded) -> Iterator[str]:
        self.quiet_turn = 0 if event.position else event.turn
        if self.owner not in (None, event.agent):
            yield f"{event.agent} is told, but {self.owner} was the owner"
        if event.position:
            yield from self._unfinished()
            self.agents = {event.seq: event.agent}

    def _blocked(self, event: Event) -> Iterator[str]:
        if event.type not in IN_A_BLOCKED_TURN:
            yield "something happened for a message that was turned away"
        if event.type == "turn_ended" and self.owner not in (None, event.owner):
            yield "a message that was turned away changed the owner"
        yield from self._calls(event)

    def _who(self, event: Event) -> Iterator[str]:
        if event.type in ("model_called", "model_replied", "tool_started", "replied", "returned"):
            waits = any(caller == event.frame for caller, _ in self.callers.values())
            if self.agents.get(event.frame) != event.agent or waits:
                yield f"{event.agent} is not active"
            if self.human and event.type != "returned":
                yield "a person holds the conversation"
        if event.type == "model_called":
            if event.frame in self.steps:
                yield f"{event.agent} is a step, yet a model was called for it"
            if any(frame == event.frame for frame, _ in self.calls.values()):
                yield f"{event.agent} is asked again before all its calls have results"
            leaves = set(self.agents) - {caller for caller, _ in self.callers.values()}
            if len(leaves) > 1 and event.frame not in self.parallel:
                yield "two agents are active in one branch"

    def _calls(self, event: Event) -> Iterator[str]:
        if event.type == "model_replied":
            self.calls.update((call.id, (event.frame, call)) for call in event.calls)
        id: str | None = getattr(event, "call", None)
        if id is None:
            return
        if id not in self.calls:
            yield "its call already has a result, or was never made"
            return
        frame, call = self.calls[id]
        if event.type == "approval_requested":
            if self.decisions.pop(id, "approved") != "approved":
                yield "a call that was not approved is put to a person again"
            self.requested[id] = event.rules
        elif event.type == "approval_decided":
            if id in self.decisions or id not in self.requested:
                yield "the approval was decided twice, or never requested"
            self.decisions[id] = event.decision
            if event.decision == "approved":
                self.lifted[id] = self.lifted.get(id, ()) + self.requested.get(id, ())
        elif event.type == "tool_started":
            if id in self.started or (frame, call.name) != (event.frame, event.tool):
                yield f"{event.tool} started twice, or not as it was called"
            self.started.add(id)
            if event.lifted != self.lifted.get(id, ()):
                yield f"{event.tool} started with a rule lifted that no approval named"
        elif event.type == "tool_finished" and (id in self.started) == (event.status in NOT_RUN):
            yield f"the status {event.status} does not say whether {event.tool} started"
        elif event.type == "tool_finished" and event.effect_possible and id not in self.started:
            yield f"{event.tool} never started, yet may have taken effect"
        if event.type in ("tool_started", "transferred") and (
            call.problem
            or ((call.gated or id in self.requested) and self.decisions.get(id) != "approved")
        ):
            yield f"{call.name} went ahead though refused or not approved"
        if event.type == "tool_finished" and event.transfer:
            self.calls[id] = (frame, event.transfer)
            self.decisions.pop(id, None)
            self.requested.pop(id, None)
        elif event.type in ENDS_A_CALL or (
            event.type == "transferred" and event.kind != "delegation"
        ):
            del self.calls[id]

    def _transfer(self, event: Transferred) -> Iterator[str]:
        if event.kind in BY_COMMAND:
            yield from self._unfinished()
            self.owner, self.human, self.agents = event.target, event.kind == "takeover", {}
            return
        if self.agents.get(event.frame) != event.source:
            yield f"{event.source} has no control to transfer"
        mine = [call for frame, call in self.calls.values() if frame == event.frame]
        returns = event.kind in RETURNING
        if any(call.kind == "tool" or not returns for call in mine):
            yield "control moved before the reply's other calls had results"
        if event.position is None:
            self.human = True
            if event.frame in self.parallel:
                yield "a parallel branch changed the owner"
            return
        self.agents[event.seq] = event.target
        if event.parallel or event.frame in self.parallel:
            self.parallel.add(event.seq)
        if returns:
            self.callers[event.seq] = (event.frame, event.call)
        else:
            self.agents.pop(event.frame, None)
            if event.frame in self.callers:
                self.callers[event.seq] = self.callers.pop(event.frame)

    def _end(self, event: TurnEnded) -> Iterator[str]:
        spoke, self.spoke, self.owner = self.spoke, None, event.owner
        if (event.status == "replied") != (spoke is not None):
            yield f"the status {event.status} does not say whether there was a reply"
        if (event.status == "with_human") != self.human:
            yield f"the status {event.status} does not say whether a person is the owner"
        if (event.status == "paused") != bool(event.approvals):
            yield f"the status {event.status} does not say whether approvals are pending"
        if event.status != "paused" and not getattr(spoke, "call", None):
            yield from self._unfinished()
            self.agents = {}

    def _unfinished(self) -> Iterator[str]:
        for frame in self.callers:
            yield f"{self.agents.get(frame)} never returned"
        for _, call in self.calls.values():
            yield f"the call to {call.name} has no result"
        self.callers, self.calls = {}, {}


def _limits(events: Sequence[Event], limits: Limits) -> Iterator[str]:
    spent: Counter[str] = Counter()
    steps: Counter[int] = Counter()
    for event in events:
        begins = event.type == "user_message" and not event.blocked
        if begins or (event.type in ("resumed", "job_ended") and event.frame == event.seq):
            spent.clear()
            steps.clear()
        elif event.type == "model_called":
            spent["model_calls"] += 1
            steps[event.frame] += 1
        elif event.type == "summarised":
            steps[event.frame] -= 1
        elif event.type == "tool_started":
            spent["tool_calls"] += 1
        elif event.type == "transferred" and event.kind not in BY_COMMAND:
            spent["transfers" if event.call else "moves"] += 1
        over = [name for name, count in spent.items() if count > getattr(limits, name)]
        if over or steps[event.frame] > limits.steps_per_visit:
            yield f"event {event.seq} is past the limit {over[0] if over else 'steps_per_visit'}"
            return


def _writes(events: Sequence[Event]) -> Iterator[str]:
    """Only what took effect may change the data, and a step's work changes it only once."""
    work, written = step_work(events), set()
    for event in events:
        if event.type == "tool_finished" and event.writes and event.call in work:
            if work[event.call] in written:
                yield f"event {event.seq}: {event.tool} is done again, and so are its writes"
            written.add(work[event.call])
        if event.type == "user_message":
            may_write = not event.blocked
        elif event.type == "tool_finished":
            # A result that a hook withheld is an error, though its tool succeeded.
            withheld = event.status == "error" and "withheld" in event.result
            may_write = withheld or event.status in ("ok", "transferred")
        elif event.type == "transferred":
            may_write = event.call is not None or event.kind == "step"
        elif event.type == "returned":
            may_write = event.ok
        else:
            continue
        if event.writes and not may_write:
            yield f"event {event.seq} ({event.type}) writes data, though it took no effect"


def step_work(events: Sequence[Event]) -> dict[str, int]:
    """For each step's call, a number that it shares only with a repeat of the same work.

    New work begins with a message, a job's end or a transfer that a model chose. All else follows
    from those, so after `Resume()` the same moves from the same place are the same work.
    """
    work: dict[int, int] = {}  # by frame
    follows: dict[Hashable, int] = {}  # by the work before, and which of its moves it was
    places: dict[str, int] = {}
    moves: Counter[Hashable] = Counter()
    tops, steps, found = set(), set(), {}
    for event in events:
        if event.type == "tool_started" and event.frame in steps:
            found[event.call] = work[event.frame]
        if not isinstance(event, UserMessage | JobEnded | Resumed | Transferred):
            continue
        if event.position is None:
            if event.type == "user_message" and event.frame in steps:
                work[event.frame] = event.seq  # The answer to a step's question starts a new call.
            continue
        work[event.seq] = event.seq
        if event.type == "user_message" or event.type == "job_ended":
            places.clear()
        elif event.type == "resumed":
            work[event.seq] = places.get(_place(event.position), event.seq)
        elif event.frame and (event.call is None or event.frame in steps):
            item = event.task if event.kind == "branch" else None
            move = (event.target, event.call is None, item)
            moves[event.frame, move] += 1
            origin = (work[event.frame], move, moves[event.frame, move])
            work[event.seq] = follows.setdefault(origin, event.seq)
        if event.position.step:
            steps.add(event.seq)
        if event.type != "transferred" or (event.frame in tops and event.kind not in RETURNING):
            tops.add(event.seq)
            places[_place(event.position)] = work[event.seq]
    return found


def _place(position: Position) -> str:
    """Tells apart the members of a team, and the rounds of a loop."""
    memory = [(level, state) for level, state in enumerate(position.memory) if state is not None]
    return json.dumps([position.path, memory])


def _steps(events: Sequence[Event], run_once: Collection[str]) -> Iterator[str]:
    work, done = step_work(events), set()
    entry = events[0].agent if events and events[0].type == "user_message" else None
    for event in events:
        if event.type == "tool_started" and event.tool in run_once and event.call in work:
            if (event.tool, work[event.call]) in done:
                yield f"event {event.seq}: {event.tool} is not idempotent, yet it starts again"
            done.add((event.tool, work[event.call]))
        elif event.type == "turn_ended" and event.status != "with_human":
            to_step = event.position is not None and event.position.step
            if to_step and entry not in (None, event.owner):
                yield f"event {event.seq}: the step {event.owner} keeps the conversation"


def repeated_calls(events: Sequence[Event]) -> dict[str, str]:
    """Each call that started though the same one may have taken effect, with that earlier call.

    Of the steps, only those count to which a model delegated directly.
    """
    tasks: dict[int, str | None] = {}  # by a step's frame
    made: dict[str, str] = {}  # by call: its tool and arguments
    in_doubt: dict[str, ToolFinished] = {}  # by tool and arguments
    closed_by_this_message: set[str] = set()
    found = {}
    for event in events:
        if event.type == "transferred" and event.kind == "delegation" and event.call:
            tasks[event.seq] = event.task
        elif event.type == "user_message" and not event.blocked:
            in_doubt = {k: end for k, end in in_doubt.items() if end.call in closed_by_this_message}
            closed_by_this_message.clear()
        elif event.type == "tool_started":
            is_step = event.call == f"{event.frame:06x}000"
            if is_step and event.frame not in tasks:
                continue
            given = tasks[event.frame] if is_step else event.arguments
            made[event.call] = f"{event.tool} {_unspelled(given)}"
            if earlier := in_doubt.get(made[event.call]):
                found[event.call] = earlier.call
        elif event.type == "tool_finished" and event.effect_possible and event.call in made:
            if event.status in ("error", "unknown"):
                in_doubt[made[event.call]] = event
                closed_by_this_message.update([event.call] * event.closed_by_message)
            elif event.call in found:  # The repeat has a result, which ends the doubt.
                in_doubt.pop(made[event.call], None)
    return found


def _unspelled(value: object) -> str:
    """The same text for values that differ in case, surrounding space or a list's order."""
    if isinstance(value, dict):
        return str(sorted((name, _unspelled(item)) for name, item in value.items()))
    if isinstance(value, list):
        return str(["list", *sorted(map(_unspelled, value))])
    return json.dumps(value.strip().casefold() if isinstance(value, str) else value)


def _repeats(events: Sequence[Event], run_once: Collection[str]) -> Iterator[str]:
    repeated = repeated_calls(events)
    for event in events:
        if event.type == "tool_started" and event.tool in run_once and event.call in repeated:
            yield f"event {event.seq}: {event.tool} is repeated, though it may have taken effect"


def _turned_away(events: Sequence[Event], requests: Sequence[Request]) -> Iterator[str]:
    messages = [event for event in events if event.type == "user_message"]
    hidden = {m.text for m in messages if m.blocked} - {m.text for m in messages if not m.blocked}
    for request in requests if hidden else ():
        shown = [request.user_text, *(m.text for m in request.messages if m.role == "user")]
        if hidden.intersection(shown):
            yield f"request for {request.agent}: it holds a message that was turned away"


def wire_faults(request: Request) -> Iterator[str]:
    """What a strict provider would refuse the request for."""
    messages = list(request.messages)
    if messages and messages[0].role == "system":
        del messages[0]
    if not messages or messages[0].role != "user" or messages[-1].role not in ("user", "tool"):
        yield "it must open with a user message, and end with one or with a result"
    due: list[str] = []
    ids = [call.id for message in messages for call in message.calls]
    if len(set(ids)) < len(ids):
        yield "call ids repeat"
    for message in messages:
        if message.role == "tool":
            if not due or due.pop(0) != message.call_id:
                yield "a result does not follow its call"
        elif due:
            yield "a call has no result"
        if message.role != "tool":
            due = [call.id for call in message.calls]
        if message.role == "system":
            yield "a system message is not in first place"
        if not (message.text.strip() or message.calls or message.attachments):
            yield f"a {message.role} message is empty"
        for call in message.calls:
            well_named = re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call.name)
            if not (well_named and _is_object(call.arguments)):
                yield f"the call to {call.name!r} has a bad name or bad arguments"
    if due:
        yield "a call has no result"


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _attribution(events: Sequence[Event], requests: Sequence[Request]) -> Iterator[str]:
    own = {
        (event.agent, event.text, tuple(call.id for call in event.calls))
        for event in events
        if event.type == "model_replied"
    }
    cut_down = _words_left_by_edits(events)
    for request in requests:
        for message in request.messages:
            words = (request.agent, message.text)
            if message.calls and all((*words, call.id) in cut_down for call in message.calls):
                continue  # These are its own calls, without what was taken back.
            said = (request.agent, message.text, tuple(call.id for call in message.calls))
            if message.role == "assistant" and not (said in own or _is_cut_from(said, own)):
                yield f"request for {request.agent}: another's output is shown as its own"


def _words_left_by_edits(events: Sequence[Event]) -> set[tuple[str, str, str]]:
    """The agent, words and call of each reply that an edit may have cut down to its calls."""
    edited = {e.replaces for e in events if e.type == "user_message" and e.replaces}
    ends = {e.call: e.turn for e in events if e.type == "tool_finished" or e.type == "returned"}
    left: set[tuple[str, str, str]] = set()
    for reply in (event for event in events if event.type == "model_replied"):
        ended = max((ends.get(call.id, 0) for call in reply.calls), default=0)
        for turn in edited:
            if turn <= max(reply.turn, ended):
                words = reply.text if reply.turn < turn else ""
                left.update((reply.agent, words, call.id) for call in reply.calls)
    return left


def _is_cut_from(said: Said, own: set[Said]) -> bool:
    """Whether `said` is one of the agent's own replies, with its middle left out."""
    gap = re.search(r" \[Cut here: [\d,]+ characters are left out\.\] ", said[1])
    return gap is not None and any(
        (agent, calls) == (said[0], said[2])
        and text.startswith(said[1][: gap.start()])
        and text.endswith(said[1][gap.end() :])
        for agent, text, calls in own
    )
