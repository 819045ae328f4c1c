"""Sets the garbage collector for a process that is ours. The library leaves it alone."""

import gc


def tune_collector() -> None:
    """By default it takes half the CPU of a process that holds thousands of turns at once."""
    gc.freeze()
    gc.set_threshold(50_000)
