"""The measures of Limestone's claims, by claim key, so that every data set gets the same ones."""

from collections.abc import Sequence
from copy import copy
from itertools import combinations

import numpy as np
import pandas as pd

from phenokin.phenotyping import compare, evaluation
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.summary import select_definition_entries
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.report.intervals import compute_pair_pseudo_values

PAPER_FEATURES, DEFAULT_FEATURES = "cp-apr, memberships", "search, log counts"
TOTALS_FEATURES = "search, log counts and totals"
PAPER_THRESHOLD = 0.05
MIN_PLOTTED_ENTRY = 1e-6  # Smaller entries are zeros that the solver has not quite reached.
_AUC_RIVALS = {
    "auc_raw_codes": evaluation.RAW_CODES,
    "auc_nmf": evaluation.PAIR_NMF,
    "auc_pca": evaluation.PAIR_PCA,
    "auc_order_count": evaluation.ORDER_COUNT,
    "auc_code_nmf": evaluation.CODE_NMF,
    "auc_trees": evaluation.BOOSTED_TREES,
}


def measure_density(tensor: CountTensor) -> float:
    """Return the percentage of cells that are not zero."""
    return float(100 * tensor.nnz / np.prod(tensor.shape, dtype=float))


def measure_definitions(
    model: Limestone, tensor: CountTensor, nmf_components: np.ndarray
) -> dict[str, float]:
    """Return the measures of Figs. 9 to 11 and Table 2a for one fit to ``tensor``.

    ``nmf_components`` is NMF's fit to the same tensor, over its ``combinations``.
    """
    entries = np.concatenate([factor.ravel() for factor in model.code_factors_.values()])
    lengths = model.phenotypes_.value_counts(["mode", "phenotype"])
    summary = model.summary_
    mean_pairs = summary["pairings"].mean()
    nmf_pairs = np.count_nonzero(nmf_components, axis=1)
    nearest_index = find_nearest_component(model, summary.index[0], tensor, nmf_components)
    listed_nmf_pairs = count_listed_pairs(nmf_components, tensor, model.threshold)
    return {
        "small_entries": np.mean(entries[entries > MIN_PLOTTED_ENTRY] < PAPER_THRESHOLD),
        "longest_list": lengths.max(),
        "one_diagnosis": (lengths["diagnosis"] == 1).mean(),
        "coverage": summary["weight"] @ summary["coverage"] / tensor.matrix.sum(),
        "nearest_nmf": nmf_pairs[nearest_index] / mean_pairs,
        "nmf_reduction": 1 - mean_pairs / nmf_pairs.mean(),
        "thresholded_nmf": listed_nmf_pairs.mean() - mean_pairs,
    }


def find_nearest_component(
    model: Limestone, phenotype: int, tensor: CountTensor, components: np.ndarray
) -> int:
    """Return the index of the row of ``components`` with the highest cosine to ``phenotype``."""
    probabilities = [
        model.code_factors_[mode][codes, phenotype]
        for mode, codes in zip(tensor.axes, tensor.combinations.T, strict=True)
    ]
    return int(compare.cosines(components.T, np.prod(probabilities, axis=0)[:, None]).argmax())


def count_listed_pairs(components: np.ndarray, tensor: CountTensor, threshold: float) -> np.ndarray:
    """Count each non-zero component's pairs as ``summary_["pairings"]`` counts a phenotype's.

    A component over ``tensor.combinations`` gives each code of a mode a probability. Those of
    ``threshold`` or more are listed, and every listed diagnosis pairs with every listed drug.
    """
    components = components[components.any(axis=1)]
    probabilities = pd.DataFrame(components.T / components.sum(axis=1))
    marginals = (probabilities.groupby(codes).sum().to_numpy() for codes in tensor.combinations.T)
    lengths = [select_definition_entries(factor, threshold).sum(axis=0) for factor in marginals]
    return np.prod(lengths, axis=0)


def select_hypertension_phenotypes(definitions: pd.DataFrame) -> pd.Index:
    """Return the phenotypes in rows of ``phenotypes_`` whose first diagnosis names hypertension."""
    first_names = definitions.groupby("phenotype")["name"].first()
    return first_names.index[_is_hypertension(first_names)]


def measure_subtypes(model: Limestone) -> float:
    """Count the phenotypes led by hypertension; NaN if no diagnosis of the data has that name."""
    if not _is_hypertension(model.axes_["diagnosis"]).any():
        return np.nan
    return len(select_hypertension_phenotypes(model.phenotypes_))


def measure_convergence(model: Limestone) -> dict[str, float]:
    """Return the share of the objective's fall from iteration 1 that the paper's marks reach.

    A mark at or past ``max_iter`` has a share of 1 by construction, and so is NaN.
    """
    objective = model.history_["objective"]
    fall = objective.iloc[0] - objective
    shares = fall / fall.iloc[-1] if fall.iloc[-1] > 0 else fall + 1
    return {
        f"fall_by_{mark}": shares[min(mark, model.n_iter_)] if mark < model.max_iter else np.nan
        for mark in (30, 80, 120)
    }


def measure_fit_similarity(first: Limestone, second: Limestone) -> float:
    """Return the mean cosine under the paper's greedy matching, in the worse mode of codes."""
    return compare.match_fits(first, second, greedy=True)[list(first.axes_)].mean().min()


def measure_start_similarity(models: Sequence[Limestone]) -> pd.Series:
    """Return ``measure_fit_similarity`` over all pairs of starts, as a value for each start."""
    similarities = {
        (i, j): measure_fit_similarity(models[i], models[j])
        for i, j in combinations(range(len(models)), 2)
    }
    return compute_pair_pseudo_values(pd.Series(similarities))


def measure_recurrence(model: Limestone, tensor: CountTensor, n_repeats: int) -> pd.Series:
    """Return, for each random half of the patients, the share of the rank that a refit finds."""
    # `recurrence` draws its halves from `random_state`.
    reseeded = (copy(model).set_params(random_state=repeat) for repeat in range(n_repeats))
    counts = [fitted.recurrence(tensor, 1)["recurrence"].sum() for fitted in reseeded]
    return pd.Series(counts) / model.n_phenotypes_


def compute_features_with_totals(model: Limestone, tensor: CountTensor) -> np.ndarray:
    """Return log(1 + expected orders) of each phenotype, and of each part of the model."""
    return np.log1p(np.column_stack([model.transform(tensor), model.count_orders_by_part(tensor)]))


def measure_auc_leads(aucs: pd.DataFrame, features: str) -> pd.DataFrame:
    """Return the measures of Fig. 12 for the column ``features`` of splits by methods."""
    leads = pd.DataFrame({key: aucs[features] - aucs[name] for key, name in _AUC_RIVALS.items()})
    if features == PAPER_FEATURES:
        leads["auc_nmf_over_pca"] = aucs[evaluation.PAIR_NMF] - aucs[evaluation.PAIR_PCA]
    return leads


def _is_hypertension(names: pd.Series) -> pd.Series:
    # Pulmonary, portal, ocular and intracranial hypertension are other diseases.
    pattern = r"(?i)(?<!pulmonary )(?<!portal )(?<!ocular )(?<!cranial )hypertens"
    return names.astype(str).str.contains(pattern)
