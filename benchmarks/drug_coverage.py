"""How many public orders resolve to an ingredient and a class, and how many resolve wrongly.

Run as ``PHENOKIN_DATA=DIRECTORY python -m benchmarks.drug_coverage``.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.harness import store_results
from phenokin.records.terminology.drugs import DrugResolver, resolve_drugs

# A class matches an NHANES category that has one of its words, other than these.
UNINFORMATIVE_WORDS = {
    "acid", "acids", "agent", "agents", "agonists", "analogs", "antagonists", "anti", "blockers",
    "channel", "combinations", "drugs", "inhibitors", "other", "preparations", "receptor",
    "topical",
}  # fmt: skip
# NHANES's terms for the classes that it names in other words. Model-written.
NHANES_TERMS = {
    "ACE inhibitors": r"\(ace\) inhibitors",
    "Acetaminophen": "miscellaneous analgesics",
    "Alpha blockers": "peripherally acting",
    "Anorectics": "anorexiants",
    "Antimuscarinics": "antispasmodics|anticholinergic",
    "Antimycobacterials": "antituberculosis",
    "Antiretrovirals": "antiviral",
    "Beta blockers": "beta.adrenergic blocking|beta blockers",
    "Beta-2 agonists": "adrenergic bronchodilators",
    "Beta-3 agonists": "urinary antispasmodics",
    "Bile acids": "gallstone",
    "Calcium channel blockers": "calcium channel",
    "Calcium supplements": "minerals",
    "Calcium-sensing receptor agonists": "calcimimetics",
    "Cardiac glycosides": "inotropic",
    "Central alpha-2 agonists": "centrally acting",
    "Corticosteroids": "steroids|glucocorticoids",
    "Cough and cold combinations": "upper respiratory",
    "DPP-4 inhibitors": "dipeptidyl",
    "Ear preparations": r"\botic",
    "Fibrates": "fibric acid",
    "Fluoroquinolones": "quinolones",
    "Gabapentinoids": "aminobutyric acid analogs",
    "Glinides": "meglitinides",
    "GLP-1 receptor agonists": "incretin|glp-1",
    "Gout drugs": "antigout|antihyperuricemic",
    "H2 blockers": "h2 antagonists",
    "Herpesvirus antivirals": "purine nucleosides",
    "Inhaled anticholinergics": "anticholinergic bronchodilators",
    "Lincosamides": "lincomycin",
    "Mood stabilizers": "antimanic",
    "Nasal corticosteroids": "nasal steroids",
    "Niacin": "antihyperlipidemic",
    "Nitrates": "antianginal",
    "Nitrofurans": "urinary anti-infectives",
    "Nitroimidazoles": "amebicides",
    "NSAIDs": "nonsteroidal|cox-2|salicylates",
    "Omega-3 fatty acids": "nutraceutical|antihyperlipidemic",
    "Opioids": "narcotic analgesic",
    "Other eye preparations": "ophthalmic",
    "Other skin preparations": "dermatological",
    "PDE-5 inhibitors": "erectile",
    "Potassium supplements": "minerals and electrolytes",
    "Prokinetics": "gi stimulants",
    "SNRIs": "serotonin.norepinephrine|ssnri",
    "SSRIs": "selective serotonin|ssri",
    "Statins": "hmg-coa",
    "TNF inhibitors": "tnf",
    "Topical antibiotics": "topical (antibiotics|acne)",
    "Topical corticosteroids": "topical steroids",
    "Topical NSAIDs": "topical non-steroidal",
    "Triptans": "antimigraine",
}


class Source(NamedTuple):
    """Orders, and the arguments that `resolve_drugs` needs for them."""

    orders: pd.DataFrame
    columns: list[str]
    route_column: str | None = None
    code_column: str | None = None

    def resolve(self, resolver: DrugResolver) -> pd.Series:
        return resolve_drugs(
            self.orders,
            self.columns,
            route_column=self.route_column,
            code_column=self.code_column,
            resolver=resolver,
        )


def read_nhanes_file(data_directory: Path, name: str) -> pd.DataFrame:
    path = data_directory / "nhanes" / f"{name}.xpt.gz"
    return pd.read_sas(path, format="xport", encoding="cp1252")


def read_sources(data_directory: Path) -> dict[str, Source]:
    """Read every order that has a name or a code, carriers and containers included."""

    def read_table(name: str) -> pd.DataFrame:
        return pd.read_csv(data_directory / f"{name}.csv.gz", dtype=str)

    nhanes = pd.concat(
        read_nhanes_file(data_directory, name)[["RXDDRGID", "RXDDRUG"]]
        for name in ("RXQ_RX_H", "RXQ_RX_I", "P_RXQ_RX")
    )
    nhanes = nhanes[nhanes["RXDDRGID"] != ""].reset_index(drop=True)
    eicu = read_table("eicu-demo/medication").dropna(
        subset=["drugname", "drughiclseqno"], how="all"
    )
    omop = read_table("mimic-iv-demo-omop/drug_exposure").replace({"drug_concept_id": {"0": None}})
    return {
        "MIMIC-III": Source(read_table("mimic-iii-demo/PRESCRIPTIONS"), ["drug", "ndc"], "route"),
        "MIMIC-IV": Source(
            read_table("mimic-iv-demo/hosp/prescriptions"), ["drug", "ndc"], "route"
        ),
        "MEPS 2018": Source(read_table("meps-2018/medications"), ["drug"]),
        "NHANES": Source(nhanes, ["RXDDRUG"]),
        "eICU": Source(eicu, ["drugname"], "routeadmin", "drughiclseqno"),
        "eICU, named orders": Source(eicu.dropna(subset="drugname"), ["drugname"], "routeadmin"),
        "OMOP demo": Source(omop, ["drug_source_value"], "route_source_value", "drug_concept_id"),
        "Synthea (held out)": Source(read_table("synthea-500/medications"), ["DESCRIPTION"]),
    }


def measure_coverage(source: Source, resolver: DrugResolver) -> dict[str, float]:
    """Return the shares of orders that resolve to an ingredient and to a class."""
    drugs = source.resolve(resolver)
    has_class = [bool(drug and drug.drug_class) for drug in drugs]
    return {"ingredient": drugs.notna().mean(), "class": sum(has_class) / len(drugs)}


def compare_with_ndc(source: Source, resolver: DrugResolver) -> pd.DataFrame:
    """Return the MIMIC orders whose name and NDC both resolve, with `is_wrong` where they differ.

    `insulin` agrees with `insulin lispro`, and two carriers agree with each other.
    """
    pairs = source.orders[["drug", "ndc"]].assign(
        by_name=resolve_drugs(source.orders, ["drug"], resolver=resolver),
        by_ndc=resolve_drugs(source.orders, ["ndc"], resolver=resolver),
    )
    pairs = pairs.dropna(subset=["by_name", "by_ndc"])
    agrees = [
        by_name.ingredients == by_ndc.ingredients
        or (by_name.is_carrier and by_ndc.is_carrier)
        or (by_name.ingredients == ("insulin",) and by_ndc.name.startswith("Insulin"))
        for by_name, by_ndc in zip(pairs["by_name"], pairs["by_ndc"], strict=True)
    ]
    return pairs.assign(is_wrong=[not value for value in agrees])


def compare_with_nhanes(
    source: Source, table: pd.DataFrame, resolver: DrugResolver
) -> pd.DataFrame:
    """Return NHANES's resolved orders, with whether the ingredients and the class are wrong.

    Ingredients are wrong if they are not the components of the table's name, one for one. A class
    is wrong if one of its parts matches none of the categories that the table gives the drug.
    """
    categories = table.filter(regex="^RXD[DI]CN").agg(" ".join, axis=1).str.lower()
    drugs = table[["RXDDRGID", "RXDDRUG"]].assign(
        drug=resolve_drugs(table, ["RXDDRUG"], resolver=resolver), categories=categories
    )
    drugs = drugs.dropna(subset="drug")
    drugs["drug_class"] = [drug.drug_class for drug in drugs["drug"]]
    drugs["is_wrong_ingredient"] = [
        not matches_components(drug.ingredients, name)
        for drug, name in zip(drugs["drug"], drugs["RXDDRUG"], strict=True)
    ]
    drugs["is_wrong_class"] = [
        bool(drug.drug_class) and not matches_categories(drug.drug_class, text)
        for drug, text in zip(drugs["drug"], drugs["categories"], strict=True)
    ]
    return source.orders[["RXDDRGID"]].merge(drugs)


def matches_components(ingredients: tuple[str, ...], name: str) -> bool:
    """Return whether `name` has one component for each ingredient, and each ingredient's stem."""
    stems = (ingredient[:6].lower() for ingredient in ingredients)
    return len(ingredients) == name.count(";") + 1 and all(stem in name.lower() for stem in stems)


