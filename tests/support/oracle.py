"""The invariants that depend on the team, restated over its plain description.

It reads events, model requests and what the user's code noted down. It imports nothing from the
core or the patterns.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

from batonpass.testing.invariants import repeated_calls, step_work, violations
from tests.support.oracle_content import content_faults

LED = ("Router", "Supervisor", "Handoff")
EMPTY = {"count": 0, "notes": [], "by_tool": {}, "last": "", "answer": ""}
MOST = 4


@dataclass
class Run:
    """One run of a tool's or a step's function."""

    name: str
    call: str
    idempotency_key: str
    argument: str | None
    saw: dict
    """The fields of the data that it read."""
    writes: list | None = None
    """Set only if the function returned, and changed nothing in place."""
    took_effect: bool = True
    returned_false: bool = False
    job: str | None = None
    uploads: list = field(default_factory=list)
    attached: list = field(default_factory=list)


@dataclass
class Witness:
    """What the user's code did and was given, which the log must agree with."""

    runs: list = field(default_factory=list)
    hook_writes: dict = field(default_factory=dict)
    """By call, what the hook read and what it wrote."""
    sent: dict = field(default_factory=dict)
    """The data of each message, by `seq`."""
    decided: dict = field(default_factory=dict)
    """The command behind each approval, by `seq`."""
    read: list = field(default_factory=list)
    """The data as the runner gave it, each with the log's length."""
    jobs: list = field(default_factory=list)
    """The ids of the open jobs, in the same way."""
    answers: list = field(default_factory=list)
    """The commands for jobs that were accepted."""
    asked: list = field(default_factory=list)
    """For each command: the log's length before and after it, and the requests to models."""

    def of(self, events, lost):
        """As if the process had died after `events`, and before the `lost` ones."""
        # A tool begins after its whole append, so it cannot have seen a write that was cut from it.
        cut_short = {event.at for event in lost if getattr(event, "writes", None)}
        started = {e.call for e in events if e.type == "tool_started" and e.at not in cut_short}
        runs = [run for run in self.runs if run.call in started]
        return Witness(runs, dict(self.hook_writes), dict(self.sent), dict(self.decided))


def faults(root, events, requests, limits, witness, ruled=False):
    """`ruled` says that the rules of `rules_for` were enforced."""
    steps = [node for node in root.walk() if node.kind == "Step"]
    run_once = [node.name for node in steps if "idempotent" not in node.options["sort"]]
    tools = {event.tool for event in events if event.type == "tool_started"}
    run_once += [name for name in tools if not name.startswith(("safe", "step"))]
    work = _work(events, witness)
    return [
        *violations(events, requests, limits, run_once),
        *_runs(events, witness, run_once, work),
        *_effects(events, witness),
        *(_guards(events) if ruled else ()),
        *_data(root, events, witness, work),
        *_moves(root, events),
        *_views(root, events, requests),
        *content_faults(root, events, witness),
    ]


def around(root, path):
    """The nodes from the root down to the one at `path`."""
    nodes = [root]
    for name in path:
        nodes.append(nodes[-1].member(name))
    return nodes


def entry(root, path):
    node = around(root, path)[-1]
    if node.kind in ("Agent", "Step", "Human", "Parallel"):
        return path
    return entry(root, (*path, node.members[0].name))


def targets(root, path):
    """By name: the kind of transfer, and the path of the target."""
    nodes, found = around(root, path), {}
    for depth in reversed(range(len(path))):
        pattern, me = nodes[depth], path[depth]
        names = [member.name for member in pattern.members]
        if pattern.kind == "Handoff":
            edges = pattern.options["edges"]
            offered = names if edges is None else edges.get(me, [])
        else:
            offered = names if pattern.kind in LED and me == names[0] else []
        kind = {"Router": "route", "Supervisor": "delegation"}.get(pattern.kind, "handoff")
        for name in offered:
            if name not in (me, nodes[-1].name):
                found.setdefault(name, (kind, (*path[:depth], name)))
        if pattern.kind == "Parallel" or (pattern.kind != "Handoff" and me != names[0]):
            break
    return found


