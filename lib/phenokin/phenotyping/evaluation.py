"""The features that Limestone's paper compares, their rivals, and the classifiers that score them.

Each function takes the whole tensor and the training rows, fits on those rows alone, and returns
features for every patient. The least-squares methods work on log(1 + count), which suits them.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import NMF, PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit, StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from phenokin.phenotyping.tensors.alignment import align_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor

INVERSE_PENALTY_GRID = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # 1 / alpha, so the strongest is first.
NMF_TOL = 1e-3  # The default, 1e-4, takes twice as long for the same AUC to three decimals.
TREE_GRID = ((1, 0.3), (2, 0.15), (4, 0.1))  # Depth and learning rate.
MAX_TREE_FEATURES, MAX_TREE_ROWS = 500, 100_000
_MIN_LEAF_SIZE = 20
# The methods' names in tables of results.
RAW_CODES, ORDER_COUNT, BOOSTED_TREES = "raw codes", "number of orders", "boosted trees"
PAIR_PCA, PAIR_NMF, CODE_NMF = "PCA of pairs", "NMF of pairs", "log NMF of single codes"

type Features = np.ndarray | sparse.csr_array


class ReducedFeatures(NamedTuple):
    """Features for all patients, and their components over ``tensor.combinations``."""

    features: np.ndarray
    components: np.ndarray


def compute_raw_features(tensor: CountTensor) -> sparse.csr_array:
    """Return the paper's baseline: a column for each diagnosis and for each medication."""
    return sparse.hstack([tensor.marginal(mode) for mode in tensor.all_axes], format="csr").log1p()


def compute_order_totals(tensor: CountTensor) -> np.ndarray:
    """Return the minimal baseline: log(1 + a patient's number of orders), as one column."""
    return np.log1p(tensor.matrix.sum(axis=1))[:, None]


def compute_pca_features(
    tensor: CountTensor, train: np.ndarray, rank: int, seed: int
) -> ReducedFeatures:
    """Fit PCA to patients by combinations. The first k columns are the PCA of rank k."""
    matrix, columns = _build_pair_matrix(tensor, train)
    model = PCA(min(rank, len(train) - 1, len(columns) - 1), svd_solver="arpack", random_state=seed)
    features = model.fit(matrix[train]).transform(matrix)
    return ReducedFeatures(features, _expand_components(model.components_, columns, tensor))


def compute_nmf_features(
    tensor: CountTensor, train: np.ndarray, rank: int, seed: int
) -> ReducedFeatures:
    """Fit scikit-learn's least-squares NMF to patients by combinations."""
    matrix, columns = _build_pair_matrix(tensor, train)
    features, components = _fit_nmf(matrix, train, rank, seed)
    return ReducedFeatures(features, _expand_components(components, columns, tensor))


def compute_code_nmf_features(
    tensor: CountTensor, train: np.ndarray, rank: int, seed: int
) -> np.ndarray:
    """Fit NMF to the columns of ``compute_raw_features``, and return log(1 + its row totals).

    It is the strongest simple rival: it has Limestone's rank and scaling, and no pairs.
    """
    matrix = compute_raw_features(tensor).astype(np.float32)
    features, components = _fit_nmf(matrix, train, rank, seed)
    return np.log1p(features * components.sum(axis=1))


def compute_matrix_features(
    tensor: CountTensor, train: np.ndarray, rank: int, seed: int
) -> dict[str, Features]:
    """Return the features of the three matrix factorizations, by method name."""
    return {
        PAIR_PCA: compute_pca_features(tensor, train, rank, seed).features,
        PAIR_NMF: compute_nmf_features(tensor, train, rank, seed).features,
        CODE_NMF: compute_code_nmf_features(tensor, train, rank, seed),
    }


