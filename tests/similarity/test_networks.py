import os
import pickle
import random
import subprocess
import sys
from functools import cache
from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import phenokin as pk
from phenokin.similarity.sequences import to_visit_sequences

SMALL_PARAMETERS = {"embedding_size": 16, "n_filters": 8, "batch_size": 32, "max_epochs": 3}
each_network = pytest.mark.parametrize("network", [pk.TripletCNN, pk.SoftmaxCNN])


def make_order_task(class_sizes, seed):
    """Return patients who have each marker code once, in consecutive visits ordered by class."""
    rng = np.random.default_rng(seed)
    orders = list(permutations("AB" if len(class_sizes) == 2 else "ABCD"))
    labels = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    patients = []
    for label in labels:
        visits = rng.integers(40, size=(rng.integers(6, 12), 2)).astype(str).tolist()
        start = rng.integers(len(visits) - len(orders[0]) + 1)
        for visit, code in zip(visits[start:], orders[label], strict=False):
            visit.append(code)
        patients.append(visits)
    return to_visit_sequences(patients), labels


@pytest.fixture(scope="module")
def task():
    return make_order_task([60, 60], seed=0)


@cache
def fit_small_network(network):
    return network(**SMALL_PARAMETERS, random_state=0).fit(*make_order_task([60, 60], seed=0))


@pytest.fixture(params=[pk.TripletCNN, pk.SoftmaxCNN])
def fitted(request):
    return fit_small_network(request.param)


@each_network
@pytest.mark.parametrize(
    ("seed", "class_sizes"),
    list(enumerate([[40, 40], [1300, 1300], [360, 40], [150, 60] + [20] * 8])),
    ids=["small", "large", "unbalanced", "ten unbalanced"],
)
def test_default_parameters_learn_from_order_alone(network, seed, class_sizes):
    net = network(random_state=seed).fit(*make_order_task(class_sizes, seed))
    visits, labels = make_order_task([100] * len(class_sizes), seed=99)
    assert balanced_accuracy_score(labels, net.predict(visits)) >= 0.95


def test_raised_l2_prevents_overfitting_class_of_twenty():
    net = pk.TripletCNN(random_state=1).fit(*make_order_task([380, 20], seed=1))
    assert net.l2_ > 5 * net.l2
    assert net.score(*make_order_task([100, 100], seed=99)) >= 0.95


@each_network
def test_shuffled_visits_give_chance_accuracy_without_collapse(network):
    visits, labels = make_order_task([600, 600], seed=0)
    visits = visits.shuffled(0)
    net = network(random_state=0).fit(visits[:200], labels[:200])
    assert net.score(visits[200:], labels[200:]) == pytest.approx(0.5, abs=0.06)
    assert len(np.unique(net.transform(visits), axis=0)) == len(visits)


@each_network
def test_fit_is_deterministic_and_preserves_global_random_state(network, task):
    def get_global_random_state():
        return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002

    before = get_global_random_state()
    first, repeated, other = (
        network(**SMALL_PARAMETERS | {"max_epochs": 1}, random_state=s).fit(*task)
        for s in (1, 1, 2)
    )
    assert get_global_random_state() == before
    np.testing.assert_array_equal(first.vectors_, repeated.vectors_)
    assert not np.allclose(first.vectors_, other.vectors_)


def test_pair_distances_are_symmetric_and_agree_with_kneighbors(fitted, task):
    visits, _ = task
    forward = fitted.pair_distances(visits[:60], visits[60:])
    np.testing.assert_allclose(forward, fitted.pair_distances(visits[60:], visits[:60]), atol=1e-12)
    all_distances = fitted.pair_distances(visits[[7] * len(visits)], visits)
    distances, indices = fitted.kneighbors(visits[7])
    np.testing.assert_allclose(distances[0], np.sort(all_distances)[:5], atol=1e-5)
    np.testing.assert_allclose(distances[0], all_distances[indices[0]], atol=1e-5)


