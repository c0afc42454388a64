"""The part of a fitted Limestone model that may go to another site."""

from functools import partial

import numpy as np
import pandas as pd

from phenokin._utils.small_counts import MIN_REPORTABLE_COUNT, round_counts
from phenokin.phenotyping.estimators.components import Components
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.labels import build_labels
from phenokin.phenotyping.summary import build_definitions, select_definition_entries
from phenokin.phenotyping.tensors.stacking import (
    CoupledFit,
    compute_mode_weights,
    select_listable_factors,
)


def mask_model(model: Limestone) -> Limestone | None:
    """Return a copy without rare codes, small phenotypes or exact counts; None if nothing is left.

    A withheld phenotype keeps its number, with a weight of zero.
    """
    masked = model.without_patients()
    masked.held = None  # It names codes that other fits had, whatever their patient counts.
    if model.is_masked_:
        return masked
    if model.common_codes_ is None:  # Format 1 did not record which codes are rare.
        return None

    kept_codes = {}
    for mode, names in model.axes_.items():
        # Default codes are only indices, and an unlabeled array needs all of them.
        is_kept = kept_codes[mode] = model.common_codes_[mode] | _has_default_codes(names)
        # From lists, because a categorical dtype or `attrs` would retain the withheld names.
        masked.axes_[mode] = pd.Series(names[is_kept].tolist(), names.index[is_kept].tolist())
    masked.common_codes_ = {mode: np.ones(len(names), bool) for mode, names in masked.axes_.items()}
    mask = partial(
        _mask_components,
        common_codes=model.common_codes_,
        kept_codes=kept_codes,
        axes=masked.axes_,
        threshold=model.threshold,
    )
    listed = mask(model)
    if not listed.weights_.any():
        return None
    masked.__dict__.update(vars(listed))
    masked.extra_state_ = vars(mask(model.extras_)) if model.extras_ else None
    masked.history_, masked.objective_ = model.history_.iloc[:0].copy(), float("nan")
    masked.rank_path_, masked.is_masked_ = None, True
    return masked


def _mask_components(
    source: CoupledFit,
    common_codes: dict[str, np.ndarray],
    kept_codes: dict[str, np.ndarray],
    axes: dict[str, pd.Series],
    threshold: float,
) -> Components:
    """Return the components on ``axes``, which have the ``kept_codes`` of each mode."""
    summary = source.summary_
    is_large = (summary["patients"] >= MIN_REPORTABLE_COUNT) & ~summary["one_patient"]
    is_shared = np.isin(np.arange(len(source.weights_)), summary.index[is_large])
    mode_weights, listable = compute_mode_weights(source), select_listable_factors(source)
    orders, listed = {}, {}
    for mode, factor in source.code_factors_.items():
        is_kept = kept_codes[mode]
        counts, is_specific = _mask_orders(factor * mode_weights[mode], common_codes[mode])
        orders[mode] = _pool_remainder(counts[is_kept], factor * mode_weights[mode] * ~is_specific)
        listed[mode] = (is_specific & select_definition_entries(listable[mode], threshold))[is_kept]
        if mode not in source.coupled_weights_:
            is_shared &= listed[mode].any(axis=0) | ~listable[mode].any(axis=0)
    is_shared &= np.vstack(list(listed.values())).any(axis=0)

    weights = np.where(is_shared, round_counts(np.rint(source.weights_)), 0)
    factors = {}
    for mode, counts in orders.items():
        counts[:, ~is_shared | ~counts.any(axis=0)] = 1
        factors[mode] = counts / counts.sum(axis=0)
    entries = [factors[mode] * listed[mode] for mode in listed]
    definitions = build_definitions(entries, weights, axes, 0)
    tensor_entries = entries[: len(entries) - len(source.coupled_weights_)]
    return Components(
        weights_=weights,
        code_factors_=factors,
        coupled_weights_={
            mode: np.nan_to_num(round_counts(np.rint(counts))) * is_shared
            for mode, counts in source.coupled_weights_.items()
        },
        coupled_scales_=dict(source.coupled_scales_),
        summary_=_mask_summary(summary, weights, definitions, tensor_entries),
        phenotypes_=definitions,
    )


def _mask_orders(orders: np.ndarray, is_common: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round expected orders, and zero the small ones; also return which entries are left.

    Where each patient has one order, weight times probability is a count of patients.
    """
    counts = np.nan_to_num(round_counts(np.rint(orders))) * is_common[:, None]
    return counts, counts > 0


def _pool_remainder(counts: np.ndarray, withheld_orders: np.ndarray) -> np.ndarray:
    """Spread each column's rounded total of withheld orders evenly over its zero entries."""
    remainder = np.nan_to_num(round_counts(np.rint(withheld_orders.sum(axis=0))))
    is_zero = counts == 0
    # A zero entry had under MIN_REPORTABLE_COUNT orders; any excess belongs to withheld codes.
    per_entry = remainder / is_zero.sum(axis=0).clip(1)
    return counts + is_zero * per_entry.clip(max=MIN_REPORTABLE_COUNT - 1)


def _has_default_codes(names: pd.Series) -> bool:
    default_codes = [str(index) for index in range(len(names))]
    return names.index.tolist() == default_codes == names.tolist()


def _mask_summary(
    summary: pd.DataFrame, weights: np.ndarray, definitions: pd.DataFrame, entries: list[np.ndarray]
) -> pd.DataFrame:
    """Return the shared phenotypes' rows, with labels and coverage from their ``entries``."""
    numbers = np.flatnonzero(weights)
    summary = summary.loc[numbers].drop(columns="source", errors="ignore")
    patient_count = np.rint(summary["patients"] / summary["prevalence"])
    rounded = round_counts(summary["patients"])
    has_small_complement = np.isnan(round_counts(patient_count - summary["patients"]))
    return summary.assign(
        label=build_labels(definitions),
        weight=weights[numbers],
        patients=rounded.astype(int),
        prevalence=np.where(has_small_complement, np.nan, rounded / round_counts(patient_count)),
        coverage=np.prod([factor.sum(axis=0) for factor in entries], axis=0)[numbers],
        absent_share=summary["absent_share"].round(2),
    )
