"""The peers on everyday tables. None is tuned; CatBoost stops early on the last 15% of its rows."""

from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from quantile_forest import RandomForestQuantileRegressor
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegressionCV

import uqcompare as uq
from uqcompare.data.features import Encoder

LEVELS = np.arange(0.005, 1, 0.01)
FEW_LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)


class Boosted:
    def __init__(self, kind: type, **options) -> None:
        self.model = kind(thread_count=1, verbose=0, allow_writing_files=False, **options)

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        self.categories, cut = list(X.select_dtypes(exclude=["number", "bool"])), int(0.85 * len(X))
        X = self.filled(X)
        held = {"eval_set": (X[cut:], y[cut:]), "early_stopping_rounds": 50}
        self.classes_ = self.model.fit(X[:cut], y[:cut], self.categories, **held).classes_

    def filled(self, X: pd.DataFrame) -> pd.DataFrame:
        return X.fillna(dict.fromkeys(self.categories, "gap"))

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(self.filled(X))

    def quantiles(self, X: pd.DataFrame) -> np.ndarray:
        found = self.model.predict(self.filled(X))
        if found.shape[1] == 2:
            return found[:, :1] + np.sqrt(found[:, 1:]) * ndtri(LEVELS)
        return np.column_stack([*map(uq.Quantiles(FEW_LEVELS, found).quantile, LEVELS)])


class Encoded:
    """A model that takes only numbers: standardised, with an indicator for each category."""

    def __init__(self, kind: type, **options) -> None:
        self.model = kind(**options)

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        self.encoder = Encoder.fit(X)
        self.classes_ = getattr(self.model.fit(self.encoder.transform(X), y), "classes_", None)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(self.encoder.transform(X))

    def quantiles(self, X: pd.DataFrame) -> np.ndarray:
        return self.model.predict(self.encoder.transform(X), quantiles=list(LEVELS))


MULTI_QUANTILE = "MultiQuantile:alpha=" + ",".join(map(str, FEW_LEVELS))
REGRESSION_PEERS = {
    "CatBoost": partial(Boosted, CatBoostRegressor, loss_function="RMSEWithUncertainty"),
    "CatBoost quantiles": partial(
        Boosted, CatBoostRegressor, loss_function=MULTI_QUANTILE, iterations=600, learning_rate=0.07
    ),
    "quantile forest": partial(
        Encoded,
        RandomForestQuantileRegressor,
        n_estimators=150,
        min_samples_leaf=3,
        max_features=0.4,
        max_samples_leaf=None,
        random_state=0,
    ),
}
CLASS_PEERS = {
    "CatBoost": partial(Boosted, CatBoostClassifier),
    "logistic regression": partial(Encoded, LogisticRegressionCV, scoring="neg_log_loss"),
}
