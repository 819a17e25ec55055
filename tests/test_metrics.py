from functools import partial

import numpy as np
import pandas as pd
import pytest
import scoringrules
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

import uqcompare as uq
from uqcompare import metrics as m

FOUR = [0, 0, 1, 1], [[0.9, 0.1], [0.6, 0.4], [0.8, 0.2], [0.55, 0.45]]
ERRORS, DOUBTS = [0.5, 3, 0.2, 2], [1, 2, 3, 4]

CLASS_METRICS = [
    m.nll, m.accuracy, m.brier, m.ece, m.mce, m.classwise_ece, partial(m.ece, binning="mass"),
    partial(m.avu, threshold=0.7), m.avu_auc, m.avu_threshold, m.error_auroc,
    lambda y, p: m.entropy(p),
]  # fmt: skip
NUMBER_METRICS = [
    m.nll, m.rmse, m.mae, m.crps, m.pinball, m.coverage, m.width, m.interval_score,
    m.calibration_error, m.ence,
]  # fmt: skip
RANKING_METRICS = [
    m.retention_auc, partial(m.f1_retention_auc, threshold=0.5), m.auroc, m.fpr_at_95,
    partial(m.eau, error_threshold=0.5, uncertainty_threshold=0.5), m.top_label_ece,
    m.top_label_mce,
]  # fmt: skip
FORMS = [
    lambda t: t.half(), lambda t: t.bfloat16(), lambda t: t.float().requires_grad_(),
    lambda t: t.half().numpy(), lambda t: t.float().numpy(), lambda t: t.tolist(),
    lambda t: (pd.Series if t.ndim == 1 else pd.DataFrame)(t.numpy(), index=range(len(t), 0, -1)),
]  # fmt: skip


def in_float64(values):
    return (
        values.detach().double().numpy() if torch.is_tensor(values) else np.asarray(values, float)
    )


def classifier(seed, rows=60, classes=4):
    rng = np.random.default_rng(seed)
    return rng.integers(classes, size=rows), special.softmax(
        2 * rng.normal(size=(rows, classes)), axis=1
    )


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda: m.ece([1, 1, 0], [0.92, 0.96, 1.0], bins=10), 0.293333),
        (lambda: m.ece(np.arange(80_000) % 2, np.full(80_000, 0.75, np.float16)), 0.25),
        (lambda: m.ece([1, 0], [1.0, 0.0]), 0),
        (lambda: m.ece([1, 1, 1, 1], [0.25, 0.75, 0.75, 0.25]), 0.25),
        (lambda: m.brier([1, 0], [0.8, 0.3]), 0.13),
        (lambda: m.retention_auc(ERRORS, DOUBTS), 0.67),
        (lambda: m.retention_auc([0, 0, 2, 2], [1] * 4), 0.5),
        (lambda: m.retention_auc([2, 0, 2, 0], [1] * 4), 0.5),
        (lambda: m.f1_retention_auc(ERRORS, DOUBTS, 1), 0.575),
        (lambda: m.avu(*FOUR, threshold=0.6), 0.5),
        (lambda: m.avu_counts(*FOUR, threshold=0.6), (1, 1, 1, 1)),
        (lambda: round(m.avu_threshold(*FOUR), 4), 0.5467),
        (lambda: m.avu_auc(*FOUR), 0.61875),
        (lambda: m.eau([0.1, 0.2, 1, 2], [0.1, 0.9, 0.2, 1.5], 0.5, 0.5), 0.5),
        (lambda: m.accuracy([0, 2], [[0.4, 0.4, 0.2]] * 2), 0.25),
        (lambda: m.avu_threshold([1], [0.75]), 0.562335),
        (lambda: m.ence([2, -2, 2, -2], uq.Normal([0] * 4, [1, 1, 4, 4]), bins=2), 0.75),
        (lambda: m.calibration_error([-9.0], uq.Normal([0], 1)), 0.5),
        (lambda: m.classwise_ece([0, 1], [[0.6, 0.3, 0.1]] * 2), (0.1 + 0.2 + 0.1) / 3),
        (lambda: m.top_label_ece([1, 0, 1, 1], [0.6, 0.6, 0.6, 0.9], 2, "mass"), 0.075),
    ],
)
def test_worked_values(value, expected):
    assert value() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("bins", [3, 7, 10, 15, 49, 100])
