"""The seed-independent tables of `HealthSystem.truth`: phenotypes, risks and signs."""

from collections import Counter

import pandas as pd
from numpy.typing import NDArray

from data_synth.planted_parameters import PlantedParameters
from data_synth.population import HEART_FAILURE_SCALE


def build_definition_tables(
    parameters: PlantedParameters, phenotype_mask: NDArray
) -> dict[str, pd.DataFrame]:
    """Return the three tables, with only the phenotypes where `phenotype_mask` is true."""
    phenotypes = parameters.phenotypes[phenotype_mask]
    log_odds = (HEART_FAILURE_SCALE * phenotypes["heart_failure_log_odds"]).round(6)
    return {
        "phenotypes": _build_phenotype_table(phenotypes, parameters.codes["group"]),
        "risks": log_odds.rename_axis("phenotype").reset_index(name="log_odds"),
        "signs": _build_sign_table(parameters),
    }


def _build_phenotype_table(phenotypes: pd.DataFrame, group_by_code: pd.Series) -> pd.DataFrame:
    """Return one row per diagnosis group or drug class of a phenotype, most probable first."""
    rows = []
    for name, code_weights, drug_weights in phenotypes[["diagnoses", "drugs"]].itertuples():
        group_weights: Counter[str] = Counter()
        for code in sorted(code_weights, key=group_by_code.get):  # ties are listed by group name
            group_weights[group_by_code[code]] += code_weights[code]
        for mode, weights in [("diagnosis", group_weights), ("medication", Counter(drug_weights))]:
            rows += [
                (name, mode, label, weight / weights.total())
                for label, weight in weights.most_common()
            ]
    return pd.DataFrame(rows, columns=["phenotype", "mode", "code", "probability"])


def _build_sign_table(parameters: PlantedParameters) -> pd.DataFrame:
    count_rows = [
        {"disease": disease, "kind": "count", "code": code, "share": weight / sum(signs.values())}
        for disease, signs in parameters.diseases["signs"].items()
        for code, weight in signs.items()
    ]
    order_rows = [
        {"disease": disease, "kind": "order", "code": code, "pattern": pattern, "step": step}
        for pattern, codes_by_disease in parameters.patterns.items()
        for disease, codes in codes_by_disease.items()
        for step, code in enumerate(codes, start=1)
    ]
    table = pd.DataFrame(count_rows + order_rows).astype({"step": "Int64"})
    table.insert(3, "name", table["code"].map(parameters.codes["name"]))
    return table
