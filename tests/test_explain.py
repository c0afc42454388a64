import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logit
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import phenokin as pk
from phenokin import PhenotypeSpace, why_alike
from phenokin.runs.cache import Cache
from phenokin.runs.datasets import Simulation
from phenokin.similarity.sequences import to_visit_sequences

NOISE = [f"n{n}" for n in range(12)]
IDS = pd.Index([f"p{n:02}" for n in range(60)])
LABELS = pd.Series(["copd", "diabetes"] * 30, IDS)
CLASS_CODES = {"copd": "wheeze", "diabetes": "thirst"}
SMALL_PARAMETERS = {"embedding_size": 16, "n_filters": 8, "filter_widths": (1, 3), "batch_size": 32}


@pytest.fixture(scope="module")
def visits():
    """Return noise codes, plus the code of the patient's class in the third visit."""
    rng = np.random.default_rng(0)
    patients = [rng.choice(NOISE, (rng.integers(3, 7), 2)).tolist() for _ in IDS]
    for patient, label in zip(patients, LABELS, strict=True):
        patient[2].append(CLASS_CODES[label])
    visits = to_visit_sequences(pd.Series(patients, IDS))
    visits.vocabulary = visits.vocabulary.str.upper()
    return visits


@pytest.fixture(scope="module", params=[pk.TripletCNN, pk.SoftmaxCNN])
def network(request, visits):
    network = request.param(
        **SMALL_PARAMETERS, learning_rate=0.02, max_epochs=2, max_visits=6, random_state=0
    )
    return network.fit(visits, LABELS)


@pytest.fixture(scope="module")
def orders():
    """Return a tensor in which p00 to p58 have gout, the first 30 also asthma, and p59 nothing."""
    counts = np.zeros((60, 2, 2), int)
    counts[:59, 0, 0], counts[:30, 1, 1] = np.arange(1, 60), 3
    axes = {"diagnosis": ["gout", "asthma"], "medication": ["allopurinol", "albuterol"]}
    return pk.CountTensor(counts, IDS, {mode: pd.Series(n, n) for mode, n in axes.items()})


@pytest.fixture(scope="module")
def limestone(orders):
    return pk.Limestone(2, random_state=0).fit(orders)


def compute_naive_scores(network, first, second):
    """Return every pair's score, by the formula in the networks' docstrings."""
    if isinstance(network, pk.TripletCNN):
        return -cdist(first, second, "sqeuclidean")
    w = {name: weight.astype(float) for name, weight in network.weights_.items()}
    g, h = ((vectors - w["centre"]) / w["scale"] for vectors in (first, second))
    own = np.add.outer(g @ w["popularity"], h @ w["popularity"])
    return g @ w["matching"].T @ w["matching"] @ h.T + own + w["pair_bias"]


def compute_naive_vector(network, patient, presence):
    """Apply Eqs. 1 and 2 in loops. `presence` maps (visit, code) to a real-valued indicator."""
    w, codes = network.weights_, list(network.vocabulary_.index)
    embedded = []
    for n, visit in list(enumerate(patient))[-network.max_visits :]:
        rows = [
            w["embedding"][codes.index(code)].astype(float) * presence.get((n, code), 1)
            for code in set(visit) & set(codes)
        ]
        if rows:
            embedded.append(np.maximum(sum(rows) + w["embedding_bias"], 0))
    if not embedded:
        return np.zeros(len(w["filter_bias"]))
    maxima = []
    for taps in np.split(w["filters"], np.cumsum(network.filter_widths)[:-1]):
        windows = [zip(taps, embedded[start:], strict=False) for start in range(len(embedded))]
        maxima.append(np.max([sum(tap @ visit for tap, visit in pairs) for pairs in windows], 0))
    return np.maximum(np.concatenate(maxima) + w["filter_bias"], 0)


def compute_naive_affinity(network, first, second):
    training_vectors = network.vectors_.astype(float)
    scores = compute_naive_scores(
        network, np.vstack([first, training_vectors]), np.vstack([second, training_vectors])
    )
    return scores[0, 0] - scores[0, 1:].mean() - scores[1:, 0].mean() + scores[1:, 1:].mean()


