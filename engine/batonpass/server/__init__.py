"""A team over HTTP: routes of its own, an OpenAI-compatible endpoint and the inspector."""

from batonpass.core.errors import needs_extra

with needs_extra("server"):
    from batonpass.server.app import create_app

__all__ = ["create_app"]
