"""What the user's code knows of the turn, and how it writes data and reports progress."""

import hashlib
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from batonpass.core.errors import DataError
from batonpass.core.log.records import Attachment
from batonpass.core.log.writes import Write
from batonpass.core.team.data_view import DataView
from batonpass.core.team.outcome import Outcome
from batonpass.core.text import MAX_ATTACHMENTS, clean

Deps = TypeVar("Deps", covariant=True)
Data = TypeVar("Data", covariant=True, default=Any)


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[Deps, Data]):
    """What a tool, a step, a hook or an instructions function knows. No model sees it.

    Annotate it as `ToolContext[MyDeps]`, or as `ToolContext[MyDeps, MyData]`.
    """

    deps: Deps
    """What was passed as `deps=`, or what the runner's `deps_factory` gave."""
    conversation: str = ""
    """The conversation's id."""
    agent: str = ""
    """The agent or step that is at work."""
    task: str | None = None
    """The task that it was given, if any."""
    _call: str = field(default="", repr=False)
    _: KW_ONLY
    user: str | None = field(default=None, repr=False)
    """The user to whom the conversation is bound, if it was begun with `user=`."""
    user_text: str = field(default="", repr=False)
    """The user's latest message."""
    previous: Outcome | None = field(default=None, repr=False)
    """The outcome that the member before handed on, in a workflow."""
    attachments: tuple[Attachment, ...] = field(default=(), repr=False)
    """The images and files of the user's latest message."""
    job: str | None = field(default=None, repr=False)
    """In a background tool, the id of the job that it starts."""
    _for_reply: list[Attachment] | None = field(default=None, repr=False, compare=False)
    _call_id: str = field(default="", repr=False, compare=False)
    _turn: int = field(default=0, repr=False, compare=False)
    _memo: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    _answered: bool = field(default=False, repr=False, compare=False)
    # These are a `DataView` and two functions. Pydantic reads the hints when a tool's argument
    # wrongly holds a context, and their true types would hide our own error about that.
    _data: Any = field(default=None, repr=False, compare=False)
    _progress: Any = field(default=None, repr=False, compare=False)
    _last_success: Any = field(default=None, repr=False, compare=False)

    @property
    def idempotency_key(self) -> str:
        """Unique to this tool call, and the same whenever an idempotent one is done again."""
        return hashlib.sha256(f"{self.conversation}\n{self._call}".encode()).hexdigest()[:32]

    @property
    def data(self) -> Data:
        """The conversation's data as it was when this call began, with this call's own writes.

        It is a copy. Changing it in place fails the call, unless the field then goes to `set`.
        """
        value: Data = self._view().value
        return value

    def set(self, /, **fields: Any) -> None:
        """Replace fields of the data. They are stored together with the call's result.

        Raises `ValueError` if a value does not fit the model, and outside a tool, a step or a
        `before_transfer` hook. If this call read a field that another has since written, setting
        it ends this call `unknown`.
        """
        self._view().write("set", fields)

    def add(self, /, **fields: Any) -> None:
        """Like `set`, but add to a number, extend a list or merge into a dict.

        Calls that run at once therefore lose none of one another's writes.
        """
        self._view().write("add", fields)

    def attach(self, file: Attachment) -> None:
        """Add `file` to the next reply to this message, if this tool or step succeeds."""
        if not isinstance(file, Attachment):
            raise TypeError(f"attach takes an Attachment, not {type(file).__name__}.")
        if self._for_reply is None:
            raise ValueError("A file can be attached only while a tool or a step runs.")
        if sum(len(each.url) for each in (*self._for_reply, file)) > MAX_ATTACHMENTS:
            raise ValueError(f"The attachments are over {MAX_ATTACHMENTS:,} bytes as data URLs.")
        if any(clean(part) != part for part in (file.url, file.media_type, file.name)):
            raise ValueError("The file's name, type or URL is not valid Unicode.")
        self._for_reply.append(file)

    def progress(self, value: object) -> None:
        """Send `value`, as JSON, to the turn's stream in a `ToolProgress`. It is never stored."""
        if self._progress:
            self._progress(value)

    def _view(self) -> DataView:
        if self._data is None:
            raise DataError("This runner has no data. Pass Runner(team, data=YourModel).")
        view: DataView = self._data
        return view


def call_id_of(ctx: ToolContext[Any]) -> str:
    return ctx._call_id


def attached_by(ctx: ToolContext[Any]) -> tuple[Attachment, ...]:
    return tuple(ctx._for_reply or ())


def memo_of(ctx: ToolContext[Any]) -> dict[str, Any]:
    """What a step has kept, as JSON. A change is stored with the call's result, even a failure."""
    return ctx._memo


def is_answered(ctx: ToolContext[Any]) -> bool:
    """Whether `ctx.user_text` is the answer to a question that the step asked in this visit."""
    return ctx._answered


def take_changes(ctx: ToolContext[Any]) -> tuple[tuple[Write, ...], dict[str, Any]]:
    """What was written through `ctx`, and what that was built on. A later write raises."""
    if ctx._data is None:
        return (), {}
    ctx._data.writable = False
    return tuple(ctx._data.changes), ctx._data.built_on


def has_read_data(ctx: ToolContext[Any]) -> bool:
    return ctx._data is not None and bool(ctx._data.was_read)


def withhold_data(ctx: ToolContext[Any], why: str | None) -> None:
    """With a reason, reading `ctx.data` raises."""
    if ctx._data is not None:
        ctx._data.withheld = why


def check_data_unchanged(ctx: ToolContext[Any]) -> None:
    """Raise `DataError` if `ctx.data` was changed in place, since that change would be lost."""
    if ctx._data is not None:
        ctx._data.check_unchanged()
