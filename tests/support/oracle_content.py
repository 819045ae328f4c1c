"""The oracle's part on what must reach an agent or the user, and what must not.

That is jobs' answers, files, and words that were taken back. It imports nothing of the engine.
"""

import re

SEES_THE_CHAT = (None, "shared", "tools", "filter")


def content_faults(root, events, witness):
    yield from _jobs(events, witness)
    yield from _answers_shown(root, events, witness)
    yield from _taken_back(events, witness)
    yield from _files(events, witness)


def _jobs(events, witness):
    """Each job ends exactly once, with what it was given, and is listed until then."""
    open_jobs, begun, history = {}, set(), [set()]
    for event in events:
        if event.type == "tool_started" and ("job_" in event.tool) != bool(event.job):
            yield f"event {event.seq}: the log does not say whether {event.tool} starts a job"
        elif event.type == "tool_started" and event.job:
            id = event.job.id
            if id in begun and not (id in open_jobs and event.repeats):
                yield f"event {event.seq}: job {id} begins twice"
            if any(run.call == event.call and run.job != id for run in witness.runs):
                yield f"event {event.seq}: the tool was given another job's id"
            begun.add(id)
            open_jobs.setdefault(id, event.call)
        elif event.type == "tool_finished" and not event.effect_possible:
            open_jobs = {id: call for id, call in open_jobs.items() if call != event.call}
        elif event.type == "job_ended" and open_jobs.pop(event.id, None) != event.call:
            yield f"event {event.seq}: job {event.id} ends, though it is not open"
        history.append(set(open_jobs))
    for length, listed in witness.jobs:
        if listed != history[length]:
            yield f"after event {length} the open jobs are {history[length]}, not {listed}"
    for command in witness.answers:
        words = command.value if command.type == "answer" else command.reason
        ends = [e for e in events if e.type == "job_ended" and e.id == command.id]
        if len(ends) != 1 or not (words in ends[0].result or ends[0].status == "withheld"):
            yield f"the answer to job {command.id} was accepted, and is lost"


def _answers_shown(root, events, witness):
    """A view that holds a user's message holds the end of every later job. The owner is told."""
    policies = {node.name: node.options["policy"] for node in root.walk() if node.kind == "Agent"}
    ends = [e for e in events if e.type == "job_ended" and e.status in ("answered", "rejected")]
    messages = {e.text: e.seq for e in reversed(events) if e.type == "user_message"}
    for before, after, requests in witness.asked:
        for end in (end for end in ends if end.seq <= after):
            shown = [end.result in _text(request) for request in requests]
            replies = (e.seq for e in events if e.type == "model_replied" and e.frame == end.seq)
            if before < next(replies, 0) <= after and not any(shown):
                yield f"event {end.seq}: the answer is lost, since {end.agent} is not told it"
            if end.seq > before:
                continue
            for request, is_shown in zip(requests, shown, strict=True):
                earlier = [m for m in request.messages if messages.get(m.text, after) < end.seq]
                if earlier and policies[request.agent] in SEES_THE_CHAT and not is_shown:
                    yield f"event {end.seq}: the answer is lost to {request.agent}"


def _taken_back(events, witness):
    """A delegation's answer is a call's result, so it stays."""
    returned = " ".join(e.text for e in events if e.type == "returned" and e.call)
    edits = [e for e in events if e.type == "user_message" and e.replaces]
    for edit in edits:
        first = next(e for e in events if e.turn == edit.replaces and e.type == "user_message")
        spoken = " ".join(
            e.text
            for e in events[first.seq - 1 : edit.seq - 1]
            if e.type in ("user_message", "model_replied")
            or (e.type == "summarised" and e.through >= first.seq)
        )
        gone = _marks(spoken) - _marks(returned)
        for request in (r for _, after, each in witness.asked if after >= edit.seq for r in each):
            if back := gone & _marks(f"{_text(request)} {request.user_text}"):
                yield f"event {edit.seq}: {request.agent} is shown {back}, which was taken back"


def _files(events, witness):
    """Tools get the latest message's files, and what they attach goes with its next reply."""
    runs = {run.call: run for run in witness.runs}
    uploaded, due, blocked = [], set(), 0
    for event in events:
        names = [file.name for file in getattr(event, "attachments", ())]
        run = runs.get(getattr(event, "call", None))
        if event.type == "user_message" and event.blocked:
            blocked = event.turn
        elif event.type == "user_message":
            uploaded, due = names, set()
        elif event.type == "job_ended" and event.position:
            due = set()
        elif event.type == "tool_started" and run and run.uploads != uploaded:
            yield f"event {event.seq}: {event.tool} got the files {run.uploads}, not {uploaded}"
        elif event.type == "tool_finished" and run and event.status in ("ok", "transferred"):
            due.update(run.attached)
        elif event.type == "replied" and event.turn != blocked:
            if {name for name in names if name.startswith("attached")} != due:
                yield f"event {event.seq}: the reply has the files {names}, and {due} were attached"
            if set(re.findall(r"drawn\d+", event.text)) - set(names):
                yield f"event {event.seq}: the reply names a file that is lost"
            due = set()


def _text(request):
    return " ".join(message.text for message in request.messages)


def _marks(text):
    """The user's and the models' words each carry a number of their own."""
    return set(re.findall(r"said\d+ |words\d+ ", text))
