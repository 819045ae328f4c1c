"""What the effects of one turn share."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from batonpass.core import events as ev
from batonpass.core.limits import Price
from batonpass.core.messages import Message, Model
from batonpass.core.state import Frame
from batonpass.core.team import Team
from batonpass.core.tools import ToolContext
from batonpass.runtime.conversation import Conversation
from batonpass.runtime.hooks import Chain

logger = logging.getLogger("batonpass")


@dataclass(slots=True)
class Setup:
    """What is the same for every turn of a runner."""

    team: Team
    models: Mapping[str, Model]
    prices: Mapping[str, Price]
    hooks: Chain
    # Each agent's last instructions, kept so that a model can reuse their wire form.
    system: dict[str, Message] = field(default_factory=dict)


@dataclass(slots=True)
class Scene:
    setup: Setup
    conversation: Conversation
    deps: Any
    publish: Callable[[ev.Event], None] | None
    cause: Exception | None = None  # the last exception behind a failure
    streamed: str = ""  # what the latest model call has streamed to the user

    def context(self, frame: Frame, call: str = "") -> ToolContext[Any]:
        conversation = self.conversation
        key = call and f"{conversation.born}:{call}"
        return ToolContext(self.deps, conversation.id, frame.agent, frame.task, key)
