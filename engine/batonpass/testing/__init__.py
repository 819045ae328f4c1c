"""Test a team without a provider."""

from batonpass.testing.auditing import Violation, audit
from batonpass.testing.scripted import ScriptedModel

__all__ = ["ScriptedModel", "Violation", "audit"]
