"""Which codes of the records are an outcome, in any code system, and which ones reveal it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from phenokin.records.dataset import Records
from phenokin.records.terminology import icd
from phenokin.records.terminology.code_sets import KNOWN_DISEASES
from phenokin.records.terminology.codes import SNOMED, CodePattern, find_matching_codes


class OutcomeCodes(NamedTuple):
    """Boolean masks over `records.codes`.

    Attributes
    ----------
    defining : array of shape (n_codes,)
        Codes that make a case: those given, their counterparts, and their descendants.
    revealing : array of shape (n_codes,)
        The defining codes, with combination codes, truncated forms and partial counterparts.
        These reach no feature, end a case's window, and bar a control.
    """

    defining: np.ndarray
    revealing: np.ndarray


def resolve_outcome(records: Records, outcome: Sequence[str]) -> OutcomeCodes:
    """Find the outcome's codes in every system that the records use."""
    defining_texts, revealing_texts = _expand_known_diseases(outcome)
    defining = _match_with_descendants(records, defining_texts)
    revealing = _match_with_descendants(records, revealing_texts)
    for version in set(icd.VERSIONS) & set(records.codes["system"]):
        rows = np.flatnonzero(records.codes["system"] == version)
        codes = tuple(records.codes["code"].iloc[rows].tolist())
        own = _get_prefixes(defining_texts, version)
        truncated = {prefix[:length] for prefix in own for length in range(len(prefix))}
        revealing[rows] |= [code in truncated for code in codes]
        if combinations := _get_prefixes(revealing_texts, version):
            revealing[rows] |= _find_combinations(version, codes, combinations)
        other_version = next(name for name in icd.VERSIONS if name != version)
        if targets := _get_prefixes(defining_texts, other_version):
            overlap = _compare_translations(version, codes, targets)
            revealing[rows] |= overlap[:, 0]
            # Where the user has listed codes of this version, the list is the definition.
            defining[rows] |= overlap[:, 1] & (not own)
    mapped, exclusive = _find_standard_concepts(records, defining)
    defining |= exclusive & (not _get_prefixes(outcome, SNOMED))
    return OutcomeCodes(defining, defining | revealing | mapped)


# A cohort, and each of its features, resolves the same outcome on the same codes.
@lru_cache(maxsize=32)
def _find_combinations(
    version: str, codes: tuple[str, ...], prefixes: tuple[str, ...]
) -> np.ndarray:
    return np.array([icd.is_mostly_under(version, code, prefixes) for code in codes])


@lru_cache(maxsize=32)
def _compare_translations(
    version: str, codes: tuple[str, ...], prefixes: tuple[str, ...]
) -> np.ndarray:
    return np.array([icd.compare_translation(version, code, prefixes) for code in codes])


def _get_prefixes(texts: Sequence[str], system: str) -> tuple[str, ...]:
    patterns = (CodePattern(text) for text in texts)
    return tuple(
        prefix
        for pattern in patterns
        if pattern.belongs_to(system)
        # A complete code has no longer forms, so as a prefix it is exact too.
        and (
            not pattern.is_exact
            or (system != SNOMED and pattern.code in icd.load_code_names(system))
        )
        for prefix in pattern.get_prefixes(system)
    )


def _expand_known_diseases(outcome: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return defining and revealing codes, with the built-in lists of diseases that are named."""
    given = {system: _get_prefixes(outcome, system) for system in (*icd.VERSIONS, SNOMED)}
    defining, revealing = list(outcome), list[str]()
    for disease in KNOWN_DISEASES.values():
        listed = {system: _get_prefixes(disease.codes, system) for system in given}
        overlaps_icd = any(
            code.startswith(given[version]) or any(g.startswith(code) for g in given[version])
            for version in icd.VERSIONS
            for code in listed[version]
        )
        if not overlaps_icd and not set(given[SNOMED]) & set(listed[SNOMED]):
            continue
        # The first SNOMED code of a disease is the ancestor of the others.
        is_whole_disease = listed[SNOMED][0] in given[SNOMED] or any(
            all(code.startswith(given[version]) for code in listed[version])
            for version in icd.VERSIONS
        )
        revealing += disease.combinations
        for text in disease.codes:
            system = CodePattern(text).system
            if is_whole_disease and (system == SNOMED or not given[system]):
                defining.append(text)
            elif not given[system] and (system == SNOMED or not overlaps_icd):
                revealing.append(text)  # No table translates between ICD and SNOMED.
    return defining, revealing


def _match_with_descendants(records: Records, texts: Sequence[str]) -> np.ndarray:
    matched, _ = find_matching_codes(records.codes, texts)
    ancestors = records.code_ancestors
    matched[ancestors["code"][ancestors["ancestor"].isin(_get_prefixes(texts, SNOMED))]] = True
    return matched


def _find_standard_concepts(
    records: Records, defining: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the SNOMED codes to which OMOP maps any defining ICD code, and only defining ones."""
    is_snomed = (records.codes["system"] == SNOMED).to_numpy()
    links = records.code_ancestors
    links = links[links["is_standard"] & ~is_snomed[links["code"]]]
    # A combination code has several standard concepts, and not all of them are the outcome.
    links = links.drop_duplicates("code", keep=False)
    share = pd.Series(defining[links["code"]], links["ancestor"]).groupby(level=0).mean()
    shares = share.reindex(records.codes["code"]).to_numpy(float)
    return is_snomed & (shares > 0), is_snomed & (shares == 1)


def find_unmatched_codes(records: Records, texts: Sequence[str]) -> list[str]:
    """Return those of a user's codes that match no code of the records, nor an ancestor of one."""
    return [text for text in texts if not _match_with_descendants(records, [text]).any()]
