"""The Limestone estimator."""

import warnings
from collections.abc import Iterator
from copy import copy, deepcopy
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from phenokin._utils.constraints import (
    RANDOM_STATE,
    Constraint,
    integer,
    number,
    one_of,
    validate_arguments,
)
from phenokin._utils.label_alignment import validate_label_order
from phenokin._utils.patient_rows import PatientRowsMixin
from phenokin.errors import InputError
from phenokin.phenotyping import compare
from phenokin.phenotyping.backends.base import (
    MIN_RATE,
    Factors,
    SparseCells,
    sum_patient_columns,
)
from phenokin.phenotyping.backends.numba_cpu.backend import NumbaBackend
from phenokin.phenotyping.backends.sharded import ShardBackend
from phenokin.phenotyping.collectives import is_sharded, is_worker, run_on_client, sum_over_shards
from phenokin.phenotyping.estimators.components import (
    Components,
    describe_components,
    expand_factors,
)
from phenokin.phenotyping.solvers import coupling, memory_limits, projection
from phenokin.phenotyping.solvers.constraints import (
    FactorConstraints,
    align_constraints,
)
from phenokin.phenotyping.solvers.cp_apr import solve_cp_apr
from phenokin.phenotyping.solvers.em import run_em_to_convergence
from phenokin.phenotyping.solvers.initialization import initialize_random, validate_initial_factors
from phenokin.phenotyping.solvers.multistart import run_multistart_search
from phenokin.phenotyping.solvers.problem import Problem, SolverStep, normalize_columns
from phenokin.phenotyping.solvers.rank_selection import select_rank
from phenokin.phenotyping.solvers.search import SearchResult, run_search
from phenokin.phenotyping.stability import find_supported_phenotypes
from phenokin.phenotyping.summary import find_common_codes
from phenokin.phenotyping.tensors import stacking
from phenokin.phenotyping.tensors.alignment import align_tensor, validate_encoding
from phenokin.phenotyping.tensors.count_tensor import (
    CountTensor,
    is_shard_list,
    to_count_tensor,
    validate_unsharded,
)

PROGRESS_DELAY_SECONDS = 5  # A fit shows progress only once it has run this long.
MIN_LISTED_SHARE = 1e-3  # Below it, a patient's listed counts are the projection's residual error.
THRESHOLD = number(ge=0, le=1)
_DTYPE_TO_NAME = BeforeValidator(
    lambda v: np.dtype(v).name if isinstance(v, type | np.dtype) else v
)
_PARAMETER_CONSTRAINTS = {
    "n_phenotypes": integer(1, memory_limits.MAX_PHENOTYPES) | one_of("auto"),
    "solver": one_of("search", "cp-apr"),
    "extra_components": one_of(True, False),
    "threshold": THRESHOLD,
    "max_iter": integer(1, 1_000_000),
    "tol": number(ge=0),
    "dtype": Constraint(
        Annotated[Literal["float32", "float64"], _DTYPE_TO_NAME], "'float32' or 'float64'"
    ),
    "random_state": RANDOM_STATE,
}
_RECURRENCE_CONSTRAINTS = {"n_seeds": integer(1, 1_000), "resample": one_of(True, False)}


