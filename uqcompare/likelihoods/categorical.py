"""Classes."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from uqcompare import losses
from uqcompare.distributions import Categorical
from uqcompare.likelihoods.base import Likelihood, Noise
from uqcompare.likelihoods.targets import Labels


class Softmax(Likelihood):
    """One logit for each class. Targets are class numbers (..., 1)."""

    name = "categorical"
    task = "classification"
    noisy = False
    calibration_loss = "avuc"

    @property
    def rank(self) -> int:
        return max(self.size - 1, 1)

    def unscaled_target(self) -> Labels:
        return Labels(np.arange(self.rank + 1))

    def loss(self, outputs: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return -outputs.log_softmax(dim=-1).gather(-1, y)[..., 0]

    def gradient(self, outputs: Tensor, y: Tensor, noise: Noise) -> Tensor:
        # Classes on the middle axis: the built-in network lays its outputs out that way.
        return outputs.mT.softmax(dim=-2).scatter_(-2, y.mT, -1.0, reduce="add").mT

    def whiten(self, outputs: Tensor, noise: Noise, derivatives: Tensor) -> Tensor:
        """diag p - ppᵀ has rank C - 1, so a Householder reflection drops one of the C rows."""
        root = outputs.softmax(dim=-1).sqrt()[..., None]
        rows = root * (derivatives - (root.square() * derivatives).sum(dim=-2, keepdim=True))
        return rows[..., :-1, :] - root[..., :-1, :] / (1 + root[..., -1:, :]) * rows[..., -1:, :]

    def distribution(self, outputs: Tensor, noise: Noise) -> Categorical:
        return Categorical.from_logits(outputs.cpu().numpy())

    def misalignment_threshold(self, outputs: Tensor, y: Tensor) -> Tensor:
        return losses.avuc_threshold(outputs, y)[:, None]

    def misalignment(self, outputs: Tensor, y: Tensor, threshold: Tensor) -> Tensor:
        return losses.avuc(outputs, y, threshold)


class Logistic(Softmax):
    """The single logit of a network trained on two classes: the log odds of the second."""

    name = "logistic"
    offered = False

    def loss(self, outputs: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return super().loss(_logits(outputs), y, noise)

    def gradient(self, outputs: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return outputs.sigmoid() - y

    def whiten(self, outputs: Tensor, noise: Noise, derivatives: Tensor) -> Tensor:
        return derivatives * (outputs.sigmoid() * (-outputs).sigmoid()).sqrt()[..., None]

    def distribution(self, outputs: Tensor, noise: Noise) -> Categorical:
        return super().distribution(_logits(outputs), noise)

    def misalignment_threshold(self, outputs: Tensor, y: Tensor) -> Tensor:
        return super().misalignment_threshold(_logits(outputs), y)

    def misalignment(self, outputs: Tensor, y: Tensor, threshold: Tensor) -> Tensor:
        return super().misalignment(_logits(outputs), y, threshold)


def _logits(odds: Tensor) -> Tensor:
    return functional.pad(odds, (1, 0))