def test_softmax_distance_is_one_minus_trained_probability(task):
    from phenokin.similarity.cnn.losses import compute_pair_logits

    visits, _ = task
    net = fit_small_network(pk.SoftmaxCNN)
    g = (net.transform(visits) - net.weights_["centre"]) / net.weights_["scale"]
    logits = compute_pair_logits(net.weights_, g[:60], g[60:]).numpy().diagonal()
    expected = 1 - 1 / (1 + np.exp(-logits))
    np.testing.assert_allclose(net.pair_distances(visits[:60], visits[60:]), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Codes outside vocabulary_")
def test_short_empty_and_unseen_records_get_finite_results(fitted):
    patients = [[["A"]], [], [[]], [["unseen"], ["also unseen"]]]
    vectors = fitted.transform(patients)
    assert vectors[0].any() and not vectors[1:].any()
    assert np.isfinite(fitted.kneighbors(patients)[0]).all()
    np.testing.assert_allclose(fitted.predict_proba(patients).sum(axis=1), 1)


def test_transform_reads_only_last_150_visits(fitted):
    recent = [["1"]] * 149 + [["2"]]
    truncated, complete, shorter = fitted.transform(
        [[["A"], *recent], recent, [["A"], *recent[1:]]]
    )
    np.testing.assert_allclose(truncated, complete, atol=1e-6)
    assert not np.allclose(shorter, complete, atol=1e-6)


def test_winning_windows_reproduce_vector_entries(fitted, task):
    patient = task[0][0].recode(fitted.vocabulary_).to_lists()[0]
    vector, starts = fitted.transform([patient])[0], fitted.winning_windows([patient])[0]
    assert vector.any()
    for entry in np.flatnonzero(vector):
        window = patient[starts[entry] :][: fitted.filter_widths[entry // fitted.n_filters]]
        assert fitted.transform([window])[0, entry] >= vector[entry] - 1e-5


@each_network
def test_early_stopping_keeps_best_validation_epoch(network, task):
    visits, labels = make_order_task([30, 30], seed=1)
    random_validation = (visits, np.random.default_rng(0).permutation(labels))
    parameters = SMALL_PARAMETERS | {"random_state": 0}
    net = network(**parameters | {"max_epochs": 30, "patience": 2}).fit(
        *task, validation=random_validation
    )
    assert net.best_epoch_ == net.history_.filter(regex="_auc|_f1").sum(axis=1)[1:].idxmax()
    assert net.history_.index[-1] <= net.best_epoch_ + 2 < 30
    stopped = network(**parameters | {"max_epochs": net.best_epoch_}).fit(
        *task, validation=random_validation
    )
    np.testing.assert_array_equal(stopped.vectors_, net.vectors_)
    exhaustive = network(**parameters | {"max_epochs": 7, "patience": None}).fit(
        *task, validation=random_validation
    )
    assert exhaustive.history_.index.tolist() == list(range(8))


def test_validation_patients_change_neither_vocabulary_nor_gradients(task):
    visits, labels = make_order_task([10, 10], seed=1)
    marked = [[*patient, ["validation only"]] for patient in visits.to_lists()]
    parameters = SMALL_PARAMETERS | {"max_epochs": 1, "random_state": 0}
    plain = pk.TripletCNN(**parameters).fit(*task, validation=(visits, labels))
    other = pk.TripletCNN(**parameters).fit(*task, validation=(marked, 1 - labels))
    assert "validation only" not in other.vocabulary_
    np.testing.assert_array_equal(plain.vectors_, other.vectors_)


@each_network
@pytest.mark.parametrize(
    "destabilizing_parameters", [{"l2": 1e3, "batch_size": 4}, {"learning_rate": 1e30}]
)
def test_fit_raises_on_collapse_or_divergence(network, destabilizing_parameters):
    net = network(
        **SMALL_PARAMETERS | {"random_state": 0, "max_epochs": 1} | destabilizing_parameters
    )
    with pytest.raises(pk.InputError, match="collapsed or diverged") as raised:
        net.fit(*make_order_task([400, 400], seed=0))
    assert not (raised.value.history["spread"][1:] > 1e-4).any()
    assert not hasattr(net, "weights_")


@each_network
def test_tiny_classes_and_batches_without_visits_still_train(network):
    patients = [[["a"]], [["a"], ["c"]], [["b"]], *[[]] * 30]
    net = network(**SMALL_PARAMETERS | {"batch_size": 4, "max_epochs": 2}, random_state=0)
    net.fit(patients, ["x", "x", "y"] + ["z", "w"] * 15)
    assert np.isfinite(net.history_[1:]).all(axis=None)


@pytest.mark.parametrize(
    ("patients", "labels", "message"),
    [
        ([[["a"]], [["b"]]], [0, 1], "a class of at least 2 patients"),
        ([[["a"]]] * 8, [0, 1] * 4, "all have the same visits"),
    ],
)
def test_fit_rejects_degenerate_cohorts(patients, labels, message):
    with pytest.raises(pk.InputError, match=message):
        pk.TripletCNN().fit(patients, labels)


@pytest.mark.parametrize(
    "parameters",
    [
        {"filter_widths": 3},
        {"filter_widths": []},
        {"filter_widths": [3, 0]},
        {"filter_widths": "345"},
        {"embedding_size": 10**9},
        {"n_filters": 2.5},
        {"n_filters": 4096, "filter_widths": [4096] * 8, "embedding_size": 4096},
        {"batch_size": 3},
        {"max_epochs": -1},
        {"patience": 0},
        {"max_visits": None},
        {"dropout": 1},
        {"l2": -0.1},
        {"learning_rate": float("nan")},
        {"margin": "1"},
        {"rank": 0},
        {"random_state": -1},
    ],
    ids=str,
)
def test_fit_names_invalid_parameter(parameters, task):
    network = pk.SoftmaxCNN if "rank" in parameters else pk.TripletCNN
    with pytest.raises(pk.InputError, match=next(iter(parameters))):
        network(**parameters).fit(*task)


def test_tensorflow_import_is_silent_and_deferred_until_network_fit():
    script = """
import sys, phenokin as pk, phenokin.similarity.baselines
nets = pk.TripletCNN(max_epochs=1), pk.SoftmaxCNN(max_epochs=1)
assert "tensorflow" not in sys.modules
for net in nets:
    net.fit([[["a"], ["b"]], [["b"], ["a"]]] * 3, [0, 1] * 3).predict([[["a"]]])
print("stderr restored", file=sys.stderr)
"""
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=plain
    )
    assert (process.stdout, process.stderr) == ("", "stderr restored\n")
