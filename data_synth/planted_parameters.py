"""The simulation's seed-independent parameters, loaded from the TOML files in `planted/`."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_synth.icd9 import build_code_table

N_DRUG_CLASSES = 471  # excluding the classes ordered only for heart failure
REAL_DRUG_FRACTION = 0.2  # of background orders; the rest are for filler drugs


@dataclass(frozen=True)
class PlantedParameters:
    """Codes, drugs, phenotypes and diseases. Other modules refer to them by row index.

    Attributes
    ----------
    codes : DataFrame
        Indexed by ICD-9-CM code: name, group, and a background weight per sex (F, M).
    drug_classes : DataFrame
        Indexed by class: first_drug (an index into `drugs`), n_drugs and background_weight.
    drugs : Series
        The class of each drug. The drugs of a class are contiguous.
    phenotypes, diseases : DataFrame
        Indexed by name, with the keys of phenotypes.toml and diseases.toml as columns.
    heart_failure : dict
        Relative weights under the keys codes, drugs, related_codes and related_drugs.
    patterns : dict
        The ordered codes, by pattern name and then by disease.
    """

    codes: pd.DataFrame
    drug_classes: pd.DataFrame
    drugs: pd.Series
    phenotypes: pd.DataFrame
    diseases: pd.DataFrame
    heart_failure: dict[str, dict[str, int]]
    patterns: dict[str, dict[str, list[str]]]

    def build_code_probabilities(self, weights: Iterable[Mapping[str, float]]) -> NDArray:
        """Normalize each {code: weight} mapping into a row; shape (n_mappings, n_codes)."""
        return _build_probabilities(weights, self.codes.index)

    def build_drug_class_probabilities(self, weights: Iterable[Mapping[str, float]]) -> NDArray:
        """Normalize each {class: weight} mapping into a row; shape (n_mappings, n_classes)."""
        return _build_probabilities(weights, self.drug_classes.index)

    def get_required_diseases(self) -> NDArray:
        """Return the index of the disease that each phenotype requires, or -1 for none."""
        return self.diseases.index.get_indexer(self.phenotypes["disease"])


@cache
def load_planted_parameters() -> PlantedParameters:
    """Load the parameters once per process. Callers must not modify the result."""
    phenotypes = _build_frame(read_toml("phenotypes")).fillna({"heart_failure_log_odds": 0})
    outcomes = read_toml("diseases")
    diseases = _build_frame(outcomes["diseases"])
    heart_failure, patterns = outcomes["heart_failure"], outcomes["patterns"]
    code_lists = [
        *phenotypes["diagnoses"],
        *diseases["signs"],
        diseases["onset_code"],
        heart_failure["codes"],
        heart_failure["related_codes"],
        *(codes for codes_by_disease in patterns.values() for codes in codes_by_disease.values()),
    ]
    codes = build_code_table([code for codes in code_lists for code in codes], read_toml("codes"))
    drug_classes, drugs = _build_drug_tables()
    return PlantedParameters(
        codes, drug_classes, drugs, phenotypes, diseases, heart_failure, patterns
    )


def read_toml(name: str) -> dict[str, Any]:
    """Parse `planted/<name>.toml`."""
    return tomllib.loads((files("data_synth") / "planted" / f"{name}.toml").read_text("utf-8"))


def _build_frame(rows_by_name: dict[str, dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows_by_name.values(), index=list(rows_by_name))


def _build_drug_tables() -> tuple[pd.DataFrame, pd.Series]:
    """Return `drug_classes` and `drugs`, padded to N_DRUG_CLASSES with filler classes."""
    real_classes = read_toml("drugs")
    shared, heart_failure_only = real_classes["shared"], real_classes["heart_failure_only"]
    filler_numbers = np.arange(1, N_DRUG_CLASSES - len(shared) + 1)
    fillers = {f"Filler class {n:03}": [f"filler drug {n:03}"] for n in filler_numbers}
    drugs_by_class = shared | fillers | heart_failure_only

    filler_weights = 1 / (filler_numbers + 10)
    classes = pd.DataFrame(
        {"n_drugs": map(len, drugs_by_class.values())}, index=list(drugs_by_class)
    )
    classes["first_drug"] = classes["n_drugs"].cumsum() - classes["n_drugs"]
    classes["background_weight"] = np.concatenate(
        [
            np.full(len(shared), REAL_DRUG_FRACTION / len(shared)),
            (1 - REAL_DRUG_FRACTION) * filler_weights / filler_weights.sum(),
            np.zeros(len(heart_failure_only)),
        ]
    )
    class_by_drug = {drug: name for name, drugs in drugs_by_class.items() for drug in drugs}
    return classes, pd.Series(class_by_drug)


def _build_probabilities(weights: Iterable[Mapping[str, float]], labels: pd.Index) -> NDArray:
    mappings = list(weights)
    matrix = np.zeros((len(mappings), len(labels)))
    for row, mapping in zip(matrix, mappings, strict=True):
        row[[labels.get_loc(label) for label in mapping]] = list(mapping.values())
    return matrix / matrix.sum(axis=1, keepdims=True)
