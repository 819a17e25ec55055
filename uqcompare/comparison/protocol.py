"""The rows that a comparison trains and tests on, and the statistical test that they call for."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from uqcompare import limits
from uqcompare.arrays import Array
from uqcompare.errors import InputError
from uqcompare.splits import Gap, Random, Split, TimeOrder


@dataclass
class Protocol:
    """The splits, and what counts as one independent observation of a difference."""

    splits: list[Split]
    description: str
    unit: str
    """``"splits"``, ``"rows"``, ``"groups"`` or ``"blocks"``."""
    groups: Array | None = None

    @classmethod
    def of(cls, splits: Any, X: Any, y: Array, groups: Array | None, seed: int) -> "Protocol":
        if isinstance(splits, numbers.Integral):
            splits = Random(int(splits), random_state=seed)
        if hasattr(splits, "split") and not isinstance(splits, str):
            try:
                pairs = list(
                    splits.split(X, y, groups) if groups is not None else splits.split(X, y)
                )
            except ValueError as error:
                raise InputError(f"The rows cannot be split that way. {error}") from error
        elif isinstance(splits, Iterable) and not isinstance(splits, str):
            pairs = list(splits)
        else:
            raise InputError(
                f"splits must be a count, a splitter or (train, test) pairs, not {splits!r}."
            )
        if not pairs:
            raise InputError("There are no splits. Pass at least one.")
        pairs = [_checked(pair, i, len(y)) for i, pair in enumerate(pairs)]
        if groups is not None and hasattr(splits, "split"):
            codes = pd.factorize(groups)[0]
            if any(np.isin(codes[test], codes[train]).any() for train, test in pairs):
                raise InputError(
                    f"{type(splits).__name__} puts some groups on both sides of a split. Use a "
                    "count of splits or a splitter such as GroupKFold, or leave groups out."
                )
        if isinstance(splits, TimeOrder | TimeSeriesSplit | Gap):
            unit = "blocks"
        elif len(pairs) > 1:
            unit = "splits"
        else:
            unit = "rows" if groups is None else "groups"
        return cls(pairs, _describe(splits, len(pairs), groups), unit, groups)

    def keep(self, used: Array) -> None:
        """Take the rows that are not marked as used out of every split."""
        pairs = ((train[used[train]], test[used[test]]) for train, test in self.splits)
        self.splits = [_checked(pair, i, len(used)) for i, pair in enumerate(pairs)]

    @property
    def test_rows(self) -> Array:
        """The test rows of all splits, end to end."""
        return np.concatenate([test for _, test in self.splits])

    @property
    def test_to_train(self) -> float:
        return float(np.mean([len(test) / len(train) for train, test in self.splits]))

    def clusters(self) -> Array:
        """Number the test rows so that those that may depend on each other are equal."""
        rows = self.test_rows
        if self.unit == "groups" and self.groups is not None:
            return pd.factorize(self.groups[rows])[0]
        # Few, long blocks: errors that are close in time or in a feature go together.
        count = int(np.clip(len(rows) ** 0.5 / 4, 4, 20)) if self.unit == "blocks" else len(rows)
        return np.arange(len(rows)) * min(count, len(rows)) // len(rows)

    def repeated_share(self, X: Any, y: Array) -> float:
        """The share of test rows that are also training rows, in every feature and the target."""
        table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.reshape(len(X), -1))
        keys = [
            pd.util.hash_pandas_object(t, index=False).to_numpy() for t in (table, pd.DataFrame(y))
        ]
        row = pd.Series(keys[0] * 31 + keys[1])
        return float(
            np.mean([row.iloc[test].isin(row.iloc[train]).mean() for train, test in self.splits])
        )


def _checked(pair: Any, number: int, rows: int) -> Split:
    parts = [np.asarray(part) for part in pair] if isinstance(pair, Iterable) else []
    parts = [np.flatnonzero(part) if part.dtype == bool else part for part in parts]
    if len(parts) != 2 or any(p.ndim != 1 or (p.size and p.dtype.kind not in "iu") for p in parts):
        raise InputError(f"Split {number} must be a pair (train, test) of arrays of row numbers.")
    train, test = parts
    if len(train) < limits.LEAST_ROWS or len(test) == 0:
        raise InputError(
            f"Too few rows: split {number} has {len(train)} to train and {len(test)} to test on, "
            f"and needs at least {limits.LEAST_ROWS} and 1. Use more rows or another split."
        )
    if min(train.min(), test.min()) < 0 or max(train.max(), test.max()) >= rows:
        raise InputError(f"Split {number} names rows outside 0 to {rows - 1}. Use row positions.")
    if np.isin(test, train).any():
        raise InputError(f"Split {number} tests on rows that it trains on. Keep the two apart.")
    return train, test


def _describe(splits: Any, count: int, groups: Array | None) -> str:
    counted = f"{count} {{}}split{'s' * (count > 1)}"
    if isinstance(splits, Random):
        kind = "stratified " if splits.stratified else "random " if groups is None else "grouped "
        return f"{counted.format(kind)}, {splits.test_fraction:.0%} held out"
    if isinstance(splits, TimeOrder):
        return f"{counted.format('')} in time order, the last {splits.test_fraction:.0%} held out"
    if isinstance(splits, Gap):
        name = splits.column if np.ndim(splits.column) == 0 else "a feature"
        return f"the {splits.where} of the range of {name} held out"
    return (
        counted.format("given ") if isinstance(splits, Iterable) else " ".join(repr(splits).split())
    )