def matches_categories(drug_class: str, categories: str) -> bool:
    """Return whether each part of `drug_class` is named in the text of a drug's `categories`."""

    def get_pattern(part: str) -> str:
        words = set(re.findall("[a-z]{4,}", part.lower())) - UNINFORMATIVE_WORDS
        return NHANES_TERMS.get(part) or "|".join(word[:9].removesuffix("s") for word in words)

    patterns = map(get_pattern, drug_class.split(" + "))
    return all(pattern and re.search(pattern, categories) for pattern in patterns)


def main() -> None:
    data_directory = Path(os.environ["PHENOKIN_DATA"])
    sources = read_sources(data_directory)
    resolver, fda_resolver = DrugResolver(), DrugResolver(use_supplement=False)
    coverage = []
    for name, source in sources.items():
        shares, fda_shares = (measure_coverage(source, each) for each in (resolver, fda_resolver))
        coverage.append(
            {"data": name, "orders": len(source.orders)}
            | {f"{key}_percent": round(100 * share, 1) for key, share in shares.items()}
            | {
                f"fda_only_{key}_percent": round(100 * share, 1)
                for key, share in fda_shares.items()
            }
        )
    store_results("drug_coverage", coverage)

    nhanes = compare_with_nhanes(
        sources["NHANES"], read_nhanes_file(data_directory, "RXQ_DRUG"), resolver
    )
    classified = nhanes.dropna(subset="drug_class")
    shuffled_classes = classified["drug_class"].sample(frac=1, random_state=0)
    errors: dict[str, Any] = {
        f"{name}: name against NDC": compare_with_ndc(sources[name], resolver)["is_wrong"]
        for name in ("MIMIC-III", "MIMIC-IV")
    } | {
        "NHANES: ingredients": nhanes["is_wrong_ingredient"],
        "NHANES: class": classified["is_wrong_class"],
        "NHANES: shuffled classes (control)": [
            not matches_categories(*pair)
            for pair in zip(shuffled_classes, classified["categories"], strict=True)
        ],
    }
    rows = [
        {
            "check": name,
            "orders": len(flags),
            "wrong_percent": round(100 * sum(flags) / len(flags), 2),
        }
        for name, flags in errors.items()
    ]
    store_results("drug_errors", rows)


if __name__ == "__main__":
    main()