def next_owner(root, path):
    for depth, pattern in enumerate(around(root, path)[:-1]):
        if pattern.kind != "Handoff" and path[depth] != pattern.members[0].name:
            return entry(root, path[:depth])
    return entry(root, path)


def own_moves(root, path, kind):
    """Where the patterns around `path` may move by themselves."""
    nodes = around(root, path)
    if kind == "branch":
        members = nodes[-1].members
        return [(*path, m.name) for m in (members[1:] if nodes[-1].kind == "Map" else members)]
    found = []
    for depth, pattern in enumerate(nodes[:-1]):
        names = [member.name for member in pattern.members]
        index = names.index(path[depth])
        if kind == "fallback" and pattern.kind == "Router" and index == 0:
            found.append((*path[:depth], pattern.options["fallback"]))
        if kind == "step" and pattern.kind == "Graph":
            found += [
                (*path[:depth], to) for _, to in pattern.options["edges"].get(path[depth], ())
            ]
        cyclic = pattern.kind in ("Loop", "RoundRobin")
        if kind == "step" and (cyclic or (pattern.kind == "Sequential" and names[index + 1 :])):
            found.append((*path[:depth], names[(index + 1) % len(names)]))
    return [path for path in found if path[-1]]


def owner_after(root, path, senders):
    """A step never keeps the conversation. It goes to the last agent that passed it on."""
    for candidate in (path, *reversed(senders)):
        owner = next_owner(root, candidate)
        if around(root, owner)[-1].kind != "Step":
            return owner
    return entry(root, ())


def starts_a_workflow(root, path):
    """Whether a visit to the owner at `path`, who leads each pattern but a Handoff, would."""
    return any(
        node.options["edges"].get(node.members[0].name)
        if node.kind == "Graph"
        else node.kind not in (*LED, "Agent")
        for node in around(root, path)
    )


def _job_turns(root, events, homes):
    """The owner is told of a job's end, unless that would disturb something."""
    blocked = {event.turn for event in events if event.type == "user_message" and event.blocked}
    before = None
    for number, group in groupby(events, lambda event: event.turn):
        *turn, last = group
        ends = [event for event in turn if event.type == "job_ended"]
        if ends:
            waits = before.position is None or before.status == "with_human"
            is_told, disturbs = ends[-1].position, waits or starts_a_workflow(root, homes[number])
            if is_told and disturbs:
                yield f"turn {number}: a job's end starts a workflow again, or voids what waits"
            if not (is_told or disturbs or ends[-1].status == "expired"):
                yield f"turn {number}: the owner is not told of a job's end"
            if not is_told and last.type == "turn_ended" and _standing(last) != _standing(before):
                yield f"turn {number} only stores a job's end, yet changes how things stand"
        if number not in blocked and last.type == "turn_ended":
            before = last


def _standing(ended):
    return ended.status, ended.owner, ended.approvals, ended.position is None


