"""A clinician's review: verdicts from marks on entries, and the constraints for a refit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.constraints import validate_arguments
from phenokin.errors import InputError
from phenokin.phenotyping.estimators.limestone import THRESHOLD, Limestone
from phenokin.phenotyping.summary import build_definitions
from phenokin.phenotyping.tensors.stacking import select_listable_factors

MARKS = ("yes", "possible", "no")
UNFINISHED = "unfinished"
REVIEW_THRESHOLD = 0.01  # The paper showed its expert more entries than a definition lists.
ENTRY_KEY_COLUMNS = ["phenotype", "mode", "code"]


def hold(model: Limestone, phenotypes: Iterable[int] | None = None) -> pd.DataFrame:
    """Return a model's phenotypes, all by default, as a table for ``Limestone(held=...)``.

    It has the full factors, one row for each phenotype and code, and nothing about patients.

    Returns
    -------
    pandas.DataFrame
        phenotype, label, mode, code, name, probability, and ``rule``, which is "fixed".

    Examples
    --------
    >>> from phenokin import Limestone
    >>> diabetes, asthma = np.outer([1, 0], [3, 1, 0]), np.outer([0, 1], [0, 0, 2])
    >>> first_site = Limestone(1).fit(np.array([diabetes, 2 * diabetes]))
    >>> second_site = Limestone(2, held=hold(first_site), random_state=0)
    >>> second_site.fit(np.array([diabetes, diabetes + asthma])).summary_["held"].tolist()
    ['fixed', 'free']
    """
    check_is_fitted(model)
    labels = model.summary_["label"]
    selected = list(labels.index if phenotypes is None else dict.fromkeys(phenotypes))
    for number in selected:
        if number not in labels.index:
            raise InputError(
                f"phenotypes must be in the index of model.summary_, which has no phenotype "
                f"{number!r}."
            )
    numbers, tables = np.array(selected, int), []
    for mode, names in model.axes_.items():
        factor = model.code_factors_[mode][:, numbers]
        columns, rows = np.nonzero(factor.T)
        table = {
            "phenotype": numbers[columns],
            "label": labels[numbers].array[columns],
            "mode": mode,
            "code": names.index[rows],
            "name": names.array[rows],
            "probability": factor[rows, columns],
            "rule": "fixed",
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables).sort_values("phenotype", kind="stable", ignore_index=True)


def list_review_entries(model: Limestone, threshold: float = REVIEW_THRESHOLD) -> pd.DataFrame:
    """Return the model's ``phenotypes_`` at another threshold."""
    check_is_fitted(model)
    validate_arguments({"threshold": threshold}, {"threshold": THRESHOLD})
    return build_definitions(
        list(select_listable_factors(model).values()), model.weights_, model.axes_, threshold
    )


def verdict(modes: Sequence[str], marks: Sequence[str]) -> str:
    """Return one phenotype's verdict, by the rule of section 4.5 of Limestone's paper.

    Any "no" makes it "no". All "yes", or all but a single "possible" medication, makes it "yes".
    Anything else is "possible". While a blank mark could still change that, it is "unfinished".

    Examples
    --------
    >>> modes = ["diagnosis", "medication", "medication"]
    >>> verdict(modes, ["yes", "yes", "possible"]), verdict(modes, ["possible", "yes", "yes"])
    ('yes', 'possible')
    """
    if unknown := [mark for mark in marks if mark not in (*MARKS, "")]:
        raise InputError(f"Each mark must be yes, possible, no or blank, not {unknown[0]!r}.")
    if "no" in list(marks):
        return "no"
    if "" in list(marks):
        return UNFINISHED
    possible_modes = [mode for mode, mark in zip(modes, marks, strict=True) if mark == "possible"]
    return "yes" if possible_modes in ([], ["medication"]) else "possible"


@dataclass(frozen=True, eq=False, repr=False)
class Review:
    """A reviewer's marks and their results. ``read_review`` creates one from a workbook.

    Attributes
    ----------
    marks : pandas.DataFrame
        By entry: phenotype, mode, code, name, probability, mark, label, comment. Blanks are "".
    verdicts : pandas.DataFrame
        By phenotype: ``verdict`` (yes, possible, no or unfinished) and the reviewer's ``label``.
    held : pandas.DataFrame
        For ``Limestone(held=...)``. An approved phenotype is "fixed". In one with entries marked
        no, those are "zero" and the others only a "start". The rest are left out, and so free.
    """

    marks: pd.DataFrame
    verdicts: pd.DataFrame
    held: pd.DataFrame

    @classmethod
    def of(cls, model: Limestone, marks: pd.DataFrame) -> Review:
        """Create a review from ``list_review_entries(model)``, plus ``mark`` and any ``label``."""
        marks = marks.assign(label=marks.get("label", ""))
        reviewed = {
            number: (
                verdict(rows["mode"].tolist(), rows["mark"].tolist()),
                _join_distinct_labels(rows["label"]),
            )
            for number, rows in marks.groupby("phenotype")
        }
        verdicts = pd.DataFrame(
            [reviewed.get(number, (UNFINISHED, "")) for number in model.summary_.index],
            model.summary_.index,
            ["verdict", "label"],
        )
        held = hold(model, verdicts.index[verdicts["verdict"].isin(["yes", "no"])])
        entry_verdicts = verdicts.loc[held["phenotype"]].reset_index()
        is_approved = entry_verdicts["verdict"] == "yes"
        is_rejected = pd.MultiIndex.from_frame(held[ENTRY_KEY_COLUMNS]).isin(
            pd.MultiIndex.from_frame(marks.loc[marks["mark"] == "no", ENTRY_KEY_COLUMNS])
        )
        held["rule"] = held["rule"].where(is_approved, "start").mask(is_rejected, "zero")
        # A restricted phenotype can change in the refit, so it does not keep its label.
        labels = entry_verdicts["label"]
        held["label"] = held["label"].mask(labels != "", labels).where(is_approved)
        return cls(marks, verdicts, held)

    def __repr__(self) -> str:
        counts = self.verdicts["verdict"].value_counts()
        return f"Review({', '.join(f'{name}: {n}' for name, n in counts.items())})"


def count_verdicts(reviews: Mapping[str, Review]) -> pd.DataFrame:
    """Count the phenotypes with each verdict in each named review (the paper's Table 3)."""
    columns = [*reversed(MARKS), UNFINISHED]
    rows = [
        [int((review.verdicts["verdict"] == column).sum()) for column in columns]
        for review in reviews.values()
    ]
    return pd.DataFrame(rows, pd.Index(list(reviews), name="tensor"), columns)


def _join_distinct_labels(labels: pd.Series) -> str:
    return "; ".join(labels[(labels != "") & ~labels.str.casefold().duplicated()])
