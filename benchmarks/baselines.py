"""Time the baselines: against metric-learn, at the paper's size, and querying 100,000 patients.

    python -m benchmarks.baselines [lmnn | itml | scml | scml-agreement | size | search ...]

Both libraries get the same principal components, at sizes where metric-learn finishes within a
minute. Accuracy is that of a 5-nearest-neighbor classifier on about 2,400 held-out patients.
Agreement is the correlation between the two metrics' squared distances among those patients.
"""

import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import data_synth
import phenokin as pk
from benchmarks.harness import run_in_subprocess, update_results
from benchmarks.tuning import make_seeded_model, simulate_paper_sized_cohort
from phenokin.similarity import baselines
from phenokin.similarity.baselines import itml, lmnn, pairs, scml

Row = dict[str, Any]
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
INPUT_PATH = Path(TEMPORARY_DIRECTORY.name) / "input.npz"
OUTPUT_PATH = Path(TEMPORARY_DIRECTORY.name) / "output.npy"
PAPER_PATIENTS, PAPER_CODES = 7146, 3852
# The inverse step size of metric-learn's SCML. At its default, 5e-3, the solver does not converge.
SCML_PEER_GAMMA = 50.0
TIMING_COLUMNS = ("seconds", "peak_mb", "times_faster")
SOLVERS: dict[str, Callable[..., np.ndarray]] = {
    "lmnn": lmnn.solve_lmnn,
    "itml": itml.solve_itml,
    "scml": scml.solve_scml,
}
load_cached_cohort = cache(simulate_paper_sized_cohort)


def compute_principal_components(n_patients: int, n_dimensions: int) -> tuple[np.ndarray, ...]:
    """Return training points sorted by label, their labels, and the held-out points and labels."""
    (visits, labels), *held_out = load_cached_cohort(0)
    pca = make_seeded_model("PCA", n_components=n_dimensions, weighting="unit").fit(visits, labels)
    rows = np.random.default_rng(0).permutation(len(labels))[:n_patients]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    points = pca.vectors_[rows]
    # metric-learn's step sizes suit features of unit variance.
    center, scale = points.mean(axis=0), points.std()
    return (
        (points - center) / scale,
        np.searchsorted(pca.classes_, labels[rows]),
        (np.vstack([pca.transform(part) for part, _ in held_out]) - center) / scale,
        np.searchsorted(pca.classes_, np.concatenate([part for _, part in held_out])),
    )


def fit_phenokin_learner(input_path: str, output_path: str, learner: str, parameters: Row) -> Row:
    """Fit on the arrays in ``input_path``, and write the linear map to ``output_path``."""
    arrays = dict(np.load(input_path))
    start_time = time.perf_counter()
    with threadpool_limits(1):  # as in the estimators; metric-learn may use every core
        L = SOLVERS[learner](**arrays, **parameters)
    seconds = time.perf_counter() - start_time
    np.save(output_path, L)
    return {"seconds": seconds}


def fit_learner(
    learner: str, arrays: Row, peer: bool = False, **parameters: Any
) -> tuple[np.ndarray, Row]:
    """Fit in a subprocess, and return the linear map with its seconds and peak memory."""
    np.savez(INPUT_PATH, **arrays)
    target = (
        "benchmarks.metric_learn_peer:fit_learner"
        if peer
        else "benchmarks.baselines:fit_phenokin_learner"
    )
    paths = {"input_path": str(INPUT_PATH), "output_path": str(OUTPUT_PATH)}
    measurements = run_in_subprocess(
        target, peer=peer, learner=learner, parameters=parameters, **paths
    )
    return np.load(OUTPUT_PATH), {
        "seconds": measurements["seconds"],
        "peak_mb": measurements["peak_mb"],
    }


def compare_fits(task: str, data: tuple, fits: dict[str, tuple[np.ndarray, Row]]) -> list[Row]:
    """Return one row for each fit, compared with the last fit, which must be metric-learn's."""
    points, labels, test_points, test_labels = data
    peer_map, peer_measurements = list(fits.values())[-1]
    peer_distances = pdist(test_points @ peer_map.T, "sqeuclidean")
    return [
        {"task": task, "method": method, "patients": len(points), "dimensions": points.shape[1]}
        | measurements
        | {
            "times_faster": peer_measurements["seconds"] / measurements["seconds"],
            "accuracy": KNeighborsClassifier(5)
            .fit(points @ L.T, labels)
            .score(test_points @ L.T, test_labels),
            "agreement": np.corrcoef(pdist(test_points @ L.T, "sqeuclidean"), peer_distances)[0, 1],
        }
        for method, (L, measurements) in fits.items()
    ]


