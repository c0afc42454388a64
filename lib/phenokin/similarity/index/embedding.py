"""Patient vectors from trained weights, in NumPy: a query never loads TensorFlow."""

import numpy as np

from phenokin.similarity.index.features import Features, compute_features
from phenokin.similarity.index.timelines import Timelines
from phenokin.similarity.weighting import normalize_rows

type Weights = dict[str, np.ndarray]

# A principal component of the logits with standard deviation s gets the spread s ** _SPREAD_POWER.
# At 1, the overall amount of illness would decide most distances.
_SPREAD_POWER = 0.3
_MIN_VARIANCE_RATIO = 1e-6  # A component below this fraction of the first is not stretched further.
_PATIENTS_PER_CHUNK = 16_384


def compute_hidden_layer(weights: Weights, features: Features) -> np.ndarray:
    """Return the hidden units, with shape (n_patients, hidden_size), in double precision."""
    hidden = features.context.astype(np.float64) @ weights["context"]
    hidden += features.codes @ weights["embedding"]
    hidden += weights["embedding_bias"]
    return np.maximum(hidden, 0, out=hidden)


def fit_projection(weights: Weights, features: Features, target_shares: np.ndarray) -> Weights:
    """Return the weights of `embed_timelines`, in which the output layer becomes a projection.

    It gives the principal components of the logits of `features`, each weighted by the root of its
    target's share of patients. The logits are linear in the bottleneck, so none is computed.
    """
    bottleneck = weights["bottleneck"].astype(np.float64)
    output = weights["output"][: bottleneck.shape[1]] * np.sqrt(target_shares)
    values, directions = np.linalg.eigh(output @ output.T)
    projection = bottleneck @ directions * np.sqrt(values.clip(0))
    coordinates = compute_hidden_layer(weights, features) @ projection
    center, covariance = coordinates.mean(axis=0), np.cov(coordinates, rowvar=False)
    variances, components = (array[..., ::-1] for array in np.linalg.eigh(covariance))
    variances = variances.clip(max(_MIN_VARIANCE_RATIO * variances[0], np.finfo(float).tiny))
    components = components * (variances / variances[0]) ** ((_SPREAD_POWER - 1) / 2)
    encoder = {name: weights[name] for name in ("embedding", "context", "embedding_bias")}
    return encoder | {
        "projection": projection @ components,
        "center": center @ components,
        "mean_context": features.context.mean(axis=0, dtype=np.float64),
    }


def project_hidden_layer(weights: Weights, hidden: np.ndarray) -> np.ndarray:
    """Return the vectors before they are scaled to length one."""
    return hidden @ weights["projection"] - weights["center"]


def embed_timelines(weights: Weights, timelines: Timelines) -> np.ndarray:
    """Return vectors of length one, with shape (n_patients, n_components), in bounded memory."""
    vectors = np.empty((len(timelines), len(weights["center"])), np.float32)
    for start in range(0, len(timelines), _PATIENTS_PER_CHUNK):
        chunk = slice(start, start + _PATIENTS_PER_CHUNK)
        hidden = compute_hidden_layer(weights, compute_features(timelines[chunk]))
        vectors[chunk] = normalize_rows(project_hidden_layer(weights, hidden))
    return vectors


def compute_code_vectors(weights: Weights) -> np.ndarray:
    """Return how one recent event of each code moves an otherwise average record's vector."""
    rows = weights["embedding"].astype(np.float64)
    shifts = rows[::2] + np.log(2) * rows[1::2]
    bias = weights["embedding_bias"]
    return (np.maximum(shifts + bias, 0) - np.maximum(bias, 0)) @ weights["projection"]
