"""The one loop: decide, append, apply, perform the effects, and feed their results back."""

import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

import anyio
from anyio.abc import TaskGroup

from batonpass.core import effects as fx
from batonpass.core import events as ev
from batonpass.core.bounds import seconds_left
from batonpass.core.commands import Command
from batonpass.core.decide import decide
from batonpass.core.draft import UNKNOWN
from batonpass.core.state import pending
from batonpass.core.tools import ToolContext
from batonpass.runtime.hooks import resolved
from batonpass.runtime.model_call import call_model
from batonpass.runtime.scene import Scene, logger
from batonpass.runtime.tool_call import call_tool
from batonpass.stores.protocol import Lease

# The event loop's clock and the log's differ a little; a deadline must have passed on both.
CLOCK_MARGIN = 0.002


class Turn:
    def __init__(self, scene: Scene, lease: Lease) -> None:
        self._scene = scene
        self._lease = lease
        self._running: set[fx.Effect] = set()
        self._tasks: TaskGroup | None = None

    async def play(self, command: Command, message_id: str | None) -> None:
        """Run until nothing is due. Cancelling this leaves the turn open, for `commit` to close."""
        conversation = self._scene.conversation
        backend = anyio.lowlevel.current_token().backend_class
        try:
            async with AsyncExitStack() as stack:
                await self.commit(command, message_id)
                while effects := pending(conversation.state):
                    await backend.checkpoint_if_cancelled()
                    await self.commit(await self._next_report(effects, stack))
        except BaseExceptionGroup as group:
            error = sole(group)
            raise error from error.__cause__

    async def commit(self, input: Command | fx.Report, message_id: str | None = None) -> None:
        scene, conversation = self._scene, self._scene.conversation
        decision = decide(scene.setup.team, conversation.state, input, time.time(), message_id)
        await self._lease.append(decision.events)
        conversation.extend(decision.events, decision.state)
        if decision.cause:
            logger.error("A pattern raised.", exc_info=decision.cause)
            scene.cause = decision.cause
        hooks = scene.setup.hooks
        if scene.publish or hooks.on_event or hooks.after_transfer:
            await self._announce(decision.events)

    async def _next_report(self, effects: list[fx.Effect], stack: AsyncExitStack) -> fx.Report:
        """Start what is newly due, and wait for the first result."""
        if len(effects) == 1 and not self._running:
            # A task would cost more than the rest of the step together.
            return await self._perform(effects[0])
        if self._tasks is None:
            send, receive = anyio.create_memory_object_stream[tuple[fx.Effect, fx.Report]](math.inf)
            self._send, self._receive = stack.enter_context(send), stack.enter_context(receive)
            self._tasks = await stack.enter_async_context(anyio.create_task_group())
        for effect in effects:
            if effect not in self._running:
                self._running.add(effect)
                self._tasks.start_soon(self._perform_and_send, effect)
        effect, report = await self._receive.receive()
        self._running.remove(effect)
        return report

    async def _perform_and_send(self, effect: fx.Effect) -> None:
        self._send.send_nowait((effect, await self._perform(effect)))

    async def _perform(self, effect: fx.Effect) -> fx.Report:
        scene, state = self._scene, self._scene.conversation.state
        frame = state.frames[effect.frame]
        work = (
            call_tool(scene, frame, frame.calls[effect.call].call)
            if effect.call
            else call_model(scene, frame)
        )
        left = seconds_left(scene.setup.team, state, frame)
        if left is None:
            return await work
        with anyio.move_on_after(state.at + left + CLOCK_MARGIN - time.time()):
            return await work
        if effect.call:
            return fx.ToolReturned(frame.id, effect.call, "unknown", UNKNOWN)
        return fx.ModelErred(frame.id, {}, "the limit on seconds was reached", "stopped")

    async def _announce(self, events: list[ev.Event]) -> None:
        scene, hooks = self._scene, self._scene.setup.hooks
        if scene.publish:
            relay(events, scene.publish, scene.streamed)
        for event in events:
            for hook in hooks.on_event + hooks.after_transfer * (event.type == "transferred"):
                context = ToolContext(scene.deps, scene.conversation.id, event.agent)
                try:
                    await resolved(hook(context, event))
                except Exception:
                    logger.exception("A hook raised on event %d.", event.seq)
        if scene.publish:
            await anyio.lowlevel.cancel_shielded_checkpoint()


def relay(events: list[ev.Event], publish: Callable[[ev.Event], None], streamed: str = "") -> None:
    """Pass stored events to a stream. A reply that was not `streamed` goes out as text first."""
    # The closing of a crashed turn is stored with the next one, but is no part of it.
    for event in (event for event in events if event.turn == events[-1].turn):
        if event.type == "replied" and event.text.strip() not in streamed:
            same = event.model_dump(include={"turn", "agent", "frame", "at", "text"})
            publish(ev.TextDelta(**same, seq=event.seq - 1, to_user=True))
        publish(event)


def sole(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """A task group's only error as itself, so that callers can catch it by type."""
    return group.exceptions[0] if len(group.exceptions) == 1 else group
