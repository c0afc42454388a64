"""Conversion of new patients' visits to the encoding and vocabulary of a fitted model."""

import numpy as np
import pandas as pd
from scipy import sparse

from phenokin.records.code_encodings import convert_codes, validate_diagnosis_encoding
from phenokin.similarity.sequences import VisitSequences
from phenokin.similarity.validation import warn_of_ignored_codes


def convert_visits(visits: VisitSequences, vocabulary: pd.Series) -> VisitSequences:
    """Replace codes by their counterparts in ``vocabulary``. Every visit and other code is kept."""
    codes = convert_codes(visits.vocabulary.index, vocabulary.index)
    if codes.equals(visits.vocabulary.index):
        return visits
    names = pd.concat([vocabulary, visits.vocabulary, codes.to_series()])
    names = names[~names.index.duplicated()].loc[codes.unique().sort_values()]
    events = sparse.csr_array(
        (np.ones(len(visits.codes)), names.index.get_indexer(codes)[visits.codes],
         visits.visit_starts),
        shape=(len(visits.visit_starts) - 1, len(names)),
        copy=True,
    )  # fmt: skip
    events.sum_duplicates()  # Two codes of one group count once in a visit.
    return VisitSequences(
        events.indices,
        events.indptr,
        visits.patient_starts,
        names,
        visits.patient_ids,
        visits.settings,
    )


def recode_visits(visits: VisitSequences, vocabulary: pd.Series) -> VisitSequences:
    """Return the visits in ``vocabulary``. Reject other encodings; warn if many codes drop."""
    visits = convert_visits(visits, vocabulary)
    codes = visits.vocabulary.index
    counts = np.bincount(visits.codes, minlength=len(codes))
    is_unknown = vocabulary.index.get_indexer(codes) < 0  # Far faster than `isin` on Arrow strings.
    validate_diagnosis_encoding(codes, counts, is_unknown, vocabulary.index)
    recoded = visits.recode(vocabulary)
    warn_of_ignored_codes(*(np.diff(v.visit_starts[v.patient_starts]) for v in (visits, recoded)))
    return recoded
