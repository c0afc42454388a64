"""The models behind ``tests/formats``.

``python tests/support/saved_models.py DIRECTORY`` writes them with the installed phenokin. Run it
once for each new format version, at the commit that introduces it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import phenokin as pk
from phenokin.similarity import baselines

_VOCABULARY = {"min_patients": 2, "max_share": 0.99}
_NEIGHBORS = _VOCABULARY | {"n_neighbors": 3}
_LINEAR = _NEIGHBORS | {"n_components": 4, "weighting": "unit", "random_state": 7}
_NETWORK = _NEIGHBORS | {
    "embedding_size": 5,
    "filter_widths": [1, 2],
    "n_filters": 3,
    "dropout": 0.25,
    "l2": 2e-4,
    "learning_rate": 0.01,
    "batch_size": 16,
    "max_epochs": 2,
    "patience": 1,
    "max_visits": 5,
    "random_state": 7,
}
NON_DEFAULT_PARAMETERS = {
    "Limestone": {
        "n_phenotypes": "auto",
        "solver": "cp-apr",
        "threshold": 0.2,
        "max_iter": 70,
        "tol": 1e-3,
        "dtype": "float64",
        "random_state": 7,
    },
    "TripletCNN": _NETWORK | {"margin": 0.5},
    "SoftmaxCNN": _NETWORK | {"rank": 2},
    "PhenotypeSpace": {"n_phenotypes": 2, "weighting": "log", "n_neighbors": 3, "random_state": 7},
    "Euclidean": _NEIGHBORS | {"weighting": "log"},
    "Cosine": _NEIGHBORS | {"weighting": "log"},
    "PCA": _LINEAR,
    "LMNN": _LINEAR
    | {"n_targets": 2, "push": 0.4, "max_iter": 3, "n_passes": 2, "max_patients": 30},
    "ITML": _LINEAR | {"gamma": 2.0, "n_partners": 4, "max_iter": 3},
    "GMML": _LINEAR | {"t": 0.3, "ridge": 0.1},
    "SCML": _LINEAR | {"n_bases": 20, "beta": 0.01, "max_iter": 9, "max_patients": 30},
    "LogisticRegression": _VOCABULARY | {"C": 2.5, "class_weight": None, "weighting": "log"},
    "MajorityClass": {},
    "IndicationModel": {"min_ratio": 0.1},
    "PatientIndex": {"n_components": 3, "hidden_size": 4, "max_epochs": 1, "random_state": 7},
}
# They read records, and were first saved in format 3.
RECORD_KINDS = ("IndicationModel", "PatientIndex")


def get_model_class(kind):
    return getattr(baselines if kind in baselines.__all__ else pk, kind)


def make_records():
    """Return unlinked records with labs, from a formula."""
    row = np.arange(480)
    disease = (row // 40 * (row % 40)) % 7 % 4
    visits = pd.DataFrame(
        {
            "patient_id": [f"id-{n}" for n in row % 40],
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(row // 80 * 50, "D"),
            "code": np.array(["E11.9", "I10", "J45.909", "N18.3"])[disease],
            "drug": np.array(["metformin", "lisinopril", "albuterol", "furosemide"])[disease],
        }
    )
    labs = visits[disease == 3].assign(code="Creatinine", flag="high").drop(columns="drug")
    return pk.Records(visits.drop(columns="drug"), visits.drop(columns="code"), labs=labs)


def fit_study():
    """Return a cohort, and a model with every kind of feature setting."""
    records = make_records()
    cohort = pk.select_cohort(records, ["E11"], window_end_days=200, exclude_codes=["J45"])
    tensor = pk.count_tensor(records, cohort, group_diagnoses={"I10": "x"}, coupled=["labs"])
    return cohort, pk.Limestone(2, random_state=0).fit(tensor)


def make_example(kind):
    """Return X and y from a formula, so that they do not depend on a generator's version."""
    patient = np.arange(40)
    if kind in RECORD_KINDS:
        return make_records(), None
    if kind == "Limestone":
        counts = (patient[:, None, None] * np.arange(1, 5)[:, None] + np.arange(5) ** 2) % 7 // 4
        return pk.CountTensor(counts, pd.Index([f"id-{n}" for n in patient])), None
    visits = [[[f"c{(n * v) % 7}", f"s{n % 2 + v % 3}"] for v in range(2 + n % 5)] for n in patient]
    return visits, np.array(["gout", "Ménière"])[patient % 2]


def compute_outputs(model):
    """Return the result of each prediction method that the model has, by method name."""
    X, _ = make_example(type(model).__name__)
    if isinstance(model, pk.IndicationModel):
        return {"counts": pk.count_tensor(X, indications=model).counts.toarray()}
    methods = ("transform", "membership", "predict_proba")
    outputs = {method: getattr(model, method)(X) for method in methods if hasattr(model, method)}
    if hasattr(model, "kneighbors"):
        outputs["distances"] = model.kneighbors(X)[0]
    return {
        method: output.toarray() if hasattr(output, "toarray") else np.asarray(output)
        for method, output in outputs.items()
    }


def fit_non_default_model(kind):
    X, y = make_example(kind)
    model = get_model_class(kind)(**NON_DEFAULT_PARAMETERS[kind])
    if kind != "Limestone":
        return model.fit(X, y)
    # `held` needs the default solver during the fit. `init` is patient data and is never saved.
    held = pk.hold(pk.Limestone(2, random_state=0).fit(X))
    model.set_params(held=held, solver="search").fit(X)
    return model.set_params(solver="cp-apr").set_output(transform="default")


if __name__ == "__main__":
    for name in NON_DEFAULT_PARAMETERS:
        fitted = fit_non_default_model(name)
        pk.save(fitted, Path(sys.argv[1], f"{name}.pkin"))
        np.savez(Path(sys.argv[1], f"{name}.npz"), **compute_outputs(fitted))
    cohort, fitted = fit_study()
    pk.save(cohort, Path(sys.argv[1], "cohort.pkin"))
    pk.save(fitted, Path(sys.argv[1], "study.pkin"))
    pk.score_patients(fitted, make_records()).to_csv(Path(sys.argv[1], "study.csv"))
