"""Parallel: all members work at once, and their answers together are the reply."""

from collections.abc import Sequence

from batonpass import Fork, Pattern, Teammate


class Parallel(Pattern):
    """Runs `members` side by side, unseen by one another. It fails only if they all do.

    Having no lead, it is named after all its members, as in `a+b`, unless given a `name`.
    """

    def __init__(
        self,
        members: Sequence[Teammate],
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(members, name=name, description=description)
        if name is None:
            self.name = "+".join(self.members) if len(self.members) > 1 else f"{self.lead}+"
        if description is None:
            self.description = f"Asks {', '.join(self.members)} at once."

    def start(self) -> Fork:
        return Fork(list(self.members))
