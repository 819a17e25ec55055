"""The unit of work of a comparison: one method on one stack of splits."""

import copy
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from uqcompare import metrics, progress
from uqcompare.arrays import Array
from uqcompare.distributions import Categorical, Continuous
from uqcompare.errors import DivergenceError, InputError, MissingExtraError
from uqcompare.estimators import Estimator
from uqcompare.fitting import Options, TrainingSet, fit_together, spare_rows
from uqcompare.splits import Split
from uqcompare.tables.features import take_rows
from uqcompare.tables.targets import Labels

SCORES = {
    "regression": ["nll", "rmse", "crps", "coverage", "width"],
    "classification": ["nll", "accuracy", "brier", "ece"],
}
SHIFT_SCORES = {
    "regression": ["nll", "rmse", "coverage"],
    "classification": ["nll", "accuracy", "ece"],
}
SIDE_ROWS = 500  # rows per split for the shift curves and AvU's threshold


@dataclass
class Study:
    """The data, and what to measure on it."""

    X: Any
    y: Array
    labels: Labels | None
    seed: int
    shift: Sequence[float]
    unfamiliar: Any

    @property
    def task(self) -> str:
        return "regression" if self.labels is None else "classification"


@dataclass
class Outcome:
    """What a job found. Its lists have one entry for each of its splits."""

    predictions: list[Any] = field(default_factory=list)
    scores: list[dict[str, float]] = field(default_factory=list)
    shifted: list[list[dict[str, float]]] = field(default_factory=list)
    likelihood: str = ""
    optimizer: str = ""
    fit_seconds: float = 0.0
    predict_seconds: float = 0.0
    """For the test rows of one split."""
    warnings: list[str] = field(default_factory=list)
    failure: str = ""


@dataclass
class Foreign:
    """A user's own method, with the comparison's calibrator around it."""

    model: Any
    calibrator: Any

    def fit(self, rows: TrainingSet) -> "Foreign":
        fitted = Foreign(copy.deepcopy(self.model), None)
        if self.calibrator is None:
            fitted.model.fit(copy.deepcopy(rows.X), rows.y)
            return fitted
        spare, kept = spare_rows(rows)
        fitted.model.fit(take_rows(rows.X, kept), rows.y[kept])
        p = fitted.predict_distribution(take_rows(rows.X, spare))
        return Foreign(fitted.model, copy.deepcopy(self.calibrator).fit(p, rows.y[spare]))

    def predict_distribution(self, X: Any) -> Any:
        p = self.model.predict_distribution(X)
        if not isinstance(p, Continuous | Categorical):
            raise InputError(
                f"predict_distribution returned a {type(p).__name__}. Return a uq.Normal, "
                "uq.Mixture, uq.Quantiles or uq.Categorical."
            )
        return p if self.calibrator is None else self.calibrator.transform(p)


@dataclass
class Job:
    """Everything that a worker needs, so that no disk has to be shared."""

    label: str
    model: Estimator | Foreign
    study: Study
    splits: dict[int, Split]
    timing_only: bool = False
    """A lone fit that only measures the cost."""

    def run(self) -> Outcome:
        """Fit and score. A failure is part of the outcome, so that other methods go on."""
        with _one_thread(), progress.hidden(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                outcome = self._run()
            except (InputError, DivergenceError, MissingExtraError) as error:
                outcome = Outcome(failure=str(error))
            except Exception as error:
                outcome = Outcome(failure=f"{type(error).__name__}: {error}")
        told = (str(w.message) for w in caught if issubclass(w.category, UserWarning))
        outcome.warnings = list(dict.fromkeys(told))[:3]
        return outcome

    def _run(self) -> Outcome:
        study, outcome = self.study, Outcome()
        sets = [
            TrainingSet(take_rows(study.X, train), study.y[train], self._seed(number), study.labels)
            for number, (train, _) in self.splits.items()
        ]
        start = time.perf_counter()
        models: list[Any]
        if isinstance(self.model, Foreign):
            foreign: Foreign = self.model
            models = [foreign.fit(rows) for rows in sets]
        else:
            fitted = fit_together(Options.of(self.model, study.labels is not None), sets)
            models = [clone(self.model).adopt(one) for one in fitted]
            outcome.likelihood = "/".join(sorted({one.likelihood for one in fitted}))
            outcome.optimizer = "/".join(sorted({one.optimizer for one in fitted}))
        outcome.fit_seconds = time.perf_counter() - start

        for model, rows, (_, test) in zip(models, sets, self.splits.values(), strict=True):
            X, y = take_rows(study.X, test), study.y[test]
            start = time.perf_counter()
            p = model.predict_distribution(X)
            outcome.predict_seconds += (time.perf_counter() - start) / len(models)
            if not self.timing_only:
                outcome.predictions.append(p)
                outcome.scores.append(self._scores(model, rows, y, p))
                outcome.shifted.append(list(self._under_noise(model, rows, X, y)))
        return outcome

    def _seed(self, split: int) -> int:
        return int(np.random.SeedSequence([self.study.seed, split]).generate_state(1)[0])

    def _scores(self, model: Any, rows: TrainingSet, y: Array, p: Any) -> dict[str, float]:
        scores = {name: getattr(metrics, name)(y, p) for name in SCORES[self.study.task]}
        if self.study.labels is not None:
            some = _some_rows(len(rows.y), rows.seed)
            seen = model.predict_distribution(take_rows(rows.X, some))
            scores["avu"] = metrics.avu(y, p, metrics.avu_threshold(rows.y[some], seen))
        if self.study.unfamiliar is not None:
            strange = model.predict_distribution(self.study.unfamiliar)
            doubt = np.concatenate([metrics.per_row.uncertainty(q) for q in (p, strange)])
            flagged = np.arange(len(doubt)) >= len(p)
            scores |= {
                "auroc": metrics.auroc(flagged, doubt),
                "fpr_at_95": metrics.fpr_at_95(flagged, doubt),
            }
        return scores

    def _under_noise(
        self, model: Any, rows: TrainingSet, X: Any, y: Array
    ) -> Iterator[dict[str, float]]:
        """Score test rows whose numbers carry noise, in units of each one's training spread."""
        some = _some_rows(len(y), rows.seed)
        X, y = take_rows(X, some), y[some]
        columns = X.select_dtypes("number").columns if isinstance(X, pd.DataFrame) else None
        if not len(self.study.shift) or (columns is not None and columns.empty):
            return
        clean, seen = (
            t if columns is None else t[columns].to_numpy(float, na_value=np.nan)
            for t in (X, rows.X)
        )
        spread = pd.DataFrame(seen.reshape(len(seen), -1)).std().fillna(0).to_numpy()
        noise = np.random.default_rng(rows.seed).normal(size=clean.shape) * spread.reshape(
            clean.shape[1:]
        )
        for level in (0.0, *self.study.shift):
            moved = (clean + level * noise).astype(clean.dtype)
            if columns is not None:
                numbers = pd.DataFrame(moved, X.index, columns)
                moved = pd.concat([X.drop(columns=columns), numbers], axis=1)[X.columns]
            p = model.predict_distribution(moved)
            yield {"noise": level} | {
                n: getattr(metrics, n)(y, p) for n in SHIFT_SCORES[self.study.task]
            }


def _some_rows(count: int, seed: int) -> Array:
    return np.sort(np.random.default_rng(seed).permutation(count)[:SIDE_ROWS])


@contextmanager
def _one_thread() -> Iterator[None]:
    """Rounding depends on the number of threads, and results must not depend on the workers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
