"""Names the work of each branch, so that an item keeps its idempotency key wherever it stands.

`Resume()` may come to a `Map` again with another list, such as the invoices that are still unpaid.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from batonpass.core.log.table import look_up, with_entry
from batonpass.core.machine.state import Frame, PastWork


class ForkKeys(NamedTuple):
    frame: int
    """The latest to make this fork."""
    in_order: tuple[str, ...]
    by_branch: Mapping[Hashable, str]
    """By member and task, and by how many like it come before, from all the fork's lists."""


def key_of_next_branch(past: PastWork, fork: Frame) -> str:
    keys: ForkKeys | None = look_up(past.forks, fork.assignment.key)
    if keys is None or keys.frame != fork.id:
        keys = _keys_for(fork, keys)
        past.forks = with_entry(past.forks, fork.assignment.key, keys)
    return keys.in_order[-len(fork.queue)]


def _keys_for(fork: Frame, earlier: ForkKeys | None) -> ForkKeys:
    branches, in_order, seen = fork.position.branches, [], Counter[Hashable]()
    by_branch = dict(earlier.by_branch) if earlier else {}
    prefix = f"{fork.assignment.key}@{fork.id}" if earlier else fork.assignment.key
    for index, branch in enumerate(branches):
        new_key = f"{prefix}/{len(branches) - index}"
        in_order.append(by_branch.setdefault((branch, seen[branch]), new_key))
        seen[branch] += 1
    return ForkKeys(fork.id, tuple(in_order), by_branch)
