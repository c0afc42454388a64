import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import patient_index


def test_benchmark_auc_equals_scikit_learn_with_ties_and_resampling():
    rng = np.random.default_rng(1)
    scores = rng.integers(5, size=(80, 3))
    outcomes, at_risk = rng.random((80, 3)) < 0.3, rng.random((80, 3)) < 0.8
    counts = np.random.default_rng(0).multinomial(80, np.full(80, 1 / 80), 2)
    expected = [
        np.mean(
            [
                roc_auc_score(y, values, sample_weight=weights * is_scored)
                for y, values, is_scored in zip(outcomes.T, scores.T, at_risk.T, strict=True)
            ]
        )
        for weights in [np.ones(80), *counts]
    ]
    assert np.allclose(patient_index.compute_mean_aucs(scores, outcomes, at_risk, 2), expected)
