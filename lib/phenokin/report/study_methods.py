"""The study report's methods paragraph. It holds this run's settings, and no id or path."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import pandas as pd

from phenokin.phenotyping.compare import MATCH_THRESHOLD
from phenokin.phenotyping.description import PhenotypeAnalysis
from phenokin.phenotyping.description.covariates import CARE_COLUMNS
from phenokin.phenotyping.description.outcomes import Outcome
from phenokin.phenotyping.estimators.limestone import Limestone
from phenokin.phenotyping.study_checks import PERMUTATION_COUNT, PredictionCheck
from phenokin.phenotyping.tensors.count_tensor import CountTensor
from phenokin.records import Cohort, Records
from phenokin.report.masking import Mask

_GROUPINGS = {
    "ccs": "by AHRQ's Clinical Classifications Software (CCS)",
    "ccsr": "by AHRQ's Clinical Classifications Software Refined (CCSR)",
    "category": "by ICD category",
    "class": "by pharmacologic class",
    "ingredient": "by active ingredient",
}
_REGRESSIONS = {
    "odds ratio": "logistic",
    "conditional odds ratio": "conditional logistic",
    "hazard ratio": "Cox",
    "subdistribution hazard ratio": "Fine-Gray",
    "mean difference": "linear",
}
_COVARIATE_NAMES = {"female": "sex", "birth_year": "year of birth"}
_CRITERIA = {
    "min_age": "an age of at least {}",
    "max_age": "an age of at most {}",
    "min_observation_days": "{} days of earlier observation",
    "without_codes": "none of the codes {} by the index date",
}


def join_words(words: Sequence[object], conjunction: str = "and") -> str:
    """Join as in prose.

    >>> join_words(["age"]), join_words(["age", "sex", "clinic"])
    ('age', 'age, sex and clinic')
    """
    *first, last = map(str, words)
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def describe_outcome_name(name: str) -> str:
    """Return an outcome's name in prose."""
    return "case status" if name == "label" else name


def describe_covariates(names: Sequence[str]) -> str:
    """Name the columns of ``Outcome.covariates`` in prose.

    >>> describe_covariates(["female", "visits", "orders"])
    'sex and the numbers of visits and orders'
    """
    words = [_COVARIATE_NAMES.get(name, name) for name in names if name not in CARE_COLUMNS]
    if care := [name for name in names if name in CARE_COLUMNS]:
        words.append(f"the number{'s' * (len(care) > 1)} of {join_words(care)}")
    return join_words(words or ["nothing"])


def describe_adjustment(associations: pd.DataFrame) -> str:
    """Name what one outcome's rows of ``PhenotypeAnalysis.associations`` are adjusted for."""
    terms = associations["adjusted_for"].str.split(", ").explode()
    is_phenotype = terms.str.fullmatch(r"phenotype \d+")
    names = list(filter(None, terms[~is_phenotype].unique()))
    parts = [describe_covariates(names)] * (bool(names) or not is_phenotype.any())
    if is_phenotype.any():
        parts.append("the other phenotypes that a forward selection found most predictive")
    return ", and for ".join(parts)


def describe_care_windows(trait_values: pd.DataFrame, outcome: Outcome) -> tuple[str, str]:
    """Return a sentence each for the baseline and the members table, if their counts differ.

    The first counts care as ``outcome.covariates`` do, and the second as ``trait_values`` do.
    """
    if outcome.covariates.equals(trait_values[outcome.covariates.columns]):
        return "", ""
    if outcome.landmark_days is None:
        scope = "without the codes that define the outcome"
    elif outcome.landmark_days < 0:
        scope = "only before the index date, when follow-up starts"
    else:
        scope = f"only up to day {outcome.landmark_days} after the index date, before follow-up"
    return (
        f" Care is counted {scope}, so it is lower than in the table of members.",
        f" Care is counted over the cohort's whole window. The baseline table counts it {scope}.",
    )


def describe_selection(
    records: Records, cohort: Cohort, settings: Mapping[str, Any], mask: Mask
) -> str:
    """Describe a cohort. ``settings`` is the study's section for its function."""
    # A small group's label could itself identify someone.
    is_shown = mask.enough(cohort.labels.value_counts()).all()
    description = cohort.description if is_shown else "Cases and controls."
    codes = f"a code that begins with {join_words(settings.get('codes') or [''], 'or')}"
    if cohort.selection is None:
        sentences = [description, *[f"A case had {codes}."] * bool(settings.get("codes"))]
    else:
        population = _lower_first(description).replace("the chosen codes", codes)
        sentences = [f"We studied {population}"]
    if index_date := _describe_index_date(records, cohort, settings):
        sentences.append(f"The index date was {index_date}.")
    criteria = [
        text.format(", ".join(value) if isinstance(value, list) else value)
        for name, text in _CRITERIA.items()
        if (value := settings.get(name))
    ]
    if criteria:
        sentences.append(f"Patients needed {join_words(criteria)}.")
    if cohort.codes:
        sentences.append(f"We kept {join_words(cohort.codes)} out of the features.")
    return " ".join(sentences)


