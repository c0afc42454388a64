"""Measure how well `PatientIndex`'s neighbors predict new diagnoses on MEPS, against its rivals.

    PHENOKIN_DATA=public python -m benchmarks.patient_index [--cache DIR] [--validation-only]

The patients were followed for a year, and have three diagnosis rows before a cut-off day. The
score is the mean AUC over the 60 codes that most often first appear later, among those who lack
the code so far. Of the followed patients, 30% are test patients and 20% validation patients.

Every method's settings are chosen on the validation patients at day 270. It is then refitted with
them included, and scored once on the test patients at each cut-off day. The index trains on
everyone who is not held out, and so does the pooled regression. One search serves all outcomes, so
a rate is taken over those of the k neighbors who lack the code; ties at the k-th all count.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import normalize

import phenokin as pk
from benchmarks.harness import ROOT, store_results
from phenokin.runs import public_data
from phenokin.runs.study import read_study
from phenokin.similarity.baselines.counts import compute_weighted_counts
from phenokin.similarity.index.examples import NEW, PRESENT, sample_examples
from phenokin.similarity.index.features import compute_features
from phenokin.similarity.index.timelines import Timelines

SPLIT_SEED, TEST_SHARE, VALIDATION_SHARE = 2027, 0.3, 0.2
CUT_OFF_DAYS, MAIN_CUT_OFF_DAY = (90, 180, 270), 270
N_OUTCOMES, N_RESAMPLES, N_DISEASE_FOLDS = 60, 400, 3
NEIGHBOR_COUNTS = (50, 200, 500, 1_000, 2_000, 3_000, 5_000)
TREE_COUNTS = (25, 50, 100, 150)
INPUTS = ("index inputs", "log counts", "unit counts", "tf-idf")
INDEX, REGRESSION, TREES = "Index neighbours", "Logistic regression", "Boosted trees"
POOLED, COSINE, EUCLIDEAN = "Pooled regression", "Cosine neighbours", "Euclidean neighbours"
UNTRAINED, PERMUTED = "Untrained index", "Index, outcomes permuted"
# A method returns scores for each of its sizes: numbers of neighbors or of trees.
GRIDS: dict[str, list[tuple]] = {
    INDEX: [()],
    UNTRAINED: [()],
    PERMUTED: [()],
    COSINE: [(inputs,) for inputs in ("index inputs", "log counts", "tf-idf")],
    EUCLIDEAN: [(inputs,) for inputs in INPUTS],
    REGRESSION: list(product(INPUTS, (1, 3, 5, 10, 30, 100, 300))),
    POOLED: [(3,), (10,), (30,)],
    TREES: [("index inputs", 2), ("index inputs", 5), ("log counts", 4)],
}
# Each is the index less the best of these rivals on validation patients.
CONTRASTS = {
    "best regression or trees": (REGRESSION, TREES),
    "best plain neighbours": (COSINE, EUCLIDEAN),
    "pooled regression": (POOLED,),
}


class Task(NamedTuple):
    """The eligible patients at one cut-off day; `outcomes` and `at_risk` are (patients, 60)."""

    timelines: Timelines
    cohort: pk.Cohort
    code_rows: np.ndarray
    outcomes: np.ndarray
    at_risk: np.ndarray
    is_held_out: np.ndarray


@cache
def load_records() -> pk.Records:
    if not (directories := public_data.find_public_directories()):
        raise SystemExit(public_data.MISSING_MESSAGE)
    return pk.read(directories["meps-visits"])


@cache
def assign_roles() -> pd.DataFrame:
    """Return each patient's first date and role: training, validation, test or short record."""
    records = load_records()
    dates = records.diagnoses.groupby("patient_id")["date"].agg(["min", "max"])
    dates = dates.reindex(records.patient_ids)
    draws = np.random.default_rng(SPLIT_SEED).random(len(dates))
    conditions = {
        "short record": (dates["max"] - dates["min"]).dt.days < 365,
        "test": draws < TEST_SHARE,
        "validation": draws < TEST_SHARE + VALIDATION_SHARE,
    }
    roles = np.select(list(conditions.values()), list(conditions), "training")
    return pd.DataFrame({"first_date": dates["min"], "role": roles})


