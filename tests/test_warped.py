"""Warped and coupled predictions, and the events that they are scored on, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import uqcompare as uq
from uqcompare.distributions import Coupled, Support, Warped
from uqcompare.distributions.warped import Warp
from uqcompare.likelihoods.warping import Warping

KNOTS = np.linspace(-9, 9, 4000)[None]


def support(low=-np.inf, high=np.inf, whole=False):
    return Support(np.array(low), np.array(high), np.array(whole))


def test_worked_values_of_the_events():
    whole, zeros = support(whole=True), support(0)
    assert -whole.log_prob(uq.Normal([3, 3], [0.1, 1]), np.array([3.0, 3.0])) == pytest.approx(
        [5.733e-7, 0.959916], rel=1e-3
    )
    p, y = uq.Normal([1, 1], 2), np.array([0.0, 2.0])
    assert -zeros.log_prob(p, y) == pytest.approx([1.175912, -stats.norm(1, 2).logpdf(2)])


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([0.5, 3.2, 40], (0, np.inf, False)),
        ([-1.5, 3, 4], (-np.inf, np.inf, False)),
        ([-3, -8, -1], (-np.inf, 0, True)),
        ([1] * 20 + [2, 3, 4] * 50 + [5] * 30, (1, 5, True)),
        ([0.2, 0.7, 0.9], (0, 1, False)),
        ([*[99.5] * 10, 40, 60, 70], (0, 99.5, False)),
    ],
)
def test_the_support_is_read_from_the_values(y, expected):
    found = Support.of(np.array(y, float))
    assert (found.low, found.high, found.whole) == expected


def test_an_exponential_warp_gives_the_log_normal():
    mean, std = np.array([-1.0, 0, 1]), np.array([0.01, 0.4, 0.8])
    p, peer = (
        Warped(uq.Normal(mean, std), Warp(KNOTS, np.exp(KNOTS), support(0))),
        stats.lognorm(std, scale=np.exp(mean)),
    )
    y = peer.ppf([0.1, 0.5, 0.97])
    assert p.log_prob(y) == pytest.approx(peer.logpdf(y), abs=0.003)
    assert p.quantile(0.9) == pytest.approx(peer.ppf(0.9), rel=1e-4)
    assert p.mean == pytest.approx(peer.mean(), rel=0.002) and p.std == pytest.approx(
        peer.std(), rel=0.01
    )
    z = (np.log(y) - mean) / std
    crps = y * (2 * stats.norm.cdf(z) - 1) - 2 * peer.mean() * (
        stats.norm.cdf(z - std) + stats.norm.cdf(std / 2**0.5) - 1
    )
    assert uq.metrics.per_row.crps(y, p) == pytest.approx(crps, rel=0.005)


@given(st.floats(-3, 12), st.floats(0.1, 4), st.floats(0, 6), st.booleans(), st.booleans())
def test_bounded_and_whole_predictions_agree_with_their_own_draws(mean, std, gap, whole, capped):
    latent = uq.Mixture([uq.Normal([mean], std), uq.Normal([mean + gap], std / 3)])
    p = Warped(latent, Warp(KNOTS, KNOTS, support(0, 10 if capped else np.inf, whole)))
    draws = np.sort(
        p.warp.to_values(
            stats.norm([mean, mean + gap], [std, std / 3]).ppf(
                (np.arange(20_000)[:, None] + 0.5) / 20_000
            )
        ).ravel()
    )
    close = {"rel": 0.015, "abs": 0.002}
    assert (p.mean[0], p.variance[0]) == pytest.approx((draws.mean(), draws.var()), **close)
    assert p.cdf(3.0) == pytest.approx((draws <= 3).mean(), abs=1e-3)
    apart = 2 * np.mean(draws * np.linspace(-1, 1, len(draws)))
    assert uq.metrics.crps([2.0], p) == pytest.approx(np.abs(draws - 2).mean() - apart / 2, **close)
    if whole:
        assert np.exp(
            [p.log_prob([k]) for k in range(11 if capped else 60)]
        ).sum() == pytest.approx(1, abs=1e-5)
    assert (
        p.support.log_prob(p, np.array([0.0])) == pytest.approx(p.log_prob([0.0]))
        or p.cdf(0) < 1e-200
    )


def test_the_epistemic_part_is_that_of_the_mean():
    warp = Warp(KNOTS, np.exp(KNOTS), support(0))
    members = Warped(uq.Mixture([uq.Normal([0.0], 0.5), uq.Normal([1.0], 0.5)]), warp)
    assert members.epistemic_variance == pytest.approx(np.var(np.exp([0.125, 1.125])), rel=0.01)
    own = Warped(uq.Normal.from_parts([0.0], 0.25, [0.01]), warp)
    assert own.epistemic_variance == pytest.approx(
        np.exp(0.25) * stats.lognorm(0.1).var(), rel=0.02
    )


@given(st.integers(0, 50), st.sampled_from([1e-6, 1, 1e9]), st.sampled_from([1, -1]))
def test_a_fitted_warp_makes_a_log_normal_normal_and_can_be_undone(seed, scale, sign):
    y = sign * scale * np.random.default_rng(seed).lognormal(0, 1, 500)
    target = Warping.fit(y, np.ones(500))
    latent = target.encode(y)[:, 0].astype(float)
    assert abs(stats.skew(latent)) < 0.5 and latent.std() == pytest.approx(1, abs=0.01)
    assert target.warp.to_values(latent) == pytest.approx(y, rel=1e-4)


def test_coupled_normals_are_the_multivariate_normal():
    model, correlation = np.array([[[0.5, -0.2], [-0.2, 0.3]]]), np.array([[1, 0.9], [0.9, 1]])
    p = Coupled(uq.Normal.from_parts([[1.0, 2.0]], [[1.0, 4.0]], model), correlation)
    expected = np.sqrt([[1.25], [4.15]]) * correlation * np.sqrt([1.25, 4.15]) + model[0] / 2
    assert p.covariance[0] == pytest.approx(expected)
    assert p.log_prob([[0.0, 3.0]]) == pytest.approx(
        stats.multivariate_normal([1, 2], expected).logpdf([0, 3])
    )
    assert np.cov(p.sample(5000, 0)[:, 0].T) == pytest.approx(expected, rel=0.07)
