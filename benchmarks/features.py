"""Time every feature of the library, called from Python, at three simulation sizes.

    python -m benchmarks.features [FEATURE ...]

Each feature runs in a new process: twice on the small input, since the first call includes imports,
then on the larger inputs. Loading its inputs is not timed.
"""

import inspect
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import phenokin as pk
from benchmarks.harness import (
    PATIENT_COUNTS,
    SIMULATION_SEED,
    add_growth_ratios,
    get_peak_memory_mb,
    run_in_subprocess,
    time_call,
    update_results,
)

N_QUERIES, N_EPOCHS = 500, 5
# Gives cohorts of the papers' sizes. Importing phenokin's copy would shorten the timed first call.
PAPER_DESIGN: dict[str, Any] = {"sampling": "paper", "min_observation_days": 0}


def simulate_system(n_patients):
    import data_synth

    return data_synth.simulate(n_patients, seed=SIMULATION_SEED)


def write_extract(system, directory):
    system.write(extract := tempfile.mkdtemp(dir=directory))
    return extract


def fit_limestone(tensor, n_phenotypes=50, **parameters):
    return pk.Limestone(n_phenotypes, random_state=0, **parameters).fit(tensor)


def round_trip_review(model, directory):
    pk.write_review(model, path := Path(tempfile.mkdtemp(dir=directory)) / "review.xlsx")
    return pk.read_review(model, path)


def fit_network(name, visits, disease_cohort):
    parameters = {"max_epochs": N_EPOCHS, "patience": None, "random_state": 0}
    return getattr(pk, name)(**parameters).fit(visits, disease_cohort.labels)


def fit_and_predict_baseline(name, visits, disease_cohort):
    from phenokin.similarity import baselines

    model = getattr(baselines, name)()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model.fit(visits, disease_cohort.labels).predict(visits[:N_QUERIES])


def save_and_load(estimator, directory):
    pk.save(estimator, directory / "model.pkin")
    return pk.load(directory / "model.pkin")


# Each parameter names an input, which the feature in PRODUCER_BY_INPUT produces.
FEATURES: dict[str, Callable[..., Any]] = {
    "simulate": simulate_system,
    "write CSV": write_extract,
    "read CSV": lambda extract: pk.read(extract),
    "records as DataFrames": lambda records: (records.diagnoses, records.medications),
    "case_control": lambda records: pk.case_control(records, ["428"], **PAPER_DESIGN),
    "case_control, matched": lambda records: pk.case_control(records, ["428"]),
    "disease_cohorts": lambda records: pk.disease_cohorts(records, **PAPER_DESIGN),
    "disease_cohorts, matched": lambda records: pk.disease_cohorts(records),
    "cohort_at": lambda records, cohort: pk.cohort_at(records, "2030-01-01", like=cohort),
    "count_tensor": lambda records, cohort: pk.count_tensor(records, cohort),
    "visit_sequences": lambda records, disease_cohort: pk.visit_sequences(records, disease_cohort),
    "Limestone, search": lambda tensor: fit_limestone(tensor),
    "Limestone, cp-apr": lambda tensor: fit_limestone(tensor, solver="cp-apr"),
    "Limestone, auto rank": lambda tensor: fit_limestone(tensor, "auto"),
    "Limestone, 25 held": lambda tensor, model: fit_limestone(
        tensor, held=pk.hold(model, range(25))
    ),
    "Limestone, transform": lambda tensor, model: model.transform(tensor),
    "Limestone, recurrence": lambda tensor, model: model.recurrence(tensor, n_seeds=2),
    "Limestone, save and load": lambda model, directory: save_and_load(model, directory),
    "review workbook, out and in": round_trip_review,
    "TripletCNN": partial(fit_network, "TripletCNN"),
    "SoftmaxCNN": partial(fit_network, "SoftmaxCNN"),
    "network, transform": lambda network, visits: network.transform(visits),
    "network, predict": lambda network, visits: network.predict(visits[:N_QUERIES]),
    "network, everyone's neighbours": lambda network: network.kneighbors(),
    "network, save and load": lambda network, directory: save_and_load(network, directory),
    "why_alike": lambda network, visits: pk.why_alike(network, visits, visits.patient_ids[0]),
    "PhenotypeSpace": lambda tensor: pk.PhenotypeSpace(random_state=0).fit(tensor),
}
FEATURES |= {
    name: partial(fit_and_predict_baseline, name)
    for name in ("Euclidean", "Cosine", "PCA", "LMNN", "ITML", "GMML", "SCML", "LogisticRegression")
}
PRODUCER_BY_INPUT = {
    "system": "simulate",
    "extract": "write CSV",
    "records": "read CSV",
    "cohort": "case_control",
    "disease_cohort": "disease_cohorts",
    "tensor": "count_tensor",
    "visits": "visit_sequences",
    "model": "Limestone, search",
    "network": "TripletCNN",
}


def get_input_names(feature: str) -> list[str]:
    return list(inspect.signature(FEATURES[feature]).parameters)


def measure_feature(feature: str, work_directory: str) -> dict[str, float]:
    """Return a feature's seconds and peak memory by size, and pickle any input that it produces."""
    row: dict[str, float] = {}

    def measure_size(size: str) -> float:
        directory = Path(work_directory, size)
        directory.mkdir(exist_ok=True)
        constants = {"directory": directory, "n_patients": PATIENT_COUNTS[size]}
        inputs = [
            constants.get(name) or pd.read_pickle(directory / name)
            for name in get_input_names(feature)
        ]
        result, seconds = time_call(FEATURES[feature], *inputs)
        row[f"{size}_mb"] = get_peak_memory_mb()  # Sizes ascend, so this size set the peak.
        for name, producer in PRODUCER_BY_INPUT.items():
            if producer == feature:
                pd.to_pickle(result, directory / name)
        return seconds

    row["first_call"] = measure_size("small")
    for size in PATIENT_COUNTS:
        row[size] = measure_size(size)
    return row


def add_dependencies(features: list[str]) -> set[str]:
    """Return ``features`` and, recursively, the features that produce their inputs."""
    producers = [
        PRODUCER_BY_INPUT[name]
        for feature in features
        for name in get_input_names(feature)
        if name in PRODUCER_BY_INPUT
    ]
    return {*features, *(add_dependencies(producers) if producers else ())}


def main(requested: list[str]) -> None:
    """Measure and store the ``requested`` features, or all of them if it is empty."""
    selected = requested or list(FEATURES)
    required = add_dependencies(selected)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as directory:
        # FEATURES lists each producer before its consumers.
        for feature in (name for name in FEATURES if name in required):
            row = run_in_subprocess(
                "benchmarks.features:measure_feature", feature=feature, work_directory=directory
            )
            rows.append({"feature": feature} | add_growth_ratios(row))
            print(rows[-1], flush=True)
    update_results("features", "feature", [row for row in rows if row["feature"] in selected])


if __name__ == "__main__":
    main(sys.argv[1:])
