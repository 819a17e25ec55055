"""The training loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from uqcompare._support.progress import track


class StepRule(ABC):
    """Moves a stack's parameters. An optimiser and a sampler differ only here."""

    rounds: Sequence[range]
    """The steps' numbers, cut at the points where a collector may look at them and stop."""

    @abstractmethod
    def iterates(self, steps: range) -> Iterator[Tensor]:
        """Take one round of steps. Each yields the parameters (S, d), which the next overwrites."""


class Collector(ABC):
    """Decides which iterates to keep."""

    result: Tensor

    @abstractmethod
    def collect(self, iterates: Iterator[Tensor], share: float) -> bool:
        """Go through a round, which is this share of all steps. Tell whether to stop."""


@torch.no_grad()
def train(rule: StepRule, collector: Collector) -> Tensor:
    """Run the rule until it ends or the collector has enough."""
    for steps in track(rule.rounds, "Training"):
        if collector.collect(rule.iterates(steps), len(steps) / rule.rounds[-1].stop):
            break
    return collector.result
