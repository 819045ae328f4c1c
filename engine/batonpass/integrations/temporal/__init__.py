"""Turns as Temporal activities, so a dead worker's turn goes on. Needs the `temporal` extra."""

from batonpass.core.errors import needs_extra

with needs_extra("temporal"):
    from batonpass.integrations.temporal.activities import make_worker
    from batonpass.integrations.temporal.client import send

__all__ = ["make_worker", "send"]
