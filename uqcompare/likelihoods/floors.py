"""The least spreads that a network may predict."""

import torch
from torch import Tensor

LEAST_STD = 1e-4  # in units of the target's standard deviation
FLOOR_QUANTILE = 0.2


def least_variance(error: Tensor, stds: Tensor, y: Tensor) -> Tensor:
    """The least square that each of a row's spreads (n, K, ·) may have: the greater of two floors.

    A network's smallest variances are its most overfitted, and fall further on new rows. So one
    floor is a low quantile of those on the training rows. And on a target that comes in steps
    (whole numbers, say), a density could earn any score by piling up on one step. So the other is
    the variance of rounding to the finest step, capped by the mean squared ``error`` for a grid
    that the network resolves.
    """
    gaps = y.sort(dim=0).values.diff(dim=0)
    step = gaps.where(gaps > 0, torch.inf).amin(dim=0)
    rounding = (step.square() / 12).minimum(error / 4)
    return rounding[..., None].maximum(stds.quantile(FLOOR_QUANTILE, dim=0).square()).to(error)
