"""Why a patient and their neighbors are alike."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from phenokin._utils.constraints import integer
from phenokin.errors import InputError
from phenokin.explain.decomposition import (
    MAX_NEIGHBORS,
    Decomposition,
    decompose_index,
    decompose_network,
    decompose_phenotype_space,
)
from phenokin.explain.phenotype_space import PhenotypeSpace, convert_to_tensor
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.summary import MIN_MEMBERSHIP_COUNT
from phenokin.records import Cohort
from phenokin.similarity.cnn.estimator import BaseCNN
from phenokin.similarity.index.estimator import PatientIndex
from phenokin.similarity.validation import find_patient_rows, to_patient_ids


class Explanation(NamedTuple):
    """Why a patient and each neighbour are alike. All five tables are patient data.

    In the last three, ``whose`` says whether a row is from the record of the "patient" or of the
    "neighbour". A contribution is in units of affinity, and a positive one increases similarity.

    For a `PatientIndex`, codes and events also have kind, and visits and events have date; a visit
    is a day. For a `PhenotypeSpace`, a code is a cell of the tensor, with count for n_visits;
    phenotypes has contribution; and visits and events are None.

    Attributes
    ----------
    neighbours : DataFrame
        By neighbour_id: the model's distance, and the affinity (zero for an average pair).
    phenotypes : DataFrame or None
        neighbour_id, phenotype, label, patient_count, neighbour_count, prevalence: those of which
        both have half an expected count or more, the most shared first. None without a model.
    codes : DataFrame
        neighbour_id, whose, code, name, n_visits, contribution; the largest first.
    visits : DataFrame
        neighbour_id, whose, visit (from 0, the oldest), names, contribution; the largest first.
    events : DataFrame
        neighbour_id, whose, visit, code, name, contribution; in the record's order.
    """

    neighbours: pd.DataFrame
    phenotypes: pd.DataFrame | None
    codes: pd.DataFrame
    visits: pd.DataFrame | None
    events: pd.DataFrame | None


def why_alike(
    network: BaseCNN | PatientIndex | PhenotypeSpace,
    visits: Any,
    patient: Any,
    neighbours: str | Iterable[str] | pd.DataFrame | None = None,
    *,
    n_neighbors: int = 5,
    limestone: Limestone | None = None,
    tensor: Any = None,
    cohort: Cohort | None = None,
) -> Explanation:
    """Return the phenotypes that patients share, and the codes and visits that make them similar.

    A pair's affinity is ``(h_i - mean)' M (h_j - mean)``: the part of the model's score (minus
    the squared distance, or the log-odds) that depends on both patients. A code's contribution is
    the affinity that comes from its term in the patient's vector.

    Parameters
    ----------
    network : fitted TripletCNN, SoftmaxCNN, PatientIndex or PhenotypeSpace
    visits : VisitSequences, list[list[list[str]]], CountTensor, Records or None
        The model's kind of input, with the neighbours. In a list, a patient's id is its index. A
        `PatientIndex` holds its own neighbours: pass the patient's Records, or None for an indexed
        patient.
    patient : str, or the model's input for one patient
        An id in `visits`, or a new patient. A list is one patient's visits.
    neighbours : str, list of str or DataFrame, optional
        Up to 1,000 ids. By default, the `n_neighbors` nearest others. A `PatientIndex` also takes
        the result of its `find_neighbors`, and then reads each neighbour as of their date.
    n_neighbors : int
    limestone : fitted Limestone, optional
    tensor : CountTensor or VisitSequences, optional
        The input of `limestone`. Its patients are matched by id, so their order does not matter.
    cohort : Cohort, optional
        For a `PatientIndex`, the date as of which the patient's records are read.

    Examples
    --------
    >>> from phenokin import TripletCNN
    >>> patients = [[["cold"], ["wheeze"]], [["cold"], ["thirst"]]] * 10
    >>> network = TripletCNN(max_epochs=1, random_state=0).fit(patients, ["copd", "diabetes"] * 10)
    >>> why_alike(network, patients, "0", "2").codes[["whose", "name"]].head(1)
         whose    name
    0  patient  wheeze
    """
    if not isinstance(network, BaseCNN | PatientIndex | PhenotypeSpace):
        raise InputError(
            "network must be a TripletCNN, a SoftmaxCNN, a PatientIndex or a PhenotypeSpace, "
            f"not a {type(network).__name__}"
        )
    if (limestone is None) != (tensor is None):
        raise InputError("Pass both limestone and tensor, or neither.")
    if cohort is not None and not isinstance(network, PatientIndex):
        raise InputError("cohort applies to a PatientIndex. Other models' input has its window.")
    check_is_fitted(network)
    integer(1, MAX_NEIGHBORS).validate("n_neighbors", n_neighbors)
    selection = patient, neighbours, n_neighbors
    if isinstance(network, PatientIndex):
        group = decompose_index(network, visits, cohort, *selection)
    elif isinstance(network, PhenotypeSpace):
        group, phenotype_counts = decompose_phenotype_space(network, visits, *selection)
    else:
        group = decompose_network(network, visits, *selection)

    ids, vectors, distance = group.patient_ids, group.vectors, network.get_distance()
    centered = vectors - network.vectors_.mean(axis=0, dtype=np.float64)
    gradients = distance.apply_bilinear_form(centered)
    pairs = {
        "distance": distance.compute_paired(vectors[np.zeros(len(ids) - 1, int)], vectors[1:]),
        "affinity": gradients[1:] @ centered[0],
    }
    pair_table = pd.DataFrame(pairs, ids[1:].rename("neighbour_id"))
    parts, shared = _compute_contributions(group, gradients), None
    if limestone is not None:
        shared = _find_shared_phenotypes(limestone, _project_patients(limestone, tensor, ids), ids)
    elif isinstance(network, PhenotypeSpace):
        shared = _find_shared_phenotypes(network.limestone, phenotype_counts, ids)
        rows = ids[1:].get_indexer(shared["neighbour_id"])
        shared["contribution"] = (gradients[1:] * centered[0])[rows, shared["phenotype"]]
    if isinstance(network, PhenotypeSpace):
        codes = _aggregate_contributions(parts, ["code", "name", "count"])
        return Explanation(pair_table, shared, codes, None, None)
    return Explanation(pair_table, shared, *_tabulate_events(parts))


def _compute_contributions(group: Decomposition, gradients: np.ndarray) -> pd.DataFrame:
    """Return the parts of both records, for the first patient paired with each other one."""
    tables, contributions, sizes = [], [], []
    for row in range(1, len(group.parts)):
        for own_row, other_row in (0, row), (row, 0):
            table, terms = group.parts[own_row]
            tables.append(table)
            contributions.append(terms @ gradients[other_row])
            sizes.append(len(table))
    parts = pd.concat(tables, ignore_index=True).assign(contribution=np.concatenate(contributions))
    records = np.repeat(np.arange(len(sizes)), sizes)
    parts.insert(0, "neighbour_id", group.patient_ids[1 + records // 2])
    parts.insert(1, "whose", pd.Index(["patient", "neighbour"])[records % 2])
    return parts


def _tabulate_events(parts: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the tables codes, visits and events. A characteristic, such as age, has no visit."""
    is_event = parts["visit"].notna().to_numpy()
    code_keys = [name for name in ("kind", "code", "name") if name in parts]
    codes = _aggregate_contributions(parts, code_keys, n_visits=is_event.astype(int))
    events = parts[is_event].astype({"visit": int}).reset_index(drop=True)
    visits = _aggregate_contributions(
        events,
        [name for name in ("visit", "date") if name in parts],
        names=events["name"].map("{}; ".format).to_numpy(object),
    )
    visits["names"] = visits["names"].astype(str).str[:-2]
    return codes, visits, events


