"""What the AvUC and EaUC losses gain and cost, over seeds: python -m benchmarks.alignment FOLDER

FOLDER has the UCY pedestrians, ucy_zara01.csv to train on and ucy_zara02.csv to test on. Each seed
trains one network with and without the loss, on the same rows. The retention area is of the
average displacement error. Each loss has weight 3 for each output, and NLL is per output.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.model_selection import train_test_split

import uqcompare as uq
from benchmarks.common import record
from uqcompare.metrics import per_row

SEEDS = range(8)


def pedestrians(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Every 8 seen and 12 following positions, relative to the last seen one."""
    tracks = (
        rows[["x", "y"]].to_numpy()
        for _, rows in pd.read_csv(path).sort_values("frame").groupby("pedestrian")
    )
    windows = np.concatenate(
        [sliding_window_view(t, 20, axis=0) for t in tracks if len(t) >= 20]
    ).transpose(0, 2, 1)
    windows = windows - windows[:, 7:8]
    return windows[:, :8], windows[:, 8:]


def eauc_scores(train: tuple, test: tuple, loss: str | None, seed: int) -> dict:
    X, y, X_test, y_test = (part.reshape(len(part), -1) for part in (*train, *test))
    training = uq.Training(calibration_loss=loss, calibration_weight=3.0 * y.shape[1])
    model = uq.Regressor(
        "baseline",
        network=uq.MLP(),
        likelihood="heteroscedastic",
        training=training,
        random_state=seed,
    )
    p = model.fit(X, y).predict_distribution(X_test)
    errors = np.linalg.norm((p.mean - y_test).reshape(len(p), -1, 2), axis=2).mean(axis=1)
    return {
        "retention_auc": uq.metrics.retention_auc(errors, per_row.uncertainty(p)),
        "displacement": errors.mean(),
        "nll": uq.metrics.nll(y_test, p) / y.shape[1],
    }


def avuc_scores(name: str, loss: str | None, seed: int) -> dict:
    X, y = uq.datasets.load(name)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=seed)
    model = uq.Classifier(
        "baseline", network=uq.MLP(), training=uq.Training(calibration_loss=loss), random_state=seed
    )
    p = model.fit(X, y).predict_distribution(X_test)
    threshold = uq.metrics.avu_threshold(y, model.predict_distribution(X))
    return {
        "avu": uq.metrics.avu(y_test, p, threshold),
        "avu_auc": uq.metrics.avu_auc(y_test, p),
        "nll": uq.metrics.nll(y_test, p),
    }


def effects(folder: str) -> Iterator[dict]:
    walkers = [pedestrians(Path(folder) / f"ucy_zara0{i}.csv") for i in (1, 2)]
    studies = {
        ("avuc", "digits"): lambda loss, seed: avuc_scores("digits", loss, seed),
        ("avuc", "wine"): lambda loss, seed: avuc_scores("wine", loss, seed),
        ("eauc", "simulated vehicles"): lambda loss, seed: eauc_scores(
            uq.datasets.trajectories(3000, seed),
            uq.datasets.trajectories(3000, 100 + seed),
            loss,
            seed,
        ),
        ("eauc", "UCY pedestrians"): lambda loss, seed: eauc_scores(*walkers, loss, seed),
    }
    for (loss, data), run in studies.items():
        without, using = (
            pd.DataFrame([run(each, seed) for seed in SEEDS]) for each in (None, loss)
        )
        for metric, change in (using - without).items():
            yield {
                "loss": loss, "data": data, "metric": metric, "without": without[metric].mean(),
                "with": using[metric].mean(), "change": change.mean(), "change_se": change.sem(),
            }  # fmt: skip


if __name__ == "__main__":
    print(record("alignment", effects(sys.argv[1])).to_string(index=False))
