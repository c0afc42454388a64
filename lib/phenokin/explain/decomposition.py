"""A patient's and their neighbors' vectors, split into a term for each part of the record."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.explain.phenotype_space import PhenotypeSpace, convert_to_tensor
from phenokin.phenotyping.tensors.alignment import align_tensor
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import Cohort, Records
from phenokin.records.io.date_parsing import to_days
from phenokin.similarity.attribution import decompose_embedding_by_event, find_nearest_rows
from phenokin.similarity.cnn.estimator import BaseCNN
from phenokin.similarity.index.attribution import decompose_vector
from phenokin.similarity.index.embedding import embed_timelines
from phenokin.similarity.index.estimator import PatientIndex, create_neighbor_search
from phenokin.similarity.index.timelines import Timelines
from phenokin.similarity.recoding import convert_visits
from phenokin.similarity.sequences import VisitSequences, to_visit_sequences
from phenokin.similarity.validation import find_patient_rows, to_patient_ids

MAX_NEIGHBORS = 1_000
NEW_PATIENT_ID = "new patient"


class Decomposition(NamedTuple):
    """The patient, and then each neighbor.

    Attributes
    ----------
    patient_ids : Index of shape (1 + n_neighbors,)
    vectors : array of shape (1 + n_neighbors, n_dimensions)
    parts : list of (DataFrame, array of shape (n_rows, n_dimensions))
        A row for each part of a record, and its term in the vector.
    """

    patient_ids: pd.Index
    vectors: np.ndarray
    parts: list[tuple[pd.DataFrame, np.ndarray]]


def decompose_network(
    network: BaseCNN, visits: Any, patient: Any, neighbors: Any, n_neighbors: int
) -> Decomposition:
    visits = convert_visits(to_visit_sequences(visits), network.vocabulary_)
    if isinstance(patient, list | VisitSequences):
        patient = convert_visits(_convert_new_patient(patient), network.vocabulary_)
    groups = _select_patients(network, visits, patient, neighbors, n_neighbors)
    parts = []
    for group in groups:
        for row, windows in enumerate(network.winning_windows(group)):
            visit, code, terms = decompose_embedding_by_event(network, group[row], windows)
            names = group.vocabulary.iloc[code]
            events = pd.DataFrame({"visit": visit, "code": names.index, "name": names.array})
            parts.append((events, terms))
    vectors = np.vstack([network.compute_vectors(group) for group in groups])
    return Decomposition(groups[0].patient_ids.append(groups[1].patient_ids), vectors, parts)


def decompose_phenotype_space(
    space: PhenotypeSpace, tensor: Any, patient: Any, neighbors: Any, n_neighbors: int
) -> tuple[Decomposition, np.ndarray]:
    """Return the decomposition by cell, and each patient's expected counts."""
    model = space.limestone
    if isinstance(patient, list | VisitSequences | CountTensor):
        patient = convert_to_tensor(_convert_new_patient(patient), model)
    groups = _select_patients(
        space, convert_to_tensor(tensor, model), patient, neighbors, n_neighbors
    )
    counts = np.vstack([model.transform(group) for group in groups])
    vectors = np.vstack([space.compute_vectors(group) for group in groups])
    aligned = [align_tensor(group, model.axes_)[0] for group in groups]
    patients = (group[[row]] for group in aligned for row in range(len(group)))
    parts = [
        _decompose_by_cell(model.code_factors_, *arguments)
        for arguments in zip(patients, counts, vectors, strict=True)
    ]
    ids = groups[0].patient_ids.append(groups[1].patient_ids)
    return Decomposition(ids, vectors, parts), counts


