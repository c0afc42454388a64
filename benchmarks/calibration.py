"""Compare the full-size simulation with the papers' cohorts.

    python -m benchmarks.calibration

Difficulty is measured with logistic regression alone, never with either paper's method.
"""

import numpy as np

import data_synth
import phenokin as pk
from benchmarks.harness import store_results
from phenokin.records.cohorts.base import PAPER_DESIGN

SEEDS = (0, 1, 2)  # The book uses 0; the others check that the calibration holds on any seed.
N_SPLITS = 5
INVERSE_PENALTY_GRID = (0.01, 0.03, 0.1, 0.3)
AUC_RANGE, ACCURACY_RANGE = (0.68, 0.74), (0.65, 0.75)


def make_result_row(measure, value, target=None, cohort=None):
    """Return a row whose ``target`` is the paper's value, or a (low, high) range."""
    if isinstance(target, tuple):
        return {"measure": measure, "value": value, "low": target[0], "high": target[1]}
    return {"measure": measure, "cohort": cohort, "value": value, "paper": target}


def compute_tuned_score(counts, labels, split, scorer, **penalty):
    """Return the test score of logistic regression on log(1 + counts), tuned on validation."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import get_scorer

    train, validation, test = ((counts[rows].log1p(), labels[rows]) for rows in split)
    models = [
        LogisticRegression(alpha=1 / inverse_penalty, max_iter=500, **penalty).fit(*train)
        for inverse_penalty in INVERSE_PENALTY_GRID
    ]
    score = get_scorer(scorer)
    return score(max(models, key=lambda model: score(model, *validation)), *test)


def measure_heart_failure_cohort(records):
    from scipy import sparse
    from sklearn.model_selection import train_test_split

    cohort = pk.case_control(records, **PAPER_DESIGN)
    tensor, labels = pk.count_tensor(records, cohort), cohort.labels.to_numpy()
    # Limestone's 640 raw features: orders by diagnosis group, then by drug class.
    counts = sparse.hstack([tensor.marginal(mode) for mode in tensor.axes], format="csr")

    def compute_auc(seed):
        def split_rows(rows, fraction):
            return train_test_split(
                rows, test_size=fraction, stratify=labels[rows], random_state=seed
            )

        development, test = split_rows(np.arange(len(labels)), 0.5)
        train, validation = split_rows(development, 0.2)
        lasso = {"l1_ratio": 1, "solver": "newton-cd"}
        return compute_tuned_score(counts, labels, (train, validation, test), "roc_auc", **lasso)

    return [
        make_result_row("cases", labels.sum(), 4626),
        make_result_row("controls", (labels == 0).sum(), 27_189),
        make_result_row("diagnosis groups", tensor.shape[1], 169),
        make_result_row("drug classes", tensor.shape[2], 471),
        make_result_row("non-zero cells", tensor.nnz),
        make_result_row(
            "heart-failure AUC", np.mean([compute_auc(seed) for seed in range(N_SPLITS)]), AUC_RANGE
        ),
    ]


def measure_disease_cohorts(records):
    from phenokin.report.cohorts import PAPER_TABLE_1, summarize_cohorts
    from phenokin.similarity.splits import paper_split

    cohort = pk.disease_cohorts(records, **PAPER_DESIGN)
    visits, labels = pk.visit_sequences(records, cohort), cohort.labels.to_numpy(str)
    visits = visits.recode(visits.frequent_codes()).last(150)
    accuracies = [
        compute_tuned_score(visits.counts(), labels, paper_split(labels, seed), "accuracy")
        for seed in range(N_SPLITS)
    ]
    return [
        make_result_row("patients in the three cohorts", len(visits), 9528),
        make_result_row("codes", len(visits.vocabulary), 3852),
        make_result_row("three-class accuracy", np.mean(accuracies), ACCURACY_RANGE),
        *(
            make_result_row(measure, value, PAPER_TABLE_1.loc[name, measure], name)
            for (name, measure), value in summarize_cohorts(visits, cohort.labels).stack().items()
        ),
    ]


def main():
    rows = []
    for seed in SEEDS:
        records = pk.Records(**data_synth.simulate(seed=seed).tables)
        measurements = measure_heart_failure_cohort(records) + measure_disease_cohorts(records)
        rows += [{"seed": seed} | row for row in measurements]
    store_results("calibration", rows)


if __name__ == "__main__":
    main()
