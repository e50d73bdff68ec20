import numpy as np
import pytest
from scipy import stats

from tta4sr.core.accuracy import per_request
from tta4sr.evaluation.metrics import Difference, Gain
from tta4sr.inference.candidates import miss_rank


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("recall_at_5", [2 / 3, 0, 0]),
        ("recall_at_50", [1, 1, 0]),
        ("hit_at_5", [1, 0, 0]),
        ("mrr_at_5", [1 / 2, 0, 0]),
        ("mrr", [1 / 2, 1 / 40, 0]),
    ],
)
def test_a_baskets_metrics(metric, expected):
    ranks, sizes = np.array([4, 2, 9, 40, miss_rank(50)]), np.array([3, 1, 1])
    assert per_request(ranks, metric, sizes) == pytest.approx(expected)


def test_the_p_value_is_that_of_a_paired_t_test_over_users():
    after, before = np.random.default_rng(0).random((2, 40))
    expected = stats.ttest_rel(after, before).pvalue
    assert Difference.of(after, before).p_value == pytest.approx(expected)
    thrice = after.repeat(3), before.repeat(3), np.arange(40).repeat(3)
    assert Difference.of(*thrice).p_value == pytest.approx(expected)
    assert Difference.of(after, after).p_value == 1


def test_a_gain_over_almost_nothing_has_no_percentage():
    assert str(Gain(0.05, 0, 0.1, 0.1)) == "+0.0500 (+50.0%)"
    assert str(Gain(0.05, 0, 0.1, 0.0001)) == "+0.0500"
