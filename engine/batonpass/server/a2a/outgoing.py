"""From a task to A2A's types: whole, or as updates to what a stream has sent."""

import json
from collections.abc import Iterator

from a2a import types
from a2a.helpers import new_data_part
from a2a.types import TaskState
from google.protobuf.timestamp_pb2 import Timestamp
from pydantic_core import to_json

from batonpass.core.log.events import Event, ModelCalled, TextDelta
from batonpass.core.log.records import Attachment
from batonpass.core.log.text_files import bytes_in
from batonpass.server.a2a.tasks import Phase, Said, Task, reply_id
from batonpass.server.public import for_the_user, public_event

STATES: dict[Phase, TaskState] = {
    "running": TaskState.TASK_STATE_WORKING,
    # A sweep or a repeat can still finish it, and a task that has failed may never change.
    "crashed": TaskState.TASK_STATE_WORKING,
    "needs_operator": TaskState.TASK_STATE_WORKING,
    "needs_person": TaskState.TASK_STATE_WORKING,
    "needs_user": TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
    "rejected": TaskState.TASK_STATE_REJECTED,
}
# A data part holds each number as a double, which is exact only below this.
LARGEST_EXACT = 2**53


def whole(task: Task) -> types.Task:
    return types.Task(
        id=task.id,
        context_id=task.context,
        status=_status(task),
        artifacts=[_artifact(reply.id, reply.text) for reply in task.replies],
        history=[_message(task, said) for said in task.history],
    )


def nanoseconds(task: Task) -> int:
    """When its status was set."""
    return round(task.status.at * 1000) * 1_000_000


class Updates:
    """Tells a stream, which began with the whole task, what has changed since."""

    def __init__(self, task: Task, speakers: frozenset[str]) -> None:
        self._task = task
        self._speakers = speakers
        self._status = task.status
        self._replies = len(task.replies)
        self._model_call_seq = 0
        self._draft_id = ""
        self._draft: list[str] = []  # the pieces that were sent of a reply that is still arriving
        self._draft_seq = 0

    def after(self, event: Event | None) -> Iterator[types.StreamResponse]:
        if isinstance(event, ModelCalled):
            self._model_call_seq = event.seq
        # Text that follows no model call is a whole reply or question, which is stored next.
        elif (
            isinstance(event, TextDelta)
            and event.seq == self._model_call_seq
            and public_event(event, self._speakers)
        ):
            yield self._piece(event)
        yield from self._changes()

    def _piece(self, delta: TextDelta) -> types.StreamResponse:
        # Words from an earlier model call were not the reply, so these replace them.
        goes_on = delta.seq == self._draft_seq
        if not goes_on:
            self._draft, self._draft_id, self._draft_seq = [], reply_id(delta.turn), delta.seq
        self._draft.append(delta.text)
        return self._chunk(self._draft_id, delta.text, append=goes_on, last=False)

    def _changes(self) -> Iterator[types.StreamResponse]:
        task = self._task
        for reply in task.replies[self._replies :]:
            sent, self._draft = "".join(self._draft), []
            goes_on = bool(sent) and reply.text.startswith(sent)
            rest = reply.text[len(sent) :] if goes_on else reply.text
            yield self._chunk(reply.id, rest, append=goes_on, last=True)
        self._replies = len(task.replies)
        if self._draft and not task.is_in_a_turn:
            self._draft = []
            yield self._chunk(self._draft_id, "", append=False, last=True)
        if task.status != self._status:
            self._status = task.status
            update = types.TaskStatusUpdateEvent(
                task_id=task.id, context_id=task.context, status=_status(task)
            )
            yield types.StreamResponse(status_update=update)

    def _chunk(self, id: str, text: str, *, append: bool, last: bool) -> types.StreamResponse:
        update = types.TaskArtifactUpdateEvent(
            task_id=self._task.id,
            context_id=self._task.context,
            artifact=_artifact(id, text),
            append=append,
            last_chunk=last,
        )
        return types.StreamResponse(artifact_update=update)


def _status(task: Task) -> types.TaskStatus:
    status, message, time = task.status, None, Timestamp()
    time.FromNanoseconds(nanoseconds(task))
    if status.text:
        message = _message(task, Said(f"{status.phase}-{nanoseconds(task):x}", False, status.text))
        if status.requests:
            shown = json.loads(to_json(for_the_user(status.requests)), parse_int=_exact)
            message.parts.append(new_data_part(shown))
    return types.TaskStatus(state=STATES[status.phase], message=message, timestamp=time)


def _exact(digits: str) -> int | str:
    """Nobody should approve a number that was rounded on its way to them."""
    return int(digits) if abs(int(digits)) < LARGEST_EXACT else digits


def _artifact(id: str, text: str) -> types.Artifact:
    return types.Artifact(artifact_id=id, name="reply", parts=[types.Part(text=text)])


def _message(task: Task, said: Said) -> types.Message:
    words = [types.Part(text=said.text)] if said.text else []
    return types.Message(
        message_id=said.id,
        context_id=task.context,
        task_id=task.id,
        role=types.Role.ROLE_USER if said.by_user else types.Role.ROLE_AGENT,
        parts=[*words, *map(_file, said.files)],
    )


def _file(file: Attachment) -> types.Part:
    if file.url.startswith("data:"):
        return types.Part(raw=bytes_in(file), filename=file.name, media_type=file.media_type)
    return types.Part(url=file.url, filename=file.name, media_type=file.media_type)
