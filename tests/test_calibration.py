import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.isotonic import IsotonicRegression

import uqcompare as uq
from uqcompare import metrics as m
from uqcompare.calibration import (
    Conformal,
    Isotonic,
    Netcal,
    TemperatureScaling,
    VarianceScaling,
    cross_fit,
)


def overconfident(rows=2000, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=(rows, classes))
    return uq.Categorical.from_logits(3 * logits), uq.Categorical.from_logits(logits).sample(
        1, rng
    )[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("margin", [0.2, 10, 1e4])
def test_temperature_closed_form(margin, dtype):
    p = uq.Categorical.from_logits(np.array([[margin, 0]] * 4, dtype))
    scaler = TemperatureScaling().fit(p, [0, 0, 0, 1])
    assert scaler.temperature_ == pytest.approx(margin / np.log(3), rel=1e-6)
    assert scaler.transform(p).probs[0] == pytest.approx([0.75, 0.25])
    assert not scaler.at_bound_


@pytest.mark.parametrize("members", [1, 3])
def test_temperature_minimises_the_nll(members):
    p, y = overconfident(5000)
    logits = p.member_logits + np.random.default_rng(1).normal(size=(members, 5000, 3))

    def nll(temperature):
        return -np.log(
            special.softmax(logits / temperature, axis=-1).mean(axis=0)[range(5000), y]
        ).mean()

    best = optimize.minimize_scalar(nll, bounds=(0.5, 10), options={"xatol": 1e-8}).x
    found = TemperatureScaling().fit(uq.Categorical.from_logits(logits), y).temperature_
    assert found == pytest.approx(best, rel=1e-5)


def test_temperature_reports_a_bound_and_stays_safe():
    with pytest.warns(uq.UncertaintyWarning, match="no row is wrong"):
        scaler = TemperatureScaling().fit([0.7] * 8, [1] * 8)
    assert scaler.at_bound_
    assert scaler.transform([0.7]).probs[0, 1] == pytest.approx(0.9)
    with pytest.warns(uq.UncertaintyWarning, match="do not predict"):
        assert TemperatureScaling().fit([0.9] * 8, [0] * 8).temperature_ == pytest.approx(
            1e6, rel=0.01
        )


def test_temperature_copes_with_zeros_and_flat_rows():
    assert 1 < TemperatureScaling().fit([1.0, 1.0, 1.0, 0.0], [1, 1, 0, 0]).temperature_ < 1e3
    assert TemperatureScaling().fit([0.5, 0.5], [0, 1]).temperature_ == 1


def test_isotonic_worked_value_stays_off_the_ends():
    scores = [0.1, 0.2, 0.3, 0.4]
    p = Isotonic().fit(scores, [0, 1, 0, 1]).transform(scores)
    assert p.probs[:, 1] == pytest.approx([0, 0.5, 0.5, 1], abs=1e-4)
    assert np.isfinite(m.nll([1, 1, 0, 0], p))


def test_isotonic_equals_scikit_learns():
    p, y = overconfident(500, 2)
    scores, new = p.probs[:, 1].round(2), np.linspace(0, 1, 77)
    expected = IsotonicRegression(out_of_bounds="clip").fit(scores, y).predict(new)
    assert Isotonic().fit(scores, y).transform(new).probs[:, 1] == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "calibrator",
    [TemperatureScaling(), Isotonic(), *map(Netcal, ["beta", "histogram", "bbq", "enir"])],
    ids=repr,
)
def test_class_calibrators_mend_overconfidence(calibrator, classes, capsys):
    p, y = overconfident(3000, classes)
    mended = calibrator.fit(p[:600], y[:600]).transform(p[600:])
    assert m.ece(y[600:], mended) < 0.6 * m.ece(y[600:], p[600:])
    assert np.isfinite(m.nll(y[600:], mended))
    assert calibrator.transform(p[600]).probs[0] == pytest.approx(mended.probs[0])
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("shape", [(4000,), (4000, 2)])
def test_isotonic_mends_skewed_noise(shape):
    y, p = np.random.default_rng(0).exponential(2, shape), uq.Normal(np.zeros(shape), 1)
    mended = Isotonic().fit(p[:2000], y[:2000]).transform(p[2000:])
    assert m.calibration_error(y[2000:], mended) < 0.02
    assert m.nll(y[2000:], mended) / y[0].size == pytest.approx(
        stats.expon(scale=2).entropy(), abs=0.06
    )
    assert mended.mean == pytest.approx(2, abs=0.15)


def test_variance_scaling_finds_each_outputs_factor():
    y = np.random.default_rng(0).normal(size=(500, 2)) * [2, 0.5]
    p = uq.Normal.from_parts(np.zeros((500, 2)), 0.75, np.full((500, 2), 0.25))
    for same in (p, uq.Mixture([p, p])):
        scaler = VarianceScaling().fit(same, y)
        assert scaler.scale_ == pytest.approx(np.sqrt((y**2).mean(axis=0)), rel=1e-6)
        assert scaler.transform(same).epistemic_variance[0] == pytest.approx(
            0.25 * scaler.scale_**2
        )


@pytest.mark.parametrize("score", ["normalised", "absolute", "quantile"])
def test_conformal_bound_is_an_order_statistic(score):
    conformal = Conformal(score).fit(uq.Normal(np.zeros(19), 1), np.arange(1, 20))
    assert conformal.interval(uq.Normal([0], 1), 0.8)[1] == pytest.approx(16)
    assert conformal.transform(uq.Normal([0], 1)).interval(0.95)[1] == pytest.approx(19)
    with pytest.raises(uq.InputError, match="at least 9 rows"):
        Conformal(score).fit(uq.Normal(np.zeros(5), 1), np.arange(1, 6)).interval(
            uq.Normal([0], 1), 0.9
        )


@pytest.mark.parametrize("kind", ["normal", "quantiles", "classes"])
def test_conformal_coverage_meets_its_guarantee(kind):
    rng, covered = np.random.default_rng(0), []
    for trial in range(400):
        if kind == "classes":
            p, y = overconfident(124, seed=trial)
            covered.append(
                Conformal().fit(p[:24], y[:24]).label_sets(p[24:], 0.9)[range(100), y[24:]].mean()
            )
        else:
            y, std = rng.standard_t(2, 124), rng.uniform(0.1, 1, 124)
            p = (
                uq.Normal(np.zeros(124), std)
                if kind == "normal"
                else uq.Quantiles([0.1, 0.9], np.outer(std, [-1, 2]))
            )
            covered.append(
                m.coverage(y[24:], Conformal().fit(p[:24], y[:24]).transform(p[24:]), 0.9)
            )
    assert np.mean(covered) == pytest.approx(23 / 25, abs=3 * stats.sem(covered))


def test_cross_fitting_never_shows_a_row_its_own_label():
    p, y = overconfident(100)
    rows, before = next(cross_fit(Isotonic(), p, y))
    y[rows] = 0
    assert np.array_equal(before.probs, next(cross_fit(Isotonic(), p, y))[1].probs)


def test_misuse_is_named():
    p, y = overconfident(50)
    with pytest.raises(uq.InputError, match="not fitted"):
        TemperatureScaling().transform(p)
    with pytest.raises(uq.InputError, match="fitted on 3 classes"):
        Isotonic().fit(p, y).transform([0.5])
    with pytest.raises(uq.InputError, match="regression"):
        VarianceScaling().fit(p, y)
