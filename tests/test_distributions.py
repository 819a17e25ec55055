import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import uqcompare as uq
from uqcompare.distributions import Recalibrated

LEVELS = [0.05, 0.3, 0.5, 0.9]


def example(kind, rng, rows=4):
    def normal():
        return uq.Normal(rng.normal(size=rows), rng.uniform(0.3, 2, rows))

    if kind == "normal":
        return normal()
    if kind == "mixture":
        return uq.Mixture([normal() for _ in range(3)])
    if kind == "quantiles":
        return uq.Quantiles(LEVELS, rng.uniform(0.3, 2, (rows, 4)).cumsum(axis=1))
    return Recalibrated(normal(), uq.Quantiles(LEVELS, [[-2.5, -0.4, 0.1, 1.0]]))


KINDS = ["normal", "mixture", "quantiles", "recalibrated"]


@pytest.mark.parametrize("kind", KINDS)
def test_density_cdf_moments_and_crps_agree_with_quadrature(kind):
    p = example(kind, np.random.default_rng(1))[0]
    grid = np.linspace(-30, 40, 140_001)
    many = p[np.zeros(len(grid), int)]
    density, cdf = np.exp(many.log_prob(grid)), many.cdf(grid)
    close = {"abs": 5e-3}
    assert integrate.cumulative_trapezoid(density, grid) == pytest.approx(cdf[1:], **close)
    assert np.trapezoid(grid * density, grid) == pytest.approx(p.mean[0], **close)
    assert np.trapezoid((grid - p.mean) ** 2 * density, grid) == pytest.approx(
        p.variance[0], rel=5e-3
    )
    for y in (-3.0, 0.7, 6.0):
        crps = np.trapezoid((cdf - (grid >= y)) ** 2, grid)
        assert uq.metrics.crps([y], p) == pytest.approx(crps, **close)


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 1000), level=st.floats(1e-9, 1 - 1e-9))
def test_quantile_inverts_cdf(kind, seed, level):
    p = example(kind, np.random.default_rng(seed))
    assert p.cdf(p.quantile(level)) == pytest.approx(level, rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_the_cdf_and_rescaling_moves_everything(kind):
    p = example(kind, np.random.default_rng(2))
    draws = p.sample(2000, random_state=0)
    assert stats.kstest(p[np.zeros(2000, int)].cdf(draws[:, 0]), "uniform").pvalue > 0.01
    moved = p.affine(3.0, 5.0)
    assert moved.quantile(0.2) == pytest.approx(3 * p.quantile(0.2) + 5)
    assert moved.log_prob(3 * draws[0] + 5) == pytest.approx(p.log_prob(draws[0]) - np.log(3))


def test_mixture_worked_values():
    p = uq.Mixture([uq.Normal([0.0], 2.0), uq.Normal([2.0], 4.0)])
    assert (p.aleatoric_variance, p.epistemic_variance) == (10, 1)
    assert uq.metrics.nll([1], p) == pytest.approx(1.992531, abs=1e-6)


def test_members_own_epistemic_variance_adds_to_their_spread():
    p = uq.Mixture(
        [uq.Normal.from_parts([0.0], 1.0, [2.0]), uq.Normal.from_parts([2.0], 3.0, [4.0])]
    )
    assert (p.aleatoric_variance, p.epistemic_variance) == (2, 1 + 3)
    assert p.mean_interval(0.95)[1] == pytest.approx(1 + 1.959964 * 2)


def test_far_apart_members_have_exact_quantiles():
    p = uq.Mixture([uq.Normal([-1e3], 1e-3), uq.Normal([1e3], 1.0)])
    assert p.quantile(0.25) == pytest.approx(-1e3, abs=1e-8)
    assert p.quantile(0.75) == pytest.approx(1e3, abs=1e-8)


def test_quantiles_never_cross_and_keep_nll_finite():
    assert np.ravel(uq.Quantiles([0.05, 0.5, 0.95], [[3, 2, 1]]).interval(0.9)) == pytest.approx(
        [1, 3]
    )
    tied = uq.Quantiles([0.05, 0.5, 0.95], [[1, 1, 1], [0, 0, 0]])
    assert np.isfinite(tied.log_prob([5, 5])).all()
    assert tied.epistemic_variance is None


def test_joint_density_and_samples_use_the_covariance():
    epistemic = np.array([[[2.0, 1.5], [1.5, 2.0]]])
    p = uq.Normal.from_parts([[1.0, 2.0]], [[0.5, 0.1]], epistemic)
    total = epistemic[0] + np.diag([0.5, 0.1])
    assert p.log_prob([[0, 3]]) == pytest.approx(
        stats.multivariate_normal([1, 2], total).logpdf([0, 3])
    )
    both = uq.Mixture([p, p.affine(np.array([2.0, 1.0]), 1.0)])
    assert np.cov(both.sample(40_000, 0)[:, 0].T) == pytest.approx(both.covariance[0], rel=0.05)


def test_entropy_splits_into_noise_and_disagreement():
    assert uq.Categorical([[0.25, 0.75, 0]]).entropy == pytest.approx(0.562335, abs=1e-6)
    p = uq.Categorical.from_logits(np.log([[[0.9, 0.1]], [[0.1, 0.9]]]))
    assert p.aleatoric_entropy == pytest.approx(stats.entropy([0.9, 0.1]))
    assert p.mutual_information == pytest.approx(np.log(2) - stats.entropy([0.9, 0.1]))
    assert uq.Categorical.from_logits([[1.0, 2.0]]).mutual_information is None


def test_extreme_logits_keep_their_log_probability():
    assert uq.Categorical.from_logits([[0.0, 2000.0]]).log_prob([0]) == pytest.approx(-2000)


def test_class_samples_have_the_right_frequencies():
    draws = uq.Categorical([[0.2, 0.0, 0.8]], ["a", "b", "c"]).sample(5000, 0)
    assert set(draws.ravel()) == {"a", "c"}
    assert (draws == "a").mean() == pytest.approx(0.2, abs=0.02)
