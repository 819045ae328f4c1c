"""Another service's agent as a member of a team, over A2A. Needs the `a2a` extra."""

from batonpass.core.errors import needs_extra

with needs_extra("a2a"):
    from batonpass.integrations.a2a.agent import RemoteAgent

__all__ = ["RemoteAgent"]
