"""The paper's tyre experiment at full size: python -m benchmarks.tyre"""

import time

import numpy as np

import uqcompare as uq
from benchmarks.common import record


def experiment(units: int) -> dict:
    slip, friction = uq.datasets.tyre(noise_variance=0)
    start = time.perf_counter()
    reference = uq.fit_least_squares(uq.MLP((units,), "sigmoid"), slip, friction)
    query = np.vstack([slip, [[0.8]]])
    check = uq.monte_carlo_check(reference, slip, 0.01, query, refits=10_000, truth=friction)
    inside, single = check.ratio[:-1], (check.single_fit_std / check.monte_carlo_std)[:, :-1]
    return {
        "units": units,
        "seconds": time.perf_counter() - start,
        "model_error": check.model_error,
        "estimation_error": check.estimation_error,
        "ratio_least": inside.min(),
        "ratio_median": np.median(inside),
        "ratio_most": inside.max(),
        "ratio_at_0.8": check.ratio[-1],
        "flagged_at_0.8": check.uninformed[-1],
        "single_fit_5%": np.quantile(single, 0.05),
        "single_fit_95%": np.quantile(single, 0.95),
    }


if __name__ == "__main__":
    print(record("tyre", map(experiment, (1, 2, 3, 4))).to_string(index=False))
