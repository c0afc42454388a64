"""Removing the codes that would make a phenotype list a pairing that never occurs."""

from math import prod

import numpy as np

from phenokin.phenotyping.solvers.problem import Problem

# Below the default threshold of a definition, since later EM steps move the probabilities.
LISTED_PROBABILITY = 0.04


def count_absent_pairings(
    problem: Problem, counts: np.ndarray, occurring: np.ndarray
) -> np.ndarray:
    """Return, for each code that one component lists, its pairings that are not in ``occurring``.

    ``counts`` has the component's expected counts, of shape (n_codes,). ``occurring`` has rows of
    ``problem.combinations``. The result is 0 for the other codes, and for every code with three
    code modes or more, where even a true phenotype lists many combinations that no patient has.
    """
    if len(problem.mode_slices) > 2:
        return np.zeros(len(counts), int)
    is_listed = np.zeros(len(counts), bool)
    modes = problem.code_slices[: len(problem.mode_slices)]
    for mode in modes:
        is_listed[mode] = counts[mode] > LISTED_PROBABILITY * counts[mode].sum()
    for index in range(len(modes)):
        occurring = occurring[is_listed[occurring[:, index]]]
    absent_counts = -np.bincount(occurring.ravel(), minlength=len(counts))
    sizes = [int(is_listed[mode].sum()) for mode in modes]
    for mode, size in zip(modes, sizes, strict=True):
        absent_counts[mode] += is_listed[mode] * (prod(sizes) // max(size, 1))
    return absent_counts


def prune_component(problem: Problem, counts: np.ndarray, occurring: np.ndarray) -> np.ndarray:
    """Return ``counts`` without enough codes that every listed pairing is in ``occurring``.

    Each step removes the code with the most absent pairings per expected count, and its share of
    the other modes. A mode keeps its most probable code.
    """
    counts, modes = counts.copy(), problem.code_slices[: len(problem.mode_slices)]
    while True:
        absent_counts = count_absent_pairings(problem, counts, occurring)
        absent_counts[[mode.start + counts[mode].argmax() for mode in modes]] = 0
        if not len(candidates := np.flatnonzero(absent_counts)):
            return counts
        code = candidates[np.argmax(absent_counts[candidates] / counts[candidates])]
        kept_share = 1 - counts[code] / counts[modes[0]].sum()
        counts[code] = 0
        for mode in modes:
            if not mode.start <= code < mode.stop:
                counts[mode] *= kept_share