def fit_index(stage: str, **parameters: Any) -> pk.PatientIndex:
    """Fit without the test patients, and at the stage "validation" without those too."""
    roles = assign_roles()["role"]
    excluded_ids = roles.index[roles.isin(["test", stage])]
    return pk.PatientIndex(random_state=0, **parameters).fit(load_records(), exclude=excluded_ids)


@cache
def build_task(stage: str, cut_off_day: int) -> Task:
    records, patients = load_records(), assign_roles()
    dates = patients["first_date"] + pd.Timedelta(days=cut_off_day)
    rows = records.diagnoses
    row_counts = rows["patient_id"][rows["date"] < rows["patient_id"].map(dates)].value_counts()
    is_eligible = patients["role"].isin(["training", "validation", stage])
    is_eligible &= row_counts.reindex(patients.index, fill_value=0) >= 3
    dates = dates[is_eligible]
    cohort = pk.Cohort(pd.Series(np.nan, dates.index), dates)
    index = fit_index(stage)
    earlier, whole = index.read_timelines(records, cohort), index.read_timelines(records)
    had_code = count_codes(earlier).toarray() > 0
    is_new = (count_codes(whole[is_eligible.to_numpy()]).toarray() > 0) & ~had_code
    is_held_out = (patients["role"][is_eligible] == stage).to_numpy()
    codes = np.argsort(-is_new[~is_held_out].sum(axis=0), kind="stable")[:N_OUTCOMES]
    return Task(earlier, cohort, codes, is_new[:, codes], ~had_code[:, codes], is_held_out)


def count_codes(timelines: Timelines) -> sparse.csr_array:
    cells = timelines.patient_of_event, timelines.codes
    shape = len(timelines), len(timelines.vocabulary)
    return sparse.csr_array((np.ones(len(timelines.codes), np.float32), cells), shape=shape)


def stack_columns(*blocks: Any) -> sparse.csr_array:
    matrix = sparse.hstack([sparse.csr_array(block) for block in blocks], "csr", np.float32)
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
    return matrix


def build_inputs(timelines: Timelines, inputs: str, *, with_context: bool) -> sparse.csr_array:
    """Return a rival's inputs. A distance takes no context with counts, which it would swamp."""
    features, log_counts = compute_features(timelines), np.log1p(count_codes(timelines))
    codes = {
        "index inputs": features.codes,
        "log counts": log_counts,
        "unit counts": normalize(log_counts),
        "tf-idf": TfidfTransformer().fit_transform(log_counts),
    }[inputs]
    if with_context:
        return stack_columns(codes, features.context)
    return stack_columns(codes, features.context / 4 * (inputs == "index inputs"))


def compute_neighbor_rates(vectors: Any, task: Task, permute: bool = False) -> dict[int, Any]:
    """Return the held-out patients' outcome rates among each number of nearest other patients."""
    references, queries = vectors[~task.is_held_out], vectors[task.is_held_out]
    labels = np.hstack([task.outcomes, ~task.at_risk])[~task.is_held_out]
    if permute:
        labels = np.random.default_rng(SPLIT_SEED).permutation(labels)
    labels = sparse.csr_array(labels.T.astype(np.float32))
    squared_norms = np.asarray((references * references).sum(axis=1))[:, None]
    rates: dict[int, list] = {k: [] for k in NEIGHBOR_COUNTS}
    for start in range(0, queries.shape[0], 64):
        block = queries[start : start + 64].T
        block = block.toarray(order="C") if sparse.issparse(block) else block
        costs = squared_norms - 2 * (references @ block)
        sorted_costs = np.sort(np.ascontiguousarray(costs.T), axis=1)
        for k in NEIGHBOR_COUNTS:
            is_neighbor = (costs <= sorted_costs[:, k - 1].copy()).astype(np.float32)
            outcome_counts, prevalent_counts = np.split(labels @ is_neighbor, 2)
            at_risk_counts = is_neighbor.sum(axis=0) - prevalent_counts
            rates[k].append((outcome_counts / np.maximum(at_risk_counts, 1)).T)
    return {k: np.vstack(blocks) for k, blocks in rates.items()}