def _aggregate_contributions(
    events: pd.DataFrame, keys: list[str], **extra_columns: np.ndarray
) -> pd.DataFrame:
    """Sum the events by code or by visit, and rank the sums within each record of each pair."""
    record_keys = ["neighbour_id", "whose"]
    table = events[[*record_keys, *keys]].assign(
        **extra_columns, contribution=events["contribution"]
    )
    totals = table.groupby([*record_keys, *keys], sort=False, dropna=False).sum().reset_index()
    order = np.lexsort((-totals["contribution"], totals.groupby(record_keys, sort=False).ngroup()))
    return totals.iloc[order].reset_index(drop=True)


def _project_patients(limestone: Limestone, tensor: Any, ids: pd.Index) -> np.ndarray:
    if not isinstance(limestone, Limestone):
        raise InputError(f"limestone must be a Limestone, not a {type(limestone).__name__}")
    check_is_fitted(limestone)
    tensor = convert_to_tensor(tensor, limestone)
    rows = find_patient_rows(to_patient_ids(ids), tensor.patient_ids, "tensor")
    return np.asarray(limestone.transform(tensor[rows]))


def _find_shared_phenotypes(
    limestone: Limestone, counts: np.ndarray, ids: pd.Index
) -> pd.DataFrame:
    """Return the phenotypes that the first patient of `ids` shares with each other one."""
    shared_counts = np.minimum(counts[0], counts[1:])
    neighbor_rows, phenotypes = np.nonzero(shared_counts >= MIN_MEMBERSHIP_COUNT)
    order = np.lexsort((-shared_counts[neighbor_rows, phenotypes], neighbor_rows))
    neighbor_rows, phenotypes = 1 + neighbor_rows[order], phenotypes[order]
    summary = limestone.summary_.loc[phenotypes]
    table = {
        "neighbour_id": ids[neighbor_rows],
        "phenotype": phenotypes,
        "label": summary["label"].array,
    }
    table["patient_count"] = counts[0, phenotypes]
    table["neighbour_count"] = counts[neighbor_rows, phenotypes]
    return pd.DataFrame(table).assign(prevalence=summary["prevalence"].array)
