"""The log as a list of entries, each of which an agent is shown whole or not at all.

An entry says who made it, how it reads to them and how it reads to others. A reply's calls
become an entry only once all have results, so no view can hold a call without its result.
"""

from __future__ import annotations

from bisect import bisect_left

from batonpass.core.log import events as ev
from batonpass.core.log import sight
from batonpass.core.log.file_notes import note_for
from batonpass.core.log.nesting import delegations_after, will_return
from batonpass.core.log.sight import Audience
from batonpass.core.machine.visits import no_answer
from batonpass.core.messages import Message
from batonpass.views import wording
from batonpass.views.entries import NOWHERE, Batch, CurrentMessage, Entry, FrameInfo
from batonpass.views.replacing import without_words


class Transcript:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.frames: dict[int, FrameInfo] = {}
        self.received: dict[str, list[FrameInfo]] = {}  # by agent, the visits that transfers opened
        # By agent, each with its visit: the summaries asked for, and the replies to a cut view.
        self.summaries: dict[str, list[tuple[ev.Summarised, FrameInfo]]] = {}
        self.cuts: dict[str, list[tuple[ev.ModelReplied, FrameInfo]]] = {}
        self.changed_from = 0  # the index of the first entry that the latest edit changed
        self._wordless = 0, 0  # the run of entries that the latest edits have left without words
        self._message = CurrentMessage()
        self._acted: set[str] = set()  # the open delegations in which a tool has started
        self._foreign: set[str] = set()  # those in which an agent outside the team has spoken
        self._batches: dict[str, Batch] = {}  # by the id of each open call
        self._blocked_turn = 0
        self._job_callers: dict[str, str] = {}  # by the id of each job, the agent who began it
        self._unlearnt: list[Entry] = []  # the jobs that have ended since the last message
        self._message_seqs: dict[int, int] = {}  # by turn
        self._last_visit = NOWHERE  # the root frame with which the last turn ended
        self._step_errors: dict[int, str] = {}  # by frame

    def add(self, event: ev.Event) -> None:
        blocked = self._blocked_turn and event.turn == self._blocked_turn
        if blocked or type(event) is ev.ModelCalled:
            return
        info = self.frames.get(event.frame, NOWHERE)
        if event.type == "user_message":
            self._message_seqs[event.turn] = event.seq
        said: tuple[Message, ...]
        own: tuple[Message, ...]
        if type(event) is ev.ModelReplied and event.cut_to:
            self.cuts.setdefault(event.agent, []).append((event, info))
        match event.type:
            case "model_replied" if event.calls:
                batch = Batch(event, [event])
                for call in event.calls:
                    self._batches[call.id] = batch
            case "model_replied" if event.text.strip():
                own = (Message("assistant", event.text, native=event.native),)
                self.entries.append(Entry((event,), info, Audience(info.room, event.agent), own))
            case "tool_started":
                if event.job:
                    self._job_callers[event.job.id] = event.agent
                self._acted.update([sent.call for sent in info.delegations if sent.call])
            case "tool_finished":
                if event.foreign:
                    self._foreign.update([sent.call for sent in info.delegations if sent.call])
                self._tool_finished(event)
            case "approval_decided" if event.edited:
                self._batches[event.call].edits[event.call] = wording.edit(event.edited)
            case "transferred":
                self._transferred(event, info)
            case "returned":
                self._returned(event, info)
            case "user_message" if event.blocked:
                self._blocked_turn = event.turn
            case "user_message":
                if event.replaces:
                    self._take_back(event.replaces)
                for quote in event.quoted:
                    said = wording.imported(quote)
                    self.entries.append(Entry((event,), info, _public(info), others=said))
                said = (Message("user", event.text, attachments=event.attachments),)
                info = self._begin(event, said) or info
                self.entries.append(
                    Entry((event,), info, _public(info), others=said, from_user=True)
                )
            case "job_ended":
                self._job_ended(event, info)
            case "resumed" if event.goes_on:
                self.frames[event.seq] = self._last_visit
            case "resumed" if event.position:
                self._message = self._message._replace(retried=event.seq)
                self.frames[event.seq] = FrameInfo(len(self.entries), self._message)
            case "replied":
                self._replied(event, info)
            case "human_replied":
                said = wording.words(f"{event.agent}, a person, said to the user", event.text)
                self.entries.append(Entry((event,), info, _public(info), others=said))
            case "retried":
                own = wording.note(event.note)
                self.entries.append(Entry((event,), info, Audience(info.room, event.agent), own))
            case "transfer_refused":
                self._result(event, event.call, f"No transfer to {event.target}. {event.reason}")
            case "acted":
                self._result(event, event.call, "Done.")
            case "summarised":
                self.summaries.setdefault(event.agent, []).append((event, info))
            case "turn_ended" if event.position:
                self._last_visit = info if event.frame else self._last_visit
                self.frames.clear()
                self._step_errors.clear()

    def _begin(
        self, event: ev.UserMessage | ev.JobEnded, said: tuple[Message, ...]
    ) -> FrameInfo | None:
        """Make `said` what the agents work on, and give the visit that `event` opens, if any."""
        start, jobs, self._unlearnt = len(self.entries) + 1, tuple(self._unlearnt), []
        files = event.attachments if event.type == "user_message" else self._message.files
        first_seq = jobs[0].seq if jobs else event.seq
        self._message = CurrentMessage(said, event.seq, start, 0, files, first_seq, jobs)
        if event.position:
            self.frames[event.seq] = FrameInfo(start, self._message)
        return self.frames.get(event.seq)

    def _job_ended(self, event: ev.JobEnded, info: FrameInfo) -> None:
        caller = self._job_callers.pop(event.id)
        audience = Audience(info.room, caller, public=True)
        entry = Entry((event,), info, audience, wording.job(event), wording.job(event, caller))
        self._unlearnt.append(entry)
        if event.position:
            entry.info = self._begin(event, ()) or info
        self.entries.append(entry)

    def _start_of(self, turn: int) -> int:
        """The index of the first entry that `turn` or a later one made."""
        start = bisect_left(self.entries, turn, key=lambda entry: entry.events[-1].turn)
        # Calls that an earlier turn left waiting end in this one, but are no part of it.
        while start < len(self.entries) and self.entries[start].events[0].turn < turn:
            start += 1
        return start

    def _take_back(self, turn: int) -> None:
        """Every entry keeps its place, since visits know their entries by index."""
        start, seq = self._start_of(turn), self._message_seqs[turn]
        first, end = self._wordless
        self.changed_from = end if first <= start <= end else start
        self.entries[self.changed_from :] = without_words(self.entries[self.changed_from :], turn)
        self._wordless = min(first, start) if start <= end else start, len(self.entries)
        for attempts in self.summaries.values():
            since = bisect_left(attempts, seq, key=lambda pair: pair[0].seq)
            attempts[since:] = [pair for pair in attempts[since:] if pair[0].through < seq]
        for visits in self.received.values():
            while visits and visits[-1].transfer and visits[-1].transfer.turn >= turn:
                visits.pop()

    def _tool_finished(self, event: ev.ToolFinished) -> None:
        batch = self._batches.get(event.call)
        if batch is None:  # It is a step's call, which no model made.
            if event.status in ("error", "unknown"):
                self._step_errors[event.frame] = event.result
        elif event.transfer:
            batch.events.append(event)
        else:
            if event.attachments:
                batch.attachments[event.call] = event.attachments
            batch.final = batch.final or bool(event.final and not event.final.fault)
            self._result(event, event.call, event.result)

    def _transferred(self, event: ev.Transferred, source: FrameInfo) -> None:
        if not will_return(event):
            self._result(event, event.call, f"Transferred to {event.target}.")
        if event.answer:
            author = event.author or event.source
            said = wording.words(f"{author} answered", event.answer)
            audience = sight.of_answer_handed_on(event, source.room)
            self.entries.append(Entry((event,), source, audience, others=said))
        if not event.position or not event.frame:
            return
        start = len(self.entries) + 1
        delegations = delegations_after(event, source.delegations)
        self.frames[event.seq] = info = FrameInfo(
            start=start,
            message=self._message,
            transfer=event,
            delegations=delegations,
            caller=self.frames[delegations[-1].frame] if delegations else None,
            room=sight.room_after(event, source.room),
            scope=event if event.isolated else source.scope,
            scope_start=start if event.isolated else source.scope_start,
        )
        self.received.setdefault(event.target, []).append(info)
        receiver = None if event.position.branches else event.target
        self.entries.append(
            Entry((event,), info, Audience(info.room, receiver), wording.arrival(event))
        )

    def _returned(self, event: ev.Returned, info: FrameInfo) -> None:
        if not event.call or not info.caller:
            return  # A branch's answer is its pattern's to hand on.
        text = event.text if event.ok else no_answer(event.status, event.text)
        foreign = event.call in self._foreign
        self._foreign.discard(event.call)
        if event.ok and foreign:
            text = wording.quoted(f"{event.source} answered", text)
        elif event.status == "failed" and event.frame in self._step_errors:
            why = self._step_errors[event.frame]  # A tool's result is fit to be shown.
            text = f"Failed: {wording.quoted('The reason', why)}\n" if foreign else f"Failed: {why}"
        if event.call in self._acted:
            self._acted.remove(event.call)
            text += "" if event.ok else wording.MAY_HAVE_ACTED
        self._result(event, event.call, text)
        if event.ok:
            said = wording.words(f"{event.source} answered {event.target}", event.text)
            audience = sight.of_answer_returned(event, info.room, info.caller.room)
            self.entries.append(Entry((event,), info.caller, audience, others=said))

    def _replied(self, event: ev.Replied, info: FrameInfo) -> None:
        self._result(event, event.call, "The question was sent to the user.")
        own: tuple[Message, ...] = ()
        if event.author != event.agent:
            own = wording.note(f"The answer from {event.author} went to the user word for word.")
        text = "\n".join(filter(None, [event.text, *map(note_for, event.attachments)]))
        said = wording.words(f"{event.agent} said to the user", text)
        self.entries.append(
            Entry((event,), info, Audience(info.room, event.agent, public=True), own, said)
        )

    def _result(self, event: ev.Event, call: str | None, text: str) -> None:
        if call is None or call not in self._batches:
            return
        batch = self._batches.pop(call)
        batch.results[call] = batch.edits[call] + text if call in batch.edits else text
        batch.events.append(event)
        if _is_failure(event):
            batch.failed.add(call)
        reply = batch.reply
        if len(batch.results) == len(reply.calls):
            info = self.frames[reply.frame]
            said = wording.words(f"{reply.agent} said", reply.text) if reply.text else ()
            entry = Entry(
                batch.events, info, sight.of_calls(reply.agent, info.room), others=said, batch=batch
            )
            self.entries.append(entry)
            if batch.final:
                self.entries.append(
                    Entry((event,), info, Audience(info.room, reply.agent), wording.FINAL)
                )


def _is_failure(result: ev.Event) -> bool:
    if result.type == "tool_finished" or result.type == "returned":
        return result.status not in ("ok", "transferred", "asked")
    return result.type == "transfer_refused"


def _public(info: FrameInfo) -> Audience:
    return Audience(info.room, public=True)
