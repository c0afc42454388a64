"""The part of a model's feature settings that may go to another site."""

from collections.abc import Mapping

import pandas as pd

from phenokin.records.features.settings import FeatureSettings


def mask_settings(
    settings: FeatureSettings | None, axes: Mapping[str, pd.Series]
) -> FeatureSettings | None:
    """Return ``settings`` with masked indications, and only the groups that are on ``axes``.

    A site's table of groups may list just the codes that occur there, rare ones included.
    """
    if settings is None:
        return None
    shared_groups = {code for names in axes.values() for code in names.index}

    def mask_groups(groups: object) -> object:
        if isinstance(groups, pd.DataFrame):
            groups = dict(zip(_get_code_patterns(groups), groups["group"], strict=True))
        if isinstance(groups, dict):
            return {code: group for code, group in groups.items() if str(group) in shared_groups}
        return groups

    arguments = dict(settings["arguments"])
    for name in arguments.keys() & {"group_diagnoses", "group_drugs"}:
        arguments[name] = mask_groups(arguments[name])
    if arguments.get("indications") is not None:
        arguments["indications"] = arguments["indications"].mask()
    drug_groups = settings["drug_groups"]
    if isinstance(drug_groups, pd.DataFrame):
        drug_groups = drug_groups[drug_groups["group"].isin(shared_groups)].reset_index(drop=True)
    return settings | {"arguments": arguments, "drug_groups": drug_groups}


def _get_code_patterns(groups: pd.DataFrame) -> pd.Series:
    """Return the codes as the keys of a mapping, which unlike a table may be empty."""
    return groups["code"].where(groups["system"] == "", groups["system"] + ":" + groups["code"])