def describe_fit(model: Limestone, tensor: CountTensor, cohort: Cohort, refit_count: int) -> str:
    """Describe the features, the model and the measure of stability."""
    arguments = tensor.settings["arguments"]
    sentences = []
    if cohort.window is None and cohort.index_dates.notna().any():
        days = arguments["window_days"]
        washout = f", without the last {cohort.washout_days} days" * bool(cohort.washout_days)
        span = f"the {days} days" if days else "all records"
        sentences.append(f"Features came from {span} before the index date{washout}.")
    sentences.append(f"Diagnoses were {_describe_grouping(arguments['group_diagnoses'])}.")
    unit = "an order" if "medication" in tensor.axes else "a diagnosis"
    if "medication" in tensor.axes:
        drug_groups = tensor.settings["drug_groups"]
        grouping = _describe_grouping(
            arguments["group_drugs"] if drug_groups is None else drug_groups
        )
        excluded = arguments["exclude_drugs"]
        sentences += [
            f"Drugs were {grouping}{f', without {join_words(excluded)}' if excluded else ''}.",
            f"By patient, diagnosis and drug, we counted {tensor.pairing}.",
        ]
    else:
        sentences.append("We counted each patient's diagnoses, once a visit.")
    if coupled := arguments["coupled"]:
        sentences.append(f"Counts of {join_words(coupled)} were fitted jointly.")
    return " ".join(
        [
            *sentences,
            f"We derived {model.n_phenotypes_} phenotypes by non-negative Poisson factorisation "
            f"(Limestone; Ho et al., 2014) with phenokin {version('phenokin')} and random seed "
            f"{model.random_state}, and list the codes of probability {model.threshold} or more.",
            *["Further components took up the background and rare conditions."]
            * (model.extras_ is not None),
            f"A patient was a member of each phenotype that explained at least half {unit}.",
            f"Stability is the share of {refit_count} refits, each on a random half of the "
            f"patients, that found the phenotype again (product of cosines above "
            f"{MATCH_THRESHOLD}), and whose codes co-occurred beyond chance in the other half.",
        ]
    )


def describe_regressions(analysis: PhenotypeAnalysis) -> str:
    """Describe each outcome and its regression."""
    sentences = [
        f"For {describe_outcome_name(name)}, we compared each phenotype's members with the other "
        f"patients by {_REGRESSIONS[rows['measure'].iloc[0]]} regression, adjusted for "
        f"{describe_adjustment(rows)}." + _define_outcome(analysis.outcomes[name])
        for name, rows in analysis.associations.groupby("outcome", sort=False)
    ]
    correction = "P-values were corrected over all comparisons by Benjamini and Hochberg's method."
    return " ".join([*sentences, correction]) if sentences else ""


def describe_split(check: PredictionCheck) -> str:
    """Name the test patients."""
    if check.split.kind == "period":
        return "the latest third of the patients by index date"
    subject = "held-out clinics" if check.split.kind == "clinic" else "randomly held-out patients"
    fold_count = len(check.split.folds)
    return subject + f" ({fold_count} folds)" * (fold_count > 1)


def describe_check(check: PredictionCheck, outcome_name: str, covariates: Sequence[str]) -> str:
    """Describe the test of prediction."""
    horizon = f" within {check.horizon_days} days" if check.horizon_days else ""
    floor = describe_covariates(covariates) if covariates else "a constant"
    return (
        f"We tested the prediction of {outcome_name}{horizon} on {describe_split(check)}. "
        "Phenotypes, classifiers and any inferred indications were fitted on the training patients "
        f"alone. The floor was L1-penalised logistic regression on {floor}. We compared it with "
        "the same regression plus the phenotypes, the same plus all codes, and "
        "gradient-boosted trees; each was tuned on a third of the training patients. AUCs have "
        "DeLong intervals. The negative controls were phenotypes of a tensor with permuted codes, "
        f"and {PERMUTATION_COUNT} permutations of the labels."
    )


def _describe_index_date(records: Records, cohort: Cohort, settings: Mapping[str, Any]) -> str:
    """Return the rule that set the index dates, or "" for undated records."""
    if not records.has_dates:
        return ""
    if cohort.index_dates.notna().any():
        if settings.get("codes") and cohort.selection is not None:
            if (date_count := settings.get("min_qualifying", 1)) > 1:
                return f"the day by which such a code was recorded on {date_count} dates"
            return "the day of the first such code"
        if cohort.selection is None and (settings.get("codes") or cohort.matched_sets is not None):
            return (
                "the day of a case's first code that revealed the outcome, or the start of that "
                "stay; each control took the date of its case"
            )
        if "index_date" in records.patients:
            return "the column index_date of the patients table"
    return "the day of each patient's first diagnosis or order"


def _define_outcome(outcome: Outcome) -> str:
    if outcome.column == "label":
        return ""
    article = "the " * (outcome.kind == "time")
    return f" The outcome was {article}{_lower_first(outcome.description)}"


def _lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def _describe_grouping(value: object) -> str:
    if value is None:
        return "not grouped"
    return f"grouped {_GROUPINGS[value] if isinstance(value, str) else 'by a supplied table'}"
