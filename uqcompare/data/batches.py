"""Encoded rows, from tensors or from a DataLoader, streamed in blocks."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from uqcompare._support.errors import InputError
from uqcompare._support.seeding import seeded
from uqcompare.data.rows import Rows

BLOCK = 2**20  # numbers in one block


@dataclass
class Batches:
    """Rows of tensors that can be gone through many times."""

    each: Callable[[], Iterable[Rows]]

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(lambda: [rows])

    @cached_property
    def first(self) -> Tensor:
        """The inputs of the first batch."""
        for batch in self.each():
            return batch.x
        raise InputError("There are no rows. Pass at least one.")

    def blocks(self, per_row: float) -> Iterator[Rows]:
        """Cut and join the batches into blocks that suit a cost of ``per_row`` numbers each."""
        size = max(1, int(BLOCK // per_row))
        waiting: list[Rows] = []
        count = 0
        for batch in self.each():
            for part in (batch[start : start + size] for start in range(0, len(batch), size)):
                unlike = waiting and waiting[0].x.shape[1:] != part.x.shape[1:]
                if unlike or count + len(part) > size:
                    yield _joined(waiting)
                    waiting, count = [], 0
                waiting.append(part)
                count += len(part)
        if waiting:
            yield _joined(waiting)

    def spaced(self, most: int) -> Self:
        """At most about this many rows, evenly spaced over all batches."""
        stride = math.ceil(sum(map(len, self.each())) / most)
        seen, picked = 0, []
        for batch in self.each():
            picked.append(batch[-seen % stride :: stride])
            seen += len(batch)
        return type(self)(lambda: filter(len, picked))

    def whole(self) -> Rows:
        """All rows at once."""
        return _joined(list(self.each()))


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


def _joined(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    x, y, weight = map(torch.cat, zip(*((p.x, p.y, p.weight) for p in parts), strict=True))
    return Rows(x, y, weight)