def decompose_index(
    index: PatientIndex,
    records: Records | None,
    cohort: Cohort | None,
    patient: Any,
    neighbors: Any,
    n_neighbors: int,
) -> Decomposition:
    query, indexed = _read_query(index, records, cohort, patient), index.timelines
    if neighbors is None:
        own_rows = indexed.patient_ids.get_indexer(query.patient_ids)
        k = min(n_neighbors, len(indexed) - int(own_rows[0] >= 0))
        search = create_neighbor_search(index.vectors_, indexed.patient_ids)
        _, [rows] = search.find_nearest(embed_timelines(index.weights_, query), k, own_rows)
        others = indexed[rows]
    elif isinstance(neighbors, pd.DataFrame):
        others = _select_listed_neighbors(indexed, query.patient_ids[0], neighbors)
    else:
        ids = to_patient_ids(neighbors).unique()
        others = indexed[find_patient_rows(ids, indexed.patient_ids, "The index")]
    _validate_neighbor_count(len(others))
    group = query.concatenate(others)
    parts = [decompose_vector(index.weights_, group[[row]]) for row in range(len(group))]
    return Decomposition(group.patient_ids, embed_timelines(index.weights_, group), parts)


def _convert_new_patient(patient: Any) -> Any:
    if isinstance(patient, list):
        return to_visit_sequences(pd.Series([patient], [NEW_PATIENT_ID]))
    if len(patient) != 1:
        raise InputError(f"patient must be an id, or hold 1 patient, not {len(patient):,}.")
    return patient


def _select_patients(
    model: BaseCNN | PhenotypeSpace, data: Any, patient: Any, neighbors: Any, n_neighbors: int
) -> tuple[Any, Any]:
    """Return the patient and the neighbors, both of the type of `data`."""
    if not isinstance(patient, VisitSequences | CountTensor):
        patient = data[find_patient_rows(to_patient_ids([patient]), data.patient_ids, "visits")]
    if neighbors is None:
        rows = find_nearest_rows(model, data, patient, n_neighbors)
    else:
        rows = find_patient_rows(to_patient_ids(neighbors).unique(), data.patient_ids, "visits")
    _validate_neighbor_count(len(rows))
    return patient, data[rows]


def _decompose_by_cell(
    factors: dict[str, np.ndarray], patient: CountTensor, counts: np.ndarray, vector: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Divide each entry of `vector` among the cells, as they make up its expected count."""
    cells = patient.counts
    coordinates = dict(zip(patient.axes, cells.coords[1:], strict=True))
    rates = counts * np.prod([factors[mode][codes] for mode, codes in coordinates.items()], axis=0)
    tiny = np.finfo(float).tiny
    orders = cells.data[:, None] * rates / rates.sum(axis=1, keepdims=True, dtype=float).clip(tiny)
    names = [patient.axes[mode].iloc[codes] for mode, codes in coordinates.items()]
    table = {
        "code": [" | ".join(map(str, key)) for key in zip(*(n.index for n in names), strict=True)],
        "name": [" | ".join(map(str, key)) for key in zip(*names, strict=True)],
    }
    rows = pd.DataFrame(table, dtype=str).assign(count=cells.data)
    return rows, vector * (orders / orders.sum(axis=0).clip(tiny))


def _read_query(
    index: PatientIndex, records: Records | None, cohort: Cohort | None, patient: Any
) -> Timelines:
    if isinstance(patient, Records):
        return _convert_new_patient(index.read_timelines(patient, cohort))
    if records is None and cohort is not None:
        raise InputError("cohort applies to records. Pass them as visits.")
    timelines = index.timelines if records is None else index.read_timelines(records, cohort)
    subject = "The index" if records is None else "visits"
    return timelines[find_patient_rows(to_patient_ids([patient]), timelines.patient_ids, subject)]


def _select_listed_neighbors(indexed: Timelines, patient_id: str, table: pd.DataFrame) -> Timelines:
    """Return the patient's neighbors in a result of `find_neighbors`, as they were compared."""
    if not {"patient_id", "neighbor_id"} <= set(table):
        raise InputError("neighbours must be ids, or a table from find_neighbors.")
    table = table[table["patient_id"] == patient_id].drop_duplicates("neighbor_id")
    ids = to_patient_ids(table["neighbor_id"])
    neighbors = indexed[find_patient_rows(ids, indexed.patient_ids, "The index")]
    if "neighbor_date" in table:
        return neighbors.truncate(to_days(table["neighbor_date"]))
    return neighbors


def _validate_neighbor_count(count: int) -> None:
    if not 1 <= count <= MAX_NEIGHBORS:
        raise InputError(f"why_alike needs 1 to {MAX_NEIGHBORS:,} neighbours, not {count:,}.")
