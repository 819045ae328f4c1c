"""Choices that come up inside one `decide`, which is run again for each way of making them."""

from collections.abc import Iterator

Tape = tuple[int, ...]


class Choices:
    def __init__(self) -> None:
        self.start(())

    def start(self, tape: Tape) -> None:
        """Begin a run that follows `tape`, and after that takes the first of every choice."""
        self._tape = tape
        self._widths: list[int] = []
        self.tests: list[bool] = []
        self.struck: set[str] = set()
        self.guesses = 0  # choices that a replay cannot bring about at will
        self.questions = 0  # put to patterns

    def test(self) -> bool:
        self.tests.append(bool(self._choose(2)))
        return self.tests[-1]

    def guess(self, width: int) -> int:
        chosen = self._choose(width)
        self.guesses += chosen > 0
        return chosen

    def others(self) -> Iterator[Tape]:
        """The tapes that part from this run where its own tape had ended."""
        for index in range(len(self._tape), len(self._widths)):
            before = self._tape + (0,) * (index - len(self._tape))
            yield from ((*before, other) for other in range(1, self._widths[index]))

    def _choose(self, width: int) -> int:
        index = len(self._widths)
        self._widths.append(width)
        return self._tape[index] if index < len(self._tape) else 0