def test_a_confidence_on_an_edge_belongs_to_the_bin_below(bins):
    edges = np.arange(bins + 1) / bins
    values = np.clip(np.r_[edges, np.nextafter(edges, 2), np.nextafter(edges, -1)], 0, 1)
    expected = np.bincount(np.maximum(np.searchsorted(edges, values) - 1, 0))
    assert m.top_label_reliability(values > 0, values, bins).rows.tolist() == expected.tolist()


def test_real_networks_match_the_reference(reference_data):
    for row in pd.read_csv(reference_data / "logits/reference.csv").itertuples():
        path = reference_data / "logits" / row.file
        if path.suffix == ".csv":
            table = pd.read_csv(path)
            pair = table["true_label"] == table["pred_label"], table["confidence"]
            assert (m.top_label_ece(*pair), m.top_label_mce(*pair)) == pytest.approx(
                (row.ece15, row.mce15)
            )
        else:
            data = np.load(path)
            pair = data["labels"], uq.Categorical.from_logits(data["logits"])
            found = [metric(*pair) for metric in (m.ece, m.mce, m.nll, m.accuracy)]
            assert found == pytest.approx([row.ece15, row.mce15, row.nll, row.accuracy], rel=1e-8)


def test_class_metrics_agree_with_peers():
    from netcal.metrics import ECE, MCE

    y, p = classifier(0, 500)
    wrong, entropy = p.argmax(axis=1) != y, stats.entropy(p, axis=1).round(1)
    false, true, _ = sk.roc_curve(wrong, entropy, drop_intermediate=False)
    assert m.nll(y, p) == pytest.approx(sk.log_loss(y, p))
    assert m.brier(y, p) == pytest.approx(sk.brier_score_loss(y, p, scale_by_half=False))
    assert m.ece(y, p) == pytest.approx(ECE(15).measure(p, y))
    assert m.mce(y, p) == pytest.approx(MCE(15).measure(p, y))
    assert m.auroc(wrong, entropy) == pytest.approx(sk.roc_auc_score(wrong, entropy))
    assert m.fpr_at_95(wrong, entropy) == pytest.approx(false[true >= 0.95][0])


def test_regression_metrics_agree_with_peers():
    rng = np.random.default_rng(0)
    y, means, stds = rng.normal(size=50), rng.normal(size=(50, 3)), rng.uniform(0.5, 2, (50, 3))
    p = uq.Normal(means[:, 0], stds[:, 0])
    mixture = uq.Mixture([uq.Normal(*pair) for pair in zip(means.T, stds.T, strict=True)])
    assert m.crps(y, p) == pytest.approx(scoringrules.crps_normal(y, p.mean, p.std).mean())
    assert m.crps(y, mixture) == pytest.approx(scoringrules.crps_mixnorm(y, means, stds).mean())
    assert m.nll(y, mixture) == pytest.approx(scoringrules.logs_mixnorm(y, means, stds).mean())
    ends = stats.norm(p.mean, p.std).interval(0.9)
    assert m.interval_score(y, p, 0.9) == pytest.approx(
        scoringrules.interval_score(y, *ends, 0.1).mean()
    )
    assert m.pinball(y, p, 0.05) == pytest.approx(sk.mean_pinball_loss(y, ends[0], alpha=0.05))
    assert m.rmse(y, p) == pytest.approx(sk.root_mean_squared_error(y, p.mean))


@pytest.mark.parametrize("metric", CLASS_METRICS)
@given(seed=st.integers(0, 1000), form=st.sampled_from(FORMS))
def test_class_metrics_ignore_order_and_container(metric, seed, form):
    y, p = classifier(seed)
    given_as = form(torch.from_numpy(p))
    rounded, rng = in_float64(given_as), np.random.default_rng(seed)
    rows, classes = rng.permutation(len(y)), rng.permutation(4)
    expected = pytest.approx(metric(y, rounded), rel=1e-12)
    assert metric(torch.from_numpy(y)[:, None], given_as) == expected
    assert metric(classes.argsort()[y[rows]].tolist(), rounded[rows][:, classes]) == expected


@pytest.mark.parametrize("metric", CLASS_METRICS)
def test_one_column_means_two(metric):
    y, p = classifier(1, classes=2)
    assert metric(y, p[:, 1]) == pytest.approx(metric(y, p))


