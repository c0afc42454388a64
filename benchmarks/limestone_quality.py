"""The search with and without its background and tail, on NHANES, MEPS 2018 and eICU.

python -m benchmarks.limestone_quality [quality | leading | time] [--fit NAME]

--fit NAME repeats only that fit's rows of the quality table.

PHENOKIN_DATA must name the directory of the public data.
"""

import argparse
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

import phenokin as pk
from benchmarks.harness import SIMULATION_SEED, store_results, update_results
from phenokin.phenotyping import compare
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.solvers.cross_validation import HeldOutScorer, draw_cell_split
from phenokin.phenotyping.solvers.problem import Problem
from phenokin.phenotyping.solvers.projection import clip_probabilities, project_patients
from tests.support.planted import make_planted_tensor

N_HEAVIEST = 30
SEPSIS_CODES = ["038", "995.91", "995.92", "785.52"]
FITS = {"no extras": False, "default": True}
# The fit without extras is several times slower, so it gets fewer splits.
SPLIT_COUNTS = {"no extras": 1, "default": 4}


def read_public_data(name: str) -> pk.Records:
    return pk.read(Path(os.environ["PHENOKIN_DATA"]) / name)


def build_survey_tensors() -> dict[str, pk.CountTensor]:
    meps = read_public_data("meps-2018")
    return {
        "NHANES": pk.count_tensor(read_public_data("nhanes")),
        "MEPS 2018": pk.count_tensor(meps),
        "MEPS 2018, ungrouped": pk.count_tensor(meps, group_diagnoses=None, group_drugs=None),
    }


def fit_model(tensor: pk.CountTensor, fit: str, seed: int = 0, rank: int = 50) -> pk.Limestone:
    return pk.Limestone(rank, extra_components=FITS[fit], random_state=seed).fit(tensor)


def count_recurring(model: pk.Limestone, refit: pk.Limestone) -> int:
    return int(compare.recurrence(model, [refit])["recurrence"].head(N_HEAVIEST).sum())


def score_held_out_cells(model: pk.Limestone, train: pk.CountTensor, test: pk.CountTensor) -> float:
    """Return a test patient's mean log-likelihood, each half of the cells given the other."""
    parts = [model, model.extras_] if model.extras_ else [model]
    codes = [
        clip_probabilities(np.hstack([part.code_factors_[mode] for part in parts]))
        for mode in model.axes_
    ]
    loadings = project_patients(train, codes, NumbaBackend, model.dtype).expected_counts
    problem = Problem(train, NumbaBackend)
    split = draw_cell_split(len(test), problem.n_codes, np.random.default_rng(0))
    factors = problem.create_factors(loadings, np.vstack(codes))
    return float(HeldOutScorer(problem, test, split).compute_log_likelihoods(factors).mean())


def measure_quality(tensor: pk.CountTensor, fit: str) -> dict[str, Any]:
    model = fit_model(tensor, fit)
    heaviest, rng = model.summary_.head(N_HEAVIEST), np.random.default_rng(SIMULATION_SEED)
    splits = [rng.random(len(tensor)) < 0.5 for _ in range(SPLIT_COUNTS[fit])]
    halves = [(fit_model(tensor[rows], fit), fit_model(tensor[~rows], fit)) for rows in splits]
    counts = [count_recurring(*pair[::step]) for pair in halves for step in (1, -1)]
    train, test = tensor[splits[0]], tensor[~splits[0]]
    return {
        "from another seed": count_recurring(model, fit_model(tensor, fit, seed=1)),
        "in the other half, mean": np.mean(counts),
        "in the other half, fewest": min(counts),
        "pairings": heaviest["pairings"].sum(),
        "absent pairings": heaviest["absent_pairings"].sum(),
        "held-out patients": halves[0][0].score(test),
        "held-out cells": score_held_out_cells(halves[0][0], train, test),
        "listed share": model.shares_["listed"],
    }


def benchmark_quality(fits: list[str]) -> None:
    rows = [
        {"data": name, "fit": fit} | measure_quality(tensor, fit)
        for name, tensor in build_survey_tensors().items()
        for fit in fits
    ]
    update_results("limestone_quality", "fit", rows)


def benchmark_leading_codes() -> None:
    """Find the code of each mode that is the most probable in the most phenotypes.

    Also find the share of all phenotypes' listed pairings that never occur.
    """
    meps, eicu = read_public_data("meps-2018"), read_public_data("eicu-demo")
    sepsis = pk.select_cohort(eicu, SEPSIS_CODES, window_end_days=1)
    tensors = {
        "MEPS 2018, diabetic": pk.count_tensor(meps, pk.select_cohort(meps, ["E11"])),
        "eICU, sepsis": pk.count_tensor(eicu, sepsis),
        "eICU": pk.count_tensor(eicu),
        "eICU, same-visit": pk.count_tensor(eicu, pairing="same-visit"),
    }
    rows = []
    for name, tensor in tensors.items():
        for fit in FITS:
            model = fit_model(tensor, fit)
            leaders = model.phenotypes_.drop_duplicates(["phenotype", "mode"])
            row: dict[str, Any] = {"data": name, "fit": fit}
            for mode, names in leaders.groupby("mode")["name"]:
                counts = names.value_counts()
                row |= {mode: counts.index[0], f"{mode} leads": counts.iloc[0]}
            totals = model.summary_[["absent_pairings", "pairings"]].sum()
            rows.append(row | {"absent share": totals["absent_pairings"] / totals["pairings"]})
    store_results("limestone_leading", rows)


def benchmark_time() -> None:
    cases = [
        (name, tensor, 60) for name, tensor in build_survey_tensors().items() if name != "MEPS 2018"
    ]
    cases.append(("planted", pk.CountTensor(make_planted_tensor()[0]), 50))
    rows = []
    for name, tensor, rank in cases:
        seconds = {}
        for fit in FITS:
            fit_model(tensor[:150], fit, rank=rank)  # Load the kernels.
            start_time = time.process_time()
            fit_model(tensor, fit, rank=rank)
            seconds[f"{fit}: CPU seconds"] = time.process_time() - start_time
        without_extras, default = seconds.values()
        rows.append({"data": name, "rank": rank} | seconds | {"ratio": without_extras / default})
    store_results("limestone_time", rows)


if __name__ == "__main__":
    parts = {
        "quality": lambda: benchmark_quality(options.fit or list(FITS)),
        "leading": benchmark_leading_codes,
        "time": benchmark_time,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(parts))
    parser.add_argument("--fit", action="append", choices=list(FITS))
    options = parser.parse_args()
    for part, run_part in parts.items():
        if options.part in (None, part):
            run_part()
