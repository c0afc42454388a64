"""Limestone's two solvers against pyttb, against planted phenotypes, and on NHANES.

python -m benchmarks.limestone [speed | methods | recovery | shapes | nhanes] [--pyttb-iterations N]

--solver NAME repeats only that solver's rows of the recovery and shapes tables.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import phenokin as pk
from benchmarks.harness import run_in_subprocess, store_results, time_call, update_results
from phenokin.phenotyping import evaluation
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.compare import agreement, n_found
from phenokin.phenotyping.solvers.em import run_em_steps
from phenokin.phenotyping.solvers.problem import Problem
from tests.support.planted import make_planted_tensor

RANK, ITERATIONS, SEEDS = 50, 80, range(5)
Row = dict[str, Any]
SOLVERS: dict[str, dict[str, Any]] = {
    "cp-apr": {"solver": "cp-apr"},
    "search": {},
    "search, no extras": {"extra_components": False},
}
SHAPES: dict[str, dict[str, Any]] = {
    "rank 5": {"shape": (3_000, 40, 60), "rank": 5},
    "rank 20": {"shape": (8_000, 100, 200), "rank": 20},
    "rank 80": {"shape": (8_000, 280, 600), "rank": 80},
    "rank 160": {"shape": (8_000, 400, 900), "rank": 160},
    "few patients": {"shape": (1_000, 169, 471), "rank": 30},
    "no noise": {"shape": (8_000, 169, 471), "rank": 30, "noise": 0.0},
    "30% noise": {"shape": (8_000, 169, 471), "rank": 30, "noise": 0.3},
    "uniform noise": {"shape": (8_000, 169, 471), "rank": 30, "uniform_noise": True},
    "little overlap": {"shape": (8_000, 169, 471), "rank": 30, "overlap": 0.0},
    "heavy overlap": {"shape": (8_000, 169, 471), "rank": 30, "overlap": 1.4},
    "two modes": {"shape": (8_000, 300), "rank": 30},
    "four modes": {"shape": (8_000, 169, 471, 80), "rank": 30},
}


def time_repeated_fits(path: str) -> Row:
    """Time two fits of a stored tensor; the first also loads the compiled kernels."""
    from scipy.sparse import coo_array

    stored = np.load(path)
    counts = coo_array((stored["counts"], tuple(stored["cells"].T)), shape=tuple(stored["shape"]))
    model = pk.Limestone(RANK, random_state=0)
    return {name: time_call(model.fit, counts)[1] for name in ("first", "second")}


def benchmark_speed(pyttb_iterations: int) -> None:
    counts, _ = make_planted_tensor()
    rng = np.random.default_rng(0)
    init = [rng.random((size, RANK)) for size in counts.shape]
    init = [factor / factor.sum(axis=0) for factor in init]

    def make_cp_apr(n_iterations: int) -> Any:
        return pk.Limestone(RANK, solver="cp-apr", init=init, max_iter=n_iterations, tol=0)

    for model in (make_cp_apr(1), pk.Limestone(RANK)):  # Compile, if this is the first run.
        model.fit(counts)
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory) / "trial.npz")
        arrays = {f"start_{n}": factor for n, factor in enumerate(init)}
        cells = np.column_stack(counts.coords).astype(int)
        np.savez(path, cells=cells, counts=counts.data.astype(float), shape=counts.shape, **arrays)
        peer = run_in_subprocess(
            "benchmarks.pyttb_peer:time_cp_apr",
            peer=True,
            path=path,
            n_iterations=pyttb_iterations,
        )
        new_process = run_in_subprocess("benchmarks.limestone:time_repeated_fits", path=path)
    assert peer["inner_steps"] == 30 * pyttb_iterations
    peer_seconds = peer["seconds"] * ITERATIONS / pyttb_iterations

    curve = [(n, *time_call(make_cp_apr(n).fit, counts)) for n in (2, 5, 10, 20, 40, ITERATIONS)]
    searches = [time_call(pk.Limestone(RANK, random_state=seed).fit, counts) for seed in SEEDS]
    search_seconds = [seconds for _, seconds in searches]
    tenfold, _ = make_planted_tensor((10 * counts.shape[0], *counts.shape[1:]))
    tenfold_search = time_call(pk.Limestone(RANK, random_state=0).fit, tenfold)[1]
    tenfold_cp_apr, onefold_cp_apr = (
        time_call(pk.Limestone(RANK, solver="cp-apr", max_iter=10, random_state=0).fit, tensor)[1]
        for tensor in (tenfold, counts)
    )

    scaled = "" if pyttb_iterations == ITERATIONS else f", scaled from {pyttb_iterations} timed"
    measures = {
        f"pyttb, {ITERATIONS} iterations{scaled}: seconds": peer_seconds,
        "pyttb: peak MB": peer["peak_mb"],
        f"cp-apr, {ITERATIONS} iterations, set-up included: seconds": curve[-1][2],
        "cp-apr: times as fast as pyttb": peer_seconds / curve[-1][2],
        "search, median of 5 seeds: seconds": np.median(search_seconds),
        "search, slowest of 5 seeds: seconds": max(search_seconds),
        "search, slowest seed: times as fast as pyttb": peer_seconds / max(search_seconds),
        "search: peak MB of the whole process": new_process["peak_mb"],
        "search: extra seconds for a process's first fit": new_process["first"]
        - new_process["second"],
        "search, ten times the patients: times the time": tenfold_search / search_seconds[0],
        "cp-apr, ten times the patients: times the time": tenfold_cp_apr / onefold_cp_apr,
        "projecting every patient: seconds": time_call(searches[0][0].transform, counts)[1],
    }
    store_results(
        "limestone", [{"measure": name, "value": value} for name, value in measures.items()]
    )
    points = [("pyttb", pyttb_iterations, peer["seconds"], peer["objective"])]
    points += [("cp-apr", n, seconds, model.objective_) for n, model, seconds in curve]
    # Only a model without extra components has an objective that is comparable with CP-APR's.
    for seed in SEEDS:
        model = pk.Limestone(RANK, extra_components=False, random_state=seed)
        seconds = time_call(model.fit, counts)[1]
        points.append(("search", model.n_iter_, seconds, model.objective_))
    columns = ("solver", "iterations", "seconds", "objective")
    store_results(
        "limestone_objective", [dict(zip(columns, point, strict=True)) for point in points]
    )


def benchmark_methods() -> None:
    """Time the paper's Table 2b: one fit at rank 50 to half the patients."""
    tensor = pk.CountTensor(make_planted_tensor()[0])
    half = np.arange(len(tensor) // 2)
    seconds = {
        "PCA": time_call(evaluation.compute_pca_features, tensor, half, RANK, 0)[1],
        "NMF": time_call(evaluation.compute_nmf_features, tensor, half, RANK, 0)[1],
    }
    for solver in ("cp-apr", "search"):
        model = pk.Limestone(RANK, solver=solver, random_state=0).fit(tensor[:500])  # Compiles.
        _, seconds[solver] = time_call(lambda m: m.fit(tensor[half]).transform(tensor), model)
    store_results("limestone_methods", [{"method": m, "seconds": s} for m, s in seconds.items()])


def compute_reference_objective(
    tensor: Any, planted: list[np.ndarray], n_steps: int = 200
) -> float:
    """Return the objective after plain EM from the true factors, offset so that no rate is 0."""
    problem = Problem(tensor, NumbaBackend)
    factors = problem.create_factors(planted[0] + 0.01, np.vstack(planted[1:]) + 1e-4)
    problem.normalize_code_factors(factors.codes)
    run_em_steps(problem, factors, n_steps, pseudocount=1e-8, momentum=0)
    return problem.backend.compute_objective(factors)


def compare_solvers(solvers: list[str], n_seeds: int, **settings: Any) -> Iterator[Row]:
    """Yield each solver's range of results over seeds on one planted tensor."""
    counts, planted = make_planted_tensor(**settings)
    tensor, rank = pk.CountTensor(counts), planted[0].shape[1]
    truth = dict(zip(tensor.axes, planted[1:], strict=True))
    reference = compute_reference_objective(tensor, planted)
    for solver in solvers:
        models = [
            pk.Limestone(rank, random_state=s, **SOLVERS[solver]).fit(tensor)
            for s in range(n_seeds)
        ]
        found, cosines = [n_found(truth, model) for model in models], agreement(models)
        excess = [round(model.objective_ - reference) for model in models]
        yield {
            "solver": solver,
            "planted": rank,
            "fewest found": min(found),
            "most found": max(found),
            "best objective less planted EM's": min(excess),
            "worst objective less planted EM's": max(excess),
            "least agreement of two seeds in a mode": cosines.min(axis=None),
        }


def benchmark_recovery(solvers: list[str]) -> None:
    update_results("limestone_recovery", "solver", list(compare_solvers(solvers, len(SEEDS))))


def benchmark_shapes(solvers: list[str]) -> None:
    rows = [
        {"tensor": name} | row
        for seed, (name, settings) in enumerate(SHAPES.items(), start=100)
        for row in compare_solvers(solvers, 3, seed=seed, **settings)
    ]
    update_results("limestone_shapes", "solver", rows)


def benchmark_nhanes() -> None:
    data_directory = os.environ.get("PHENOKIN_DATA")
    tensor = pk.count_tensor(
        pk.read(Path(data_directory) / "nhanes" if data_directory else "nhanes")
    )
    is_held_out = np.random.default_rng(0).random(len(tensor)) < 0.2
    rows = []
    for solver, n_seeds in (("cp-apr", 10), ("search", 5)):
        models, trained = (
            [
                pk.Limestone(30, solver=solver, extra_components=False, random_state=s).fit(data)
                for s in range(n_seeds)
            ]
            for data in (tensor, tensor[~is_held_out])
        )
        objectives = [round(model.objective_) for model in models]
        scores = [model.score(tensor[is_held_out]) for model in trained]
        rows.append(
            {"solver": solver, "seeds": n_seeds}
            | {"best objective": min(objectives), "worst objective": max(objectives)}
            | {"best held-out log-likelihood": max(scores), "worst held-out": min(scores)}
            | agreement(models).mean().add_suffix(" agreement").to_dict()
        )
    store_results("limestone_nhanes", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {
        "speed": lambda: benchmark_speed(options.pyttb_iterations),
        "methods": benchmark_methods,
        "recovery": lambda: benchmark_recovery(options.solver or list(SOLVERS)),
        "shapes": lambda: benchmark_shapes(options.solver or list(SOLVERS)),
        "nhanes": benchmark_nhanes,
    }
    parser.add_argument("part", nargs="?", choices=list(parts))
    parser.add_argument("--pyttb-iterations", type=int, default=ITERATIONS)
    parser.add_argument("--solver", action="append", choices=list(SOLVERS))
    options = parser.parse_args()
    for name, run_part in parts.items():
        if options.part in (None, name):
            run_part()
