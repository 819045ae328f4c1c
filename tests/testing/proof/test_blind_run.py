import gc
from contextlib import suppress

from batonpass.testing.proof.blind_run import is_blind


class Litter:
    """Garbage whose finalizer raises and catches, as that of a closed socket may."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        with suppress(OSError):
            raise OSError


def test_a_finalizer_of_other_code_is_not_taken_for_a_patterns_own_work():
    gc.collect()  # So that the litter is still young when the pattern lets go of it.
    litter = [Litter()]

    def pattern():
        litter.clear()
        # One instruction makes them all, so the collector runs here and not inside the tracer.
        return list(map(set, [()] * 2 * gc.get_threshold()[0]))

    assert is_blind(lambda: pattern(), lambda: pattern())
    assert gc.isenabled()
