"""The two heads. Each scores pairs of vectors (higher is more similar) and defines a loss.

Scores form a matrix of anchors x other patients. `same` marks the pairs of one class and
`different` those of two; the diagonal is in neither.
"""

from collections.abc import Callable
from typing import NamedTuple

from phenokin.similarity.cnn.backend import tf
from phenokin.similarity.cnn.encoder import Weights


class Head(NamedTuple):
    """A scoring function, its loss, and whether it takes vectors scaled to unit variance."""

    compute_scores: Callable[[Weights, tf.Tensor, tf.Tensor], tf.Tensor]
    compute_loss: Callable[[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
    rescales: bool

    def compute_center_and_scale(
        self, vectors: tf.Tensor, dropout: float = 0
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the center and scale of vectors h. The head scores (h - center) / scale.

        Distances ignore the center, and the softmax head's weights can absorb both, so they affect
        only the optimization. Vectors are non-negative and initially similar, and the bilinear
        score's gradient is as small as their differences, so without scaling the L2 penalty
        collapses them. `dropout` adds the variance that dropout causes in training.
        """
        center = tf.reduce_mean(vectors, axis=0)
        if not self.rescales:
            return center, tf.ones([])
        variance = tf.reduce_mean(tf.square(vectors - center))
        if dropout:
            variance += dropout / (1 - dropout) * tf.reduce_mean(tf.square(vectors))
        return center, tf.sqrt(variance + 1e-12)


def compute_negative_squared_distances(
    _: Weights, anchors: tf.Tensor, others: tf.Tensor
) -> tf.Tensor:
    """Return the negative of Eq. 6, with shape (n_anchors, n_others)."""
    return (
        2 * tf.matmul(anchors, others, transpose_b=True)
        - tf.reduce_sum(tf.square(anchors), axis=1)[:, None]
        - tf.reduce_sum(tf.square(others), axis=1)
    )


def compute_triplet_loss(
    scores: tf.Tensor, same: tf.Tensor, different: tf.Tensor, margin: tf.Tensor
) -> tf.Tensor:
    """Return the mean of Eq. 7 over all triplets without enumerating them, or 0 if there is none.

    Add the margin to the distances of an anchor's positives, and sort by distance. A triplet has
    nonzero loss exactly when its negative precedes its positive, and the loss is their difference.
    So each positive is added once per nearer negative, and each negative is subtracted once per
    farther positive.
    """
    same, different = tf.cast(same, scores.dtype), tf.cast(different, scores.dtype)
    distances = margin * same - scores
    _, nearest_first = tf.math.top_k(-tf.stop_gradient(distances), tf.shape(scores)[1])
    row_starts = tf.range(tf.shape(scores)[0])[:, None] * tf.shape(scores)[1]
    distances, positive, negative = (
        tf.gather(tf.reshape(matrix, [-1]), nearest_first + row_starts)
        for matrix in (distances, same, different)
    )
    multiplicities = positive * tf.cumsum(negative, 1) - negative * tf.cumsum(
        positive, 1, reverse=True
    )
    n_triplets = tf.reduce_sum(tf.reduce_sum(same, 1) * tf.reduce_sum(different, 1))
    return tf.reduce_sum(multiplicities * distances) / tf.maximum(n_triplets, 1)


def compute_pair_logits(weights: Weights, anchors: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """Return the log-odds of sharing a class: h_i' L' L h_j + u'h_i + u'h_j + b.

    A two-way softmax over H (Eq. 3) and S has the log-odds a S + w'H + b. Since H is linear,
    w'H = u'(h_i + h_j) with u = W_h' w, and a positive a merges into L. Leaving a out keeps it
    positive: a negative one would make every patient least similar to itself.
    """
    sides = (anchors, others)
    left, right = (tf.matmul(side, weights["matching"], transpose_b=True) for side in sides)
    anchor_terms, other_terms = (
        tf.reduce_sum(side * weights["popularity"], axis=1) for side in sides
    )
    return (
        tf.matmul(left, right, transpose_b=True)
        + anchor_terms[:, None]
        + other_terms
        + weights["pair_bias"]
    )


def compute_cross_entropy(
    logits: tf.Tensor, same: tf.Tensor, different: tf.Tensor, _: tf.Tensor
) -> tf.Tensor:
    """Return Eq. 4, with the minus sign that the paper omits."""
    losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(same, logits.dtype), logits)
    is_pair = tf.cast(same | different, logits.dtype)
    return tf.reduce_sum(losses * is_pair) / tf.maximum(tf.reduce_sum(is_pair), 1)


HEADS = {
    "triplet": Head(compute_negative_squared_distances, compute_triplet_loss, rescales=False),
    "softmax": Head(compute_pair_logits, compute_cross_entropy, rescales=True),
}
