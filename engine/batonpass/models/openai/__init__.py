"""The two OpenAI formats, Chat Completions and Responses, on any endpoint that speaks one."""

from batonpass.models.openai.model import OpenAIModel

__all__ = ["OpenAIModel"]
