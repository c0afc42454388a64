"""Phenotype definitions, masked for publication."""

from textwrap import shorten

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.tensors.count_tensor import COUPLED_MODES, DEFAULT_MODES, CountTensor
from phenokin.phenotyping.tensors.stacking import compute_mode_weights
from phenokin.report.masking import Mask

_MAX_LABEL_LENGTH = 44


def select_reportable_entries(model: Limestone, tensor: CountTensor, mask: Mask) -> pd.DataFrame:
    """Return the rows of ``phenotypes_`` that may be published; ``tensor`` is the training data.

    On users' data this withholds a phenotype that few patients have or that one explains, a code
    that few patients have, an entry of under 11 expected orders, and a phenotype which that leaves
    with an empty list in a mode of the tensor. Probabilities are rounded to five of the phenotype's
    orders or more. In a coupled mode, that mode's counts take the place of orders.
    """
    table, summary = model.phenotypes_, model.summary_
    if not mask.active:
        return table
    is_reportable = table["phenotype"].isin(
        summary.index[mask.enough(summary["patients"]) & ~summary["one_patient"]]
    )
    for mode, names in tensor.all_axes.items():
        common_codes = names.index[mask.enough((tensor.marginal(mode) > 0).sum(axis=0))]
        is_reportable &= (table["mode"] != mode) | table["code"].isin(common_codes)
    mode_weights = compute_mode_weights(model)
    weights = [
        mode_weights[mode][number] for number, mode in table[["phenotype", "mode"]].to_numpy()
    ]
    is_reportable &= mask.enough((table["probability"] * weights).round())
    probabilities = [
        float(Mask(active=True, sample_size=weight).round_scores(probability))
        for probability, weight in zip(table["probability"], weights, strict=True)
    ]
    has_list = is_reportable.groupby([table["phenotype"], table["mode"]]).transform("any")
    is_whole = (
        (has_list | ~table["mode"].isin(tensor.axes)).groupby(table["phenotype"]).transform("all")
    )
    return table.assign(probability=probabilities)[is_reportable & is_whole]


def build_phenotype_table(model: Limestone, tensor: CountTensor, mask: Mask) -> pd.DataFrame:
    """Return one row for each reportable phenotype, by descending weight, with masked counts.

    ``orders`` is the phenotype's expected count in the tensor, without its coupled matrices.

    Examples
    --------
    >>> from phenokin import Limestone
    >>> tensor = CountTensor(np.tile([[[3, 1]]], (12, 1, 1)))
    >>> table = build_phenotype_table(Limestone(1).fit(tensor), tensor, Mask(active=False))
    >>> table.loc[0, "medication"]
    '0 (0.75); 1 (0.25)'
    """
    table = select_reportable_entries(model, tensor, mask)
    summary = model.summary_.loc[table["phenotype"].unique()]
    entries = pd.Series(
        [
            f"{name} ({probability:.2f})"
            for name, probability in zip(table["name"], table["probability"], strict=True)
        ],
        table.index,
        object,
    )
    entries_by_mode = {
        mode: entries[table["mode"] == mode].groupby(table["phenotype"]).agg("; ".join)
        for mode in tensor.all_axes
    }
    report = pd.DataFrame(entries_by_mode, summary.index).fillna("")
    weights = compute_mode_weights(model)[next(iter(tensor.axes))]
    report["orders"] = [mask.count(round(weights[number])) for number in summary.index]
    report["patients"] = [mask.share(count, of=len(tensor)) for count in summary["patients"]]
    report["caution"] = [_format_warnings(row) for _, row in summary.iterrows()]
    return report


def select_reportable_pairs(weights: np.ndarray, tensor: CountTensor, mask: Mask) -> pd.DataFrame:
    """Return the reportable entries of ``weights`` over ``tensor.combinations``, largest first."""
    is_reportable = (weights > 0) & mask.enough((tensor.matrix > 0).sum(axis=0))
    names = {
        mode: axis.to_numpy()[codes]
        for (mode, axis), codes in zip(
            tensor.axes.items(), tensor.combinations[is_reportable].T, strict=True
        )
    }
    table = pd.DataFrame(names | {"weight": weights[is_reportable]})
    return table.sort_values("weight", ascending=False, ignore_index=True)


def plot_phenotype(entries: pd.DataFrame, axes: Axes, max_entries: int = 8) -> Axes:
    """Plot one phenotype's rows of ``phenotypes_`` as bars, up to ``max_entries`` for each mode.

    A mode has the same color in every plot, whichever other modes the phenotype lists.
    """
    entries = entries.groupby("mode").head(max_entries).reset_index(drop=True)
    modes = pd.unique(
        pd.Series([*DEFAULT_MODES, *reversed(COUPLED_MODES.values()), *entries["mode"]])
    )
    colors = dict(zip(modes, sns.color_palette(n_colors=len(modes)), strict=True))
    for mode, rows in entries.groupby("mode", sort=False):
        axes.barh(rows.index, rows["probability"], color=colors[mode], label=mode)
    labels = [shorten(str(name), _MAX_LABEL_LENGTH) for name in entries["name"]]
    axes.set_yticks(entries.index, labels, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(entries) - 0.4, -0.6), xlabel="Probability")
    axes.grid(axis="y", visible=False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return axes


def _format_warnings(row: pd.Series) -> str:
    cautions = ["mostly one patient"] if row["one_patient"] else []
    if row["absent_pairings"]:
        cautions.append(f"{row['absent_pairings']} of {row['pairings']} pairings never occur")
    if row["coverage"] < 0.5:
        cautions.append(f"diffuse: the lists hold {row['coverage']:.0%} of its orders")
    return "; ".join(cautions)
