"""The predictor that passes a parameter covariance through the network's Jacobian."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from uqcompare.arrays import blocks
from uqcompare.curvature.design import whiten
from uqcompare.curvature.estimate import Estimate
from uqcompare.curvature.jacobian import Jacobian
from uqcompare.curvature.linearised import as_matrix
from uqcompare.curvature.posterior import Cholesky, Dense, Kronecker
from uqcompare.curvature.tuning import WIDEST_JOINT
from uqcompare.distributions import Normal
from uqcompare.errors import InputError, UncertaintyWarning
from uqcompare.linalg import shared_draws
from uqcompare.methods.base import Distribution, Predictor
from uqcompare.methods.sampled import check_outputs
from uqcompare.networks.likelihoods import Gaussian, Likelihood
from uqcompare.networks.rows import BLOCK, Rows
from uqcompare.progress import track

LARGEST_MATRIX = 10_000  # parameters; their covariance then takes 0.8 GB
USUAL_ROWS = 256
OUTSIDE = 1e-6  # the share of a Jacobian's length that may lie in uninformed directions


@dataclass
class Propagated(Predictor):
    """A fitted Fisher model."""

    estimate: Estimate
    likelihood: Likelihood
    samples: int
    usual_leverage: float = 1.0
    """The greatest leverage among a sample of the training rows."""

    @classmethod
    def of(cls, estimate: Estimate, likelihood: Likelihood, samples: int, rows: Rows) -> Self:
        fitted = cls(estimate, likelihood, samples)
        leverage = torch.cat([fitted.leverage(x) for x in rows.spaced(USUAL_ROWS)])
        fitted.usual_leverage = float(leverage.nan_to_num(posinf=0).max())
        return fitted

    def networks(self) -> list[nn.Module]:
        return [self.estimate.model.network.module(self.estimate.model.theta)]

    def predict(self, x: Tensor) -> Distribution:
        outputs, covariance = self.moments(x, joint=self.likelihood.size <= WIDEST_JOINT)
        noise = self.estimate.noise
        if not isinstance(self.likelihood, Gaussian):
            logits = torch.empty(self.samples + self.samples % 2, *outputs.shape)
            for part in blocks(len(x), self.samples * outputs.shape[1]):
                logits[:, part] = shared_draws(outputs[part], covariance[part], self.samples)
            return self.likelihood.distribution(logits, noise)
        aleatoric = self.estimate.scale * self.likelihood.variance(outputs, noise)
        parts = [self.likelihood.mean(outputs), aleatoric, covariance]
        single = self.likelihood.size == 1
        return Normal.from_parts(*(part.flatten() if single else part for part in parts))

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
            leverage = (
                self.estimate.posterior.covariance(whitened).amax(dim=1) / self.estimate.scale
            )
            if self.estimate.informed is not None:
                leverage[self._outside(outputs, jacobian)] = torch.inf
            found.append(leverage)
        return torch.cat(found)

    def parameter_covariance(self) -> Tensor:
        """Σ, over the uncertain parameters."""
        arrays = self.estimate.model.parameters.values()
        size = sum(array.numel() for array in arrays)
        if size > LARGEST_MATRIX:
            raise InputError(
                f"The covariance of {size:,} parameters would take {8 * size**2 / 2**30:,.1f} GB; "
                f"the limit is {LARGEST_MATRIX:,} parameters. Use structure='last_layer'."
            )
        return self.estimate.posterior.matrix([as_matrix(array.shape) for array in arrays])

    def _blocks(self, x: Tensor) -> Iterator[tuple[Tensor, Jacobian]]:
        model, basis = self.estimate.model, self.estimate.posterior.basis
        per_output = 0
        for name, array in model.parameters.items():
            factored = name.rpartition(".")[0] in model.factored
            compact = factored and not isinstance(basis, Dense | Cholesky)
            per_output += sum(as_matrix(array.shape)) if compact else array.numel()
        if not isinstance(basis, Kronecker):
            per_output = max(per_output, self.estimate.posterior.weights[0].numel())
        parts = blocks(len(x), model.network.row_cost + per_output * model.width, BLOCK)
        return (model(x[part]) for part in track(parts, "Predicting", len(parts)))

    def _outside(self, outputs: Tensor, jacobian: Jacobian) -> Tensor:
        informed = self.estimate.informed
        assert informed is not None
        columns = whiten(self.likelihood, self.estimate.noise, outputs, jacobian).columns()
        rest = columns - torch.tensordot(informed, torch.tensordot(informed.T, columns, 1), 1)
        return (rest.norm(dim=0) > OUTSIDE * columns.norm(dim=0)).any(dim=0)