def _moves(root, events):
    paths, by_tool, senders = {}, set(), []
    homes, receivers = {}, {}  # by turn: where a new message would go, and where its own went
    quiet = 0  # the turn that only stores a job's end
    home = entry(root, ())
    top = human = asker = None  # `top` is the frame that no other called.
    blocked = {event.turn for event in events if event.type == "user_message" and event.blocked}
    stepped = False
    for event in events:
        here = paths.get(event.frame)
        homes.setdefault(event.turn, home)
        if event.type == "job_ended":
            quiet = 0 if event.position else event.turn
        elif event.type == "user_message":
            if event.replaces and event.position:
                home = receivers[event.replaces] or home
            receivers[event.turn] = None if human else home
        if event.turn in blocked or event.turn == quiet:
            continue
        if event.type in ("user_message", "resumed", "job_ended") and event.position:
            goes_on = event.type == "resumed" and stepped
            start = paths[top] if goes_on else home
            if event.position.path != start:
                yield f"event {event.seq}: the turn starts at {event.position.path}, not {start}"
            paths[event.seq], top = start, event.seq
            if not goes_on:
                senders, stepped = [], False
        elif event.type == "tool_finished" and event.transfer:
            by_tool.add(event.call)
        elif event.type == "tool_started":
            stepped = stepped or around(root, here)[-1].kind == "Step"
            if not event.tool.endswith(f"_{around(root, here)[-1].options['number']}"):
                yield f"event {event.seq}: {event.agent} ran another's tool"
        elif event.type == "replied" and event.call:
            asker = event.agent
        elif event.type == "transferred" and event.kind == "takeover":
            human = event.target
        elif event.type == "transferred" and event.kind == "give_back":
            human, home, top = None, event.position.path, None
        elif event.type == "transferred":
            yield from _transfer(root, event, here, event.call in by_tool)
            if event.position is None:
                human = event.target
            else:
                paths[event.seq] = event.position.path
                if event.frame == top and event.kind not in ("delegation", "branch"):
                    top = event.seq
                    senders += [here] * bool(event.call)
        elif event.type == "turn_ended":
            home = home if top is None else owner_after(root, paths[top], senders)
            expected = human or asker or around(root, home)[-1].name
            if event.owner != expected:
                yield f"event {event.seq}: the owner is {event.owner}, not {expected}"
            asker = None
        if home != entry(root, ()) and around(root, home)[-1].kind == "Step":
            yield f"event {event.seq}: a step has the conversation"
    yield from _job_turns(root, events, homes)


def _transfer(root, event, here, by_tool):
    if event.call:
        allowed = [
            path
            for kind, path in targets(root, here).values()
            if kind == event.kind or event.position is None
        ]
    else:
        allowed = own_moves(root, here, event.kind) if event.kind != "reset" else []
    if event.position is None:
        legal = by_tool or any(path[-1] == event.target for path in allowed)
    else:
        landings = [entry(root, path) for path in allowed]
        if event.kind == "step":  # A Map's lead hands on to the Map itself, which then forks.
            above = enumerate(around(root, here)[:-1])
            landings += [
                here[:d] for d, n in above if n.kind == "Map" and here[d] == n.members[0].name
            ]
        legal = event.position.path in landings
        legal = legal and around(root, event.position.path)[-1].name == event.target
    if not legal:
        yield f"event {event.seq}: no {event.kind} leads from {here} to {event.target}"


def _work(events, witness):
    """For each call that started, a name that it shares only with repeats of the same work."""
    visits, repeated = step_work(events), repeated_calls(events)
    keys = {run.call: run.idempotency_key for run in witness.runs}
    work, named, failed = {}, {}, {}
    for event in events:
        if event.type == "tool_started":
            own, earlier = visits.get(event.call, event.call), repeated.get(event.call)
            if event.call in visits and not earlier:
                # Deep in a workflow, the log does not show whether a step's input is the same.
                # It may take the key of a run that failed, though of no other.
                earlier = failed.get((event.tool, keys.get(event.call)))
            work[event.call] = named.setdefault(own, work[earlier] if earlier else own)
        elif event.type == "tool_finished" and event.effect_possible and not event.ok:
            failed[event.tool, keys.get(event.call)] = event.call
    return work


def _effects(events, witness):
    """The log says what really happened, so what is judged from the log alone is judged rightly."""
    messages = {event.at for event in events if event.type == "user_message"}
    listed = {e.call for e in events if e.type == "approval_requested" and e.external}
    decisions = {e.call: e.decision for e in events if e.type == "approval_decided"}
    for event in (event for event in events if event.type == "tool_finished"):
        runs = [run for run in witness.runs if run.call == event.call]
        acted = any(run.took_effect for run in runs)
        if event.call in listed:
            acted = decisions[event.call] != "rejected"
        if acted and not event.effect_possible:
            yield f"event {event.seq}: {event.tool} may have taken effect, yet the log denies it"
        if event.ok and runs and event.returned_false != runs[-1].returned_false:
            yield f"event {event.seq}: the log does not say whether {event.tool} returned False"
        if event.status == "unknown" and event.at in messages and not event.closed_by_message:
            yield f"event {event.seq}: the log does not say that a message closed the call"