@pytest.mark.parametrize("metric", NUMBER_METRICS)
@given(seed=st.integers(0, 1000), form=st.sampled_from(FORMS))
def test_regression_metrics_ignore_order_and_container(metric, seed, form):
    rng = np.random.default_rng(seed)
    y, mean, std = (form(column) for column in torch.from_numpy(rng.uniform(0.5, 3, (3, 40))))
    rows = rng.permutation(40)
    plain = [in_float64(column)[rows] for column in (y, mean, std)]
    expected = pytest.approx(metric(plain[0], uq.Normal(*plain[1:])), rel=1e-12)
    assert metric(y, uq.Normal(mean, std)) == expected
    assert metric(plain[0][:, None], uq.Normal(plain[1], plain[2][:, None])) == expected
    assert metric(plain[0], uq.Normal(plain[1][:, None], plain[2])) == expected


@pytest.mark.parametrize("metric", RANKING_METRICS)
@given(seed=st.integers(0, 1000), form=st.sampled_from(FORMS))
def test_ranking_metrics_ignore_order_ties_and_container(metric, seed, form):
    rng = np.random.default_rng(seed)
    errors, doubts = np.arange(40.0) % 2, form(torch.from_numpy(rng.random(40).round(1)))
    rows = rng.permutation(40)
    assert metric(errors[:, None], doubts) == pytest.approx(
        metric(errors[rows], in_float64(doubts)[rows])
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: m.ece([0, 1], [[2.0, -1.0], [0.5, 0.5]]), "from_logits"),
        (lambda: m.nll([0], [[0.3, 0.3]]), "sum to 0.6"),
        (lambda: m.nll([0], [1.5]), "probabilities"),
        (lambda: m.ece([0, 1], [0.5, np.nan]), "NaN"),
        (lambda: m.nll([0], uq.Categorical.from_logits([[np.nan, 0]])), "NaN"),
        (lambda: m.ece([0, 1, 1], [0.5, 0.5]), "Unequal lengths"),
        (lambda: m.brier([0, 2], [0.5, 0.5]), "label 2"),
        (lambda: m.brier([0, -1], [0.5, 0.5]), "label -1"),
        (lambda: m.brier([0, 0.5], [0.5, 0.5]), "label 0.5"),
        (lambda: m.ece([], []), "empty"),
        (lambda: m.ece([0], [0.5], bins=0), "bins"),
        (lambda: uq.Normal([0], [-1]), "positive"),
        (lambda: m.crps([np.inf], uq.Normal([0], 1)), "infinity"),
        (lambda: m.crps([1, 2], uq.Normal([0, 0, 0], 1)), "shape"),
        (lambda: m.crps([1], [0.5]), "uq.Normal"),
        (lambda: m.coverage([1], uq.Normal([0], 1), 95), "level"),
        (lambda: m.auroc([1, 1], [1, 2]), "both kinds"),
        (lambda: m.retention_auc([1, 2], [1]), "Unequal lengths"),
        (lambda: m.top_label_ece([1], [95]), "between 0 and 1"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(uq.InputError, match=cause):
        call()


def test_bootstrap_interval_matches_the_standard_error_of_a_mean():
    y = np.random.default_rng(0).normal(size=400)
    p = uq.Normal(np.zeros(400), 1)
    found = m.bootstrap(m.nll, y, p)
    assert found.upper - found.lower == pytest.approx(
        2 * 1.96 * stats.sem(m.per_row.nll(y, p)), rel=0.1
    )


def test_calibration_test_keeps_its_level_and_finds_overconfidence():
    rng = np.random.default_rng(0)

    def rejected(sharpening):
        logits = 2 * rng.normal(size=(300, 3))
        y = uq.Categorical.from_logits(logits).sample(1, rng)[0]
        p = uq.Categorical.from_logits(sharpening * logits)
        return m.calibration_test(y, p, draws=199, random_state=rng).p_value <= 0.05

    trials = 1000
    assert np.mean([rejected(1) for _ in range(trials)]) == pytest.approx(
        0.05, abs=3 * (0.05 * 0.95 / trials) ** 0.5
    )
    assert np.mean([rejected(2) for _ in range(50)]) > 0.9


def test_metrics_and_calibrators_load_no_torch_or_matplotlib(python):
    loaded = python(
        "import sys, uqcompare as uq; uq.metrics.ece([0, 1], [0.2, 0.7]);"
        "uq.metrics.crps([0], uq.Normal([0], 1));"
        "uq.calibration.TemperatureScaling().fit([0.2, 0.7, 0.6], [0, 1, 0]);"
        "print([name for name in ('torch', 'matplotlib', 'pandas') if name in sys.modules])"
    )
    assert loaded == "[]"
