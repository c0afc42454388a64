"""Assign each code or drug to an entry of an axis. One with no group is its own entry."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from phenokin.errors import InputError
from phenokin.records.ingest.vocabulary import normalize_drug_name
from phenokin.records.schema import EncodedTables
from phenokin.records.terminology import icd
from phenokin.records.terminology.codes import (
    LOCAL,
    PREVENTION,
    CodePattern,
    has_icd_format,
    make_code_key,
)
from phenokin.records.terminology.drugs import Drug, resolve_drugs

DiagnosisGrouping = (
    Literal["auto", "ccs", "ccsr", "category"] | dict[str, str] | Path | pd.DataFrame | None
)
DrugGrouping = Literal["auto", "class", "ingredient"] | dict[str, str] | Path | pd.DataFrame | None
# A table with columns code, group and system, the name of a built-in grouping, or None.
type Groups = pd.DataFrame | str | None
type AxisEntry = tuple[str, str]  # code and name


@dataclass(frozen=True)
class Grouping:
    """The assignment of a vocabulary's codes to the entries of an axis.

    Attributes
    ----------
    axis : Series of shape (n_entries,)
        Names, indexed and sorted by code.
    group_indices : ndarray of shape (n_codes,)
        Each code's index in `axis`.
    is_grouped : ndarray of shape (n_codes,)
        False for a code that is its own entry.
    drugs : tuple of Drug or None
        What each entry of a drug vocabulary resolves to. Empty for diagnoses.
    """

    axis: pd.Series
    group_indices: np.ndarray
    is_grouped: np.ndarray
    drugs: tuple[Drug | None, ...] = ()

    @classmethod
    def from_entries(
        cls, groups: list[AxisEntry | None], ungrouped_entries: list[AxisEntry]
    ) -> Grouping:
        entries = [group or entry for group, entry in zip(groups, ungrouped_entries, strict=True)]
        names = dict(entries) | dict(filter(None, groups))
        axis = pd.Series(names, dtype=str).sort_index()
        axis.index = axis.index.astype(str)
        indices = axis.index.get_indexer([code for code, _ in entries]).astype(np.int32)
        return cls(axis, indices, np.array([group is not None for group in groups], bool))

    def compact_axis(self, indices: np.ndarray) -> tuple[pd.Series, np.ndarray]:
        """Return the entries of the axis that `indices` use, and `indices` renumbered to them."""
        is_used = np.bincount(indices, minlength=len(self.axis)) > 0
        return self.axis[is_used], (np.cumsum(is_used, dtype=np.int32) - 1)[indices]


def group_codes(tables: EncodedTables, groups: Groups) -> Grouping:
    """Group the diagnosis vocabulary by a table, "auto", "ccs", "ccsr", "category" or None."""
    codes = tables.vocabularies["diagnosis"]
    groups = resolve_auto_grouping(tables, groups, "diagnosis")
    entries: list[AxisEntry | None]
    if groups is None:
        entries = [None] * len(codes)
    elif isinstance(groups, pd.DataFrame):
        entries = _group_by_table(codes, groups)
    else:
        get_entry = {
            "ccs": _get_ccs_entry,
            "ccsr": _get_ccsr_entry,
            "category": _get_category_entry,
        }
        # A SNOMED code takes the group of the ICD code that maps to it.
        proxies = tables.icd_proxies.combine_first(codes[["system", "code"]])
        entries = list(map(get_entry[groups], proxies["system"], proxies["code"], strict=True))
    return Grouping.from_entries(entries, _build_ungrouped_entries(codes))


def group_drugs(tables: EncodedTables, groups: Groups) -> Grouping:
    """Group the drug vocabulary by a table, "auto", "class", "ingredient" or None.

    A table matches a drug by its value, its name or its ingredients, ignoring case. Under "auto"
    and "class", a drug with no group is listed by its ingredients if those are known.
    """
    vocabulary = tables.vocabularies["drug"]
    entries = list(
        zip(vocabulary["drug"], vocabulary["name"].fillna(vocabulary["drug"]), strict=True)
    )
    drugs = tuple(resolve_drugs(vocabulary, ["name", "drug"]))
    if groups is None:
        return replace(Grouping.from_entries([None] * len(entries), entries), drugs=drugs)
    ingredients = [drug and drug.name for drug in drugs]
    resolved = resolve_auto_grouping(tables, groups, "drug")
    if isinstance(resolved, pd.DataFrame):
        assignments: dict[str, str] = {}
        for text, group in zip(resolved["code"], resolved["group"], strict=True):
            _add_group_assignment(assignments, normalize_drug_name(text), group, text)
        names = []
        for entry, ingredient in zip(entries, ingredients, strict=True):
            keys = map(normalize_drug_name, filter(None, (*entry, ingredient)))
            names.append(next((assignments[key] for key in keys if key in assignments), None))
    else:
        names = [drug and drug.drug_class for drug in drugs] if resolved == "class" else ingredients
    if isinstance(groups, str):
        entries = [
            (name, name) if name else own for name, own in zip(ingredients, entries, strict=True)
        ]
    grouping = Grouping.from_entries([(name, name) if name else None for name in names], entries)
    return replace(grouping, drugs=drugs)


def resolve_auto_grouping(tables: EncodedTables, groups: Groups, kind: str) -> Groups:
    """Replace "auto" by the records' own groups of this kind, or else by the layout's default."""
    if not (isinstance(groups, str) and groups == "auto"):
        return groups
    source_groups = tables.groups[tables.groups["kind"] == kind]
    return source_groups if len(source_groups) else tables.default_groupings[kind]


def _get_ccs_entry(system: str, code: str) -> AxisEntry | None:
    group = icd.get_ccs_group(system, code) if system in icd.VERSIONS else None
    return (group, icd.get_ccs_name(group)) if group else None


def _build_ungrouped_entries(codes: pd.DataFrame) -> list[AxisEntry]:
    """Return each code's own entry. One with no name takes that of its CCS group."""
    ungrouped_entries = []
    for system, code, key, name in codes[["system", "code", "key", "name"]].to_numpy():
        if pd.isna(name):
            group = _get_ccs_entry(system, code)
            name = f"{group[1]} ({code})" if group else code
        ungrouped_entries.append((key, name))
    return ungrouped_entries


