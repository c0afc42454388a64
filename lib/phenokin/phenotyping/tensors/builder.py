"""From orders to Limestone's tensor of patients x diagnoses x medications."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from phenokin._utils.constraints import Constraint, one_of, validate_arguments
from phenokin.errors import InputError
from phenokin.phenotyping.tensors import code_matrices
from phenokin.phenotyping.tensors.assembly import TensorAssembler
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.phenotyping.tensors.drug_table import DrugTable, build_drug_table
from phenokin.phenotyping.tensors.indications.batches import read_evidence
from phenokin.phenotyping.tensors.indications.estimator import (
    LINKED_DESCRIPTION,
    IndicationModel,
    infer_tensor,
)
from phenokin.records import Cohort, EmptyCohortError, Records
from phenokin.records.features.observation_window import ObservationWindow, build_observation_window
from phenokin.records.features.settings import FeatureSettings, capture_settings, repeat_features
from phenokin.records.features.visit_pairing import build_ignored_codes, pair_orders_by_visit
from phenokin.records.grouping import DiagnosisGrouping, DrugGrouping, Grouping
from phenokin.records.io.database import translate_memory_errors

Pairing = Literal["auto", "linked", "inferred", "same-visit", "none"]
_CONSTRAINTS = {
    "pairing": one_of(*get_args(Pairing)),
    "indications": Constraint(IndicationModel, "an IndicationModel") | None,
}
_ORDERS_SQL = "FROM past_orders JOIN drug_table USING (drug)"
_SAME_VISIT_DESCRIPTION = "each order with the diagnoses of the same visit, each pair once a visit"
_EMPTY_MESSAGE = (
    "No order in the window is linked to a diagnosis or has one to pair with, "
    "so the tensor is empty. See `count_tensor: window_days` and `pairing`."
)


@translate_memory_errors("count_tensor")
def count_tensor(
    records: Records,
    cohort: Cohort | None = None,
    *,
    window_days: int | None = 730,
    group_diagnoses: DiagnosisGrouping = "auto",
    group_drugs: DrugGrouping = "auto",
    exclude_drugs: Sequence[str] = (),
    pairing: Pairing = "auto",
    keep_routine: bool = False,
    indications: IndicationModel | None = None,
    coupled: Sequence[code_matrices.CoupledTable] = (),
) -> CountTensor:
    """Count how often each patient was given each medication for each diagnosis.

    Parameters
    ----------
    records : Records
    cohort : Cohort, optional
        Whose orders to count, and up to when. Without one: everyone, at all dates.
    window_days : int or None
        Days before the index date that count, the index date itself not among them.
    group_diagnoses : "auto", "ccs", "ccsr", "category", None, mapping, DataFrame or path
        "auto" is the records' groups table if it has diagnoses, and otherwise CCS (categories for
        NHANES). A code with no group stays as itself.
    group_drugs : "auto", "class", "ingredient", None, mapping, DataFrame or path
        "auto" is the records' groups table if it has drugs, otherwise the pharmacologic class for
        hospital layouts and the ingredients for others. None keeps drugs as they were recorded.
    exclude_drugs : list of str
        Drugs, ingredients or classes to leave out, in any case; * stands for any text.
    pairing : {"auto", "linked", "inferred", "same-visit", "none"}
        "auto" uses an order's linked diagnosis, and splits an order with none among its candidate
        diagnoses, by an `IndicationModel`. "linked" and "inferred" use only the one way.
        "same-visit" ignores links, and pairs every drug of a visit with every diagnosis.
        "none" ignores the orders, and counts patients x diagnoses.
    keep_routine : bool
        Whether pairing without a link also takes flushes and fluids and, in inpatient stays,
        standing orders and the codes for status, history and external causes.
    indications : IndicationModel, optional
        The model that splits orders. By default, or if it is not fitted, one is fitted on the
        cohort's window. The result has it as `indications`, or None if no order needed it.
    coupled : list of {"procedures", "labs", "diagnoses"}
        Tables to count beside the tensor, in the same window, each code once a visit. Labs count
        abnormal results, by name and direction. "diagnoses" also covers those with no drug.

    Returns
    -------
    CountTensor of shape (patients, diagnoses, medications)
        Rows follow the cohort, empty patients included. The other axes hold what occurs, sorted.
        Records without medications give patients x diagnoses, each diagnosis once a visit.

    Examples
    --------
    >>> import pandas as pd
    >>> orders = pd.DataFrame(
    ...     {"patient_id": "a", "date": ["2014-02-01", "2016-05-01"], "drug": "lisinopril",
    ...      "diagnosis": ["401.9", "I10"]}
    ... )
    >>> tensor = count_tensor(Records(medications=orders))
    >>> tensor.axes["diagnosis"].to_dict(), tensor.to_frame()["count"].tolist()
    ({'CCS 98': 'Essential hypertension'}, [2])
    """
    validate_arguments(locals(), _CONSTRAINTS, "count_tensor")
    if indications is not None and pairing not in ("auto", "inferred"):
        raise InputError(f"`count_tensor: indications` has no effect with pairing={pairing!r}.")
    pairing = pairing if records.n_medications else "none"
    tables = code_matrices.validate_coupled_tables(records, coupled)
    diagnoses = records.build_diagnosis_grouping(group_diagnoses, "count_tensor: group_diagnoses")
    drug_groups = records.build_drug_grouping(group_drugs, "count_tensor: group_drugs")
    drugs = build_drug_table(records, drug_groups, exclude_drugs, keep_routine)
    window = build_observation_window(
        records, cohort, window_days, diagnoses.group_indices, "count_tensor"
    )
    if pairing == "none":
        tensor = code_matrices.count_diagnoses(window, diagnoses, keep_routine)
    elif _has_orders_to_infer(window, drugs, pairing):
        evidence = read_evidence(window, cohort, diagnoses, drugs, pairing == "auto")
        tensor = infer_tensor(evidence, indications)
    else:
        tensor = _count_pairs(window, diagnoses, drugs, pairing)
    if not tensor.nnz:
        raise EmptyCohortError(_EMPTY_MESSAGE)
    tensor = tensor.with_coupled(
        code_matrices.count_coupled_matrices(window, tables, diagnoses, keep_routine)
    )
    tensor.settings = capture_settings(
        "count_tensor",
        records,
        cohort,
        window_days=window_days,
        group_diagnoses=group_diagnoses,
        group_drugs=group_drugs,
        exclude_drugs=[exclude_drugs] if isinstance(exclude_drugs, str) else list(exclude_drugs),
        pairing=pairing,
        keep_routine=keep_routine,
        indications=tensor.indications,
        coupled=tables,
    )
    return tensor


def rebuild_tensor(
    settings: FeatureSettings | None, records: Records, cohort: Cohort | None = None
) -> CountTensor:
    """Count ``records`` as a model's ``feature_settings_`` say that its own tensor was."""
    return repeat_features(count_tensor, settings, records, cohort)


