import pytest

from batonpass.evals import Difference
from batonpass.evals.statistics import paired_bootstrap, pass_hat_k


@pytest.mark.parametrize(
    ("k", "worked"),
    [(1, (1 + 3 / 4 + 2 / 4) / 4), (2, (1 + 3 / 6 + 1 / 6) / 4), (3, (1 + 1 / 4) / 4), (4, 1 / 4)],
)
def test_pass_hat_k_equals_worked_values(k, worked):
    assert pass_hat_k([4, 3, 2, 0], repeats=4, k=k) == pytest.approx(worked)


@pytest.mark.parametrize("seed", range(5))
def test_interval_equals_the_binomial_quantiles(seed):
    # Losing 5 cases of 10, a resample loses Binomial(10, 1/2) of them. At most 1 has the chance
    # 11/1024 and at most 2 has 56/1024, so the 2.5% point is 2; by symmetry the other is 8.
    assert paired_bootstrap([1, 0] * 5, [1] * 10, seed) == Difference(-0.5, -0.8, -0.2)


def test_interval_nears_the_normal_one_on_many_cases():
    # Gaps of +1 (30), -1 (10) and 0 (160): mean 0.1, variance 0.19, so 0.1 ± 1.96 * √(0.19/200).
    gap = paired_bootstrap([1] * 30 + [0] * 170, [0] * 30 + [1] * 10 + [0] * 160, seed=0)
    assert (gap.mean, gap.low, gap.high) == pytest.approx((0.1, 0.0396, 0.1604), abs=0.006)


def test_pairing_cancels_what_makes_a_case_hard_for_both():
    assert paired_bootstrap([3, 103, 53], [1, 101, 51], seed=0) == Difference(2, 2, 2)


def test_the_seed_decides_the_interval():
    ours, theirs = [n**0.5 for n in range(20)], [0] * 20
    assert paired_bootstrap(ours, theirs, 1) == paired_bootstrap(ours, theirs, 1)
    assert paired_bootstrap(ours, theirs, 1) != paired_bootstrap(ours, theirs, 2)
