"""Cases, and how loosely the names and texts that they expect are matched."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from unicodedata import normalize

from batonpass.core.errors import BatonpassError


class CaseError(BatonpassError):
    """Cases cannot be read, or a comparison cannot be run as asked."""


@dataclass(frozen=True, slots=True)
class Turn:
    """One user message, and what must come of it. `line` is its line in the file, if any.

    Args:
        input: What the user writes.
        expect_agent: An agent or a person who must be active in the turn.
        expect_text: Text that the reply must contain, in any letter case.
        expect_tool: A tool that must succeed in the turn.
    """

    input: str
    _: KW_ONLY
    expect_agent: str | None = None
    expect_text: str | None = None
    expect_tool: str | None = None
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Case:
    """One conversation, which reports call by its `name`. It passes if all its `turns` do."""

    name: str
    turns: Sequence[Turn]
    _ignored: tuple[str, ...] = field(default=(), kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.turns or not all(isinstance(turn, Turn) for turn in self.turns):
            raise CaseError(f"Case {self.name!r} needs a list of one or more Turn(...).")


def folded(text: str) -> str:
    """`text` without differences of letter case, width, apostrophe and white space."""
    plain = normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(plain.split())


def meant(name: str, known: Collection[str]) -> str:
    """The one known name that `name` spells loosely, as a spreadsheet's capital does; or `name`."""
    alike = [] if name in known else [other for other in known if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else name