def _has_orders_to_infer(window: ObservationWindow, drugs: DrugTable, pairing: Pairing) -> bool:
    if pairing != "auto":
        return pairing == "inferred"
    orders = window.records.order_rows
    if orders.coded_count in (0, orders.num_rows):
        return not orders.coded_count
    return any(
        connection.execute(f"{_ORDERS_SQL} WHERE code < 0 LIMIT 1").fetchall()
        for connection in window.iterate_connections(drug_table=drugs.to_arrow())
    )


def _count_pairs(
    window: ObservationWindow, diagnoses: Grouping, drugs: DrugTable, pairing: Pairing
) -> CountTensor:
    """Count the linked orders or, for "same-visit", every pair of a visit."""
    axes = {"diagnosis": diagnoses.axis, "medication": drugs.grouping.axis}
    assembler, left_out_count = TensorAssembler(window.patient_ids, axes), 0
    for connection in window.iterate_connections(
        drug_table=drugs.to_arrow(),
        non_disease_codes=build_ignored_codes(window.records, drugs.keep_routine),
    ):
        [(order_count, paired_count)] = connection.execute(
            """SELECT count(*), count(drug_group) FILTER (code >= 0)
            FROM past_orders LEFT JOIN drug_table USING (drug)"""
        ).fetchall()
        pairs_sql = f"SELECT patient_index, group_index, drug_group {_ORDERS_SQL} WHERE code >= 0"
        if pairing == "same-visit":
            pairs_sql, paired_count = pair_orders_by_visit(connection, _ORDERS_SQL)
        left_out_count += order_count - paired_count
        if paired_count:
            patients, *codes = connection.execute(pairs_sql).fetchnumpy().values()
            assembler.add_cells(patients, codes, np.ones(len(patients), np.int32))
    return assembler.build_tensor(
        CountTensor,
        pairing=_SAME_VISIT_DESCRIPTION if pairing == "same-visit" else LINKED_DESCRIPTION,
        orders_left_out=left_out_count,
    )
