"""G = JᵀJ from streamed blocks of Jacobian rows, using the symmetries of dense layers.

A dense layer's own block, Σₙ (g gᵀ) ⊗ (a aᵀ), is symmetric in its gradient g and in its input a
separately. So only a quarter of it has to be computed, and a row's outputs can be summed first.
"""

from itertools import accumulate

import torch
from torch import Tensor

from uqcompare._support.arrays import blocks
from uqcompare._support.linalg import PANEL, add_lower_gram
from uqcompare.curvature.jacobian import Jacobian, Outer

LEAST_SIDE = 4  # a thinner layer gains nothing
PAIRS_BLOCK = 2**19


class Gram:
    """Sums JᵀJ, for one network or a stack, into zeros (..., d, d)."""

    def __init__(self, zeros: Tensor) -> None:
        self._gram = zeros
        self._paired: dict[int, tuple[Tensor, int, int]] = {}

    def add(self, jacobian: Jacobian) -> None:
        """Add a block of rows."""
        gram, columns = self._gram, jacobian.columns().flatten(-2)
        if gram.shape[-1] < 2 * PANEL:  # one product is then quicker than many small ones
            add_lower_gram(gram, columns.mT)
            return
        for block, (outputs, inputs), end in zip(
            jacobian.blocks, jacobian.shapes, accumulate(jacobian.sizes), strict=True
        ):
            start = end - outputs * inputs
            own = columns[..., start:end, :]
            _add_product(gram[..., start:end, :start], own, columns[..., :start, :])
            if isinstance(block, Outer) and min(outputs, inputs) >= LEAST_SIDE:
                if start not in self._paired:
                    sums = gram.new_zeros(*gram.shape[:-2], _count(outputs), _count(inputs))
                    self._paired[start] = sums, outputs, inputs
                _add_pairs(self._paired[start][0], block)
            else:
                add_lower_gram(gram[..., start:end, start:end], own.mT)

    def lower(self) -> Tensor:
        """The sum, of which only the lower triangle is meaningful."""
        gram = self._gram
        for start, (sums, outputs, inputs) in self._paired.items():
            own = slice(start, start + outputs * inputs)
            spread = sums[..., _pair_numbers(inputs, gram)][..., _pair_numbers(outputs, gram), :, :]
            block = gram[..., own, own].unflatten(-1, (outputs, inputs))
            block.unflatten(-3, (outputs, inputs)).copy_(spread.transpose(-3, -2))
        return gram


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    (total.addmm_ if total.ndim == 2 else total.baddbmm_)(left, right.mT)


def _add_pairs(sums: Tensor, block: Outer) -> None:
    for rows in blocks(block.shape[-1], max(sums.shape), max(PAIRS_BLOCK, sums.numel() // 4)):
        first, *others = (_pairs(g) for g in block.gradients[..., rows].unbind(dim=-2))
        _add_product(sums, sum(others, first), _pairs(block.inputs[..., rows]))


def _count(side: int) -> int:
    return side * (side // 2 + 1)


def _pairs(values: Tensor) -> Tensor:
    """The products of rows i and i + s (cyclically) for s up to half the side: every pair once."""
    values, side = values.contiguous(), values.shape[-2]
    shifted = torch.cat([values, values[..., : side // 2, :]], dim=-2).unfold(-2, side, 1).mT
    products = values.new_empty(shifted.shape)
    return torch.mul(shifted, values.unsqueeze(-3), out=products).flatten(-3, -2)


def _pair_numbers(side: int, like: Tensor) -> Tensor:
    """Where :func:`_pairs` puts the product of rows i and j."""
    i = torch.arange(side, device=like.device)
    shift = (i - i[:, None]) % side
    numbers = shift * side + i[:, None]
    return numbers.where(shift <= side // 2, numbers.T)
