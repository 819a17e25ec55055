"""G = JᵀJ from streamed blocks of Jacobian rows, using the symmetries of dense layers.

A dense layer's own block, Σₙ (g gᵀ) ⊗ (a aᵀ), is symmetric in its gradient g and in its input a
separately. So only a quarter of it has to be computed, and a row's outputs can be summed first.
"""

from collections.abc import Iterable
from itertools import accumulate

import torch
from torch import Tensor

from uqcompare.arrays import blocks
from uqcompare.curvature.jacobian import Jacobian, Outer
from uqcompare.linalg import add_lower_gram

LEAST_SIDE = 4  # a thinner layer gains nothing
PAIRS_BLOCK = 2**19


def gram_of(jacobians: Iterable[Jacobian], gram: Tensor) -> Tensor:
    """Sum JᵀJ over the blocks of rows into zeros. Only the lower triangle is meaningful."""
    paired: dict[int, tuple[Tensor, int, int]] = {}
    for jacobian in jacobians:
        columns = jacobian.columns().flatten(1)
        for block, size, end in zip(
            jacobian.blocks, jacobian.sizes, accumulate(jacobian.sizes), strict=True
        ):
            start, (outputs, inputs) = end - size, block.shape[:2]
            gram[start:end, :start].addmm_(columns[start:end], columns[:start].T)
            if isinstance(block, Outer) and min(outputs, inputs) >= LEAST_SIDE:
                if start not in paired:
                    paired[start] = gram.new_zeros(_count(outputs), _count(inputs)), outputs, inputs
                _add_pairs(paired[start][0], block)
            else:
                add_lower_gram(gram[start:end, start:end], columns[start:end].T)
    for start, (sums, outputs, inputs) in paired.items():
        own = slice(start, start + outputs * inputs)
        spread = sums[:, _pair_numbers(inputs, gram)][_pair_numbers(outputs, gram)]
        gram[own, own].view(outputs, inputs, outputs, inputs).copy_(spread.transpose(1, 2))
    return gram


def _add_pairs(sums: Tensor, block: Outer) -> None:
    for rows in blocks(block.shape[3], max(sums.shape), max(PAIRS_BLOCK, sums.numel() // 4)):
        first, *others = (_pairs(g) for g in block.gradients[..., rows].unbind(dim=1))
        sums.addmm_(sum(others, first), _pairs(block.inputs[:, rows]).T)


def _count(side: int) -> int:
    return side * (side // 2 + 1)


def _pairs(values: Tensor) -> Tensor:
    """The products of rows i and i + s (cyclically) for s up to half the side: every pair once."""
    values, side = values.contiguous(), len(values)
    shifted = torch.cat([values, values[: side // 2]]).unfold(0, side, 1).transpose(1, 2)
    return torch.mul(shifted, values, out=values.new_empty(shifted.shape)).flatten(0, 1)


def _pair_numbers(side: int, like: Tensor) -> Tensor:
    """Where :func:`_pairs` puts the product of rows i and j."""
    i = torch.arange(side, device=like.device)
    shift = (i - i[:, None]) % side
    numbers = shift * side + i[:, None]
    return numbers.where(shift <= side // 2, numbers.T)