# Unknown codes, empty visits and records longer than max_visits all shift the network's numbering.
# No visit comes twice, since at a tie between windows the derivative does not exist.
records = st.lists(
    st.lists(st.sampled_from([*NOISE, "wheeze", "new"]), max_size=3),
    max_size=9,
    unique_by=lambda visit: frozenset(visit) - {"new"},
)


@given(records, records)
def test_contributions_are_finite_differences_of_the_affinity(network, first, second):
    explanation = why_alike(network, [first, second], "0", "1")
    vectors = [compute_naive_vector(network, patient, {}) for patient in (first, second)]
    affinity = compute_naive_affinity(network, *vectors)
    assert explanation.neighbours["affinity"].item() == pytest.approx(affinity, abs=1e-4, rel=1e-4)
    for whose, own, other in ("patient", first, vectors[1]), ("neighbour", second, vectors[0]):
        events = explanation.events[explanation.events["whose"] == whose]
        expected_events = {(n, code) for n, visit in list(enumerate(own))[-6:] for code in visit}
        actual = events.set_index(["visit", "code"])["contribution"]
        assert sorted(actual.index) == sorted(
            event for event in expected_events if event[1] != "new"
        )
        for event, contribution in actual.items():
            lower, upper = (
                compute_naive_affinity(
                    network, compute_naive_vector(network, own, {event: 1 + step}), other
                )
                for step in (-1e-7, 1e-7)
            )
            assert contribution == pytest.approx((upper - lower) / 2e-7, abs=1e-4, rel=1e-4)


def test_contributions_without_biases_sum_to_gain_over_empty_record(network, visits):
    unbiased = deepcopy(network)
    for name in "embedding_bias", "filter_bias":
        unbiased.weights_[name] = np.zeros_like(unbiased.weights_[name])
    first, second = visits[:2].to_lists()
    explanation = why_alike(unbiased, [first, second, []], "0", "1")
    affinities = why_alike(unbiased, [first, second, []], "1", ["0", "2"]).neighbours["affinity"]
    for table in explanation.codes, explanation.visits, explanation.events:
        total = table.loc[table["whose"] == "patient", "contribution"].sum()
        assert total == pytest.approx(affinities["0"] - affinities["2"], rel=1e-4)


def test_class_code_has_largest_contribution(network, visits):
    for patient in IDS[:4]:
        explanation = why_alike(network, visits, patient)
        class_code, record = CLASS_CODES[LABELS[patient]], ["neighbour_id", "whose"]
        assert (
            explanation.codes.groupby(record).head(1)["name"].tolist() == [class_code.upper()] * 10
        )
        strongest = explanation.events.loc[
            explanation.events.groupby(record)["contribution"].idxmax()
        ]
        assert strongest[["visit", "code"]].to_numpy().tolist() == [[2, class_code]] * 10


def test_codes_and_visits_are_ranked_sums_of_the_events(network, visits):
    explanation = why_alike(network, visits, "p00", ["p03", "p02"])
    for table, by in (explanation.codes, "code"), (explanation.visits, "visit"):
        keys = ["neighbour_id", "whose", by]
        assert len(table) == len(explanation.events.drop_duplicates(keys))
        assert (table.groupby(keys[:2])["contribution"].diff().dropna() <= 0).all()
        for _, row in table.iterrows():
            events = explanation.events[(explanation.events[keys] == row[keys]).all(axis=1)]
            assert row["contribution"] == pytest.approx(events["contribution"].sum())
            if by == "code":
                assert row["n_visits"] == len(events)
            else:
                assert row["names"] == "; ".join(events["name"])


def test_default_neighbors_equal_kneighbors(network, visits):
    distances, indices = network.kneighbors(n_neighbors=3)
    actual = why_alike(network, visits[::-1], "p07", n_neighbors=3).neighbours
    assert actual.index.tolist() == IDS[indices[7]].tolist()
    np.testing.assert_allclose(actual["distance"], distances[7], rtol=1e-3)
    scores = compute_naive_scores(network, network.vectors_[[7]], network.vectors_[indices[7]])[0]
    triplet = isinstance(network, pk.TripletCNN)
    implied_scores = -(actual["distance"] ** 2) if triplet else -logit(actual["distance"])
    np.testing.assert_allclose(implied_scores, scores, rtol=1e-3)


def test_shared_phenotypes_are_named_and_matched_by_id(network, visits, limestone, orders):
    shuffled = orders[np.random.default_rng(0).permutation(60)]
    others = ["p40", "p59", "p00"]
    explanation = why_alike(network, visits, "p09", others, limestone=limestone, tensor=shuffled)
    assert explanation.neighbours.index.tolist() == others
    assert explanation.phenotypes.drop(columns="phenotype").round(2).to_numpy().tolist() == [
        ["p40", "gout + allopurinol", 10, 41, 0.98],
        ["p00", "asthma + albuterol", 3, 3, 0.5],
        ["p00", "gout + allopurinol", 10, 1, 0.98],
    ]


def test_why_alike_accepts_visits_as_tensor(network, visits):
    model = PhenotypeSpace(n_phenotypes=14, random_state=0).fit(visits).limestone
    explanation = why_alike(network, visits, "p00", "p00", limestone=model, tensor=visits)
    assert explanation.phenotypes["patient_count"].sum() == pytest.approx(
        len(visits[0].codes), abs=1
    )


@pytest.mark.parametrize("pair", [[[], []], [[], [["wheeze"]]], [[["wheeze"]], [["new"], []]]])
@pytest.mark.filterwarnings("ignore:Codes outside vocabulary_")
def test_empty_patients_give_finite_tables_with_every_column(network, visits, limestone, pair):
    explanation = why_alike(network, pair, 0, limestone=limestone, tensor=np.zeros((2, 2, 2)))
    full = why_alike(
        network, visits[:2].to_lists(), 0, limestone=limestone, tensor=np.ones([2] * 3)
    )
    for table, reference_table in zip(explanation, full, strict=True):
        assert list(table) == list(reference_table)
        assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    assert explanation.phenotypes.empty
    assert len(full.phenotypes) == 2
    assert len(explanation.codes) == str(pair).count("wheeze")


def test_why_alike_names_invalid_arguments(network, visits, limestone, orders):
    valid_arguments = {"network": network, "visits": visits, "patient": "p00"}
    for change, message in [
        ({"patient": "nobody"}, "visits has no patient with the id 'nobody'"),
        ({"neighbours": ["p01", "p99"]}, "'p99'"),
        ({"neighbours": []}, "neighbours, not 0"),
        ({"visits": visits[0]}, "neighbours, not 0"),
        ({"visits": visits[[0, 0, 1]]}, "'p00' twice"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 1001}, "from 1 to 1,000"),
        ({"network": limestone}, "not a Limestone"),
        ({"limestone": limestone}, "both"),
        ({"limestone": network, "tensor": orders}, "must be a Limestone"),
        ({"limestone": limestone, "tensor": orders[1:]}, "tensor has no patient .*'p00'"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            why_alike(**valid_arguments | change)
    with pytest.raises(NotFittedError):
        why_alike(pk.TripletCNN(), visits, "p00", "p01")


@pytest.fixture(scope="module")
def planted():
    """Return a tensor in which each class loads highly on one of three phenotypes."""
    rng = np.random.default_rng(0)
    labels = np.arange(90) % 3
    loadings = rng.gamma(2, 1, (90, 3)) + 12 * np.eye(3)[labels]
    blocks = np.kron(np.eye(3), [0.7, 0.3])
    rates = np.einsum("ir,rj,rk->ijk", loadings, blocks, blocks)
    return pk.CountTensor(rng.poisson(rates), pd.Index([f"p{n:02}" for n in range(90)])), labels


def make_space(**parameters):
    return PhenotypeSpace(n_phenotypes=3, random_state=0, **parameters)


@pytest.mark.parametrize("weighting", ["raw", "log", "unit", "membership"])
def test_phenotype_space_equals_limestone_with_knn(planted, weighting):
    tensor, labels = planted
    model = make_space(weighting=weighting).fit(tensor[:60], labels[:60])
    standalone = pk.Limestone(3, random_state=0).fit(tensor[:60])
    logs = np.log(1 + standalone.transform(tensor))
    vectors = {
        "raw": standalone.transform(tensor),
        "log": logs,
        "unit": logs / np.linalg.norm(logs, axis=1, keepdims=True),
        "membership": standalone.membership(tensor),
    }[weighting]
    np.testing.assert_allclose(model.transform(tensor), vectors, atol=1e-9)
    peer = KNeighborsClassifier().fit(vectors[:60], labels[:60])
    distances = model.kneighbors(tensor[60:])[0]
    np.testing.assert_allclose(distances, peer.kneighbors(vectors[60:])[0], atol=1e-6)
    assert model.predict(tensor[60:]).tolist() == peer.predict(vectors[60:]).tolist()
    assert not model.transform(np.zeros((1, 6, 6))).any()
    assert model.transform(tensor[:0]).shape == (0, 3)


def test_phenotype_space_is_invariant_to_labels_and_row_order(planted):
    tensor, labels = planted
    unlabeled = make_space().fit(tensor)
    labeled = make_space().fit(tensor[::-1], labels[::-1])
    np.testing.assert_array_equal(unlabeled.vectors_, labeled.vectors_[::-1])
    with pytest.raises(pk.InputError, match="without y"):
        unlabeled.predict(tensor)


def test_phenotype_space_recovers_planted_classes_in_cross_validation(planted):
    assert cross_val_score(make_space(), *planted, cv=2).mean() > 0.9


def test_phenotype_space_refit_and_pickle_keep_no_stale_phenotypes(planted, orders):
    model = make_space().fit(planted[0]).set_params(n_phenotypes=2).fit(orders)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.limestone.summary_["label"].tolist() == ["gout + allopurinol", "asthma + albuterol"]
    np.testing.assert_array_equal(copy.transform(orders), model.vectors_)


def test_phenotype_space_rejects_invalid_input(orders):
    for model, y, message in [
        (make_space(weighting="cube"), LABELS, "weighting"),
        (make_space(n_neighbors=0), LABELS, "n_neighbors"),
        (make_space(), LABELS.to_numpy()[:5], "60 patients but 5 labels"),
        (make_space(), LABELS[:5], "no value for 55 of the 60 patients"),
    ]:
        with pytest.raises(pk.InputError, match=message):
            model.fit(orders, y)
        with pytest.raises(NotFittedError):
            model.predict(orders)


def test_disease_tensor_has_visit_rows_and_orders_before_index_date(tmp_path):
    inputs = Simulation({"n_patients": 2000}, Cache(tmp_path))
    tensor, orders = inputs.disease_tensor, inputs.records.medications
    assert tensor.patient_ids.equals(inputs.visits.patient_ids)
    ids = orders["patient_id"].astype(str)
    before = orders["date"] < inputs.disease_cohort.index_dates.reindex(ids).to_numpy()
    expected = ids[before].value_counts().reindex(tensor.patient_ids, fill_value=0)
    assert tensor.matrix.sum(axis=1).tolist() == expected.tolist()


def test_why_alike_explains_a_new_patient_as_a_known_one(network, visits):
    expected = why_alike(network, visits, "p00")
    for patient in visits[0], visits[0].to_lists()[0]:
        actual = why_alike(network, visits[1:], patient)
        pd.testing.assert_frame_equal(actual.neighbours, expected.neighbours, atol=1e-5)
        columns = expected.events.columns.drop("name")
        pd.testing.assert_frame_equal(actual.events[columns], expected.events[columns], atol=1e-5)


@pytest.mark.parametrize("weighting", ["raw", "unit"])
def test_phenotype_space_contributions_sum_to_gain_over_empty_record(orders, weighting):
    space = PhenotypeSpace(n_phenotypes=2, weighting=weighting, random_state=0).fit(orders)
    explanation = why_alike(space, orders, "p03", "p20")
    vectors, mean = space.transform(orders), space.vectors_.mean(axis=0)
    own_codes = explanation.codes.query("whose == 'patient'")
    assert set(own_codes["name"]) == {"gout | allopurinol", "asthma | albuterol"}
    expected = 2 * vectors[3] @ (vectors[20] - mean)
    assert own_codes["contribution"].sum() == pytest.approx(expected, rel=1e-4)
    affinity = explanation.neighbours["affinity"].item()
    assert explanation.phenotypes["contribution"].sum() == pytest.approx(affinity, rel=1e-4)
    new = why_alike(space, orders[:59], orders[[59]])
    assert np.allclose(new.neighbours["distance"], space.kneighbors(orders[[59]], 6)[0][0, 1:])
