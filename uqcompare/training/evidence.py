"""MacKay's updates of the prior and the noise, between Levenberg-Marquardt steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from uqcompare._support.linalg import cholesky_or_huge
from uqcompare.training.objective import Objective, Quadratic

PRIOR_RANGE = (1e-4, 1e6)


@dataclass
class Evidence:
    """The curvature of a step also gives γ, the effective number of parameters.

    The prior precision of each weight or bias array becomes γ/|w|², and the noise RSS/(N - γ).
    """

    prior: bool
    noise: bool

    def __call__(self, objective: Objective, theta: Tensor, quadratic: Quadratic) -> Quadratic:
        curvature, network, kept = quadratic.curvature, objective.network, objective.data.kept
        precision = objective.prior + 1e-12 * curvature.diagonal(dim1=1, dim2=2) + 1e-12
        factor, failed = cholesky_or_huge(curvature + precision.diag_embed())
        variances = torch.cholesky_inverse(factor).diagonal(dim1=1, dim2=2)
        informed = (1 - precision * variances).clamp(0, 1)
        informed[failed] = torch.nan
        if self.prior:
            arrays = (t.split(network.sizes, dim=1) for t in (informed, theta[:, : network.size]))
            each = [
                (share.sum(1, keepdim=True) / weights.square().sum(1, keepdim=True)).expand_as(
                    share
                )
                for share, weights in zip(*arrays, strict=True)
            ]
            best = torch.cat(each, dim=1)
            objective.prior = best.clamp(*PRIOR_RANGE).where(best.isfinite(), objective.prior)
        if not self.noise:
            return quadratic
        # Every target's noise moves by one common factor, so the quadratic only needs scaling.
        likelihood, y = objective.likelihood, objective.targets(kept, theta)
        squares = likelihood.residuals(quadratic.outputs, y, objective.noise).square().sum(dim=2)
        spare = (kept.weight.sum(1) * likelihood.rank - informed.sum(1)).clamp_min(1)
        change = ((squares * kept.weight).sum(1) / spare).nan_to_num(1).clamp_min(1e-8)[:, None]
        objective.noise = likelihood.rescale(objective.noise, change[..., None])
        return Quadratic(
            curvature / change[..., None], quadratic.gradient / change, quadratic.outputs
        )
