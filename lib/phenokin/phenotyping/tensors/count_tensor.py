"""The count tensor: patients by codes by codes, with its labels."""

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.errors import InputError
from phenokin.phenotyping.collectives import union_over_shards

DEFAULT_MODES = ("diagnosis", "medication")
# The mode of each table that `count_tensor` can couple.
COUPLED_MODES = {"diagnoses": "condition", "procedures": "procedure", "labs": "lab"}
MAX_MODE_SIZE = 50_000_000  # Of any one mode.
MAX_COUNT = 1e9
_CELLS_PER_BLOCK = 10_000_000


class CountTensor:
    """Sparse counts, patients first, with the ids and names along each mode.

    Few combinations of codes ever occur, so the counts are held as a sparse matrix of patients
    by those combinations. Selecting patients is then fast, and PCA and NMF can take it as it is.

    Parameters
    ----------
    counts : scipy.sparse.coo_array or numpy.ndarray of shape (n_patients, n_codes, ...)
        Finite counts, none negative. Repeated cells are summed. It is copied, never changed.
    patient_ids : pandas.Index of length n_patients, optional
        Row indices by default.
    axes : dict of str to pandas.Series, optional
        For each mode after the first, in order, its codes' names indexed by code.
        By default a code is its index, as text.
    pairing : str, optional
        How drugs were paired with diagnoses, in words.
    orders_left_out : int, optional
        Orders in the window that are in no cell: excluded, routine, or with no diagnosis to pair
        with. A selection of patients does not know its own, and has None.
    coupled : dict of str to CountTensor or array of shape (n_patients, n_codes), optional
        Count matrices of the same patients, by mode: "condition", "procedure" or "lab".
        ``Limestone`` fits them with the tensor's patient factor. ``shape``, ``axes``, ``nnz``,
        ``matrix`` and ``counts`` describe the tensor without them.
    settings : optional
        How the tensor was made from records, which a fitted model repeats on other records.
    indications : IndicationModel, optional
        The fitted model that split the orders that had no linked diagnosis.

    Attributes
    ----------
    combinations : numpy.ndarray of shape (n_combinations, n_modes - 1)
        The code indices of each column of ``matrix``. Selecting patients keeps them all.
    orders_unexplained : int or None
        The part of ``orders_left_out`` that no diagnosis explains, if orders were inferred.

    Examples
    --------
    >>> tensor = CountTensor(np.array([[[2, 0]], [[0, 1]]]), pd.Index(["ann", "bo"]))
    >>> tensor.shape
    (2, 1, 2)
    >>> tensor[[1]].to_frame()
      patient_id diagnosis medication  count
    0         bo         0          1      1
    """

    orders_unexplained: int | None = None

    def __init__(
        self,
        counts: Any,
        patient_ids: pd.Index | None = None,
        axes: Mapping[str, pd.Series] | None = None,
        *,
        pairing: str | None = None,
        orders_left_out: int | None = None,
        coupled: Mapping[str, Any] | None = None,
        settings: Any = None,
        indications: Any = None,
    ) -> None:
        shape, (patients, *codes), values = _validate_counts(counts)
        self.patient_ids = pd.RangeIndex(shape[0]) if patient_ids is None else pd.Index(patient_ids)
        self.axes = _build_default_axes(shape[1:]) if axes is None else dict(axes)
        self.pairing, self.orders_left_out = pairing, orders_left_out
        self.settings, self.indications = settings, indications
        if self.shape != shape:
            raise InputError(f"The counts have shape {shape}, but their labels {self.shape}.")
        for mode, names in self.axes.items():
            if not names.index.is_unique:
                code = names.index[names.index.duplicated()][0]
                raise InputError(f"The {mode} code {code!r} is on its axis twice.")
        self.combinations, columns = factorize_combinations(codes, shape[1:])
        self._set_matrix(
            sparse.csr_array(
                (values, (patients, columns)), shape=(shape[0], len(self.combinations))
            )
        )
        self.coupled = self._validate_coupled(coupled or {})

    @classmethod
    def _from_matrix(
        cls,
        matrix: sparse.csr_array,
        combinations: np.ndarray,
        patient_ids: pd.Index,
        axes: Mapping[str, pd.Series],
        **arguments: Any,
    ) -> Self:
        """Return the tensor that has this ``matrix`` and these ``combinations``, with no copy."""
        empty = sparse.coo_array((len(patient_ids), *map(len, axes.values())))
        tensor = cls(empty, patient_ids, axes, **arguments)
        tensor.combinations = combinations
        tensor._set_matrix(matrix)
        return tensor

    def _validate_coupled(self, matrices: Mapping[str, Any]) -> dict[str, CountTensor]:
        """Return ``matrices`` as labeled tensors, in the order of ``COUPLED_MODES``."""
        allowed = [mode for mode in COUPLED_MODES.values() if mode not in self.axes]
        if unknown := [mode for mode in matrices if mode not in allowed]:
            raise InputError(f"A coupled mode must be one of {allowed}, not {unknown[0]!r}.")
        if matrices and self.ndim > 3:
            raise InputError(
                f"Matrices can be coupled to one or two code modes, not to {list(self.axes)}."
            )
        coupled = {}
        for mode in filter(matrices.__contains__, allowed):
            matrix = copy(to_count_tensor(matrices[mode]))
            if matrix.ndim != 2 or len(matrix) != len(self):
                raise InputError(
                    f"The coupled {mode} counts must have shape ({len(self)}, n_codes), "
                    f"not {matrix.shape}."
                )
            has_ids = not matrix.patient_ids.equals(pd.RangeIndex(len(self)))
            if has_ids and not matrix.patient_ids.equals(self.patient_ids):
                raise InputError(
                    f"The coupled {mode} counts must have the tensor's patient_ids, in its order."
                )
            (names,) = matrix.axes.values()
            matrix.patient_ids, matrix.axes, matrix.coupled = self.patient_ids, {mode: names}, {}
            coupled[mode] = matrix
        return coupled

    def _set_matrix(self, matrix: sparse.csr_array) -> None:
        # Plain arrays, because SciPy caches flags on a matrix, which would change its hash.
        self._values = matrix.data
        self._column_indices = matrix.indices.astype(np.int32, copy=False)
        self._indptr = matrix.indptr.astype(np.int64, copy=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of patients, then of codes in each mode."""
        return (len(self.patient_ids), *(len(names) for names in self.axes.values()))

    @property
    def all_axes(self) -> dict[str, pd.Series]:
        """``axes``, then the axis of each coupled matrix."""
        return self.axes | {mode: matrix.axes[mode] for mode, matrix in self.coupled.items()}

    @property
    def ndim(self) -> int:
        """The number of modes, patients included."""
        return 1 + len(self.axes)

    @property
    def nnz(self) -> int:
        """The number of cells that are not zero."""
        return len(self._values)

    @property
    def matrix(self) -> sparse.csr_array:
        """The counts as patients by ``combinations``."""
        index_type = sparse.get_index_dtype(maxval=self.nnz)
        return sparse.csr_array(
            (self._values, self._column_indices, self._indptr.astype(index_type)),
            shape=(len(self), len(self.combinations)),
        )

    @property
    def counts(self) -> sparse.coo_array:
        """The counts as an n-dimensional sparse array."""
        patients = np.repeat(np.arange(len(self)), np.diff(self._indptr))
        coords = (patients, *self.combinations.T[:, self._column_indices])
        return sparse.coo_array((self._values.copy(), coords), shape=self.shape)

    def occurring(self) -> np.ndarray:
        """Return the indices of the ``combinations`` that these patients have."""
        return np.flatnonzero(self._count_patients_by_combination())

    def _count_patients_by_combination(self) -> np.ndarray:
        # In blocks, because bincount copies its input as 64-bit integers.
        blocks = np.array_split(self._column_indices, 1 + self.nnz // _CELLS_PER_BLOCK)
        return np.sum([np.bincount(x, minlength=len(self.combinations)) for x in blocks], axis=0)

    def occupied(self) -> tuple[CountTensor, list[np.ndarray]]:
        """Drop empty patients and unused codes; also return the indices kept in each mode.

        The indices are those of the patients, then of each mode of ``all_axes``.
        """
        parts = [self, *self.coupled.values()]
        patients = np.flatnonzero(sum(np.diff(part._indptr) for part in parts))
        (kept, *matrices), codes = zip(*(part._compact(patients) for part in parts), strict=True)
        kept.coupled = dict(zip(self.coupled, matrices, strict=True))
        return kept, [patients, *chain.from_iterable(codes)]

    def _compact(self, patients: np.ndarray) -> tuple[CountTensor, list[np.ndarray]]:
        """Keep ``patients``, which include every nonempty row, and the codes that occur."""
        columns = self.occurring()
        modes = []
        for codes in self.combinations[columns].T:
            used = union_over_shards(np.unique(codes))
            modes.append((used, np.searchsorted(used, codes)))
        kept = copy(self)
        kept.patient_ids = self.patient_ids[patients]
        kept.axes = {
            mode: names.iloc[used]
            for (mode, names), (used, _) in zip(self.axes.items(), modes, strict=True)
        }
        kept.combinations = np.column_stack([new for _, new in modes]).astype(np.int32)
        renumbered = np.zeros(len(self.combinations), np.int32)
        renumbered[columns] = np.arange(len(columns))
        kept._column_indices = renumbered[self._column_indices]
        kept._indptr = np.append(self._indptr[patients], self.nnz)
        return kept, [used for used, _ in modes]

    def marginal(self, mode: str) -> sparse.csr_array:
        """Return counts of patients by the codes of one mode, summed over the other modes."""
        if mode in self.coupled:
            return self.coupled[mode].marginal(mode)
        if mode not in self.axes:
            raise InputError(f"mode must be one of {list(self.all_axes)}, not {mode!r}.")
        codes = self.combinations[:, list(self.axes).index(mode)]
        identity = sparse.eye_array(len(self.axes[mode]), dtype=self._values.dtype, format="csr")
        return self.matrix @ identity[codes]

    def to_frame(self) -> pd.DataFrame:
        """Return one row per nonzero cell: patient_id, a code for each mode, count.

        The cells of coupled matrices follow, with missing values in the other modes' columns.
        """
        counts = self.counts
        axes = {"patient_id": self.patient_ids} | {
            mode: names.index for mode, names in self.axes.items()
        }
        columns = {
            name: labels[indices]
            for (name, labels), indices in zip(axes.items(), counts.coords, strict=True)
        }
        frames = [
            pd.DataFrame(columns | {"count": counts.data}),
            *(matrix.to_frame() for matrix in self.coupled.values()),
        ]
        return pd.concat(frames, ignore_index=True)[["patient_id", *self.all_axes, "count"]]

    def with_coupled(self, coupled: Mapping[str, Any]) -> CountTensor:
        """Return this tensor with ``coupled`` in place of its coupled matrices; {} removes them."""
        tensor = copy(self)
        tensor.coupled = self._validate_coupled(coupled)
        return tensor

    def refit_indications(self, rows: Any) -> CountTensor:
        """Refit the indications on the patients at ``rows``; this tensor if none were inferred."""
        return self

    def __len__(self) -> int:
        return len(self.patient_ids)

    def __getitem__(self, key: Any) -> CountTensor:
        """Select patients by index, slice or mask. The code axes stay whole."""
        if isinstance(key, tuple):  # scikit-learn asks for tensor[rows, ...]
            key, *others = key
            if any(other is not Ellipsis for other in others):
                raise IndexError("Only patients can be selected from a CountTensor.")
        rows = np.atleast_1d(np.arange(len(self))[key])
        selection = copy(self)
        selection.patient_ids, selection.orders_left_out = self.patient_ids[rows], None
        selection._set_matrix(self.matrix[rows])
        selection.coupled = {mode: matrix[rows] for mode, matrix in self.coupled.items()}
        return selection

    def __repr__(self) -> str:
        modes = ", ".join(f"{mode}: {len(names):,}" for mode, names in self.axes.items())
        coupled = "".join(
            f"; coupled {mode}: {matrix.shape[1]:,}" for mode, matrix in self.coupled.items()
        )
        return f"CountTensor(patients: {len(self):,}, {modes}; {self.nnz:,} non-zeros{coupled})"


def to_count_tensor(counts: Any) -> CountTensor:
    """Return a ``CountTensor`` as it is, or wrap an array with default labels."""
    return counts if isinstance(counts, CountTensor) else CountTensor(counts)


def is_shard_list(counts: Any) -> bool:
    """Return whether ``counts`` is a list of tensors or of Dask objects, without importing Dask."""
    return isinstance(counts, list | tuple) and any(
        isinstance(item, CountTensor) or type(item).__module__.startswith(("dask.", "distributed."))
        for item in counts
    )


def validate_unsharded(counts: Any) -> None:
    """Raise InputError if ``counts`` is a list of shards."""
    if is_shard_list(counts):
        raise InputError(
            "Only Limestone.fit takes a list of shards. Call other methods on each shard, as in "
            "client.map(model.transform, shards)."
        )


def factorize_combinations(
    codes: Sequence[np.ndarray], sizes: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct combinations of codes, sorted, and each cell's index among them."""
    inverse = np.zeros(len(codes[0]), np.int64)
    for indices, size in zip(codes, sizes, strict=True):
        # Renumbering after each mode keeps the key small where the shape's product overflows.
        inverse, keys = pd.factorize(inverse * size + indices, sort=True)
    representatives = np.empty(len(keys), np.int64)
    representatives[inverse] = np.arange(len(inverse))
    combinations = np.column_stack([indices[representatives] for indices in codes])
    return combinations.astype(np.int32), inverse.astype(np.int32)


def _validate_counts(counts: Any) -> tuple[tuple[int, ...], list[np.ndarray], np.ndarray]:
    """Return the shape, and the coordinates and values of the nonzero cells."""
    validate_unsharded(counts)
    if np.ma.is_masked(counts):
        raise InputError("The counts have masked cells. Use 0 where nothing was recorded.")
    try:
        cells = sparse.coo_array(counts if sparse.issparse(counts) else np.asarray(counts))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Counts must be a CountTensor or an array of numbers, none missing: {error}"
        ) from error
    if cells.dtype.kind == "c":
        raise InputError(f"Counts must be real numbers, not {cells.dtype}.")
    if cells.ndim < 2:
        raise InputError(
            f"Counts must have a patient mode and a mode of codes, not shape {cells.shape}."
        )
    if max(cells.shape) > MAX_MODE_SIZE:
        raise InputError(
            f"The shape is {cells.shape}; a mode may have up to {MAX_MODE_SIZE:,} entries."
        )
    values = cells.data
    checks = {
        "missing or infinite": ~np.isfinite(values),
        "negative": values < 0,
        f"over the limit of {MAX_COUNT:,.0f}": values > MAX_COUNT,
    }
    for message, is_invalid in checks.items():
        if is_invalid.any():
            first = is_invalid.argmax()
            cell = tuple(int(indices[first]) for indices in cells.coords)
            raise InputError(f"The count at {cell} is {message}: {values[first]}.")
    is_nonzero = values > 0
    values = values[is_nonzero]
    # Integers of any input dtype become int64, so that summing repeated cells cannot overflow.
    is_integral = values.dtype.kind != "f" or (values == np.floor(values)).all()
    values = values.astype(np.int64 if is_integral else np.float64, copy=False)
    return cells.shape, [indices[is_nonzero] for indices in cells.coords], values


def _build_default_axes(sizes: Sequence[int]) -> dict[str, pd.Series]:
    modes = [*DEFAULT_MODES, *(f"mode_{n}" for n in range(3, len(sizes) + 1))]
    codes = [pd.RangeIndex(size).astype(str) for size in sizes]
    return {mode: pd.Series(index, index) for mode, index in zip(modes, codes, strict=False)}
