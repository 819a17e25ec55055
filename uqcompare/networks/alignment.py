"""The AvUC or EaUC loss as a part of stacked training."""

import torch
from torch import Tensor

from uqcompare import losses
from uqcompare.errors import InputError
from uqcompare.networks.likelihoods import Heteroscedastic, Likelihood, Softmax
from uqcompare.networks.training import Training

WARM_UP = 0.02  # the share of the steps that run on the main loss alone
THRESHOLD = 0.5  # where EaUC's errors and uncertainties are scaled to have their medians


class Alignment:
    """Adds a calibration loss's gradient, with thresholds from each slice's own training rows."""

    def __init__(self, training: Training, likelihood: Likelihood) -> None:
        needs = {"avuc": Softmax, "eauc": Heteroscedastic}.get(training.calibration_loss or "")
        if needs and not isinstance(likelihood, needs):
            raise InputError(
                f"calibration_loss={training.calibration_loss!r} needs the {needs.name} likelihood,"
                f" not the {likelihood.name} one. Use 'avuc' for classes, and 'eauc' with "
                "likelihood='heteroscedastic' for regression."
            )
        self._likelihood, self._weight = likelihood, training.calibration_weight
        self._wanted = needs is not None
        self._threshold = torch.zeros(())
        self.warming_up = self._wanted

    def observe(self, outputs: Tensor, y: Tensor, done: float) -> None:
        """End the warm-up once the share ``done`` of the steps is enough."""
        self.warming_up = done < WARM_UP
        if isinstance(self._likelihood, Softmax):
            self._threshold = losses.avuc_threshold(outputs, y)[:, None]

    def add_to(self, gradient: Tensor, outputs: Tensor, y: Tensor) -> Tensor:
        """Add to the gradient of a batch's summed main loss."""
        if self.warming_up or not self._wanted:
            return gradient
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            (extra,) = torch.autograd.grad(self._loss(leaf, y).sum(), leaf)
        return gradient + self._weight * outputs.shape[1] * extra

    def _loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if not isinstance(self._likelihood, Heteroscedastic):
            return losses.avuc(outputs, y, self._threshold)
        # Errors shrink as training goes on, so each batch is scaled by its own medians.
        error, doubt = (
            THRESHOLD * size / size.detach().median(dim=1, keepdim=True).values.clamp_min(1e-12)
            for size in (
                (self._likelihood.mean(outputs) - y).norm(dim=-1, keepdim=True),
                self._likelihood.std(outputs).norm(dim=-1, keepdim=True),
            )
        )
        return losses.eauc(error, doubt, THRESHOLD, THRESHOLD)
