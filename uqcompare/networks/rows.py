"""Rows for a trained network, from tensors or from a DataLoader, streamed in blocks."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from uqcompare.errors import InputError
from uqcompare.networks.base import seeded

BLOCK = 2**20  # numbers in one block


@dataclass
class Rows:
    """Batches of inputs and targets that can be gone through many times."""

    batches: Callable[[], Iterable[tuple[Tensor, Tensor]]]

    @classmethod
    def of(cls, x: Tensor, y: Tensor) -> Self:
        return cls(lambda: [(x, y)])

    @cached_property
    def first(self) -> Tensor:
        """The inputs of the first batch."""
        for x, _ in self.batches():
            return x
        raise InputError("There are no rows. Pass at least one.")

    def blocks(self, per_row: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Cut and join the batches into blocks that suit a cost of ``per_row`` numbers each."""
        size = max(1, int(BLOCK // per_row))
        waiting: list[tuple[Tensor, Tensor]] = []
        count = 0
        for x, y in self.batches():
            for part in zip(x.split(size), y.split(size), strict=True):
                unlike = waiting and waiting[0][0].shape[1:] != x.shape[1:]
                if unlike or count + len(part[0]) > size:
                    yield _joined(waiting)
                    waiting, count = [], 0
                waiting.append(part)
                count += len(part[0])
        if waiting:
            yield _joined(waiting)

    def spaced(self, most: int) -> Self:
        """At most about this many rows, evenly spaced over all batches."""
        stride = math.ceil(sum(len(x) for x, _ in self.batches()) / most)
        seen, picked = 0, []
        for x, y in self.batches():
            picked.append((x[-seen % stride :: stride], y[-seen % stride :: stride]))
            seen += len(x)
        return type(self)(lambda: [pair for pair in picked if len(pair[0])])

    def whole(self) -> tuple[Tensor, Tensor]:
        """All inputs and all targets."""
        return _joined(list(self.batches()))


def loader_batches(loader: DataLoader[Any]) -> Iterator[Sequence[Any]]:
    """Go through a DataLoader, shuffled the same way each time and with no effect on the caller."""
    cpu = torch.device("cpu")
    with seeded(0, cpu):
        batches = iter(loader)
    for step in itertools.count():
        with seeded(step, cpu):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch if isinstance(batch, list | tuple) else [batch]


def _joined(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    if len(parts) == 1:
        return parts[0]
    return torch.cat([x for x, _ in parts]), torch.cat([y for _, y in parts])
