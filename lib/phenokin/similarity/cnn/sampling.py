"""Sampling of a network's validation set and of its class-balanced batches."""

import numpy as np

from phenokin.similarity.splits import TEST_FRACTION, VALIDATION_FRACTION

_PENALTY_REFERENCE_SIZE = 5000


def sample_validation_mask(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of the paper's validation fraction of each class of over two patients."""
    held_out = np.zeros(len(labels), dtype=bool)
    for members in _group_indices_by_class(labels):
        n_validation = max(1, round(len(members) * VALIDATION_FRACTION / (1 - TEST_FRACTION)))
        held_out[rng.permutation(members)[: n_validation if len(members) > 2 else 0]] = True
    return held_out


def compute_penalty_factor(labels: np.ndarray) -> float:
    """Return the multiplier of the L2 penalty, from 1 to 10, which is larger for small samples.

    Balanced batches repeat a small class so often that the network overfits it. The sample size is
    therefore Kish's effective sample size under the sampling weights.

    Examples
    --------
    >>> round(compute_penalty_factor(np.repeat([0, 1], [3000, 3000])))
    1
    >>> round(compute_penalty_factor(np.repeat([0, 1], [5980, 20])))
    8
    """
    sizes = np.unique_counts(labels).counts
    effective_size = len(sizes) ** 2 / (1 / sizes).sum()
    return float(np.clip(np.sqrt(_PENALTY_REFERENCE_SIZE / effective_size), 1, 10))


class BalancedSampler:
    """Sample batches with about equally many patients of each class, without duplicates.

    Each class is sampled without replacement and reshuffled when it is exhausted, so a patient of
    a small class is sampled more often.

    Examples
    --------
    >>> labels = np.array([0] * 90 + [1] * 10)
    >>> np.bincount(labels[BalancedSampler(labels, np.random.default_rng(0)).sample_batch(8)])
    array([4, 4])
    """

    def __init__(self, labels: np.ndarray, rng: np.random.Generator) -> None:
        self._class_indices, self._rng = _group_indices_by_class(labels), rng
        self._remaining_indices = [members[:0] for members in self._class_indices]

    def sample_batch(self, size: int) -> np.ndarray:
        """Return up to `size` row indices. Larger classes fill the quota of a small one."""
        # With more than size / 2 classes, a batch has a random subset of them.
        classes = self._rng.permutation(len(self._class_indices))[: size // 2]
        samples = []
        for n_sampled_classes, label in enumerate(
            sorted(classes, key=lambda c: len(self._class_indices[c]))
        ):
            samples.append(self._sample_class(label, size // (len(classes) - n_sampled_classes)))
            size -= len(samples[-1])
        return np.concatenate(samples)

    def _sample_class(self, label: int, count: int) -> np.ndarray:
        if len(self._remaining_indices[label]) < count:
            self._remaining_indices[label] = self._rng.permutation(self._class_indices[label])
        indices, self._remaining_indices[label] = np.split(self._remaining_indices[label], [count])
        return indices


def _group_indices_by_class(labels: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
