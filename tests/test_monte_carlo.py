"""The analytic variance against refits on fresh noise."""

import numpy as np
import pytest
from architectures import linear

import uqcompare as uq


@pytest.mark.parametrize("prior", [0.0, 300.0])
def test_refits_of_a_linear_model_spread_as_theory_says(prior):
    X = np.random.default_rng(0).normal(size=(30, 2))
    check = uq.monte_carlo_check(linear([1.0, 2.0]), X, 0.1, refits=4000, prior_precision=prior)
    assert check.ratio == pytest.approx(1, abs=4 / np.sqrt(2 * 4000))
    assert uq.cramer_rao_bound(linear([1.0, 2.0]), X, 0.1) == pytest.approx(
        0.1 * np.linalg.inv(X.T @ X)
    )


def test_the_tyre_experiment():
    slip, friction = uq.datasets.tyre(noise_variance=0)
    reference = uq.fit_least_squares(uq.MLP((2,), "sigmoid"), slip, friction)
    check = uq.monte_carlo_check(reference, slip, 0.01, refits=2000, truth=friction)
    assert check.ratio == pytest.approx(1, abs=0.1)
    assert check.estimation_error == pytest.approx(0.01 * 7 / 200, rel=0.1)
    assert check.model_error < check.estimation_error / 10
    oversized = uq.fit_least_squares(uq.MLP((3,), "sigmoid"), slip, friction)
    check = uq.monte_carlo_check(oversized, slip, 0.01, [[0.3], [0.8]], refits=500)
    assert check.uninformed.tolist() == (check.ratio < 0.5).tolist() == [False, True]
