"""A model that follows a script."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

from batonpass.core.errors import ModelError, suggest
from batonpass.core.messages import Reply, Request


class ScriptedModel:
    """Gives each agent its replies in order. A string is said, and an exception is raised.

    `script` maps each agent's name to its replies, and running out of them is a model failure.
    `requests` holds every request so far, and its `name` is `"scripted"`. Used in a `with` block,
    it calls `assert_finished` at the end.
    """

    name = "scripted"

    def __init__(self, script: Mapping[str, Iterable[Reply | str | Exception]]) -> None:
        self.requests: list[Request] = []
        self._script = {
            agent: deque([replies] if isinstance(replies, Reply | str) else replies)
            for agent, replies in script.items()
        }

    async def respond(self, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        self.requests.append(request)
        agent = request.agent
        if agent not in self._script:
            raise ModelError(
                f"The script has no replies for {agent!r}. {suggest(agent, self._script)}"
            )
        if not self._script[agent]:
            calls = sum(earlier.agent == agent for earlier in self.requests)
            raise ModelError(f"The script for {agent!r} ran out at its call {calls}. Add a reply.")
        reply = self._script[agent].popleft()
        if isinstance(reply, Exception):
            raise reply
        return Reply(reply) if isinstance(reply, str) else reply

    def assert_finished(self) -> None:
        """Raise `AssertionError` if any reply is left over."""
        left = [f"{len(rest)} for {agent!r}" for agent, rest in self._script.items() if rest]
        if left:
            raise AssertionError(f"The script has replies left over: {', '.join(left)}.")

    def __enter__(self) -> "ScriptedModel":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self.assert_finished()