def get_default_parameters(model: Any, *names: str) -> Row:
    return {name: getattr(model, name) for name in names}


def benchmark_lmnn() -> list[Row]:
    points, labels, *_ = data = compute_principal_components(1200, 100)
    phenokin_input = {"points": points, "labels": labels}
    parameters = get_default_parameters(
        baselines.LMNN(), "n_targets", "push", "max_iter", "n_passes"
    )
    fits = {
        "phenokin, defaults": fit_learner("lmnn", phenokin_input, **parameters),
        "phenokin, same loss": fit_learner(
            "lmnn", phenokin_input, n_targets=3, push=0.5, max_iter=100
        ),
        "metric-learn": fit_learner("LMNN", {"X": points, "y": labels}, peer=True),
    }
    targets = pairs.find_target_neighbors(points, labels, 3)
    for L, measurements in list(fits.values())[1:]:
        measurements["objective"] = lmnn.compute_lmnn_objective(L, points, labels, targets, 0.5)[0]
    return compare_fits("LMNN", data, fits)


def benchmark_itml() -> list[Row]:
    points, labels, *_ = data = compute_principal_components(1000, 100)
    partners, similar, bounds = itml.sample_pair_constraints(points, labels, 2, random_state=0)
    phenokin_input = {"points": points, "partners": partners, "similar": similar, "bounds": bounds}
    is_valid = np.isfinite(bounds)
    pair_indices = np.column_stack([np.nonzero(is_valid)[0], partners[is_valid]])
    peer_input = {"pairs": points[pair_indices], "y": np.where(similar[is_valid], 1, -1)}
    peer_input["bounds"] = np.unique(bounds[is_valid])
    fits = {
        "phenokin, same loss": fit_learner(
            "itml", phenokin_input, gamma=1.0, max_iter=baselines.ITML().max_iter
        ),
        "metric-learn": fit_learner("ITML", peer_input, peer=True),
    }
    return compare_fits("ITML", data, fits)


def compare_scml_fits(
    task: str, data: tuple, n_bases: int, beta: float, peer_settings: dict[str, tuple[bool, float]]
) -> list[Row]:
    """Compare on one objective. ``peer_settings`` maps a row's name to (same bases, gamma)."""
    points, labels, *_ = data
    parameters = {"n_bases": n_bases, "beta": beta, "max_iter": baselines.SCML().max_iter}
    phenokin_input = {"points": points, "labels": labels}
    fits = {"phenokin": fit_learner("scml", phenokin_input, random_state=0, **parameters)}
    bases = scml.compute_local_bases(points, labels, n_bases, random_state=0)
    for method, (has_same_bases, gamma) in peer_settings.items():
        peer_input = {"X": points, "y": labels} | ({"bases": bases} if has_same_bases else {})
        fits[method] = fit_learner(
            "SCML_Supervised", peer_input, peer=True, n_basis=n_bases, beta=beta, gamma=gamma
        )
    targets = pairs.find_target_neighbors(points, labels, scml.N_TARGETS)
    impostors = pairs.find_nearest_impostors(points, labels, scml.N_IMPOSTORS)
    for L, measurements in fits.values():
        target_distances = pairs.compute_squared_distances(points @ L.T, targets)
        impostor_distances = pairs.compute_squared_distances(points @ L.T, impostors)
        hinges = np.maximum(1 + target_distances[:, :, None] - impostor_distances[:, None, :], 0)
        measurements["objective"] = hinges.mean() + beta * (L**2).sum()
    return compare_fits(task, data, fits)


def benchmark_scml() -> list[Row]:
    """Time both libraries at phenokin's defaults, each drawing its own bases."""
    model, data = baselines.SCML(), compute_principal_components(2200, 100)
    peer_settings = {"metric-learn, own bases": (False, SCML_PEER_GAMMA)}
    return compare_scml_fits("SCML", data, model.n_bases, model.beta, peer_settings)


