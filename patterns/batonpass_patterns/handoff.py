"""Handoff: a transfer changes the owner, who replies and keeps the conversation."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from batonpass import Pattern, Replace, Teammate


class Handoff(Pattern):
    """Peers who pass the conversation on, starting with `lead`.

    Everyone can transfer to everyone, unless `edges` maps each sender to its targets. An agent
    that `edges` does not list cannot transfer.
    """

    def __init__(
        self,
        lead: Teammate,
        members: Sequence[Teammate],
        *,
        edges: Mapping[str, Sequence[str]] | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(members, lead=lead, name=name, description=description)
        self._peers = list(self.members)
        if edges is None:
            return
        self.edges = {}
        for source, targets in edges.items():
            self.require("edges", source)
            names = [targets] if isinstance(targets, str) else targets
            self.edges[source] = [self.require("edges", target) for target in names]
            if source in names:
                self.refuse(f"edges lets {source!r} transfer to itself. Remove that edge.")

    @cached_property
    def edges(self) -> dict[str, list[str]]:
        """Each sender's targets. When all reach all, they are listed only if this is read."""
        return {peer: self._others(peer) for peer in self._peers}

    def transfers(self, member: str) -> Sequence[Replace]:
        targets = self.edges.get(member, ()) if "edges" in vars(self) else self._others(member)
        return [Replace(target, "handoff") for target in targets]

    def _others(self, member: str) -> list[str]:
        return [peer for peer in self._peers if peer != member] if member in self._peers else []

    def _connects_all(self) -> bool:
        return type(self) is Handoff and "edges" not in vars(self)

    def leads(self, member: str) -> bool:
        return True

    def next_turn(self, member: str) -> str:
        return member
