import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phenokin.similarity.cnn.sampling import BalancedSampler, sample_validation_mask


def make_labels(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def test_validation_mask_has_papers_fraction_of_each_class():
    labels = make_labels([850, 85, 3, 2, 1])
    held_out = sample_validation_mask(labels, np.random.default_rng(0))
    assert np.bincount(labels[held_out], minlength=5).tolist() == [100, 10, 1, 0, 0]


@given(st.lists(st.integers(1, 40), min_size=2, max_size=8), st.integers(16, 64))
def test_balanced_sampler_batch_is_full_balanced_and_unique(sizes, batch_size):
    labels = make_labels(sizes)
    sampler = BalancedSampler(labels, np.random.default_rng(0))
    for _ in range(3):
        rows = sampler.sample_batch(batch_size)
        class_counts = np.bincount(labels[rows])
        assert len(set(rows)) == len(rows) == min(batch_size, len(labels))
        assert ((class_counts == sizes) | (class_counts >= class_counts.max() - 1)).all()


def test_balanced_sampler_exhausts_class_before_repeating():
    sampler = BalancedSampler(make_labels([40, 40]), np.random.default_rng(0))
    assert sorted(np.concatenate([sampler.sample_batch(16) for _ in range(5)])) == list(range(80))


def test_balanced_sampler_yields_pairs_when_classes_exceed_batch():
    labels = make_labels([5] * 30)
    sampler = BalancedSampler(labels, np.random.default_rng(0))
    batches = [labels[sampler.sample_batch(8)] for _ in range(100)]
    assert all(np.unique_counts(batch).counts.tolist() == [2] * 4 for batch in batches)
    assert len(np.unique(batches)) == 30
