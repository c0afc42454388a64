"""What counting needs to know of each drug in the records' vocabulary."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from phenokin.errors import InputError
from phenokin.records import Records
from phenokin.records.grouping import Grouping
from phenokin.records.ingest.vocabulary import normalize_drug_name
from phenokin.records.terminology.drugs import is_container


@dataclass(frozen=True)
class DrugTable:
    """The properties of `records.drugs`.

    Attributes
    ----------
    grouping : Grouping
        The tensor's medication axis.
    ingredients : Series of shape (n_ingredients,)
        The class of each ingredient, by name. A drug that does not resolve is its own ingredient.
    ingredient_indices, is_excluded, is_diluent, is_routine : ndarray of shape (n_drugs,)
    keep_routine : bool
        If true, no drug is a diluent or routine.
    """

    grouping: Grouping
    ingredients: pd.Series
    ingredient_indices: np.ndarray
    is_excluded: np.ndarray
    is_diluent: np.ndarray
    is_routine: np.ndarray
    keep_routine: bool

    def to_arrow(self) -> pa.Table:
        """Return drug, drug_group, is_diluent and is_routine for each drug that is not excluded."""
        columns = {
            "drug": np.arange(len(self.is_excluded), dtype=np.int32),
            "drug_group": self.grouping.group_indices,
            "is_diluent": self.is_diluent,
            "is_routine": self.is_routine,
        }
        return pa.table(columns).filter(~self.is_excluded)


def build_drug_table(
    records: Records, grouping: Grouping, exclude_drugs: Sequence[str], keep_routine: bool
) -> DrugTable:
    """Describe each drug, with the arguments as in `count_tensor`."""
    texts = records.drugs["drug"].map(normalize_drug_name)
    names = records.drugs["name"].fillna(texts).map(normalize_drug_name)
    resolved = grouping.drugs
    ingredients = pd.Series([drug.name if drug else "" for drug in resolved], dtype=str)
    classes = pd.Series([(drug and drug.drug_class) or "" for drug in resolved], dtype=str)
    groups = grouping.axis.iloc[grouping.group_indices]
    labels = (pd.Series(list(map(normalize_drug_name, x))) for x in (groups, ingredients, classes))
    is_diluent = [
        drug.is_carrier if drug else is_container(name)
        for drug, name in zip(resolved, names, strict=True)
    ]
    is_routine = [bool(drug and drug.is_routine) for drug in resolved]
    # An ingredient's class depends on its route, and so do its indications.
    keys = ingredients.where(ingredients != "", texts.to_numpy())
    keys = keys.where(classes == "", keys + " (" + classes + ")")
    ingredient_indices, unique_keys = pd.factorize(keys, sort=True)
    classes = classes.where(classes != "", groups.index.to_numpy())
    return DrugTable(
        grouping,
        classes.groupby(ingredient_indices).first().set_axis(unique_keys),
        ingredient_indices.astype(np.int32),
        _match_drugs([texts, names, *labels], exclude_drugs),
        np.array(is_diluent, bool) & (not keep_routine),
        np.array(is_routine, bool) & (not keep_routine),
        keep_routine,
    )


def _match_drugs(spellings: list[pd.Series], exclude_drugs: Sequence[str]) -> np.ndarray:
    is_excluded = np.zeros(len(spellings[0]), bool)
    for text in [exclude_drugs] if isinstance(exclude_drugs, str) else exclude_drugs:
        if not isinstance(text, str):
            raise InputError(f"`count_tensor: exclude_drugs` holds {text!r}; write it in quotes.")
        pattern = ".*".join(map(re.escape, normalize_drug_name(text).split("*")))
        is_match = np.any([spelling.str.fullmatch(pattern) for spelling in spellings], axis=0)
        if not is_match.any():
            warnings.warn(
                f"`count_tensor: exclude_drugs`: no drug or class is {text!r}.", stacklevel=4
            )
        is_excluded |= is_match
    return is_excluded