def compute_least_squares_cp_features(
    tensor: CountTensor, train: np.ndarray, rank: int, seed: int
) -> np.ndarray:
    """Fit TensorLy's non-negative CP. It needs a dense tensor: see ``select_frequent_codes``."""
    from tensorly.decomposition import non_negative_parafac_hals
    from tensorly.solvers.nnls import hals_nnls
    from tensorly.tenalg import khatri_rao

    dense = np.log1p(tensor.counts.astype(np.float32).toarray())
    _, (_, *codes) = non_negative_parafac_hals(
        dense[train], rank, init="random", tol=1e-4, random_state=seed
    )
    basis = khatri_rao(codes)
    targets = basis.T @ dense.reshape(len(dense), -1).T
    return hals_nnls(targets, basis.T @ basis, np.zeros_like(targets), n_iter_max=100).T


def select_frequent_codes(tensor: CountTensor, train: np.ndarray, n_codes: int) -> CountTensor:
    """Keep each mode's ``n_codes`` codes with the most orders in the training rows."""
    axes = {}
    for mode, names in tensor.axes.items():
        orders = tensor[train].marginal(mode).sum(axis=0)
        axes[mode] = names.iloc[np.argsort(-orders, kind="stable")[:n_codes]]
    return align_tensor(tensor, axes)[0]


