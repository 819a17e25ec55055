"""The paper's plain form, (JᵀJ)⁺, from a QR factorisation of J itself."""

import torch
from torch import Tensor

from uqcompare.curvature.design import Design


def pseudo_inverse(design: Design) -> tuple[Tensor, Tensor | None]:
    """Return R (d, rank) with R Rᵀ = (JᵀJ)⁺, and a basis of J's rows if they miss some direction.

    Forming JᵀJ would square the condition number. The rank is decided with J's columns scaled to
    unit length, so that it does not depend on the parameters' units; the inverse is still the
    Moore-Penrose one in the network's own parameters.
    """
    triangle = design.zeros(0, design.size)
    waiting: list[Tensor] = []
    for jacobian in design.whitened(design.size):
        waiting.append(jacobian.columns().flatten(1).T)
        if sum(map(len, waiting)) >= design.size:
            triangle, waiting = torch.linalg.qr(torch.cat([triangle, *waiting]), mode="r")[1], []
    triangle = torch.cat([triangle, *waiting])

    lengths = triangle.norm(dim=0)
    _, singular, right = torch.linalg.svd(
        triangle / lengths.where(lengths > 0, 1), full_matrices=False
    )
    kept = (
        singular > singular[0] * max(design.equations, design.size) * torch.finfo(torch.float64).eps
    )
    singular, right = singular[kept], right[kept].T
    if len(singular) == design.size:
        return right / singular / lengths[:, None], None
    # JᵀJ = B S² Bᵀ for B = diag(lengths) V. With B = QT, its pseudo-inverse has the root Q T⁻ᵀ S⁻¹.
    order = lengths.argsort(descending=True)  # QR stays accurate when the large rows come first
    informed, factor = torch.linalg.qr((lengths[:, None] * right)[order])
    informed = informed[order.argsort()]
    root = torch.linalg.solve_triangular(factor.T, informed, upper=False, left=False)
    return root / singular, informed
