"""Splitters for ``compare`` that match how a model will be used. scikit-learn's work too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

from uqcompare.arrays import Array, check_lengths, to_numpy
from uqcompare.errors import InputError, check_choice, check_count, check_range, unknown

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
            splitter, y = StratifiedShuffleSplit, to_numpy(y).reshape(len(X), -1)[:, 0]
            y = pd.qcut(y, 5, labels=False, duplicates="drop") if y.dtype.kind == "f" else y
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
        time = np.arange(len(X)) if self.time is None else _ordered_column(X, self.time)
        if pd.isna(time).any():
            raise InputError("Some rows have no time. Drop them, or fill it in.")
        order = np.argsort(time, kind="stable")
        wanted = (np.linspace(1 - self.test_fraction, 1, self.count + 1)[:-1] * len(X)).round()
        starts = np.searchsorted(
            time[order], time[order][np.minimum(wanted.astype(int), len(X) - 1)]
        )
        for start, end in zip(starts, [*starts[1:], len(X)], strict=True):
            yield order[:start], order[start:end]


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
        ranks = pd.Series(_ordered_column(X, self.column)).rank()
        place = ((ranks - 0.5) / ranks.count()).to_numpy()
        start = (1 - self.test_fraction) * {"start": 0, "middle": 0.5, "end": 1}[self.where]
        inside = (start <= place) & (place <= start + self.test_fraction)
        test = np.flatnonzero(inside)
        yield np.flatnonzero(~inside), test[np.argsort(place[test], kind="stable")]


def column_of(X: Any, key: Any) -> Array:
    """A column by its name or number, or the values themselves, one for each row."""
    if np.ndim(key) > 0:
        check_lengths(X=X, values=key)
        return to_numpy(key)
    names = X.columns if isinstance(X, pd.DataFrame) else range(X.shape[1])
    if key not in names:
        raise unknown("column", key, names)
    return X[key].to_numpy() if isinstance(X, pd.DataFrame) else X[:, key]


def _ordered_column(X: Any, key: Any) -> Array:
    values = column_of(X, key)
    if values.dtype.kind in "OU":
        try:
            return pd.to_datetime(values, format="ISO8601", utc=True).tz_localize(None).to_numpy()
        except ValueError:
            raise InputError("The column to split by must hold numbers or dates.") from None
    return values
