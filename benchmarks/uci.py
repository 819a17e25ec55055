"""The UCI regression benchmark: python -m benchmarks.uci FOLDER [SET ...]

FOLDER has one CSV file for each set, with the target last. An interrupted run goes on.
"""

import sys
from pathlib import Path

import pandas as pd

import uqcompare as uq
from benchmarks.common import record, standard_splits

SPLITS = {
    "yacht": 20, "concrete": 20, "energy": 20, "wine-red": 20,
    "kin8nm": 5, "naval": 5, "power": 20, "protein": 2,
}  # fmt: skip


def main(folder: str, *names: str) -> None:
    for name in names or SPLITS:
        table = pd.read_csv(Path(folder) / f"{name}.csv")
        result = uq.compare(
            table.iloc[:, :-1],
            table.iloc[:, -1],
            task="regression",
            splits=standard_splits(len(table), SPLITS[name]),
            network=uq.MLP((100 if name == "protein" else 50,)),
            likelihood="normal",
            shift=(),
            n_jobs=-1,
            out=Path("results/uci") / name,
        )
        scores = result.scores.pivot(index=["method", "split"], columns="metric", values="value")
        scores["nll"] = result.score(uq.metrics.nll).unstack()  # the density, as published
        scores = scores[["nll", "rmse", "coverage"]].reset_index()
        scores.insert(0, "set", name)
        record("uci", scores, key="set")
        print(name, result.table().iloc[:, :5], sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
