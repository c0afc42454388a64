"""Cohort statistics in the form of the similarity paper's Table 1, and their distributions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from phenokin.report.masking import Mask
from phenokin.similarity.sequences import VisitSequences

_VISIT_COUNT_BINS = {"0-4": 0, "5-9": 5, "10-19": 10, "20-39": 20, "40-79": 40, "80+": 80}

# The paper prints 19.08 events a COPD patient; its own totals give 47.65.
PAPER_TABLE_1 = pd.DataFrame(
    {
        "patients": [3214, 3441, 2873],
        "distinct codes": [3455, 3585, 3260],
        "events": [160_920, 217_583, 136_886],
        "distinct codes a patient": [34.48, 24.11, 28.30],
        "visits a patient": [22.52, 30.34, 21.14],
        "events a patient": [50.07, 63.23, 47.65],
    },
    index=pd.Index(["diabetes", "obesity", "copd"], name="cohort"),
)


def summarize_cohorts(visits: VisitSequences, labels: pd.Series) -> pd.DataFrame:
    """Describe each cohort as Suo et al.'s Table 1 does. An event is one code at one visit.

    Examples
    --------
    >>> from phenokin.similarity.sequences import to_visit_sequences
    >>> visits = to_visit_sequences([[["a", "b"], ["a"]], [["c"]]])
    >>> summarize_cohorts(visits, pd.Series(["gout", "gout"])).loc["gout"].tolist()
    [2.0, 3.0, 4.0, 1.5, 1.5, 2.0]
    """
    rows = {}
    for name in sorted(set(labels)):
        cohort = visits[np.flatnonzero(labels == name)]
        code_counts, patient_count = cohort.counts(), len(cohort)
        totals = [patient_count, len(np.unique(cohort.codes)), len(cohort.codes)]
        rows[name] = [
            *totals,
            code_counts.nnz / patient_count,
            cohort.n_visits.mean(),
            len(cohort.codes) / patient_count,
        ]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=PAPER_TABLE_1.columns)
    return table.rename_axis("cohort")


def plot_history_lengths(visits: VisitSequences, labels: pd.Series, mask: Mask, axes: Axes) -> Axes:
    """Plot each cohort's masked patient counts by number of visits."""
    # Fixed bins, because data-dependent edges would reveal one patient's visit count.
    bin_indices = np.digitize(visits.n_visits, list(_VISIT_COUNT_BINS.values())) - 1
    patient_counts = pd.crosstab(bin_indices, labels.to_numpy()).reindex(
        range(len(_VISIT_COUNT_BINS)), fill_value=0
    )
    masked_counts = pd.DataFrame(
        mask.values(patient_counts), list(_VISIT_COUNT_BINS), patient_counts.columns.rename(None)
    )
    masked_counts.plot.bar(ax=axes, rot=0, width=0.8)
    axes.set(xlabel="Visits before the index date", ylabel="Patients")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    axes.grid(False, axis="x")
    return axes


def plot_code_frequencies(visits: VisitSequences, mask: Mask, axes: Axes) -> Axes:
    """Plot the masked patient count of each code, in descending order."""
    patient_counts = mask.values(np.sort(visits.patients_per_code())[::-1])
    axes.plot(np.arange(1, len(patient_counts) + 1), patient_counts, color="0.25")
    axes.set(xlabel="Rank of the code", ylabel="Patients who have it", xscale="log")
    if np.isfinite(patient_counts).any():
        axes.set_yscale("log")
    for axis in axes.xaxis, axes.yaxis:
        axis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
    return axes