def iterate_outcomes(task: Task, X: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each outcome's training patients at risk, and their labels."""
    for outcomes, at_risk in zip(task.outcomes.T, task.at_risk.T, strict=True):
        yield X[at_risk & ~task.is_held_out], outcomes[at_risk & ~task.is_held_out]


def predict_by_regression(data: Iterator[tuple], penalty: float, queries: Any) -> dict[int, Any]:
    model = LogisticRegression(alpha=penalty, solver="newton-cg")
    return {0: np.column_stack([model.fit(X, y).decision_function(queries) for X, y in data])}


def predict_by_pooled_regression(stage: str, task: Task, penalty: float) -> dict[int, Any]:
    """Fit each outcome to the task's rows and to one example of each of the index's patients."""
    timelines = fit_index(stage).timelines
    examples = sample_examples(timelines, len(timelines.vocabulary), np.random.default_rng(0))
    pooled = stack_columns(*examples.features, examples.conditions, np.ones((len(timelines), 1)))
    X = build_inputs(task.timelines, "index inputs", with_context=True)
    X = stack_columns(X, np.zeros((X.shape[0], pooled.shape[1] - X.shape[1])))
    targets = examples.targets[:, task.code_rows].toarray().T
    data = (
        (
            sparse.vstack([own, pooled[target != PRESENT]]),
            np.r_[y, target[target != PRESENT] == NEW],
        )
        for (own, y), target in zip(iterate_outcomes(task, X), targets, strict=True)
    )
    return predict_by_regression(data, penalty, X[task.is_held_out])


def predict_by_trees(task: Task, X: Any, depth: int, sizes: tuple[int, ...]) -> dict[int, Any]:
    model = GradientBoostingClassifier(
        n_estimators=max(sizes),
        learning_rate=0.04,
        max_depth=depth,
        min_samples_leaf=100,
        max_features="sqrt",
        random_state=0,
    )
    # A code in fewer patients than a leaf holds could never be split on.
    X = X[:, np.flatnonzero((X[~task.is_held_out] != 0).sum(axis=0) >= 100)]
    scores: dict[int, list] = {size: [] for size in sizes}
    for data in iterate_outcomes(task, X):
        stages = model.fit(*data).staged_decision_function(X[task.is_held_out].toarray())
        for size, values in enumerate(stages, 1):
            if size in scores:
                scores[size].append(values.ravel())
    return {size: np.column_stack(columns) for size, columns in scores.items()}


def predict_outcomes(
    stage: str, cut_off_day: int, method: str, setting: tuple, size: int | None = None
) -> dict[int, np.ndarray]:
    """Return the held-out patients' scores, (patients, outcomes), by the method's size."""
    task = build_task(stage, cut_off_day)
    if method in (INDEX, UNTRAINED, PERMUTED):
        index = fit_index(stage, max_epochs=0) if method == UNTRAINED else fit_index(stage)
        vectors = index.transform(load_records(), task.cohort).to_numpy()
        return compute_neighbor_rates(vectors, task, permute=method == PERMUTED)
    if method == POOLED:
        return predict_by_pooled_regression(stage, task, *setting)
    X = build_inputs(task.timelines, setting[0], with_context=method in (REGRESSION, TREES))
    if method == REGRESSION:
        return predict_by_regression(iterate_outcomes(task, X), setting[1], X[task.is_held_out])
    if method == TREES:
        return predict_by_trees(task, X, setting[1], (size,) if size else TREE_COUNTS)
    return compute_neighbor_rates(normalize(X) if method == COSINE else X, task)


def compute_mean_aucs(
    scores: np.ndarray, outcomes: np.ndarray, at_risk: np.ndarray, n_resamples: int = 0
) -> np.ndarray:
    """Return the columns' mean AUC, and then its value in each bootstrap sample of the patients.

    The samples depend only on the number of patients, so they pair the methods.
    """
    size = len(scores)
    counts = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), n_resamples)
    weights = np.ascontiguousarray(np.vstack([np.ones(size), counts]).T)
    aucs = []
    for values, is_positive, is_scored in zip(scores.T, outcomes.T, at_risk.T, strict=True):
        positives, negatives = (np.flatnonzero(is_scored & m) for m in (is_positive, ~is_positive))
        negatives = negatives[np.argsort(values[negatives])]
        cumulative = np.vstack([np.zeros(n_resamples + 1), weights[negatives].cumsum(axis=0)])
        below = sum(
            cumulative[np.searchsorted(values[negatives], values[positives], side)] / 2
            for side in ("left", "right")
        )
        pair_counts = weights[positives].sum(axis=0) * cumulative[-1]
        aucs.append((weights[positives] * below).sum(axis=0) / pair_counts)
    return np.mean(aucs, axis=0)