def benchmark_scml_agreement() -> list[Row]:
    """Compare the two solvers on the same bases. No timing is stored."""
    model = baselines.SCML()
    converged = {"metric-learn, same bases": (True, SCML_PEER_GAMMA)}
    rows = compare_scml_fits(
        "SCML, agreement",
        compute_principal_components(2200, 100),
        model.n_bases,
        model.beta,
        converged,
    )
    rows += compare_scml_fits(
        "SCML, few dimensions",
        compute_principal_components(1000, 5),
        n_bases=300,
        beta=1e-5,
        peer_settings={"metric-learn, default gamma": (True, 5e-3)} | converged,
    )
    return [{name: row[name] for name in row if name not in TIMING_COLUMNS} for row in rows]


def fit_and_predict(cohort_path: str, method: str, parameters: Row) -> Row:
    train, test = pickle.loads(Path(cohort_path).read_bytes())
    model = make_seeded_model(method, **parameters)
    start_time = time.perf_counter()
    accuracy = model.fit(*train).score(*test)
    row = {"seconds": time.perf_counter() - start_time, "accuracy": accuracy}
    n_codes = len(model.vocabulary_)
    return row | {"codes": n_codes, "dimensions": getattr(model, "n_components", None) or n_codes}


def benchmark_paper_size() -> list[Row]:
    (visits, labels), _, test = load_cached_cohort(0)
    visits, labels = visits[:PAPER_PATIENTS], labels[:PAPER_PATIENTS]
    most_frequent_codes = visits.patients_per_code().nlargest(PAPER_CODES).index
    cohort_path = Path(TEMPORARY_DIRECTORY.name) / "cohort.pickle"
    cohort_path.write_bytes(
        pickle.dumps(((visits.recode(visits.vocabulary[most_frequent_codes]), labels), test))
    )
    runs: list[tuple[str, str, Row]] = [
        (name, name, {}) for name in baselines.__all__ if name != "MajorityClass"
    ]
    rows = []
    for label, name, parameters in [*runs, ("GMML, no reduction", "GMML", {"n_components": None})]:
        parameters |= {"min_patients": 1, "max_share": 1}
        target = "benchmarks.baselines:fit_and_predict"
        result = run_in_subprocess(
            target, cohort_path=str(cohort_path), method=name, parameters=parameters
        )
        del result["process_seconds"]
        rows.append({"task": "fit and predict", "method": label, "patients": len(labels)} | result)
    return rows


def benchmark_neighbor_search() -> list[Row]:
    n_patients, n_queries = 100_000, 200
    visits = pk.visit_sequences(pk.Records(**data_synth.simulate(n_patients + n_queries).tables))
    train_visits, queries = visits[:n_patients], [visits[n_patients + n] for n in range(n_queries)]
    labels = np.digitize(train_visits.n_visits, np.quantile(train_visits.n_visits, [1 / 3, 2 / 3]))
    methods: dict[str, Row] = {"Euclidean": {}, "Cosine": {}, "PCA": {"n_components": 200}}
    # Query time does not depend on how long a network has trained.
    methods |= {name: {"max_epochs": 1} for name in ("TripletCNN", "SoftmaxCNN")}
    rows = []
    for method, parameters in methods.items():
        model, seconds = make_seeded_model(method, **parameters).fit(train_visits, labels), []
        for query in [queries[0], *queries]:  # The first call is a warm-up.
            start_time = time.perf_counter()
            model.kneighbors(query, n_neighbors=10)
            seconds.append(time.perf_counter() - start_time)
        rows.append(
            {"task": "ten neighbours, one query", "method": method, "patients": n_patients}
            | {"dimensions": model.vectors_.shape[1], "seconds": np.median(seconds[1:])}
            | {"seconds_99th_percentile": np.quantile(seconds[1:], 0.99)}
        )
    return rows


PARTS = {
    "lmnn": benchmark_lmnn,
    "itml": benchmark_itml,
    "scml": benchmark_scml,
    "scml-agreement": benchmark_scml_agreement,
    "size": benchmark_paper_size,
    "search": benchmark_neighbor_search,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        update_results("baselines", "task", PARTS[part]())
