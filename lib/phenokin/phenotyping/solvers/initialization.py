"""Initial factors: random, seeded on combinations of codes that occur, or given by the user."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phenokin.errors import InputError
from phenokin.phenotyping.backends.base import Factors, sum_patient_columns
from phenokin.phenotyping.collectives import locate_shard
from phenokin.phenotyping.solvers.problem import Problem, normalize_columns

# The fraction of a seeded component that is spread over all codes, by their frequency.
SMOOTHING_FRACTION = 0.3


def initialize_random(problem: Problem, rank: int, rng: np.random.Generator) -> Factors:
    """Draw uniform entries, scaled so that the rates sum to the tensor's total count."""
    factors = problem.create_factors(0, np.zeros((problem.n_codes, rank)))
    patients, *code_factors = problem.split_factors_by_mode(factors)
    # A shard draws its own part of the stream, so the start does not depend on the sharding.
    first_row, row_count = locate_shard(len(patients))
    _skip_float32_draws(rng, first_row * rank)
    patients[:] = 1 - rng.random(patients.shape, np.float32)
    _skip_float32_draws(rng, (row_count - first_row - len(patients)) * rank)
    for factor in code_factors:
        factor[:] = 1 - rng.random(factor.shape, np.float32)
    normalize_columns(patients, sum_patient_columns)
    problem.normalize_code_factors(factors.codes)
    factors.patients[:] *= problem.total_count / rank
    return factors


def _skip_float32_draws(rng: np.random.Generator, draw_count: int) -> None:
    """Advance ``rng`` in constant time. A 64-bit output gives two draws, and buffers one."""
    generator = rng.bit_generator
    assert isinstance(generator, np.random.PCG64)
    if draw_count:
        output_count, remainder = divmod(draw_count - generator.state["has_uint32"], 2)
        generator.advance(output_count)  # It also discards the buffered draw.
        rng.random(remainder, np.float32)


def initialize_from_combinations(problem: Problem, rank: int, rng: np.random.Generator) -> Factors:
    """Concentrate each component on one combination of codes, drawn by its total count."""
    totals = np.bincount(problem.tensor.matrix.indices, problem.cells.counts)
    n_distinct = min(rank, int(np.count_nonzero(totals)))
    drawn = np.resize(rng.choice(len(totals), n_distinct, False, totals / totals.sum()), rank)
    combinations = problem.combinations[: len(totals)]
    orders = np.repeat(totals, combinations.shape[1])
    code_totals = np.bincount(combinations.ravel(), orders, problem.n_codes)
    codes = np.tile(SMOOTHING_FRACTION * code_totals[:, None] / problem.total_count, rank)
    codes[combinations[drawn].T, np.arange(rank)] += 1 - SMOOTHING_FRACTION
    return problem.create_factors(1, codes)


def validate_initial_factors(init: Any, shape: Sequence[int], rank: int) -> list[np.ndarray]:
    """Return validated copies of the factors in ``init``, with all scale in the patient factor."""
    try:
        has_weights = len(init) == 2 and (init[0] is None or np.ndim(init[0]) == 1)
        weights, factors = init if has_weights else (None, init)
        factors = [np.array(factor, float) for factor in factors]
        weights = np.ones(rank) if weights is None else np.asarray(weights, float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"init must be None, a CPTensor or a list of matrices, not {type(init).__name__}."
        ) from error
    shapes, expected_shapes = [factor.shape for factor in factors], [(size, rank) for size in shape]
    if shapes != expected_shapes or weights.shape != (rank,):
        raise InputError(
            f"init must have {rank} weights and factors of shapes {expected_shapes}, "
            f"not {weights.size} and {shapes}."
        )
    if not all(np.isfinite(array).all() and (array >= 0).all() for array in (weights, *factors)):
        raise InputError("init must have finite, non-negative weights and factors.")
    factors[0] *= weights * np.prod([normalize_columns(factor) for factor in factors[1:]], axis=0)
    if not factors[0].any():
        raise InputError("init must have a component with a positive rate; all rates are zero.")
    return factors
