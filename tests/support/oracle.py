"""The invariants that depend on the team, restated over its plain description.

It reads events and model requests, and imports nothing from the core or the patterns.
"""

import re

from batonpass.testing.invariants import violations

LED = ("Router", "Supervisor", "Handoff")


def faults(root, events, requests, limits):
    return [
        *violations(events, requests, limits),
        *_moves(root, events),
        *_views(root, events, requests),
    ]


def around(root, path):
    """The nodes from the root down to the one at `path`."""
    nodes = [root]
    for name in path:
        nodes.append(nodes[-1].member(name))
    return nodes


def entry(root, path):
    node = around(root, path)[-1]
    if node.kind in ("Agent", "Human", "Parallel"):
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
        return [(*path, member.name) for member in nodes[-1].members]
    found = []
    for depth, pattern in enumerate(nodes[:-1]):
        names = [member.name for member in pattern.members]
        index = names.index(path[depth])
        if kind == "fallback" and pattern.kind == "Router" and index == 0:
            found.append((*path[:depth], pattern.options["fallback"]))
        cyclic = pattern.kind in ("Loop", "RoundRobin")
        if kind == "step" and (cyclic or (pattern.kind == "Sequential" and names[index + 1 :])):
            found.append((*path[:depth], names[(index + 1) % len(names)]))
    return [path for path in found if path[-1]]


def _moves(root, events):
    paths, by_tool = {}, set()
    top = home = entry(root, ())
    human = asker = None
    for event in events:
        here = paths.get(event.frame)
        if event.type in ("user_message", "resumed") and event.position:
            if event.position.path != home:
                yield f"event {event.seq}: the turn starts at {event.position.path}, not {home}"
            paths[event.seq], top = home, home
        elif event.type == "tool_finished" and event.transfer:
            by_tool.add(event.call)
        elif event.type == "tool_started":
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
                if here is top and event.kind not in ("delegation", "branch"):
                    top = event.position.path
        elif event.type == "turn_ended":
            home = home if top is None else next_owner(root, top)
            expected = human or asker or around(root, home)[-1].name
            if event.owner != expected:
                yield f"event {event.seq}: the owner is {event.owner}, not {expected}"
            asker = None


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
        legal = event.position.path in [entry(root, path) for path in allowed]
        legal = legal and around(root, event.position.path)[-1].name == event.target
    if not legal:
        yield f"event {event.seq}: no {event.kind} leads from {here} to {event.target}"


def _views(root, events, requests):
    """Tool results and arguments carry `secret<agent number>`, user messages `said<number>`."""
    agents = {node.name: node.options for node in root.walk() if node.kind == "Agent"}
    written = {event.text for event in events if event.type == "user_message"}
    for request in requests:
        options = agents[request.agent]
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
        asked = any(call.name == "ask_user" for m in messages for call in m.calls)
        if options["policy"] == "isolated" and not asked and len(from_user) > (not request.task):
            yield f"{request.agent} is isolated, yet was shown {from_user}"
        if options["policy"] == "window":
            # Past n come only the user's message, the task, an unread batch and two fillers.
            unread = max((len(m.calls) + 1 for m in messages), default=0)
            if len(messages) > max(options["window"], 2 + unread) + 2:
                yield f"{request.agent} was shown {len(messages)} messages"
