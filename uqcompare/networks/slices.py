"""The data of a stack: which rows each slice trains on, holds out, and is seeded with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass
class Problem:
    """One training set, ready for a network: one split of a comparison, or a lone fit."""

    x: Tensor
    y: Tensor
    """Targets (n, K), or class numbers (n, 1)."""
    seed: int
    scale: Tensor | float = 1.0
    """What each target was divided by."""


@dataclass
class Slices:
    """The rows of some problems laid end to end, and each slice's place in them."""

    x: Tensor
    y: Tensor
    rows: Tensor
    """Training rows (S, n)."""
    held: Tensor
    """Validation rows (S, v); v may be 0."""
    seeds: list[tuple[int, ...]]

    @classmethod
    def of(cls, problems: Sequence[Problem], members: int = 1, held_fraction: float = 0) -> Self:
        """Give each problem some slices. Its members hold out different rows, in turn."""
        count = len(problems[0].x)
        held = min(max(1, round(held_fraction * count)), count - 1) if held_fraction else 0
        orders = []
        for i, problem in enumerate(problems):
            order = np.random.default_rng(problem.seed).permutation(count) + i * count
            orders += [np.roll(order, -member * held) for member in range(members)]
        x, y = torch.cat([p.x for p in problems]), torch.cat([p.y for p in problems])
        table = torch.from_numpy(np.stack(orders)).to(x.device)
        seeds: list[tuple[int, ...]] = [(p.seed, m + 1) for p in problems for m in range(members)]
        return cls(x, y, table[:, held:], table[:, :held], seeds)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, slices: Sequence[int]) -> Self:
        """Pick or repeat slices. A repeated slice keeps its seed, so candidates meet equal luck."""
        index = list(slices)
        seeds = [self.seeds[i] for i in index]
        return replace(self, rows=self.rows[index], held=self.held[index], seeds=seeds)

    def streams(self, purpose: int = 0) -> list[np.random.Generator]:
        """Start one random stream per slice."""
        return [np.random.default_rng([*seed, purpose]) for seed in self.seeds]
