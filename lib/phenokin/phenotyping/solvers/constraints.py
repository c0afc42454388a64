"""Constraints on a fit: components with fixed values, and entries that are fixed at zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from phenokin._utils.constraints import integer
from phenokin.errors import InputError
from phenokin.phenotyping.backends.base import BackendFactory
from phenokin.phenotyping.compare import factors_of_table
from phenokin.phenotyping.solvers.memory_limits import MAX_PHENOTYPES
from phenokin.phenotyping.solvers.problem import Problem, build_mode_slices
from phenokin.phenotyping.solvers.projection import clip_probabilities
from phenokin.phenotyping.tensors.alignment import align_tensor, find_axis_indices
from phenokin.phenotyping.tensors.count_tensor import CountTensor

CONSTRAINT_RULES = ("fixed", "zero", "start")
CONSTRAINT_COLUMNS = ["phenotype", "mode", "code", "probability", "rule"]
# A free copy of a constrained component fits equally well, and could restore a rejected entry.
# Shrinking the free loadings at each step breaks that tie, until the pseudocount is negligible.
FREE_COMPONENT_SHRINKAGE = 0.9
SHRINKAGE_MIN_PSEUDOCOUNT = 1e-6
_HELD_COUNT = integer(0, MAX_PHENOTYPES)


@dataclass(frozen=True)
class FactorConstraints:
    """A ``held`` table as arrays on one tensor's axes, with the modes stacked.

    Attributes
    ----------
    codes : array of shape (n_codes, n_constrained)
        The values of the fixed components, and the initial values of the others.
    is_allowed : bool array of shape (n_codes, n_constrained)
        False for the entries that are fixed at zero.
    mode_slices : list of slice
    is_fixed : bool array of shape (n_constrained,)
    is_fixed_entry : bool array of shape (n_codes, n_constrained)
        ``is_fixed``, but False in a coupled mode for which a component has no entry in the table.
    metadata : pandas.DataFrame
        By component: ``source`` and ``label``.
    """

    codes: np.ndarray
    is_allowed: np.ndarray
    mode_slices: list[slice]
    is_fixed: np.ndarray
    is_fixed_entry: np.ndarray
    metadata: pd.DataFrame

    def __len__(self) -> int:
        return len(self.is_fixed)

    def has_feasible_component(self) -> bool:
        """Return whether any component has an allowed code in every mode."""
        has_code = [self.is_allowed[mode].any(axis=0) for mode in self.mode_slices]
        return bool(np.all(has_code, axis=0).any())

    def select_codes(self, code_indices: Sequence[np.ndarray]) -> FactorConstraints:
        """Keep the given codes of the first modes, with probabilities clipped as for projection."""
        by_mode = zip(self.mode_slices, code_indices, strict=False)
        rows = np.concatenate([mode.start + indices for mode, indices in by_mode])
        return replace(
            self,
            codes=clip_probabilities(self.codes[rows]) * self.is_allowed[rows],
            is_allowed=self.is_allowed[rows],
            is_fixed_entry=self.is_fixed_entry[rows],
            mode_slices=build_mode_slices([len(indices) for indices in code_indices]),
        )

    def restore_fixed_values(self, factors: Sequence[np.ndarray], order: np.ndarray) -> None:
        """Write the fixed values in full precision; column r was the solver's ``order[r]``."""
        columns = np.flatnonzero(np.isin(order, np.flatnonzero(self.is_fixed)))
        for factor, mode in zip(factors, self.mode_slices, strict=True):
            held = mode, order[columns]
            factor[:, columns] = np.where(
                self.is_fixed_entry[held], self.codes[held], factor[:, columns]
            )

    def annotate_summary(self, summary: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
        """Add the columns ``held`` and ``source`` to a fit's summary, and keep the held labels."""
        metadata = self.metadata.assign(held=np.where(self.is_fixed, "fixed", "restricted"))
        metadata = metadata.convert_dtypes().reindex(order).set_axis(summary.index)
        return summary.assign(
            label=metadata["label"].astype(object).fillna(summary["label"]).astype(str),
            held=metadata["held"].astype(object).fillna("free").astype(str),
            source=metadata["source"],
        )


class ConstrainedProblem(Problem):
    """A problem whose first components are constrained.

    Every EM step and merge ends by restoring the constraints. That is the exact constrained M step,
    so plain EM still never raises the objective.
    """

    def __init__(
        self,
        tensor: CountTensor,
        create_backend: BackendFactory,
        dtype: DTypeLike,
        constraints: FactorConstraints,
    ) -> None:
        super().__init__(tensor, create_backend, dtype)
        self.constraints, self.n_constrained = constraints, len(constraints)

    def create_subproblem(self, tensor: CountTensor, threaded: bool = False) -> Problem:
        create_backend = partial(self.backend.spawn, threaded=threaded)
        return type(self)(tensor, create_backend, self.dtype, self.constraints)

    def normalize_code_factors(self, codes: np.ndarray) -> None:
        constrained = codes[:, : self.n_constrained]
        constrained *= self.constraints.is_allowed
        super().normalize_code_factors(codes)
        np.copyto(constrained, self.constraints.codes, where=self.constraints.is_fixed_entry)

    def initialize_constrained_codes(self, codes: np.ndarray) -> None:
        codes[:, : self.n_constrained] = self.constraints.codes

    def shrink_free_components(self, patients: np.ndarray, pseudocount: float) -> None:
        if pseudocount > SHRINKAGE_MIN_PSEUDOCOUNT * self.count_scale:
            patients[:, self.n_constrained :] *= FREE_COMPONENT_SHRINKAGE

    def mask_constrained_violations(self, violations: np.ndarray, mode: slice) -> None:
        is_free = self.constraints.is_allowed[mode] & ~self.constraints.is_fixed_entry[mode]
        violations[:, : self.n_constrained] *= is_free

    def forbid_constrained_merges(self, costs: np.ndarray) -> None:
        costs[: self.n_constrained, : self.n_constrained] = np.inf


def align_constraints(table: Any, tensor: CountTensor) -> tuple[FactorConstraints, CountTensor]:
    """Match a ``held`` table to the tensor by code, and add the codes that the tensor lacks.

    Dropping those codes would rescale the rest of a definition, and change its meaning.
    """
    _validate_constraint_table(table, tensor.all_axes)
    columns, sources = pd.factorize(table["phenotype"])
    _HELD_COUNT.validate("The number of held phenotypes", len(sources))
    table, axes = _match_codes(table, tensor.all_axes)
    factors = factors_of_table(table, axes)
    zero_rules = factors_of_table(table.assign(probability=table["rule"] == "zero"), axes)
    is_fixed = np.isin(np.arange(len(sources)), columns[table["rule"] == "fixed"])
    # A phenotype of coupled codes alone, such as labs, lists no code in the tensor's modes.
    has_orders = np.isin(np.arange(len(sources)), columns[table["mode"].isin(list(tensor.axes))])
    is_fixed_entry = []
    for mode, factor in factors.items():
        factor *= zero_rules[mode] == 0
        sums = factor.sum(axis=0)
        # A column that is already normalized stays bitwise equal.
        factor /= np.where((sums > 0) & (abs(sums - 1) > 1e-12), sums, 1)
        is_fixed_entry.append(np.broadcast_to(is_fixed & (sums > 0), factor.shape))
        if mode in tensor.axes and (empty := sources[is_fixed & has_orders & (sums == 0)].tolist()):
            raise InputError(f"held: the fixed phenotype {empty[0]!r} has no {mode}.")
    labels = table.reindex(columns=["label"])["label"].groupby(columns).first()
    constraints = FactorConstraints(
        codes=np.vstack(list(factors.values())),
        is_allowed=np.vstack(list(zero_rules.values())) == 0,
        mode_slices=build_mode_slices([len(names) for names in axes.values()]),
        is_fixed=is_fixed,
        is_fixed_entry=np.vstack(is_fixed_entry),
        metadata=pd.DataFrame({"source": sources, "label": labels.to_numpy()}),
    )
    return constraints, align_tensor(tensor, axes)[0]


def _match_codes(
    table: pd.DataFrame, axes: Mapping[str, pd.Series]
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """Return the table in the axes' letter case, and the axes extended by its other codes."""
    codes, extended_axes = table["code"].to_numpy(object, copy=True), {}
    for mode, names in axes.items():
        is_in_mode = (table["mode"] == mode).to_numpy()
        entries = table[is_in_mode]
        missing = entries[_find_code_indices(entries, names) < 0].drop_duplicates("code")
        added = pd.Series(missing.get("name", missing["code"]).array, missing["code"].array)
        extended = extended_axes[mode] = pd.concat([names, added]) if len(added) else names
        codes[is_in_mode] = extended.index[_find_code_indices(entries, extended)]
    return table.assign(code=codes), extended_axes


def _find_code_indices(entries: pd.DataFrame, names: pd.Series) -> np.ndarray:
    inverse, unique_codes = pd.factorize(entries["code"])
    return find_axis_indices(unique_codes, names.index)[inverse]


def _validate_constraint_table(table: Any, axes: Mapping[str, pd.Series]) -> None:
    if not isinstance(table, pd.DataFrame) or not set(CONSTRAINT_COLUMNS) <= set(table.columns):
        raise InputError(
            f"held must be a table with the columns {', '.join(CONSTRAINT_COLUMNS)}, "
            "such as hold(model) or a review's held."
        )
    probability = pd.to_numeric(table["probability"], errors="coerce")
    is_fixed = (table["rule"] == "fixed").groupby(table["phenotype"].to_numpy()).transform("any")
    checks = {
        "has a missing value": table[CONSTRAINT_COLUMNS].isna().any(axis=1),
        f"has a mode that is not among the data's, {list(axes)}": ~table["mode"].isin(list(axes)),
        f"has a rule that is not one of {CONSTRAINT_RULES}": ~table["rule"].isin(CONSTRAINT_RULES),
        "has a probability that is not from 0 to 1": ~probability.between(0, 1),
        "repeats a code": table.duplicated(["phenotype", "mode", "code"]),
        "has the rule 'start' in a fixed phenotype": is_fixed & (table["rule"] == "start"),
    }
    for message, is_invalid in checks.items():
        if is_invalid.any():
            row = table[CONSTRAINT_COLUMNS][is_invalid.to_numpy()].iloc[0].to_dict()
            raise InputError(f"held {message}: {row}.")
    for mode, codes in table.groupby("mode", observed=True)["code"]:
        if (find_axis_indices(pd.Index(codes.unique()), axes[mode].index) < 0).all():
            raise InputError(
                f"held shares no {mode} code with the data: it has {codes.iloc[0]!r}, and the "
                f"data {axes[mode].index[0]!r}. Count both tensors with the same groups."
            )
