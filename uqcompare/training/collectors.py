"""Which iterates training keeps."""

from collections.abc import Iterator

import torch
from torch import Tensor

from uqcompare.training.loop import Collector
from uqcompare.training.objective import Objective

PATIENCE = 0.4  # the greatest share of all steps to wait for a better held-out loss


class Last(Collector):
    """Where the steps ended."""

    def collect(self, iterates: Iterator[Tensor], share: float) -> bool:
        *_, self.result = iterates
        return False


class EarlyStopping(Collector):
    """Each slice's best average over a round, on its held-out rows. A diverged slice holds NaN.

    A slice that has stopped never changes again, so it does not depend on other problems.
    """

    def __init__(self, objective: Objective, like: Tensor) -> None:
        self.objective, self.result = objective, torch.full_like(like, torch.nan)
        self._loss = like.new_full((len(like),), torch.inf)
        self._done, self._until = 0.0, torch.full_like(self._loss, PATIENCE)

    def collect(self, iterates: Iterator[Tensor], share: float) -> bool:
        final, average, count = self.objective.final, torch.zeros_like(self.result), 0
        for theta in iterates:
            average += theta
            count += 1
        if not final:
            return False
        average /= count
        loss = self.objective.assess(average)[0].to(self._loss)
        folds = self.objective.data.folds
        loss = loss.view(-1, folds).mean(dim=1).repeat_interleave(folds)
        better = (loss < self._loss) & (self._done < self._until)
        self.result[better], self._loss[better] = average[better], loss[better]
        # A slice that took long to get here may take as long again to do better.
        self._done += share
        self._until[better] = self._done + min(
            PATIENCE, self.objective.network.patience + self._done
        )
        return bool((self._until <= self._done).all())
