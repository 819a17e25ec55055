"""Splitters for ``compare`` that match how a model will be used. scikit-learn's work too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

from uqcompare._support.arrays import Array, to_numpy
from uqcompare._support.errors import InputError, check_choice, check_count, check_range
from uqcompare.data.rows import ordered_column

Split = tuple[Array, Array]


@dataclass
class Random:
    """Repeated random splits. With ``groups=``, each group stays on one side.

    Args:
        count: How many splits.
        test_fraction: The share of rows, or of groups, to test on.
        stratified: Whether each split keeps the shares of the classes, or of a numeric target's
            fifths.
        random_state: Seeds the splits.
    """

    count: int = 10
    test_fraction: float = 0.1
    stratified: bool = False
    random_state: int = 0

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield training and test row numbers."""
        check_count("The number of splits", self.count)
        check_range("test_fraction", self.test_fraction, 0, 1)
        splitter: Any = ShuffleSplit if groups is None else GroupShuffleSplit
        if self.stratified:
            if groups is not None:
                raise InputError("Splits are either stratified or grouped. Choose one.")
            splitter = StratifiedShuffleSplit
            y = _strata(to_numpy(y).reshape(len(X), -1)[:, 0], self.test_fraction * len(X))
        made = splitter(self.count, test_size=self.test_fraction, random_state=self.random_state)
        return made.split(np.zeros(len(X)), y if self.stratified else None, groups)


@dataclass
class TimeOrder:
    """Train on the past and test on what follows. Rows of one time stay together.

    Args:
        time: A column's name, or each row's time; by default the rows are in order.
        count: How many consecutive test periods. Each trains on everything before it.
        test_fraction: The share of rows, at the end, that the periods cover together.
    """

    time: Any = None
    count: int = 1
    test_fraction: float = 0.3

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield training and test row numbers, each in time order."""
        check_count("The number of splits", self.count)
        check_range("test_fraction", self.test_fraction, 0, 1)
        time = self.times(X)
        if pd.isna(time).any():
            raise InputError("Some rows have no time. Drop them, or fill it in.")
        order = np.argsort(time, kind="stable")
        wanted = (np.linspace(1 - self.test_fraction, 1, self.count + 1)[:-1] * len(X)).round()
        starts = np.searchsorted(
            time[order], time[order][np.minimum(wanted.astype(int), len(X) - 1)]
        )
        for start, end in zip(starts, [*starts[1:], len(X)], strict=True):
            yield order[:start], order[start:end]

    def times(self, X: Any) -> Array:
        """Each row's time."""
        return np.arange(len(X)) if self.time is None else ordered_column(X, self.time)


@dataclass
class Gap:
    """One split that holds out a part of a feature's range, to test between or beyond the data.

    Args:
        column: The feature's name, or its number in an array.
        where: ``"middle"``, ``"end"`` (the highest values) or ``"start"``.
        test_fraction: About what share of rows to hold out. Equal values stay together.
    """

    column: Any
    where: str = "middle"
    test_fraction: float = 1 / 3

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield training and test row numbers; the test rows in the feature's order."""
        check_choice("where", self.where, ["middle", "end", "start"])
        check_range("test_fraction", self.test_fraction, 0, 1)
        ranks = pd.Series(ordered_column(X, self.column)).rank()
        place = ((ranks - 0.5) / ranks.count()).to_numpy()
        start = (1 - self.test_fraction) * {"start": 0, "middle": 0.5, "end": 1}[self.where]
        inside = (start <= place) & (place <= start + self.test_fraction)
        test = np.flatnonzero(inside)
        yield np.flatnonzero(~inside), test[np.argsort(place[test], kind="stable")]


def _strata(y: Array, tested: float) -> Array:
    """The target's values, if a split can hold each of them; or else their fifths."""
    counts = pd.Series(y).value_counts()
    if y.dtype.kind not in "fiu" or (counts.min() > 1 and len(counts) <= tested):
        return y
    return (5 * (pd.Series(y).rank() - 1) // len(y)).to_numpy()
