"""A backend on one shard of patients, whose results cover all shards."""

from typing import Any

import numpy as np

from phenokin.phenotyping.backends.base import Backend, Factors, SufficientStatistics
from phenokin.phenotyping.collectives import max_over_shards, sum_over_shards


class ShardBackend:
    """Wraps ``local``, and reduces every result that has no patient axis over the shards.

    The other operations are those of ``local``. Merges run only on the client's sample.
    """

    def __init__(self, local: Backend) -> None:
        self._local = local

    def __getattr__(self, name: str) -> Any:
        return getattr(self._local, name)

    def compute_statistics(self, factors: Factors) -> SufficientStatistics:
        patient_counts, code_counts = self._local.compute_statistics(factors)
        return SufficientStatistics(patient_counts, sum_over_shards(code_counts, "code_counts"))

    def run_em_step(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return sum_over_shards(self._local.run_em_step(*args, **kwargs), "code_counts")

    def update_patients(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return max_over_shards(self._local.update_patients(*args, **kwargs))

    def compute_code_phi(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return sum_over_shards(self._local.compute_code_phi(*args, **kwargs), "code_phi")

    def compute_weights(self, patients: np.ndarray) -> np.ndarray:
        return sum_over_shards(self._local.compute_weights(patients))

    def compute_objective(self, factors: Factors) -> float:
        return sum_over_shards(self._local.compute_objective(factors))
