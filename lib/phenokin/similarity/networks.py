"""The two deep similarity models of Suo et al. (2018), doi:10.1109/TNB.2018.2837622."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.metrics import f1_score

from phenokin._utils.constraints import integer, number
from phenokin.similarity.base import LabeledSequences
from phenokin.similarity.cnn.estimator import MAX_DIMENSION, BaseCNN, CollapseError
from phenokin.similarity.distances import Distance, NeighborSearch, SoftmaxDistance

__all__ = ["CollapseError", "SoftmaxCNN", "TripletCNN"]

_MAX_F1_SAMPLES = 2048


@dataclass(kw_only=True, eq=False, repr=False)
class TripletCNN(BaseCNN):
    """A convolutional network whose vectors lie close for patients of one class.

    Each visit is embedded (Eq. 1), filters slide over consecutive visits (Eq. 2), and each
    filter's largest response is one entry of the patient's vector h. Training minimises the mean of
    ``max(0, |h_a - h_p|^2 + margin - |h_a - h_n|^2)`` over all triplets of an anchor, a patient of
    the same class and one of another, in class-balanced batches (Eqs. 6 and 7). The distance
    between two patients is ``|h_i - h_j|``.

    Parameters
    ----------
    margin : float
        Required gap between an anchor's squared distances to a negative and to a positive. Far
        below 1, dropout noise exceeds it and the embedding can collapse.
    embedding_size : int
        Length of a visit's vector.
    filter_widths : list of int
        Number of consecutive visits that each group of filters spans.
    n_filters : int
        Filters of each width, so that h has ``len(filter_widths) * n_filters`` entries.
    dropout : float
        Fraction of the entries of h that each training step sets to zero.
    l2 : float
        Coefficient of the sum of the squared weights, excluding biases. With under 5,000 patients,
        or a small class, it is multiplied by up to 10; `l2_` is the effective value.
    learning_rate : float
        Adam's step size.
    batch_size : int
        Patients per step. The loss covers every pair or triplet among them.
    max_epochs : int
        An epoch draws as many patients as there are, in at least 20 steps. With 0 the network
        keeps its initial weights, as a control.
    patience : int or None
        Stop after this many epochs without a validation gain of 0.002. None runs every epoch.
    max_visits : int
        Only this many of a patient's most recent visits are read.
    min_patients, max_share : int, float or None
        Codes in fewer training patients, or in a larger fraction, are ignored. None is the
        paper's 5 or 0.9. By default no code is too common, since its timing can still matter.
    n_neighbors : int
        Training patients who vote in `predict`.
    initial_embedding : DataFrame or None
        Vectors by code from which the embedding starts, as from `PatientIndex.get_code_vectors`.
        Other codes, and any further dimensions, start at random.
    random_state : int, RandomState or None

    Attributes
    ----------
    weights_ : dict of arrays
        ``embedding`` (n_codes, embedding_size), whose rows follow `vocabulary_`; ``filters``
        (sum(filter_widths), n_filters, embedding_size), one slice for each visit of each width;
        ``embedding_bias``; ``filter_bias``; and ``centre`` and ``scale``, which standardise h
        for the softmax head.
    history_ : DataFrame
        For each epoch (0 is untrained): training_loss, validation_loss, validation_auc (the
        fraction of correctly ordered validation triplets) and spread (near zero on collapse).
    best_epoch_ : int
        The epoch that was kept: of those not collapsed, the best by validation_auc.

    Examples
    --------
    >>> cough_first, fever_first = [["cough"], ["fever"]], [["fever"], ["cough"]]
    >>> net = TripletCNN(max_epochs=1, random_state=0)
    >>> net.fit([cough_first, fever_first] * 10, ["a", "b"] * 10).predict([fever_first]).tolist()
    ['b']
    """

    margin: float = 1.0

    _head_name = "triplet"
    _constraints: ClassVar = BaseCNN._constraints | {"margin": number(ge=0)}


@dataclass(kw_only=True, eq=False, repr=False)
class SoftmaxCNN(BaseCNN):
    """The same network, trained to predict whether two patients share a class.

    With g = (h - centre) / scale, a pair's log-odds are ``(L g_i)'(L g_j) + u'g_i + u'g_j + b``:
    the bilinear score, plus the linear term to which Eq. 3 reduces. Training minimises the
    cross-entropy of all pairs in class-balanced batches (Eq. 4). The distance is one minus the
    probability.

    It is suited to classification, not retrieval: the score grows with the other patient's norm
    along one direction, so most queries have the same few neighbours.

    Parameters
    ----------
    rank : int
        Rows of L, and so the largest rank of the matching matrix M = L'L. The other parameters are
        those of `TripletCNN`, without ``margin``.

    Attributes
    ----------
    weights_ : dict of arrays
        Those of `TripletCNN`, and ``matching`` (L), ``popularity`` (u) and ``pair_bias`` (b).
    history_, best_epoch_
        As in `TripletCNN`, with validation_f1, the macro F1 of the neighbours' vote. The epoch that
        is kept has the largest sum of that and validation_auc.

    Examples
    --------
    >>> cough_first, fever_first = [["cough"], ["fever"]], [["fever"], ["cough"]]
    >>> net = SoftmaxCNN(max_epochs=1, random_state=0)
    >>> net = net.fit([cough_first, fever_first] * 10, ["a", "b"] * 10)
    >>> (1 - net.pair_distances([cough_first] * 2, [cough_first, fever_first])).round()
    array([1., 0.])
    """

    rank: int = 32
    learning_rate: float = 5e-3

    _head_name = "softmax"
    _constraints: ClassVar = BaseCNN._constraints | {"rank": integer(1, MAX_DIMENSION)}

    def get_distance(self) -> Distance:
        """Return the distance: one minus the probability that a pair shares a class."""
        return SoftmaxDistance(self.weights_)

    def _initialize_head_weights(
        self, n_dimensions: int, n_classes: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        from phenokin.similarity.cnn.encoder import sample_normal_weights

        # b starts at the log-odds of a same-class pair in a batch, so that the other weights do not
        # have to fit that offset.
        n_other_classes = min(n_classes, self.batch_size // 2) - 1
        return {
            "matching": sample_normal_weights(
                (self.rank, n_dimensions), 0.3 * n_dimensions**-0.5, rng
            ),
            "popularity": np.zeros(n_dimensions, np.float32),
            "pair_bias": np.array([-np.log(n_other_classes)], np.float32),
        }

    def _make_f1_scorer(
        self, train: LabeledSequences, validation: LabeledSequences
    ) -> Callable[[Any], float]:
        # The vote depends on a few extreme training patients, which a sample would miss, and can
        # fail in an epoch with a high AUC. All references are therefore used. Validation rows are
        # in pseudo-random order, so the first ones are a random sample.
        queries, expected = validation[0][:_MAX_F1_SAMPLES], validation[1][:_MAX_F1_SAMPLES]
        references, labels = train

        def compute_macro_f1(weights: dict[str, np.ndarray]) -> float:
            self.weights_ = weights
            search = NeighborSearch(
                self.get_distance(), self._embed_patients(references), np.arange(len(labels))
            )
            _, predicted = search.compute_votes(
                self._embed_patients(queries), self.n_neighbors, labels
            )
            return float(f1_score(expected, predicted, average="macro"))

        return compute_macro_f1
