"""Providers' own APIs, such as Anthropic's and Gemini's, reached through pydantic-ai."""

from batonpass.models.pydantic_ai.model import PydanticAIModel

__all__ = ["PydanticAIModel"]