def _guards(events):
    """`once` acts once for each key, however it is spelled, and `final` needs a real success."""
    acting, unlocked = {}, False
    for event in events:
        kind = getattr(event, "tool", "").partition("_")[0]
        if event.type == "tool_started" and kind == "once":
            key = event.arguments["key"].strip().lower()
            if key in acting.values():
                yield f"event {event.seq}: {event.tool} starts, though {key} may have been done"
            acting[event.call] = key
        elif event.type == "tool_started" and kind == "final" and not unlocked:
            yield f"event {event.seq}: {event.tool} starts, though nothing has succeeded"
        elif event.type == "tool_finished":
            unlocked |= kind in ("safe", "act", "once") and event.ok and event.result != "false"
            if not event.effect_possible:
                acting.pop(event.call, None)


def _runs(events, witness, run_once, work):
    """What really ran is what the log says, and only what is idempotent ran twice."""
    started = {event.call: event for event in events if event.type == "tool_started"}
    keys, times = {}, Counter()
    for run in witness.runs:
        start = started.get(run.call)
        if not start or (start.tool, start.arguments.get("key")) != (run.name, run.argument):
            yield f"{run.name} ran, but not as a tool_started says"
        piece = work.get(run.call, run.call)
        times[piece] += 1
        if times[piece] > 1 and run.name in run_once:
            yield f"{run.name} ran twice"
        if keys.setdefault(piece, run.idempotency_key) != run.idempotency_key:
            yield f"{run.name} ran again under another idempotency key"
    if len(set(keys.values())) < len(keys):
        yield "two pieces of work share an idempotency key"
    results = {event.call: event for event in events if event.type == "tool_finished"}
    for event in events:
        if event.type == "approval_decided" and event.decision == "approved":
            command, start = witness.decided[event.seq], started.get(event.call)
            last = max(e.seq for e in events if e.type == event.type and e.call == event.call)
            if not start or start.seq < event.seq or last != event.seq:
                continue
            if not (getattr(command, "arguments", None) or {}).items() <= start.arguments.items():
                yield f"event {event.seq}: the call did not start with the approver's arguments"
            result = results.get(event.call)
            if command.type == "answer" and result and result.ok and result.result != command.value:
                yield f"event {event.seq}: the answer is not the call's result"


def _data(root, events, witness, work):
    """After every event, the stored writes give what the user's code meant, and lose nothing."""
    options = {node.name: node.options for node in root.walk() if node.kind == "Agent"}
    runs = {run.call: run for run in witness.runs}
    history, stored, answers, began = [EMPTY], EMPTY, {}, {}
    written_at, committed = {}, set()
    for event in events:
        saw, writes = {}, []
        if event.type == "user_message" and not event.blocked:
            writes = [("set", *item) for item in witness.sent[event.seq].items()]
        elif event.type == "tool_started":
            began[event.call] = event.seq
        elif event.type == "tool_finished" and (run := runs.get(event.call)):
            if not any(run.saw.items() <= data.items() for data in history[began[event.call] :]):
                yield f"event {event.seq}: {run.name} saw data that there never was"
            if event.ok and run.writes is None:
                yield f"event {event.seq}: {run.name} succeeded, though a write of its is lost"
            is_dropped = run.writes is not None and "dropped" in event.result
            if event.status != "unknown" and run.writes and work[event.call] not in committed:
                saw, writes = run.saw, run.writes
                committed.add(work[event.call])
            elif is_dropped and _after(history[-1], run.writes)["count"] <= MOST:
                latest = [written_at.get(name, 0) for name in _read_then_set(run.saw, run.writes)]
                if max(latest, default=0) < began[event.call]:
                    yield f"event {event.seq}: writes that fit were dropped"
        elif event.type == "transferred" and event.call:
            saw, writes = witness.hook_writes.get(event.call, ({}, []))
        for name in _read_then_set(saw, writes):
            if saw[name] != history[-1][name]:
                yield f"event {event.seq}: another call's write to {name} is lost"
        answer = _accepted_answer(answers, event)
        if answer and options[event.agent]["output_to"]:
            typed = options[event.agent]["output"]
            writes = [("set", "answer", json.loads(answer) if typed else answer)]
        written_at.update((name, event.seq) for _, name, _ in writes)
        history.append(_after(history[-1], writes))
        stored = _after(stored, [(w.op, w.field, w.value) for w in getattr(event, "writes", ())])
        if stored != history[-1] or stored["count"] > MOST:
            yield f"event {event.seq}: the writes give {stored}, not {history[-1]}"
            return
    for length, data in witness.read:
        if data != history[length]:
            yield f"after event {length} the runner gave {data}, not {history[length]}"


