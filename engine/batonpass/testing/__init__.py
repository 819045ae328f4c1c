"""Test a team without a provider."""

from batonpass.testing.scripted import ScriptedModel

__all__ = ["ScriptedModel"]
