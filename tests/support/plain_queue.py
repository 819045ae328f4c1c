"""The order of calls as it is defined, with no index and nothing remembered."""

from dataclasses import dataclass
from itertools import product

from batonpass.core.compiled.team import CompiledTeam
from batonpass.core.machine.state import State


@dataclass
class PlainQueue:
    """Stands in for `CallQueue`. Every waiting call is asked each time, and looks at all others."""

    team: CompiledTeam
    state: State
    waiting = ()

    @classmethod
    def of(cls, team, state):
        return cls(team, state)

    def copy(self):
        return None

    def follow(self, state, event):
        pass

    def set_aside(self, frame):
        pass

    def to_ask(self, ids):
        return ids

    def must_wait(self, call):
        rules = self.team.rules
        for frame in self.state.frames.to_read():
            for id, other in frame.calls.items():
                runs = other.phase == "running"
                if runs and rules.reads_data(call.name):
                    return True
                is_listed = other.phase == "awaiting" and other.approval.external
                is_before = id < call.id or runs or is_listed
                if is_before and other.call.kind == "tool" and not other.call.problem:
                    pairs = product(rules.locks(call), rules.locks(other.call))
                    if any(overlap(*pair) for pair in pairs):
                        return True
        return False


def overlap(one, other):
    return one.resource == other.resource and (one.key == other.key or None in (one.key, other.key))
