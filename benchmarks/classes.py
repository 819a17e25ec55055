"""Classification beside scikit-learn's MLP: python -m benchmarks.classes FOLDER

FOLDER has adult.csv and dry_bean.csv, with the target last. The peer has the same 50 hidden units,
early stopping or none, and a temperature fitted on a tenth of its training rows.
"""

import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import uqcompare as uq
from benchmarks.common import record
from uqcompare.data.features import Encoder


@dataclass
class ScaledMLP:
    early_stopping: bool

    def fit(self, X, y) -> None:
        X, held, y, held_labels = train_test_split(X, y, test_size=0.1, random_state=0, stratify=y)
        self.encoder = Encoder.fit(X)
        self.mlp = MLPClassifier((50,), early_stopping=self.early_stopping, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.mlp.fit(self.encoder.transform(X), pd.factorize(y, sort=True)[0])
        self.classes = sorted(set(y))
        self.scaler = uq.calibration.TemperatureScaling().fit(self.raw(held), held_labels)

    def raw(self, X) -> uq.Categorical:
        return uq.Categorical(self.mlp.predict_proba(self.encoder.transform(X)), self.classes)

    def predict_distribution(self, X) -> uq.Categorical:
        return self.scaler.transform(self.raw(X))


def main(folder: str) -> None:
    for name in ("digits", "dry_bean", "adult"):
        if name == "digits":
            X, y = uq.datasets.load(name)
        else:
            X = uq.tables.read_table(Path(folder) / f"{name}.csv").frame()
            y = X.pop(X.columns[-1]).astype(str)
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as out:
            ours = uq.compare(X, y, network=uq.MLP(), n_jobs=-1, out=out).summary()
        ours["comparison_seconds"] = time.perf_counter() - start
        peers = {"scikit-learn": ScaledMLP(False), "scikit-learn, stopped early": ScaledMLP(True)}
        both = pd.concat([ours, uq.compare(X, y, peers, shift=(), n_jobs=-1).summary()])
        both = both[
            ["nll", "nll_se", "accuracy", "ece", "fit_seconds", "comparison_seconds"]
        ].reset_index()
        both.insert(0, "set", name)
        record("classes", both, key="set")
        print(both.to_string(index=False), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
