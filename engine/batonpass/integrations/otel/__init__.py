"""OpenTelemetry spans for each turn, derived from its events. Needs the `otel` extra."""

from batonpass.core.errors import needs_extra

with needs_extra("otel"):
    from batonpass.integrations.otel.tracing import Tracing

__all__ = ["Tracing"]
