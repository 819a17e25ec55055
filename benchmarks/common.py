"""What the benchmarks share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqcompare._support.files import write_atomically

RESULTS = Path(__file__).parent / "results"


class Case(NamedTuple):
    """One piece of work, done by us and by peers, whose answers agree to a relative tolerance."""

    work: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    tolerance: float


def regression(rows: int, columns: int = 8, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A smooth function of the first three columns plus noise, with about unit variance."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns), np.float32)
    return X, np.sin(X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.5 * rng.standard_normal(
        rows, np.float32
    )


def standard_splits(rows: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The first of the UCI benchmark's 90/10 splits."""
    rng = np.random.RandomState(1)
    orders = [rng.permutation(rows) for _ in range(count)]
    return [(order[: round(0.9 * rows)], order[round(0.9 * rows) :]) for order in orders]


def record(name: str, rows: Iterable[dict] | pd.DataFrame, key: str | None = None) -> pd.DataFrame:
    """Write a results file. With a key column, keep the old rows of the keys that did not run."""
    table, path = pd.DataFrame(rows), RESULTS / f"{name}.csv"
    if key and path.exists():
        old = pd.read_csv(path)
        order = {value: i for i, value in enumerate(pd.unique(pd.concat([old, table])[key]))}
        table = pd.concat([old[~old[key].isin(table[key])], table])
        table = table.sort_values(key, key=lambda column: column.map(order), kind="stable")
    write_atomically(path, table.to_csv(index=False, float_format="%.5g"))
    return table
