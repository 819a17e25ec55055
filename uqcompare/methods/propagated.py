"""The predictor that passes a parameter covariance through the network's Jacobian."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from uqcompare._support.arrays import blocks
from uqcompare._support.errors import InputError, UncertaintyWarning
from uqcompare._support.progress import track
from uqcompare.curvature.design import whiten
from uqcompare.curvature.estimate import Estimate
from uqcompare.curvature.jacobian import Jacobian
from uqcompare.curvature.posterior import Cholesky, Dense, RowSpace
from uqcompare.curvature.tuning import WIDEST_JOINT
from uqcompare.data.batches import BLOCK, Batches
from uqcompare.distributions import Distribution
from uqcompare.likelihoods.base import Likelihood
from uqcompare.methods.base import Predictor
from uqcompare.methods.sampled import check_outputs

LARGEST_MATRIX = 10_000  # parameters; their covariance then takes 0.8 GB
USUAL_ROWS, CENTRING_NUMBERS = 256, 2**15
OUTSIDE = 1e-6  # the share of a Jacobian's length that may lie in uninformed directions


@dataclass
class Propagated(Predictor):
    """A fitted Fisher model."""

    estimate: Estimate
    likelihood: Likelihood
    samples: int
    usual_leverage: float = 1.0
    """The greatest leverage that any of a sample of training rows has when left out."""

    @classmethod
    def of(cls, estimate: Estimate, likelihood: Likelihood, samples: int, seen: Batches) -> Self:
        fitted, found = cls(estimate, likelihood, samples), []
        for rows in seen.spaced(USUAL_ROWS).blocks(1):
            # A new row is like a training row that was left out, whose leverage is h / (1 - h).
            leverage = fitted.leverage(rows.x)
            rest = 1 - leverage * rows.weight
            found.append(leverage.where(rest < 1e-6, leverage / rest))
        fitted.usual_leverage = float(torch.cat(found).nan_to_num(posinf=0).max())
        return fitted

    def centred(self, seen: Batches, on_targets: bool) -> Self:
        """Keep the seen rows' mean prediction at that of their targets, or of the bare network."""
        if not self.likelihood.noisy:
            most = max(CENTRING_NUMBERS // self.likelihood.size**2, 1024)
            sample = list(seen.spaced(most).blocks(1))
            found = ((*self.moments(rows.x, self._joint), rows.y, rows.weight) for rows in sample)
            outputs, covariance, y, weight = map(torch.cat, zip(*found, strict=True))
            self.estimate.noise = self.likelihood.centre(
                outputs, covariance, y if on_targets else None, weight, self.samples
            )
        return self

    @property
    def _joint(self) -> bool:
        return self.likelihood.size <= WIDEST_JOINT

    def networks(self) -> list[nn.Module]:
        return [self.estimate.model.network.module(self.estimate.model.theta)]

    def predict(self, x: Tensor) -> Distribution:
        outputs, covariance = self.moments(x, self._joint)
        return self.likelihood.propagate(outputs, covariance, self.estimate.noise, self.samples)

    def moments(self, x: Tensor, joint: bool) -> tuple[Tensor, Tensor]:
        """The outputs (n, W), and their covariance (n, K, K) if joint, else its diagonal."""
        found, outside = [], 0
        for outputs, jacobian in self._blocks(x):
            found.append((outputs, self.estimate.posterior.covariance(jacobian, joint)))
            if self.estimate.informed is not None:
                outside += int(self._outside(outputs, jacobian).sum())
        if outside:
            warnings.warn(
                f"{outside} of {len(x)} rows depend on directions that the training rows never "
                "informed. The pseudo-inverse gives those no variance, so their intervals are too "
                "narrow. Find them with model.uninformed(X), or use a prior.",
                UncertaintyWarning,
                stacklevel=2,
            )
        outputs, covariance = (torch.cat(part) for part in zip(*found, strict=True))
        return check_outputs(outputs), covariance

    def leverage(self, x: Tensor) -> Tensor:
        """Each row's largest epistemic variance, in units of its noise; infinite if uninformed."""
        found = []
        for outputs, jacobian in self._blocks(x):
            whitened = whiten(self.likelihood, self.estimate.noise, outputs, jacobian)
            leverage = self.estimate.posterior.covariance(whitened).amax(dim=1)
            if self.estimate.informed is not None:
                leverage[self._outside(outputs, jacobian)] = torch.inf
            found.append(leverage)
        return torch.cat(found)

    def parameter_covariance(self) -> Tensor:
        """Σ, over the uncertain parameters."""
        size = sum(self._outline.sizes)
        if size > LARGEST_MATRIX:
            raise InputError(
                f"The covariance of {size:,} parameters would take {8 * size**2 / 2**30:,.1f} GB; "
                f"the limit is {LARGEST_MATRIX:,} parameters. Use structure='last_layer', or a "
                "smaller network such as uq.MLP()."
            )
        return self.estimate.posterior.matrix(self._outline.shapes)

    @cached_property
    def _outline(self) -> Jacobian:
        return self.estimate.model.outline(self.estimate.model.width)

    @cached_property
    def _row_cost(self) -> int:
        """About how many numbers one row takes to predict."""
        model, posterior = self.estimate.model, self.estimate.posterior
        dense = sum(self._outline.sizes) if isinstance(posterior.basis, Dense | Cholesky) else 0
        mixed = len(posterior.basis.mixing) if isinstance(posterior.basis, RowSpace) else 0
        return model.network.row_cost + self._outline.stored() + (dense + mixed) * model.width

    def _blocks(self, x: Tensor) -> Iterator[tuple[Tensor, Jacobian]]:
        parts = blocks(len(x), self._row_cost, BLOCK)
        return (self.estimate.model(x[part]) for part in track(parts, "Predicting", len(parts)))

    def _outside(self, outputs: Tensor, jacobian: Jacobian) -> Tensor:
        informed = self.estimate.informed
        assert informed is not None
        columns = whiten(self.likelihood, self.estimate.noise, outputs, jacobian).columns()
        rest = columns - torch.tensordot(informed, torch.tensordot(informed.T, columns, 1), 1)
        return (rest.norm(dim=0) > OUTSIDE * columns.norm(dim=0)).any(dim=0)