def score_task(scores: np.ndarray, task: Task, n_resamples: int = 0) -> np.ndarray:
    held_out = task.is_held_out
    return compute_mean_aucs(scores, task.outcomes[held_out], task.at_risk[held_out], n_resamples)


def summarize_samples(samples: np.ndarray) -> dict[str, float]:
    low, high = np.quantile(samples[1:], [0.025, 0.975])
    return {"auc": samples[0], "low": low, "high": high}


def tune_methods() -> pd.DataFrame:
    """Return every trial's validation score."""
    task, rows = build_task("validation", MAIN_CUT_OFF_DAY), []
    for method, grid in GRIDS.items():
        for setting in grid:
            predictions = predict_outcomes("validation", MAIN_CUT_OFF_DAY, method, setting)
            trials = [(method, setting, k, *score_task(v, task)) for k, v in predictions.items()]
            print(*max(trials, key=lambda trial: trial[-1]), flush=True)
            rows += trials
    return pd.DataFrame(rows, columns=["method", "setting", "size", "auc"])


def evaluate_cut_off(best: pd.DataFrame, cut_off_day: int) -> Iterator[dict[str, Any]]:
    """Yield the test rows of one cut-off day. `best` has each method's chosen trial."""
    task, samples = build_task("test", cut_off_day), {}
    labels = {"cut_off_day": cut_off_day, "test_patients": int(task.is_held_out.sum())}
    for method, setting, size, _ in best.itertuples():
        if method == POOLED and cut_off_day != MAIN_CUT_OFF_DAY:
            continue
        predictions = predict_outcomes("test", cut_off_day, method, setting, size)
        samples[method] = score_task(predictions[size], task, N_RESAMPLES)
        chosen = {"method": method, "setting": format_setting(setting), "size": size}
        yield {"table": "test"} | labels | chosen | summarize_samples(samples[method])
        if len(predictions) > 1:
            for k, rates in predictions.items():
                curve = {"method": method, "size": k, "auc": score_task(rates, task)[0]}
                yield {"table": "neighbour counts"} | labels | curve
    for name, rivals in CONTRASTS.items():
        if (rival := best.loc[list(rivals), "auc"].idxmax()) in samples:
            difference = summarize_samples(samples[INDEX] - samples[rival])
            yield {"table": "lead"} | labels | {"method": name, "setting": rival} | difference


