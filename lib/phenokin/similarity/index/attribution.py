"""The terms of a patient's vector, by event and by characteristic.

With the active hidden units and the vector's length held fixed, the vector is linear in the
features, so each event's term is exact. A characteristic's term is that of its deviation from the
training patients' mean. The terms sum to the vector, less those of the biases and of that mean.
"""

import numpy as np
import pandas as pd

from phenokin.records.io.date_parsing import to_dates
from phenokin.similarity.index.embedding import Weights, compute_hidden_layer, project_hidden_layer
from phenokin.similarity.index.features import (
    CONTEXT_NAMES,
    compute_features,
    compute_recency_weights,
)
from phenokin.similarity.index.timelines import Timelines

CONTEXT_KIND = "characteristic"


def decompose_vector(weights: Weights, patient: Timelines) -> tuple[pd.DataFrame, np.ndarray]:
    """Return one patient's events in order of time, then their characteristics, and the terms.

    Returns
    -------
    rows : DataFrame
        visit (the number of the day, from 0), date, kind, code and name. The visit is missing for
        a characteristic, such as age.
    terms : array of shape (n_rows, n_components)
    """
    features = compute_features(patient)
    hidden = compute_hidden_layer(weights, features)
    length = np.linalg.norm(project_hidden_layer(weights, hidden)) or 1.0
    projection = (hidden.T > 0) * weights["projection"] / length
    pair_terms = features.codes.data[:, None] * weights["embedding"][features.codes.indices]
    count_terms, recency_terms = pair_terms[::2] @ projection, pair_terms[1::2] @ projection

    # A code's events share its count term equally, and its recency term by their weights.
    _, pairs, counts = np.unique(patient.codes, return_inverse=True, return_counts=True)
    recency = compute_recency_weights(patient.end_days - patient.days)
    recency /= np.bincount(pairs, recency)[pairs]
    event_terms = (count_terms / counts[:, None])[pairs] + recency[:, None] * recency_terms[pairs]
    order = np.argsort(patient.days, kind="stable")
    days = patient.days[order]
    events = patient.vocabulary.iloc[patient.codes[order]].reset_index(drop=True)
    events.insert(0, "visit", pd.array(np.unique(days, return_inverse=True)[1], "Int64"))
    events.insert(1, "date", pd.Series(to_dates(days)).where(np.full(len(days), patient.has_dates)))

    deviations = features.context - weights["mean_context"]
    context_terms = pd.DataFrame((deviations.T * weights["context"]) @ projection)
    context_terms = context_terms.groupby(list(CONTEXT_NAMES), sort=False).sum()
    context_terms = context_terms[context_terms.any(axis=1)]
    names = context_terms.index.astype(str)
    characteristics = pd.DataFrame({"kind": CONTEXT_KIND, "code": names, "name": names})
    rows = pd.concat([events, characteristics], ignore_index=True)
    return rows, np.vstack([event_terms[order], context_terms])