def split_cohort(
    labels: np.ndarray, matched_sets: ArrayLike | None, n_splits: int, test_size: float, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (train, test) rows that keep each matched set whole, or else stratify by label."""
    splitter_class = StratifiedShuffleSplit if matched_sets is None else GroupShuffleSplit
    splitter = splitter_class(n_splits, test_size=test_size, random_state=seed)
    return list(splitter.split(labels, labels, matched_sets))


def compute_held_out_auc(
    features: Features,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    matched_sets: ArrayLike | None = None,
    *,
    predict: Callable[..., np.ndarray] | None = None,
) -> float:
    """Return the test AUC of ``predict``, which is ``predict_with_regression`` by default.

    Examples
    --------
    >>> labels = np.arange(400) % 2
    >>> compute_held_out_auc(labels[:, None] * 1.0, labels, np.arange(200), np.arange(200, 400))
    1.0
    """
    predict = predict or predict_with_regression
    return float(roc_auc_score(labels[test], predict(features, labels, train, test, matched_sets)))


def compute_aucs(
    features_by_method: Mapping[str, Features],
    tensor: CountTensor,
    labels: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
    matched_sets: ArrayLike | None = None,
) -> dict[str, float]:
    """Return each method's test AUC on one split, and those of the rivals that have no rank."""
    raw_features, arguments = compute_raw_features(tensor), (labels, *split, matched_sets)
    rivals = {RAW_CODES: raw_features, ORDER_COUNT: compute_order_totals(tensor)}
    aucs = {
        method: compute_held_out_auc(features, *arguments)
        for method, features in {**features_by_method, **rivals}.items()
    }
    tree_auc = compute_held_out_auc(raw_features, *arguments, predict=predict_with_boosted_trees)
    return aucs | {BOOSTED_TREES: tree_auc}


def predict_with_regression(
    features: Features,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    matched_sets: ArrayLike | None = None,
) -> np.ndarray:
    """Return the test rows' probabilities of label 1, by L1 logistic regression.

    A third of the training rows selects the penalty, and the model is then refitted on all.
    """
    std = np.sqrt(StandardScaler(with_mean=False).fit(features[train]).var_)
    if sparse.issparse(features):
        # Counts share one scale. Standardizing each would weaken the penalty on rare codes.
        scaled = features / max(std.max(), 1e-12)
    else:
        scaled = (features - features[train].mean(axis=0)) / np.where(std > 1e-9, std, 1)

    def fit_classifier(rows: np.ndarray, inverse_penalty: float) -> LogisticRegression:
        model = LogisticRegression(
            alpha=1 / inverse_penalty, l1_ratio=1, solver="newton-cd", tol=1e-3
        )
        with _ignore_convergence_warnings():
            return model.fit(scaled[rows], labels[rows])

    inner, validation = _split_validation_rows(labels, train, matched_sets)
    losses: list[float] = []
    for inverse_penalty in INVERSE_PENALTY_GRID:
        model = fit_classifier(inner, inverse_penalty)
        loss = log_loss(labels[validation], model.predict_proba(scaled[validation]), labels=[0, 1])
        # With few cases, penalties that remove every feature tie, and would end the search early.
        losses.append(loss if model.coef_.any() else np.inf)
        if losses[-1] > min(losses):  # Past the minimum; weaker penalties are also slower.
            break
    model = fit_classifier(train, INVERSE_PENALTY_GRID[int(np.argmin(losses))])
    return model.predict_proba(scaled[test])[:, 1]


def predict_with_boosted_trees(
    features: Features,
    labels: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    matched_sets: ArrayLike | None = None,
) -> np.ndarray:
    """Return the test rows' probabilities of label 1, by gradient-boosted trees.

    The validation rows of ``predict_with_regression`` select the depth and the number of trees,
    and the model is then refitted on all training rows. The trees need dense input, so they get
    the ``MAX_TREE_FEATURES`` columns that are most often non-zero, and a random sample of
    ``MAX_TREE_ROWS`` training rows if there are more.
    """
    if len(train) > MAX_TREE_ROWS:
        train = np.sort(np.random.default_rng(0).choice(train, MAX_TREE_ROWS, replace=False))
    nonzero_counts = (features[train] != 0).sum(axis=0)
    columns = np.argsort(-nonzero_counts, kind="stable")[:MAX_TREE_FEATURES]
    # No leaf can hold the patients of a rarer column.
    columns = columns[: max(1, (nonzero_counts >= _MIN_LEAF_SIZE).sum())]
    selected = features[:, columns]

    def get_dense_rows(rows: np.ndarray) -> np.ndarray:
        return selected[rows].toarray() if sparse.issparse(selected) else selected[rows]

    inner, validation = _split_validation_rows(labels, train, matched_sets)
    template = HistGradientBoostingClassifier(
        max_iter=500,
        min_samples_leaf=_MIN_LEAF_SIZE,
        l2_regularization=10,
        early_stopping=True,
        random_state=0,
    )
    held_out = {"X_val": get_dense_rows(validation), "y_val": labels[validation]}
    candidates = [
        clone(template)
        .set_params(max_depth=depth, learning_rate=learning_rate)
        .fit(get_dense_rows(inner), labels[inner], **held_out)
        for depth, learning_rate in TREE_GRID
    ]
    best = max(candidates, key=lambda model: model.validation_score_.max())
    tree_count = max(1, int(best.validation_score_.argmax()))
    model = clone(best).set_params(max_iter=tree_count, early_stopping=False)
    model.fit(get_dense_rows(train), labels[train])
    batches = gen_batches(len(test), MAX_TREE_ROWS)
    return np.concatenate([model.predict_proba(get_dense_rows(test[b]))[:, 1] for b in batches])


def _split_validation_rows(
    labels: np.ndarray, train: np.ndarray, matched_sets: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return two thirds of the ``train`` rows for fitting, and the others for validation."""
    train_sets = None if matched_sets is None else np.asarray(matched_sets)[train]
    [(inner, validation)] = split_cohort(labels[train], train_sets, 1, 1 / 3, 0)
    return train[inner], train[validation]


def _fit_nmf(matrix: sparse.csr_array, train: np.ndarray, rank: int, seed: int) -> ReducedFeatures:
    rank = min(rank, len(train), matrix.shape[1])
    model = NMF(rank, init="nndsvda", tol=NMF_TOL, random_state=seed)
    with _ignore_convergence_warnings():
        return ReducedFeatures(model.fit(matrix[train]).transform(matrix), model.components_)


def _build_pair_matrix(
    tensor: CountTensor, train: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    columns = tensor[train].occurring()
    return tensor.matrix[:, columns].astype(np.float32).log1p(), columns


def _expand_components(
    components: np.ndarray, columns: np.ndarray, tensor: CountTensor
) -> np.ndarray:
    expanded = np.zeros((len(components), len(tensor.combinations)), components.dtype)
    expanded[:, columns] = components
    return expanded


@contextmanager
def _ignore_convergence_warnings() -> Iterator[None]:
    """Accept the result of a solver that stops at its iteration limit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield
