from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
from sklearn.base import clone

from phenokin.errors import InputError
from phenokin.similarity.baselines import LogisticRegression
from phenokin.similarity.baselines.code_pairs import (
    BoostedTrees,
    CodePairRegression,
    count_code_pairs,
)
from phenokin.similarity.sequences import to_visit_sequences

MODELS = [CodePairRegression(), BoostedTrees(max_iter=10, random_state=0)]


def make_random_patients(rng, n_patients):
    return [
        [rng.choice(list("abcde"), rng.integers(4)).tolist() for _ in range(rng.integers(5))]
        for _ in range(n_patients)
    ]


def make_order_cohort(seed):
    """Return patients whose class is the order of three codes, with unequal class sizes."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["xyz", "zyx", "yxz"], 300, p=[0.2, 0.3, 0.5])
    patients = make_random_patients(rng, len(labels))
    return [
        [*visits, *map(list, order)] for visits, order in zip(patients, labels, strict=True)
    ], labels


@pytest.mark.parametrize("seed", range(20))
def test_pair_counts_equal_a_naive_loop(seed):
    rng = np.random.default_rng(seed)
    sequences = to_visit_sequences(make_random_patients(rng, rng.integers(1, 8)))
    columns = list(product(sequences.vocabulary.index, repeat=2))
    for visits, row in zip(
        sequences.to_lists(), count_code_pairs(sequences).toarray(), strict=True
    ):
        expected = Counter(pair for step in pairwise(visits) for pair in product(*step))
        assert row.tolist() == [expected[column] for column in columns]


def test_pair_columns_do_not_overflow_32_bits():
    codes = [f"{index:05}" for index in range(50_000)]
    counts = count_code_pairs(to_visit_sequences([[codes], [codes[-1:], codes[-2:-1]]]))
    assert counts.indices.tolist() == [49_999 * 50_000 + 49_998]


def test_pair_counting_rejects_input_that_exceeds_memory():
    visit = [str(index) for index in range(200_000)]
    with pytest.raises(InputError, match="code pairs"):
        count_code_pairs(to_visit_sequences([[visit, visit]]))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_pair_models_learn_order_and_lose_it_when_shuffled(model):
    (train, labels), (test, expected) = make_order_cohort(0), make_order_cohort(1)
    assert clone(model).fit(train, labels, make_order_cohort(2)).score(test, expected) > 0.95
    assert LogisticRegression().fit(train, labels).score(test, expected) < 0.6
    train, test = (to_visit_sequences(patients).shuffled(0) for patients in (train, test))
    assert clone(model).fit(train, labels).score(test, expected) < 0.6


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_pair_models_accept_single_visits_and_empty_queries(model):
    fitted = clone(model).fit([[["a"]], [["b"]]] * 30, [0, 1] * 30)
    assert fitted.predict([[["b"]], [["a"], ["a"]]]).tolist() == [1, 0]
    assert fitted.predict_proba([[]]).sum() == pytest.approx(1)
    assert fitted.predict_proba([]).shape == (0, 2)


def test_trees_stop_on_validation_patients():
    (patients, labels), rng = make_order_cohort(0), np.random.default_rng(0)
    model = BoostedTrees().fit(patients, labels, validation=(patients, rng.permutation(labels)))
    assert model.trees_.n_iter_ < 20
