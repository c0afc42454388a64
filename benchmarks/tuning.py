"""Tune every similarity method with the same effort, on validation patients alone.

    python -m benchmarks.tuning [METHOD ...]

The search is greedy. A method starts from its first entry in TRIALS; each later entry updates the
best parameters so far, and is kept if macro F1 increases. The cohort has the paper's size and uses
a different simulation seed from the book's, so the book's test patients do not affect tuning.

The best values are the class defaults. Only Euclidean and Cosine keep the paper's raw counts.
"""

import json
import sys
from functools import cache
from typing import Any

import data_synth
import phenokin as pk
from benchmarks.harness import update_results
from phenokin.records.cohorts.base import PAPER_DESIGN
from phenokin.similarity import baselines
from phenokin.similarity.baselines import code_pairs
from phenokin.similarity.metrics import confusion_matrix, prediction_scores
from phenokin.similarity.splits import paper_split

type Parameters = dict[str, Any]


def list_single_changes(**choices: list[Any]) -> list[Parameters]:
    return [{name: value} for name, values in choices.items() for value in values]


WEIGHTINGS = list_single_changes(weighting=["raw", "binary", "log"])
PCA_PARAMETERS = {"weighting": "unit", "n_components": 200}
NETWORK_PARAMETERS = {
    "embedding_size": 128,
    "n_filters": 64,
    "filter_widths": (3, 4, 5),
    "batch_size": 128,
    "learning_rate": 3e-3,
    "l2": 1e-4,
}
NETWORK_CHANGES = [
    *list_single_changes(
        embedding_size=[64], n_filters=[32], filter_widths=[(2, 3, 4)], batch_size=[64]
    ),
    *list_single_changes(learning_rate=[2e-3, 5e-3], l2=[3e-5, 3e-4]),
]
TRIALS: dict[str, list[Parameters]] = {
    # Euclidean and Cosine have no other hyperparameter.
    "Euclidean": [*WEIGHTINGS, {"weighting": "unit"}],
    "Cosine": WEIGHTINGS,
    "PCA": [
        PCA_PARAMETERS,
        *WEIGHTINGS,
        *list_single_changes(n_components=[10, 25, 50, 100, 400, 800]),
    ],
    "LMNN": [
        PCA_PARAMETERS | {"n_targets": 3, "push": 0.5, "n_passes": 1, "max_iter": 30},
        {"n_passes": 3, "max_iter": 10},
        *list_single_changes(n_targets=[10], push=[0.1]),
        *WEIGHTINGS,
        *list_single_changes(n_components=[100, 300], n_passes=[5]),
    ],
    "ITML": [
        PCA_PARAMETERS | {"gamma": 1.0, "n_partners": 20},
        *WEIGHTINGS,
        *list_single_changes(gamma=[0.1, 10.0], n_components=[100, 300], n_partners=[5, 50]),
    ],
    "GMML": [
        PCA_PARAMETERS | {"t": 0.5, "ridge": 0.01},
        *WEIGHTINGS,
        *list_single_changes(t=[0.1, 0.9], ridge=[1.0], n_components=[25, 100, 300]),
    ],
    "SCML": [
        PCA_PARAMETERS | {"beta": 1e-3, "n_bases": 400},
        *WEIGHTINGS,
        *list_single_changes(beta=[0.03, 0.1], n_components=[100, 300], n_bases=[100, 1000]),
    ],
    "PhenotypeSpace": [
        {"weighting": "unit", "n_phenotypes": 50},
        *list_single_changes(
            weighting=["raw", "log", "membership"], n_phenotypes=[5, 10, 20, 35, 70, 100]
        ),
    ],
    "TripletCNN": [NETWORK_PARAMETERS | {"margin": 1.0}, *NETWORK_CHANGES, {"margin": 4.0}],
    "SoftmaxCNN": [NETWORK_PARAMETERS | {"rank": 32}, *NETWORK_CHANGES, {"rank": 16}],
    "LogisticRegression": [
        {"weighting": "unit", "C": 1.0},
        *WEIGHTINGS,
        *list_single_changes(C=[0.01, 0.03, 0.1, 0.3, 3.0, 10.0]),
    ],
    "CodePairRegression": [
        {"weighting": "unit", "C": 1.0, "min_pair_patients": 5},
        *WEIGHTINGS,
        *list_single_changes(C=[0.03, 0.1, 0.3, 10.0], min_pair_patients=[2, 20]),
    ],
    "BoostedTrees": [
        {"n_features": 300, "learning_rate": 0.2, "max_leaf_nodes": 8, "min_samples_leaf": 20},
        *list_single_changes(n_features=[100, 600], max_leaf_nodes=[2, 4, 16]),
        *list_single_changes(learning_rate=[0.1, 0.4], min_samples_leaf=[5, 50]),
    ],
}


def simulate_paper_sized_cohort(seed: int, as_tensor: bool = False) -> list[tuple[Any, Any]]:
    """Return (patients, labels) for the training, validation and test sets of a full simulation.

    Patients are a count tensor if ``as_tensor`` is true, and otherwise visit sequences.
    """
    records = pk.Records(**data_synth.simulate(seed=seed).tables)
    cohort = pk.disease_cohorts(records, **PAPER_DESIGN)
    build_features = pk.count_tensor if as_tensor else pk.visit_sequences
    patients, labels = build_features(records, cohort, window_days=None), cohort.labels.to_numpy()
    return [(patients[rows], labels[rows]) for rows in paper_split(labels, 0)]


def make_seeded_model(method: str, **parameters: Any) -> Any:
    module = next(module for module in (baselines, code_pairs, pk) if method in module.__all__)
    model = getattr(module, method)(**parameters)
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def compute_validation_f1(
    method: str, parameters: Parameters, train: tuple, validation: tuple
) -> float:
    model = make_seeded_model(method, **parameters).fit(*train, validation=validation)
    return prediction_scores(confusion_matrix(validation[1], model.predict(validation[0])))["F1"]


def tune_method(method: str, train: tuple, validation: tuple) -> list[dict[str, Any]]:
    rows = []
    best_parameters: Parameters = {}
    best_f1 = -1.0
    for change in TRIALS[method]:
        parameters = best_parameters | change
        f1 = compute_validation_f1(method, parameters, train, validation)
        rows.append({"method": method, "settings": json.dumps(parameters), "validation_f1": f1})
        if f1 > best_f1:
            best_parameters, best_f1 = parameters, f1
    return [row | {"kept": row["settings"] == json.dumps(best_parameters)} for row in rows]


def main(methods: list[str]) -> None:
    load_cohort = cache(simulate_paper_sized_cohort)
    for method in methods:
        train, validation, _ = load_cohort(seed=1, as_tensor=method == "PhenotypeSpace")
        update_results("tuning", "method", tune_method(method, train, validation))


if __name__ == "__main__":
    main(sys.argv[1:] or list(TRIALS))