def predict_diseases(fold: int) -> dict[str, np.ndarray]:
    """Return each method's probabilities for one fold of the three-disease cohort.

    The index sees no record of that fold. Regressions are tuned by cross-validation on the rest.
    """
    records, (cohort, folds) = load_records(), build_disease_cohort()
    labels, is_test = cohort.labels.to_numpy(str), folds == fold
    index = pk.PatientIndex(random_state=0).fit(records, exclude=cohort.labels.index[is_test])
    visits, timelines = pk.visit_sequences(records, cohort), index.read_timelines(records, cohort)
    input_choices = {
        "Regression on index vectors": [index.transform(records, cohort).to_numpy()],
        "Regression on code counts": [compute_weighted_counts(visits, w) for w in ("log", "unit")],
        "Regression on the index's inputs": [
            build_inputs(timelines, "index inputs", with_context=True)
        ],
    }
    probabilities = {}
    for method, choices in input_choices.items():
        trials = [
            (LogisticRegression(alpha=alpha, class_weight=weight, solver="newton-cg"), X)
            for X, alpha, weight in product(choices, (0.3, 1, 3, 10, 30, 100), (None, "balanced"))
        ]
        scores = [
            cross_val_score(model, X[~is_test], labels[~is_test], scoring="roc_auc_ovr").mean()
            for model, X in trials
        ]
        model, X = trials[np.argmax(scores)]
        probabilities[method] = model.fit(X[~is_test], labels[~is_test]).predict_proba(X[is_test])
    starts = {"Triplet network": None, "Triplet network from the index": index.get_code_vectors()}
    for method, vectors in starts.items():
        network = pk.TripletCNN(initial_embedding=vectors, n_neighbors=200, random_state=0)
        network.fit(visits[~is_test], labels[~is_test])
        probabilities[method] = network.predict_proba(visits[is_test])
    return probabilities


@cache
def build_disease_cohort() -> tuple[pk.Cohort, np.ndarray]:
    """Return the book's three-disease cohort, and each patient's fold."""
    settings = read_study(ROOT / "book/studies/meps.yml")["disease_cohorts"]
    cohort = pk.disease_cohorts(load_records(), **settings)
    folds = np.empty(len(cohort), int)
    splitter = StratifiedKFold(N_DISEASE_FOLDS, shuffle=True, random_state=SPLIT_SEED)
    for fold, (_, rows) in enumerate(splitter.split(folds, cohort.labels)):
        folds[rows] = fold
    return cohort, folds


def evaluate_diseases() -> Iterator[dict[str, Any]]:
    """Yield macro AUCs, averaged over the folds, and their paired differences."""
    cohort, folds = build_disease_cohort()
    is_class = pd.get_dummies(cohort.labels.to_numpy(str)).to_numpy()
    by_fold = [predict_diseases(fold) for fold in range(N_DISEASE_FOLDS)]
    in_fold = np.repeat(folds[:, None] == np.arange(N_DISEASE_FOLDS), is_class.shape[1], axis=1)
    labels, samples = {"test_patients": len(cohort)}, {}
    for method in by_fold[0]:
        scores = np.empty(is_class.shape)
        for fold, probabilities in enumerate(by_fold):
            scores[folds == fold] = probabilities[method]
        columns = (np.tile(array, N_DISEASE_FOLDS) for array in (scores, is_class))
        samples[method] = compute_mean_aucs(*columns, in_fold, N_RESAMPLES)
        yield {"table": "diseases", "method": method} | labels | summarize_samples(samples[method])
    vectors, counts, inputs, network, pretrained = samples
    for method, rival in (vectors, counts), (vectors, inputs), (pretrained, network):
        difference = summarize_samples(samples[method] - samples[rival])
        yield {"table": "disease lead", "method": method, "setting": rival} | labels | difference


def format_setting(setting: tuple) -> str:
    return ", ".join(map(str, setting))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", help="keep each fit here, to resume; clear it after a change")
    parser.add_argument("--validation-only", action="store_true", help="tune, and store nothing")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Codes outside vocabulary_")
    memory = joblib.Memory(options.cache, verbose=0)
    for function in fit_index, predict_outcomes, predict_diseases:
        globals()[function.__name__] = cache(memory.cache(function))

    trials = tune_methods()
    if options.validation_only:
        return
    best = trials.loc[trials.groupby("method", sort=False)["auc"].idxmax()].set_index("method")
    rows = [row for day in reversed(CUT_OFF_DAYS) for row in evaluate_cut_off(best, day)]
    rows += evaluate_diseases()
    trials = trials.assign(table="validation", setting=trials["setting"].map(format_setting))
    store_results("patient_index", rows + trials.to_dict("records"))


if __name__ == "__main__":
    main()
