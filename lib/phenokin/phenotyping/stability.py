"""Evidence that a phenotype is more than the product of the codes' frequencies.

Any split of a rank-one tensor fits it equally well, and a solver can repeat one split on every
sample. Recurrence therefore also requires that other patients show the phenotype's associations.
"""

from collections.abc import Mapping

import numpy as np

from phenokin.phenotyping.compare import MATCH_THRESHOLD, cosines
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.stacking import CoupledFit, compute_mode_shares

MIN_Z_SCORE = 2.0  # A score is at most the square root of the number of patients who contribute.


def find_supported_phenotypes(model: CoupledFit, tensor: CountTensor) -> np.ndarray:
    """Return whether ``tensor`` has each column's codes together more often than at rank one.

    Together means in one cell, or in two orders of one patient. The first column that equals the
    codes' frequencies is the rank-one model itself, and is supported too. With coupled matrices, a
    source that has an equal share of the phenotype or more can supply the evidence.
    """
    sources, shares = [tensor, *tensor.coupled.values()], compute_mode_shares(model)
    supports = [
        _find_supported_columns(model.code_factors_, source)
        & (shares[next(iter(source.axes))] >= 1 / len(sources))
        for source in sources
    ]
    return np.any(supports, axis=0)


def _find_supported_columns(factors: Mapping[str, np.ndarray], tensor: CountTensor) -> np.ndarray:
    matrix, rank = tensor.matrix.astype(float), next(iter(factors.values())).shape[1]
    probabilities = np.ones((len(tensor.combinations), rank))
    null_mean, null_square, congruence = np.ones((3, rank))
    for mode, codes in zip(tensor.axes, tensor.combinations.T, strict=True):
        frequencies = tensor.marginal(mode).sum(axis=0) / max(matrix.sum(), 1e-300)
        probabilities *= factors[mode][codes]
        null_mean *= frequencies @ factors[mode]
        null_square *= frequencies**2 @ factors[mode] ** 2
        congruence *= cosines(frequencies[:, None], factors[mode])[0]

    orders = matrix.sum(axis=1)[:, None]
    order_pairs, sums = (orders * (orders - 1)).clip(0), matrix @ probabilities
    excesses = (
        sums - orders * null_mean,
        sums**2 - matrix @ probabilities**2 - order_pairs * null_mean**2,
        # Pairs in different cells only, for counts that cannot repeat.
        sums**2 - matrix.power(2) @ probabilities**2 - order_pairs * (null_mean**2 - null_square),
    )
    is_supported = np.any(
        [e.sum(axis=0) > MIN_Z_SCORE * np.linalg.norm(e, axis=0) + 1e-12 for e in excesses], axis=0
    )
    is_supported[np.flatnonzero(congruence > MATCH_THRESHOLD)[:1]] = True
    return is_supported
