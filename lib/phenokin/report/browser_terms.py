"""The ingredients and classes behind a tensor's medication axis, for the browser's filters."""

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import Records
from phenokin.records.event_queries import query_by_patient
from phenokin.records.terminology.drugs import resolve_drugs
from phenokin.report.masking import Mask

INGREDIENT, DRUG_CLASS = "ingredient", "drug class"


def find_drug_terms(
    records: Records, tensor: CountTensor, mask: Mask
) -> dict[str, dict[str, set[str]]]:
    """Return the ingredients, then the classes, of each code on the medication axis.

    With an active ``mask``, a term needs 11 of the tensor's patients under that code, at any date.
    """
    vocabulary = records.tables.vocabularies["drug"]
    axis = tensor.axes["medication"]
    groups = tensor.settings["arguments"]["group_drugs"] if tensor.settings else "auto"
    grouping = records.build_drug_grouping(groups, "group_drugs")
    codes = grouping.axis.index[grouping.group_indices]
    drug_indices = np.flatnonzero(codes.isin(axis.index))
    drugs = resolve_drugs(vocabulary.iloc[drug_indices], ["name", "drug"])
    rows = []
    for index, code, drug in zip(drug_indices, codes[drug_indices], drugs, strict=True):
        is_class = grouping.is_grouped[index] and code != (drug and drug.name)
        drug_class = axis[code] if is_class else drug and drug.drug_class
        terms = [(INGREDIENT, name) for name in (drug.ingredients if drug else ())]
        rows += [(index, code, *term) for term in [*terms, (DRUG_CLASS, drug_class)] if term[1]]
    if not rows:
        return {}
    drug_terms = pa.table(pd.DataFrame(rows, columns=["drug", "entry", "facet", "term"]))
    members = np.flatnonzero(records.patients["patient_id"].isin(tensor.patient_ids))
    counts = query_by_patient(
        records,
        """SELECT facet, entry, term, count(DISTINCT patient) AS patient_count
        FROM (SELECT DISTINCT patient, drug FROM orders) JOIN drug_terms USING (drug)
        GROUP BY ALL""",
        drug_terms=drug_terms,
        members=pa.table({"patient": members}),
    )
    counts = counts.groupby(["facet", "entry", "term"], as_index=False).sum()
    terms_by_facet: dict[str, dict[str, set[str]]] = {INGREDIENT: {}, DRUG_CLASS: {}}
    for facet, code, term, patient_count in counts.itertuples(index=False):
        if mask.enough(patient_count):
            terms_by_facet[facet].setdefault(code, set()).add(term)
    return terms_by_facet
