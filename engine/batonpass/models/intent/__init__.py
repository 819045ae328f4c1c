"""Routing by sentence embeddings, with no language model."""

from batonpass.models.intent.model import IntentModel, Tuning

__all__ = ["IntentModel", "Tuning"]
