import numpy as np
import pytest

from jmstats.numerics.arrays import Timeline, weighted_quantile
from jmstats.numerics.quadrature import TimeRule, product_rule, sparse_rule


@pytest.mark.parametrize(
    "rule", [product_rule((5, 3, 4, 3)), sparse_rule((4, 2, 2, 2)), sparse_rule((6, 3, *[2] * 10))]
)
def test_normal_moments_to_degree_five(rule):
    direction = np.random.default_rng(0).normal(size=len(rule.nodes))
    z = direction @ rule.nodes / np.linalg.norm(direction)
    np.testing.assert_allclose([rule.weights @ z**k for k in range(6)], [1, 0, 1, 0, 3, 0], atol=1e-11)


def test_time_rules_respect_breaks_and_tame_a_pole():
    rule = TimeRule(12, 6.0, np.array([1.0]), Timeline.of(np.array([0, 2]), np.array([2.0, 0.5])))
    stretch, t, w = rule.nodes(np.array([0, 1, 2, 2]), np.array([0, 0, 0.25, 3]), np.array([4.0, 4, 1, 3]))
    steps = 1 + (t > 1) + (t > 2) * (stretch == 0) + (t > 0.5) * (stretch == 2)
    expected = [1 + 2 * (2**0.5 - 1) + 3 * (2 - 2**0.5), 3, 0.5**0.5 - 0.5 + 2 * (1 - 0.5**0.5), 0]
    np.testing.assert_allclose(np.bincount(stretch, w * steps * 0.5 / np.sqrt(t), 4), expected)


def test_weighted_quantiles_are_those_of_repeats():
    rng = np.random.default_rng(0)
    values, weights, levels = rng.normal(size=30), rng.integers(0, 4, 30), np.linspace(0, 1, 11)
    np.testing.assert_allclose(
        weighted_quantile(values, weights, levels), np.quantile(np.repeat(values, weights), levels)
    )