class Limestone(PatientRowsMixin, TransformerMixin, BaseEstimator):
    """Phenotypes as the components of a Poisson CP model of a count tensor.

    Patient i's count of diagnosis j with medication k is Poisson, at the rate
    ``m = sum_r weight[r] * A[i, r] * B[j, r] * C[k, r]``. Every factor is non-negative, with
    columns that sum to one. Both solvers minimize the sum over all cells of ``m - x * log(m)``.
    A tensor may have one mode of codes, or more than two. Its coupled matrices share A: the count
    of lab p has the rate ``sum_r coupled_weight[r] * A[i, r] * L[p, r]``. Weights and loadings then
    count all sources, each multiplied by its scale.

    Parameters
    ----------
    n_phenotypes : int or "auto"
        The number listed, from 1 to 500, held phenotypes included. "auto" takes the lowest whose
        cross-validated likelihood is within a standard error of the best.
    solver : {"search", "cp-apr"}
        "search" finds nearly the same phenotypes from every seed. "cp-apr" is the paper's.
    extra_components : bool
        Whether the search also fits a background, and a tail of components that are lighter than
        the phenotypes. If False, and with "cp-apr" or ``init``, the phenotypes take all counts.
        Use False for prediction, since ``transform`` leaves out the tail's orders:
        ``make_pipeline(Limestone(extra_components=False), FunctionTransformer(np.log1p), model)``.
    threshold : float
        Codes less likely than this are left out of ``phenotypes_``. The fit does not use it.
    max_iter : int
        The maximum outer iterations of CP-APR, or final rounds of ten EM steps of the search.
        Stopping there issues a ``ConvergenceWarning``, unless ``tol`` is 0.
    tol : float
        CP-APR stops once no KKT violation is as large as this. The search stops once a round
        lowers the objective by less than ``tol`` times the tensor's total count.
    init : CPTensor or list of arrays of shape (size of mode, n_phenotypes), optional
        The initial factors. The search then runs only its final EM rounds.
    held : pandas.DataFrame, optional
        Phenotypes to keep fixed and entries to keep at zero, from ``hold(model)`` or a review.
        They are matched by code, and ``axes_`` gains the codes that the data lacks.
    dtype : {"float32", "float64"}
        The precision of the solver.
    random_state : int, numpy.random.RandomState or None
        One seed gives one result, whatever the number of threads.

    Attributes
    ----------
    phenotypes_ : pandas.DataFrame
        The definitions: phenotype, mode, code, name, probability. Phenotypes are numbered
        from 0 by decreasing weight. A mode with no code at the threshold lists its top three.
    summary_ : pandas.DataFrame
        By phenotype: ``label``; ``weight``, its expected orders; ``patients`` with half an
        expected order or more, and their share, ``prevalence``; ``one_patient``, whether one has
        most of the weight; ``coverage``, the share of the weight on the listed codes; the
        ``pairings`` of those codes, the ``absent_pairings`` that never occur in the data, and
        ``absent_share``, their share of the coverage. Neither table has phenotypes of no weight.
        A fit with ``held`` adds ``held`` (fixed, restricted or free) and ``source``, the number
        that the phenotype had there.
    extras_ : Components or None
        The background, if any, then the tail by decreasing weight. It has ``phenotypes_``,
        ``weights_``, ``code_factors_`` and ``summary_``, whose column ``part`` says which.
    shares_ : pandas.Series
        The share of the weight that is ``listed``, in the ``tail`` and in the ``background``.
    n_phenotypes_ : int
        The rank, as given or as chosen.
    rank_path_ : pandas.DataFrame or None
        After "auto", by rank: the mean ``log_likelihood`` of a held-out patient, and the
        ``standard_error`` of its gap to the best rank's.
    weights_ : numpy.ndarray of shape (n_phenotypes,)
    code_factors_ : dict of str to numpy.ndarray of shape (n_codes, n_phenotypes)
        The full factors by mode, on the codes of ``axes_``.
    coupled_weights_ : dict of str to numpy.ndarray of shape (n_phenotypes,)
        By coupled mode, each phenotype's expected count in that matrix.
    coupled_scales_ : dict of str to float
        By coupled mode, the weight of its likelihood: under 1 if its total exceeds the tensor's.
    patient_factor_ : numpy.ndarray of shape (n_patients, n_phenotypes), or None
        The only attribute about single patients. None after loading, or a fit on shards.
    history_ : pandas.DataFrame
        By iteration: objective and kkt_violation. ``objective_`` and ``n_iter_`` are the last.
    common_codes_ : dict of str to numpy.ndarray of bool, or None
        By mode, the codes of ``axes_`` that ``save`` may share: those of 11 patients or more.
        None in a model from a format 1 file.
    feature_settings_ : dict or None
        How ``count_tensor`` made the tensor, which ``score_patients`` repeats.
    is_masked_ : bool
        True in a model that was loaded without its private file.

    Examples
    --------
    >>> diabetes, asthma = np.outer([1, 0], [3, 1, 0]), np.outer([0, 1], [0, 0, 2])
    >>> counts = np.array([diabetes, 2 * diabetes + asthma, asthma])
    >>> model = Limestone(n_phenotypes=2, random_state=0).fit(counts)
    >>> model.phenotypes_["probability"].round(2).tolist()
    [1.0, 0.75, 0.25, 1.0, 1.0]
    >>> model.transform(counts).round(1)
    array([[4., 0.],
           [8., 2.],
           [0., 2.]])
    """

    def __init__(
        self,
        n_phenotypes: int | str = 50,
        *,
        solver: str = "search",
        extra_components: bool = True,
        threshold: float = 0.05,
        max_iter: int = 80,
        tol: float = 1e-4,
        init: Any = None,
        held: pd.DataFrame | None = None,
        dtype: str = "float32",
        random_state: Any = None,
    ) -> None:
        self.n_phenotypes = n_phenotypes
        self.solver = solver
        self.extra_components = extra_components
        self.threshold = threshold
        self.max_iter = max_iter
        self.tol = tol
        self.init = init
        self.held = held
        self.dtype = dtype
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the phenotypes of a CountTensor, a SciPy ``coo_array`` or a NumPy array.

        ``X`` may also be a list of Dask futures or delayed objects, each a shard of the patients.
        The result is that of their concatenation, without ``patient_factor_``.
        """
        self._validate_parameters()
        if is_shard_list(X):
            from phenokin.phenotyping.cluster.fitting import fit_shards  # It imports Dask.

            fit_shards(self, X)
            return self
        tensor = to_count_tensor(X)
        feature_settings = tensor.settings
        if not sum_over_shards(tensor.nnz):
            raise InputError("The tensor has no counts, so there are no phenotypes to find.")
        if tensor.coupled and self.init is not None:
            raise InputError("init requires a tensor without coupled matrices. Use held instead.")
        constraints = None
        if self.held is not None:
            constraints, tensor = align_constraints(self.held, tensor)
        rank, rank_path, history = self._get_min_rank(constraints), None, []
        memory_limits.validate_fit_memory(tensor, rank, self.dtype)
        # The solvers see only the patients and codes that have counts.
        occupied, indices = tensor.occupied()
        scales = stacking.compute_coupled_scales(tensor)
        problem = self._create_problem(occupied, indices, constraints, scales)
        seed = run_on_client(lambda: check_random_state(self.random_state).randint(2**31 - 1))
        delay = np.inf if is_worker() else PROGRESS_DELAY_SECONDS
        with tqdm(desc="Limestone", unit="step", delay=delay, leave=False) as progress:
            if self.n_phenotypes == "auto":
                uncoupled = problem
                if scales:  # The held-out likelihood is that of the tensor alone.
                    uncoupled = self._create_problem(
                        *tensor.with_coupled({}).occupied(), constraints, {}
                    )
                # A separate random stream, so that the fit equals one at the selected rank.
                rank, rank_path = select_rank(uncoupled, np.random.default_rng([seed, 1]), progress)
                memory_limits.validate_fit_memory(tensor, rank, self.dtype)
                progress.n = 0
            if self.init is None:
                start = self._initialize_factors(problem, rank, seed, progress)
            else:
                factors = _load_initial_factors(self.init, problem, tensor.shape, indices, rank)
                start = SearchResult(factors, rank)
            for step in self._run_solver(problem, start, progress):
                history.append((step.objective, step.kkt_violation))
                progress.update()
        self.n_phenotypes_, self.rank_path_ = rank, rank_path
        self.feature_settings_ = feature_settings
        solution = problem.split_factors_by_mode(step.factors)
        self._set_phenotypes(solution, start.n_listed, tensor, indices, scales, constraints)
        self._set_extras(solution, start, tensor, indices)
        iterations = pd.RangeIndex(1, len(history) + 1, name="iteration")
        self.history_ = pd.DataFrame(history, iterations, ["objective", "kkt_violation"])
        self.objective_, self.n_iter_ = step.objective, len(history)
        if not step.converged and self.tol > 0:
            warnings.warn(
                f"Limestone solver {self.solver} stopped at max_iter={self.max_iter} before it "
                f"reached tol={self.tol:g}. Increase max_iter, or set tol=0 to run a fixed number "
                "of iterations.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit and transform. A Series ``y``, for a Pipeline's next step, must follow X's rows."""
        validate_unsharded(X)
        validate_label_order(X, y)
        return self.fit(X).transform(X)

    @property
    def extras_(self) -> Components | None:
        """The background and the tail, or None if the model has neither."""
        check_is_fitted(self)
        return Components(**self.extra_state_) if self.extra_state_ else None

    @property
    def shares_(self) -> pd.Series:
        """The share of the weight in the phenotypes, the tail and the background."""
        extra_weights = self.extras_.weights_ if self.extras_ else np.zeros(0)
        weights = self._sum_by_part(np.concatenate([self.weights_, extra_weights]))
        return pd.Series(weights, name="share") / sum(weights.values())

    @property
    def cp_(self) -> Any:
        """The phenotypes' full factors, as TensorLy's ``CPTensor`` with columns that sum to one."""
        from tensorly.cp_tensor import CPTensor

        check_is_fitted(self)
        if self.patient_factor_ is None:
            raise MissingPatientFactorError(
                "This model has no patient factor: saving leaves it out, so that the file can be "
                "shared, and so does a fit on shards. weights_ and code_factors_ hold the rest, "
                "and transform(tensor) gives each patient's expected counts."
            )
        modes = [mode for mode in self.axes_ if mode not in self.coupled_weights_]
        factors = [self.patient_factor_, *(self.code_factors_[mode] for mode in modes)]
        return CPTensor((stacking.compute_mode_weights(self)[modes[0]], factors))

    def transform(self, X: Any, *, thresholded: bool = False) -> np.ndarray:
        """Return each patient's expected orders, of shape (n_patients, n_phenotypes).

        A row sums to the patient's orders, less those of the tail and the background, and those
        of ``unseen`` codes, with a warning. With ``thresholded``, the paper's variant, only the
        listed codes are fitted, and it excludes the orders that no definition lists.
        """
        counts = self._project_patients(X, thresholded).expected_counts
        return np.ascontiguousarray(counts[:, : len(self.weights_)])

    def membership(self, X: Any, *, thresholded: bool = False) -> np.ndarray:
        """Return ``transform`` with rows that sum to one, or zeros if no order is listed."""
        counts = self._project_patients(X, thresholded).expected_counts
        listed = counts[:, : len(self.weights_)]
        listed = listed * (listed.sum(axis=1) > MIN_LISTED_SHARE * counts.sum(axis=1))[:, None]
        normalize_columns(listed.T)
        return listed

    def count_orders_by_part(self, X: Any) -> pd.DataFrame:
        """Return each patient's expected orders that are listed, in the tail and background."""
        counts = self._project_patients(X, thresholded=False).expected_counts
        patient_ids = to_count_tensor(X).patient_ids.rename("patient_id")
        return pd.DataFrame(self._sum_by_part(counts), patient_ids)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean Poisson log-likelihood of a patient after projection.

        It favors models with more components, extra ones included, since each row is fitted
        separately.
        """
        return self._project_patients(X, thresholded=False).compute_mean_log_likelihood()

    def unseen(self, X: Any) -> pd.DataFrame:
        """Return the mode, code, name and orders of each code that the model lacks."""
        check_is_fitted(self)
        return align_tensor(X, self.axes_)[1]

    def recurrence(self, X: Any, n_seeds: int = 5, *, resample: bool = True) -> pd.DataFrame:
        """Refit ``n_seeds`` times, and return the fraction of refits that have each phenotype.

        Each refit has a random half of the patients, and its phenotype counts only if the other
        half has its codes together more often than chance. With ``resample=False`` it has all
        patients, and only the seed changes. ``likeness`` is the mean product of matched cosines.
        """
        check_is_fitted(self)
        validate_arguments({"n_seeds": n_seeds, "resample": resample}, _RECURRENCE_CONSTRAINTS)
        tensor = align_tensor(X, self.axes_)[0]
        validate_encoding(X, self.axes_)
        patients = tensor.occupied()[1][0]
        sample_size = (len(patients) + 1) // 2 if resample else len(patients)
        template = clone(self).set_params(n_phenotypes=len(self.weights_), init=None)

        def match_refit(seed: int) -> pd.Series:
            rows = np.random.default_rng(seed).permutation(patients)
            sample, others = np.sort(rows[:sample_size]), rows[sample_size:]
            refit = clone(template).set_params(random_state=seed).fit(tensor[sample])
            pairs = compare.match_refit(self, refit)
            if not resample:
                return pairs["product"]
            is_supported = find_supported_phenotypes(refit, tensor[others])
            return pairs["product"] * is_supported[pairs["partner"]]

        seeds = check_random_state(self.random_state).randint(2**31 - 1, size=n_seeds)
        return compare.summarize_matches(map(match_refit, seeds))

    def without_patients(self) -> Self:
        """Return a copy with no patient factor or ``init``. Unlike a saved file, it is unmasked."""
        check_is_fitted(self)
        model = copy(self)
        model.patient_factor_ = model.init = None
        return deepcopy(model)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of ``transform``."""
        check_is_fitted(self)
        return np.array([f"phenotype_{r}" for r in range(len(self.weights_))], object)

    def _validate_parameters(self) -> None:
        validate_arguments(vars(self), _PARAMETER_CONSTRAINTS)
        if self.init is not None and self.n_phenotypes == "auto":
            raise InputError("n_phenotypes must be the rank of init, not 'auto'.")
        if self.held is not None and self.solver != "search":
            raise InputError(f"held requires solver='search', not {self.solver!r}.")
        if self.held is not None and self.init is not None:
            raise InputError("held requires init=None.")

    def _get_min_rank(self, constraints: FactorConstraints | None) -> int:
        """Return ``n_phenotypes``, or for "auto" the lowest rank that can be selected."""
        n_held = len(constraints) if constraints else 0
        rank = max(n_held, 1) if self.n_phenotypes == "auto" else int(self.n_phenotypes)
        if rank < n_held:
            raise InputError(
                f"n_phenotypes must be at least the {n_held} phenotypes in held, not {rank}."
            )
        if constraints and rank == n_held and not constraints.has_feasible_component():
            raise InputError(
                "Every phenotype in held has an all-zero mode, so n_phenotypes must be above "
                f"{n_held}, not {self.n_phenotypes!r}."
            )
        return rank

    def _create_problem(
        self,
        tensor: CountTensor,
        indices: list[np.ndarray],
        constraints: FactorConstraints | None,
        scales: dict[str, float],
    ) -> Problem:
        constraints = constraints and constraints.select_codes(indices[1:])
        create_backend = _create_shard_backend if is_sharded() else NumbaBackend
        return coupling.create_problem(tensor, scales, create_backend, self.dtype, constraints)

    def _initialize_factors(
        self, problem: Problem, rank: int, seed: int, progress: tqdm
    ) -> SearchResult:
        rng = np.random.default_rng(seed)
        if self.solver == "search" and self.extra_components:
            return run_search(problem, rank, rng, progress)
        if self.solver == "search":
            factors = run_multistart_search(problem, rank, rng, progress)
        else:
            factors = initialize_random(problem, rank, rng)
        return SearchResult(factors, factors.rank)

    def _run_solver(
        self, problem: Problem, start: SearchResult, progress: tqdm
    ) -> Iterator[SolverStep]:
        if self.solver == "search":
            return run_em_to_convergence(
                problem, start.factors, self.max_iter, self.tol, start.n_free
            )
        progress.total = self.max_iter
        return solve_cp_apr(problem, start.factors, self.max_iter, self.tol)

    def _set_phenotypes(
        self,
        solution: list[np.ndarray],
        n_listed: int,
        tensor: CountTensor,
        indices: list[np.ndarray],
        scales: dict[str, float],
        constraints: FactorConstraints | None,
    ) -> None:
        """Store the first ``n_listed`` columns of ``solution``, whose rows are ``indices``."""
        if constraints:  # A fixed phenotype needs a positive weight to be listed.
            solution[0][:1, : len(constraints)] += constraints.is_fixed * MIN_RATE
        order = _sort_by_weight(solution[0], slice(0, n_listed))
        factors = expand_factors(solution, order, self.n_phenotypes_, tensor, indices)
        if constraints:
            constraints.restore_fixed_values(factors[1:], order)
        listed = describe_components(solution, order, factors, tensor, scales, self.threshold)
        self.weights_, self.code_factors_ = listed.weights_, listed.code_factors_
        self.coupled_weights_, self.coupled_scales_ = listed.coupled_weights_, scales
        self.phenotypes_, self.summary_ = listed.phenotypes_, listed.summary_
        if constraints is not None:
            self.summary_ = constraints.annotate_summary(self.summary_, order)
        self.axes_ = {mode: names.copy() for mode, names in tensor.all_axes.items()}
        self.common_codes_: dict[str, np.ndarray] | None = find_common_codes(tensor)
        self.is_masked_ = False
        self.patient_factor_: np.ndarray | None = factors[0]

    def _set_extras(
        self,
        solution: list[np.ndarray],
        start: SearchResult,
        tensor: CountTensor,
        indices: list[np.ndarray],
    ) -> None:
        """Store the columns of ``solution`` after the listed ones."""
        background = np.arange(start.n_listed, start.n_listed + start.has_background)
        solution[0][:1, background] += MIN_RATE  # New patients need it even if these did not.
        tail = _sort_by_weight(solution[0], slice(start.n_listed + len(background), None))
        order = np.concatenate([background, tail])
        self.has_background_ = start.has_background
        self.extra_state_: dict[str, Any] | None = None
        if len(order):
            factors = expand_factors(solution, order, len(order), tensor, indices)
            extras = describe_components(
                solution, order, factors, tensor, self.coupled_scales_, self.threshold
            )
            parts = ["background"] * len(background) + ["tail"] * len(tail)
            extras.summary_.insert(0, "part", parts)
            self.extra_state_ = vars(extras)

    def _sum_by_part(self, counts: np.ndarray) -> dict[str, Any]:
        """Sum the last axis, which has the phenotypes, then the extra components."""
        bounds = np.cumsum([len(self.weights_), self.has_background_])
        listed, background, tail = (part.sum(axis=-1) for part in np.split(counts, bounds, -1))
        return {"listed": listed, "tail": tail, "background": background}

    def _project_patients(self, X: Any, thresholded: bool) -> projection.Projection:
        """Project on the phenotypes, then the extra components unless ``thresholded``."""
        check_is_fitted(self)
        tensor = projection.prepare_tensor(X, self.axes_)
        parts: list[stacking.CoupledFit] = [self]
        if self.extras_ and not thresholded:
            parts.append(self.extras_)
        is_active = np.concatenate([part.weights_ for part in parts]) > 0
        if self.has_background_ and not thresholded:  # Masking may have withheld its weight.
            is_active[len(self.weights_)] = True
        memory_limits.validate_fit_memory(tensor, len(is_active), self.dtype)
        code_factors = {}
        for mode in self.axes_:
            factor = np.hstack([part.code_factors_[mode] for part in parts])
            code_factors[mode] = is_active * (
                projection.threshold_factor(factor, self.threshold)
                if thresholded
                else projection.clip_probabilities(factor)
            )
        if not self.coupled_scales_:
            factors = list(code_factors.values())
            return projection.project_patients(tensor, factors, NumbaBackend, self.dtype)
        part_shares = [stacking.compute_mode_shares(part) for part in parts]
        shares = {mode: np.concatenate([s[mode] for s in part_shares]) for mode in self.axes_}
        return coupling.project_coupled_patients(
            tensor, code_factors, shares, self.coupled_scales_, NumbaBackend, self.dtype
        )


def _create_shard_backend(cells: SparseCells) -> Any:
    return ShardBackend(NumbaBackend(cells))


def _sort_by_weight(patients: np.ndarray, columns: slice) -> np.ndarray:
    """Return the indices of the nonzero ``columns``, by decreasing sum."""
    weights = sum_patient_columns(patients[:, columns])
    return columns.start + np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]


def _load_initial_factors(
    init: Any, problem: Problem, shape: tuple[int, ...], indices: list[np.ndarray], rank: int
) -> Factors:
    """Validate ``init`` against the tensor's ``shape``, and select each mode's ``indices``."""
    factors = validate_initial_factors(init, shape, rank)
    patients, *codes = (factor[rows] for factor, rows in zip(factors, indices, strict=True))
    return problem.create_factors(patients, np.vstack(codes))


class MissingPatientFactorError(InputError, AttributeError):
    """Also an AttributeError, so that ``hasattr`` and scikit-learn's HTML repr work."""
