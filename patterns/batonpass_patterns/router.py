"""Router: the lead picks one member, who replies. The next message starts at the lead again."""

from collections.abc import Sequence

from batonpass import Move, Outcome, Pattern, Pop, Replace, Retry, Teammate, Visit

NUDGE = "That was not sent to the user. Call transfer_to_agent to choose who should answer."


class Router(Pattern):
    """`lead` routes each message to one of `members`.

    A lead that answers in words is asked once more. Then `fallback`, a member's name or an
    agent, takes over; with no fallback the words are the reply.
    """

    def __init__(
        self,
        lead: Teammate,
        members: Sequence[Teammate],
        *,
        fallback: str | Teammate | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(members, lead=lead, name=name, description=description)
        self._routes = [Replace(member, "route") for member in self.members if member != self.lead]
        if fallback is not None and not isinstance(fallback, str):
            fallback = self.add(fallback)
        self.fallback = None if fallback is None else self.require("fallback", fallback)
        if self.fallback == self.lead:
            self.refuse("the lead cannot be its own fallback. Name a member, or leave it out.")

    def transfers(self, member: str) -> Sequence[Replace]:
        return self._routes if member == self.lead else ()

    def successors(self, member: str) -> Sequence[str]:
        return [self.fallback] if self.fallback and member == self.lead else ()

    def finished(self, visit: Visit, outcome: Outcome) -> Move:
        if visit.member != self.lead or outcome.status == "failed":
            return Pop(outcome)
        if outcome.ok and not visit.retried:
            return Retry(NUDGE)
        return Replace(self.fallback, "fallback") if self.fallback else Pop(outcome)

    def speaks(self, visit: Visit) -> bool:
        return visit.member != self.lead or (visit.retried and not self.fallback)
