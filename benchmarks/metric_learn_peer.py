"""The metric-learn fits of benchmarks.baselines, which run in the peer environment."""

import time
import warnings
from typing import Any

import metric_learn
import numpy as np


def fit_learner(
    input_path: str, output_path: str, learner: str, parameters: dict[str, Any]
) -> dict[str, float]:
    """Fit on the arrays in ``input_path``, and write the linear map to ``output_path``."""
    warnings.simplefilter("ignore", FutureWarning)
    arrays = dict(np.load(input_path))
    model = getattr(metric_learn, learner)(random_state=0, **parameters)
    model.set_params(**parameters)  # The constructor of SCML_Supervised discards gamma.
    if (bases := arrays.pop("bases", None)) is not None:
        # metric-learn 0.7.0 raises on an array as `basis`, so replace the method that draws them.
        model._initialize_basis_supervised = lambda *_: (bases, len(bases))
    start_time = time.perf_counter()
    model.fit(**arrays)
    seconds = time.perf_counter() - start_time
    np.save(output_path, model.components_)
    return {"seconds": seconds}
