"""Handoff: a transfer changes the owner, who replies and keeps the conversation."""

from collections.abc import Mapping, Sequence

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
        if edges is None:
            edges = {peer: [m for m in self.members if m != peer] for peer in self.members}
        self.edges = {}
        for source, targets in edges.items():
            self.require("edges", source)
            names = [targets] if isinstance(targets, str) else targets
            self.edges[source] = [self.require("edges", target) for target in names]
            if source in names:
                self.refuse(f"edges lets {source!r} transfer to itself. Remove that edge.")

    def transfers(self, member: str) -> Sequence[Replace]:
        return [Replace(target, "handoff") for target in self.edges.get(member, ())]

    def leads(self, member: str) -> bool:
        return True

    def next_turn(self, member: str) -> str:
        return member
