import numpy as np
import pytest
import torch

import uqcompare as uq
from uqcompare.losses import avuc, avuc_threshold, eauc

LOGITS = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.8, 0.2], [0.55, 0.45]]).log()
LABELS = torch.tensor([0, 0, 1, 1])


def test_avuc_worked_values():
    assert avuc(LOGITS, LABELS, 0.6).item() == pytest.approx(0.41799, abs=1e-5)
    assert avuc_threshold(LOGITS, LABELS).item() == pytest.approx(0.5467, abs=1e-4)
    assert avuc_threshold(LOGITS[:1], LABELS[:1]).item() == pytest.approx(0.325083, abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_avuc_has_finite_gradients_at_certainty(dtype):
    logits = torch.tensor([[20, 0], [0, 1], [1, 0]], dtype=dtype, requires_grad=True)
    loss = avuc(logits, torch.zeros(3, dtype=torch.long), 0.3)
    loss.backward()
    assert loss.item() == pytest.approx(0.289610, abs=1e-5)
    assert logits.grad.isfinite().all() and logits.grad.any()


@pytest.mark.parametrize("shapes", [((4,), (4,)), ((4, 1), (4, 1)), ((4, 1), (4,))])
def test_eauc_worked_value(shapes):
    errors, doubts = torch.tensor([0.1, 0.2, 1, 2]), torch.tensor([0.1, 0.9, 0.2, 1.5])
    assert eauc(errors.view(shapes[0]), doubts.view(shapes[1]), 0.5, 0.5).item() == pytest.approx(
        0.5334, abs=1e-4
    )


def test_mismatched_rows_are_refused():
    with pytest.raises(uq.InputError, match="shape"):
        eauc(torch.ones(3), torch.ones(4), 0.5, 0.5)
    with pytest.raises(uq.InputError, match="class numbers"):
        avuc(LOGITS, LABELS + 1, 0.5)


@pytest.mark.parametrize("loss", ["avuc", "eauc"])
def test_the_training_option_acts_through_its_weight(loss, numbers, labelled):
    estimator, (X, y) = (uq.Classifier, labelled) if loss == "avuc" else (uq.Regressor, numbers)

    def nll(**options):
        training = uq.Training(epochs=20, validation_fraction=0, **options)
        model = estimator(
            "deep_ensemble", training=training, likelihood="normal", random_state=0
        ).fit(X, y)
        return uq.metrics.nll(y, model.predict_distribution(X))

    assert nll(calibration_loss=loss, calibration_weight=0) == nll()
    assert np.isfinite(with_loss := nll(calibration_loss=loss)) and with_loss != nll()
    with pytest.raises(uq.InputError, match="likelihood"):
        nll(calibration_loss={"avuc": "eauc", "eauc": "avuc"}[loss])
