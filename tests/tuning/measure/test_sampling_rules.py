import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.core.medians import confidence_interval
from workbench.objectives.base import BY_TIME
from workbench.tuning.measure import sampling

NOISY = [90.0, 110.0] * 25
samples = st.lists(st.floats(0.1, 1e6), min_size=1, max_size=30)


@pytest.mark.parametrize(
    ("times", "leader", "is_late", "reason"),
    [
        ([130.0] * 2, 100.0, False, None),
        ([130.0] * 3, 100.0, False, "loser"),
        ([900.0, 900.0, 119.0], 100.0, False, None),  # one good sample is enough to stay in
        ([130.0] * 3, None, False, None),
        ([100.0] * 6, 100.0, False, None),
        ([100.0] * 7, 100.0, False, "stable"),
        ([100.0] * 6 + [5000.0], 100.0, False, "stable"),
        (NOISY[:49], 100.0, False, None),
        (NOISY, 100.0, False, "limit"),
        ([100.0], None, True, "limit"),
        ([], None, True, None),
    ],
)
def test_when_sampling_stops(times, leader, is_late, reason):
    def cannot_win(fastest):
        return leader is not None and not BY_TIME.could_reach(
            {"time_us": fastest}, leader, sampling.LOSER_RATIO
        )

    assert sampling.why_stop(times, cannot_win, is_late) == reason


def test_a_summary_has_the_median_and_the_interquartile_share():
    summary = sampling.summarise([1.0, 8.0, 10.0, 13.0, 900.0], "limit")
    assert (summary["time_us"], summary["spread"]) == (10, 0.5)


def test_noise_widens_a_tie():
    assert sampling.is_tie([100.0] * 9, [100.4] * 9)
    assert not sampling.is_tie([100.0] * 9, [102.0] * 9)
    assert sampling.is_tie(NOISY, [102.0] * 9)


@given(samples, samples)
def test_a_tie_is_reflexive_and_symmetric(a, b):
    assert sampling.is_tie(a, a) and sampling.is_tie(a, b) == sampling.is_tie(b, a)


def test_the_interval_covers_the_true_median_about_nineteen_times_in_twenty():
    trials = 100 * np.exp(0.02 * np.random.default_rng(0).standard_normal((500, 50)))
    covered = [abs(np.log(np.median(times) / 100)) <= confidence_interval(list(times)) for times in trials]
    assert 0.88 < np.mean(covered) < 0.98


def test_a_clock_that_reads_zero_is_stable():
    assert sampling.why_stop([0.0] * sampling.FEWEST_STABLE, lambda _: False, False) == "stable"