def _read_then_set(saw, writes):
    return [name for op, name, _ in writes if op == "set" and name in saw]


def _accepted_answer(answers, event):
    """The agent's own answer, if `event` delivers it or hands it on. `answers` is by frame."""
    if event.type == "model_replied" and event.text.strip() and not (event.calls or event.fault):
        answers[event.frame] = [("", event.text)]
    elif event.type == "tool_finished" and event.ok and event.tool.startswith("final"):
        answers.setdefault(event.frame, []).append((event.call, event.result))
    elif event.type == "retried":
        answers.pop(event.frame, None)
    delivered = event.type == "replied" or (event.type == "returned" and event.ok)
    if delivered or (event.type == "transferred" and event.kind == "step"):
        return min(answers.pop(event.frame, [("", None)]))[1]
    return None


def _after(data, writes):
    data = dict(data)
    for op, name, value in writes:
        if op == "set":
            data[name] = value
        else:
            data[name] = data[name] | value if isinstance(value, dict) else data[name] + value
    return data


def _in_worker(root, path):
    nodes = zip(around(root, path), path, strict=False)
    return any(node.kind == "Map" and name == node.members[1].name for node, name in nodes)


def _views(root, events, requests):
    """Tool results and arguments carry `secret<agent number>`, user messages `said<number>`."""
    agents = {node.name: node.options for node in root.walk() if node.kind == "Agent"}
    outside_maps = {node.name for path, node in root.paths() if not _in_worker(root, path)}
    written = {event.text for event in events if event.type == "user_message"}
    for request in requests:
        options = agents[request.agent]
        if "forbidden" in repr((request.messages, request.user_text, request.task)):
            yield f"{request.agent} was shown a message that was turned away"
        messages = [m for m in request.messages if m.role != "system"]
        text = " ".join(m.text + "".join(c.arguments for c in m.calls) for m in messages)
        owners = set(re.findall(r"secret(\d+)", text)) - {str(options["number"])}
        if owners and options["policy"] != "tools":
            yield f"{request.agent} was shown the tool traffic of {owners}"
        if request.messages[0].text == "SUMMARISE":
            continue
        from_user = [m.text for m in messages if re.search(r"said\d", m.text)]
        if not set(from_user) <= written:
            yield f"{request.agent} was shown the user's words changed"
        if from_user and options["policy"] is None and request.agent not in outside_maps:
            yield f"{request.agent} works on an item, yet was shown {from_user}"
        asked = any(call.name == "ask_user" for m in messages for call in m.calls)
        if options["policy"] == "isolated" and not asked and len(from_user) > (not request.task):
            yield f"{request.agent} is isolated, yet was shown {from_user}"
        if options["policy"] == "window":
            # Past n come only the user's message, the task, jobs, an unread batch and 2 fillers.
            unread = max((len(m.calls) + 1 for m in messages), default=0)
            jobs = sum(m.text.startswith(("[The job", "[A job")) for m in messages)
            if len(messages) > max(options["window"], 2 + jobs + unread) + 2:
                yield f"{request.agent} was shown {len(messages)} messages"
