"""The paper's division of a cohort into training, validation and test patients."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from phenokin.errors import InputError
from phenokin.similarity.validation import encode_labels

VALIDATION_FRACTION, TEST_FRACTION = 0.10, 0.15


def paper_split(
    labels: ArrayLike,
    random_state: int | np.random.RandomState | None = None,
    groups: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split each class 0.75 / 0.10 / 0.15, with at least one of its patients in each part.

    Parameters
    ----------
    labels : array-like of shape (n_patients,)
    random_state : int, RandomState or None
    groups : array-like of shape (n_patients,), optional
        Patients of one group, such as a matched set, stay in one part; whole groups are split.

    Returns
    -------
    train, validation, test : arrays of int
        Row indices, in increasing order.

    Examples
    --------
    >>> [len(part) for part in paper_split(["asthma"] * 80 + ["gout"] * 20, random_state=0)]
    [75, 10, 15]
    """
    if groups is not None:
        group_indices = np.unique(np.asarray(groups), return_inverse=True)[1]
        subsets = paper_split(np.full(group_indices.max() + 1, "matched sets"), random_state)
        train, validation, test = (
            np.flatnonzero(np.isin(group_indices, subset)) for subset in subsets
        )
        return train, validation, test
    classes, labels = encode_labels(labels)
    # One permutation for all classes makes the split independent of class names.
    permutation = check_random_state(random_state).permutation(len(labels))
    subset_of_patient = np.zeros(len(labels), dtype=int)
    # scikit-learn's stratified splitters can leave a rare class out of a part altogether.
    for label, name in enumerate(classes):
        members = permutation[labels[permutation] == label]
        if len(members) < 3:
            raise InputError(
                f"Class '{name}' has fewer than 3 patients; the training, validation and test "
                "sets need one each."
            )
        n_validation = max(1, round(VALIDATION_FRACTION * len(members)))
        n_test = max(1, round(TEST_FRACTION * len(members)))
        subset_of_patient[members[:n_validation]] = 1
        subset_of_patient[members[n_validation : n_validation + n_test]] = 2
    train, validation, test = (np.flatnonzero(subset_of_patient == subset) for subset in range(3))
    return train, validation, test
