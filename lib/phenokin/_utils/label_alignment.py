"""Matching a Series of labels to the rows of X by patient id."""

from typing import Any

import pandas as pd

from phenokin.errors import InputError


def align_labels(X: Any, y: Any, name: str = "y") -> Any:
    """Return ``y`` in the row order of ``X``, or ``y`` itself if either has no patient ids.

    An unnamed integer index may hold row numbers, as in a cross-validation fold of a Series with
    the default index. It is read as ids only if it lists exactly the patients of ``X``.

    >>> X = pd.Series([[], []], ["ann", "bo"])
    >>> align_labels(X, pd.Series({"cy": 2, "bo": 1, "ann": 0})).tolist()
    [0, 1]
    """
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        return align_labels(X, y.iloc[:, 0], name).to_frame()
    ids = X.index if isinstance(X, pd.Series | pd.DataFrame) else getattr(X, "patient_ids", None)
    if (
        ids is None
        or not isinstance(y, pd.Series)
        or _is_default_index(ids)
        or _is_default_index(y.index)
    ):
        return y
    row_ids, label_ids = _normalize_ids(ids, y.index), _normalize_ids(y.index, ids)
    if row_ids.equals(label_ids):
        return y
    may_be_positional = _may_be_row_numbers(ids) or _may_be_row_numbers(y.index)
    if may_be_positional and set(row_ids) != set(label_ids):
        return y
    if (is_missing := ~row_ids.isin(label_ids)).any():
        raise InputError(
            f"{name} has no value for {is_missing.sum():,} of the {len(ids):,} patients, such as "
            f"{ids[is_missing].tolist()[0]!r}. A Series is matched by patient id: pass "
            f"{name}.loc[X.patient_ids], or an array to match by position."
        )
    if row_ids.nunique() != len(set(zip(ids, row_ids, strict=True))):
        raise InputError(
            f"The ids of {name} are integers, which cannot distinguish '7' from '007'."
        )
    is_repeat = label_ids.duplicated()
    is_conflict = is_repeat & ~pd.DataFrame({"id": label_ids, "value": y.array}).duplicated()
    if is_conflict.any():
        patient_id = y.index[is_conflict].tolist()[0]
        raise InputError(f"{name} has two different values for the patient {patient_id!r}.")
    return y[~is_repeat].iloc[label_ids[~is_repeat].get_indexer(row_ids)]


def validate_label_order(X: Any, y: Any) -> None:
    """Reject a ``y`` that needs alignment, since a Pipeline's next step matches it by position."""
    aligned = align_labels(X, y)
    if aligned is not y and not aligned.index.equals(y.index):
        raise InputError(
            "y lists the patients of X in another order, and the next step of a Pipeline would "
            "match it by position. Pass y.loc[X.patient_ids]."
        )


def _may_be_row_numbers(index: pd.Index) -> bool:
    return index.name is None and pd.api.types.is_integer_dtype(index)


def _is_default_index(index: pd.Index) -> bool:
    return _may_be_row_numbers(index) and index.equals(pd.RangeIndex(len(index)))


def _normalize_ids(index: pd.Index, other: pd.Index) -> pd.Index:
    """Return the ids as text, without leading zeros if ``other`` holds integers."""
    ids = pd.Index([str(patient_id) for patient_id in index], dtype=str)
    is_integer = pd.api.types.is_integer_dtype(other)
    return ids.str.replace(r"^0+(\d+)$", r"\1", regex=True) if is_integer else ids
