"""A team as an A2A agent. A context is a conversation, and its tasks are read from the log."""

from batonpass.core.errors import needs_extra

with needs_extra("a2a"):
    from batonpass.server.a2a.binding import Binding

__all__ = ["Binding"]