def _get_ccsr_entry(system: str, code: str) -> AxisEntry | None:
    group = icd.get_ccsr_group(system, code) if system in icd.VERSIONS else None
    return (group, icd.get_ccsr_name(group)) if group else None


def _get_category_entry(system: str, code: str) -> AxisEntry | None:
    """Return a code's category with its official name, never one from the records."""
    if system not in (*icd.VERSIONS, PREVENTION):
        return None
    version = "icd10" if system == PREVENTION else system
    category = icd.get_category(version, code)
    name = icd.get_code_name(version, category)
    if name is None:
        group = _get_ccs_entry(version, category)
        name = f"{group[1]} ({category})" if group else category
    return make_code_key(system, category), f"Prevention: {name}" if system == PREVENTION else name


def _add_group_assignment(assignments: dict, code: object, group: str, text: str) -> None:
    if assignments.setdefault(code, group) != group:
        raise InputError(
            f"The groups put {text!r} in both {assignments[code]!r} and {group!r}. "
            "Assign it to one group."
        )


def _group_by_table(codes: pd.DataFrame, groups: pd.DataFrame) -> list[AxisEntry | None]:
    """Group an ICD code by its longest prefix in `groups`, and any other by exact match."""
    systems = codes["system"].unique().tolist()
    listed: dict[tuple[str, str], str] = {}
    in_ranges: dict[tuple[str, str], str] = {}
    for text, group, stated_system in groups[["code", "group", "system"]].to_numpy():
        pattern = CodePattern(f"{stated_system}:{text}" if stated_system else text, systems)
        for system in filter(pattern.matches_system, systems):
            for prefix in pattern.get_prefixes(system):
                table = in_ranges if pattern.is_range else listed
                _add_group_assignment(table, (system, prefix), group, text)
    assignments = in_ranges | listed  # A listed code overrides a range that contains it.

    def find_group(system: str, code: str) -> AxisEntry | None:
        is_icd = system in icd.VERSIONS or (system == LOCAL and has_icd_format(code))
        for length in range(len(code), 0 if is_icd else len(code) - 1, -1):
            if group := assignments.get((system, code[:length])):
                return group, group
        return None

    return [find_group(*pair) for pair in zip(codes["system"], codes["code"], strict=True)]
