"""Exact copies of a row, which are one observation however often they are given."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uqcompare._support.arrays import Array
from uqcompare.data.rows import Rows, relative

MOST_COPIES = 10  # a row's copies weigh at most this many times those of the usual row
CHANCE = 0.1  # rows recur by chance if it would explain this share of the repeats


def merged(rows: Rows) -> Rows:
    """The rows that a fit learns from: none of weight 0, copies as one, and weights relative."""
    rows = rows if rows.weight.all() else rows[np.flatnonzero(rows.weight)]
    number = copy_numbers(rows)
    _, first, copies = np.unique(number, return_index=True, return_counts=True)
    counted = np.minimum(copies, MOST_COPIES * np.median(copies))
    weight = relative(np.bincount(number, rows.weight) * (counted / copies))
    # Weighted rows are taken in the order of their values, so copies and weights fit alike.
    order = np.argsort(first) if np.ptp(weight) == 0 else np.arange(len(first))
    unchanged = np.array_equal(first[order], np.arange(len(rows)))
    return replace(rows if unchanged else rows[first[order]], weight=weight[order])


def copy_numbers(rows: Rows) -> Array:
    """Number the rows in the order of their values, so that only copies share a number.

    Equal rows are not copies where a table has so few possible rows that they recur by chance.
    """
    number = equal_numbers(rows)
    _, first, counts = np.unique(number, return_index=True, return_counts=True)
    if len(first) < len(rows) and _by_chance(rows[first], counts):
        return np.argsort(np.argsort(number, kind="stable"))
    return number


def equal_numbers(rows: Rows) -> Array:
    """Number the rows in the order of their values. Those equal in all, and in group, share one."""
    number = np.zeros(len(rows), np.int64)
    for codes, _ in _columns(rows):
        number = pd.factorize(number * len(rows) + codes, sort=True)[0]
        if number.max() == len(rows) - 1:
            break
    return number


def _by_chance(distinct: Rows, counts: Array) -> bool:
    """Would rows like these distinct ones be drawn twice about as often as they were?

    One estimate takes the columns as independent. The other needs no such thing: chance repeats
    come with near misses, which differ in just one column.
    """
    pairs = len(distinct) * (len(distinct) - 1) / 2
    if not pairs:
        return False
    key = sum(_hashes(codes, k) for k, (codes, _) in enumerate(_columns(distinct)))
    all_agree, from_near_misses = 1.0, 0.0
    for k, (codes, values) in enumerate(_columns(distinct)):
        agree = max(_equal_pairs(codes) / pairs, 1 / _possible(values))
        all_agree *= agree
        if 0 < agree < 1:
            near_misses = _equal_pairs(key - _hashes(codes, k))
            from_near_misses = max(from_near_misses, near_misses * agree / (1 - agree))
    total, repeats = counts.sum(), (counts * (counts - 1) / 2).sum()
    independent = all_agree * total * (total - 1) / 2 / repeats
    return bool(max(independent, from_near_misses / (counts > 1).sum()) > CHANCE)


def _columns(rows: Rows) -> Iterator[tuple[Array, pd.Index]]:
    """Each column of the target, the group and the features, as ranks and distinct values."""
    tables: list[Any] = [rows.y, rows.x] if rows.group is None else [rows.y, rows.group, rows.x]
    for table in tables:
        frame = pd.DataFrame(table.reshape(len(rows), -1)) if hasattr(table, "reshape") else table
        for _, column in frame.items():
            yield pd.factorize(column, sort=True, use_na_sentinel=False)


def _possible(values: pd.Index) -> float:
    """How many values a column can take, going by those that it does."""
    if values.dtype.kind not in "fiu":
        return np.inf if values.dtype.kind in "mM" else len(values)
    numbers = values.dropna().to_numpy(float)
    whole = np.isfinite(numbers).all() and not (numbers % 1).any()
    return np.inf if not whole else np.ptp(numbers) + 1 if len(numbers) else 1


def _hashes(codes: Array, column: int) -> Array:
    return pd.util.hash_array(codes + column * len(codes))


def _equal_pairs(values: Array) -> float:
    counts = np.bincount(pd.factorize(values)[0])
    return float(counts @ (counts - 1) / 2)
